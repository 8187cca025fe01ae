//! Reads a backup, wherever it is kept. A *chain* is a full backup with the incremental ones that follow it, and reads
//! as a full backup would that was taken with the last of them.

use std::{io, path::Path, sync::Arc};

use bytes::Bytes;
use futures::{
    StreamExt, TryFutureExt,
    stream::{self, BoxStream},
};
use tokio::{io::AsyncReadExt, sync::OnceCell};

use super::{
    BackupError, Contents, Result,
    deletions::Deletions,
    file::{Header, Kind, Reader, Record},
    mark::Position,
};

const READ_BYTES: usize = 256 * 1024;
const BROKEN_CHAIN: BackupError = BackupError::Unusable("a backup that it builds on is missing");

/// The bytes of one file, in pieces of any size.
pub type Pieces = BoxStream<'static, io::Result<Bytes>>;

/// Opens one file of a backup at its beginning.
pub type Opener = Arc<dyn Fn() -> Pieces + Send + Sync>;

/// A backup that can be read any number of times.
#[derive(Clone)]
pub struct Source {
    files: Vec<Opener>,
    outline: OnceCell<Option<Arc<Outline>>>,
}

impl Source {
    pub fn new(file: Opener) -> Self {
        Self::chain(vec![file])
    }

    /// Takes a full backup, and then each incremental one in its order.
    pub fn chain(files: Vec<Opener>) -> Self {
        Self { files, outline: OnceCell::new() }
    }

    pub fn file(path: &Path) -> Self {
        let path = path.to_owned();
        Self::new(Arc::new(move || {
            tokio::fs::File::open(path.clone()).map_ok(pieces_of).try_flatten_stream().boxed()
        }))
    }

    /// Reads the whole backup, and fails unless it is as it was written.
    pub async fn check(&self) -> Result<Contents> {
        let mut records = self.open().await?;
        while records.next().await?.is_some() {}
        Ok(records.contents)
    }

    pub(super) async fn open(&self) -> Result<Records> {
        let outline = self.outline.get_or_try_init(|| Outline::of(&self.files)).await?.clone();
        let file = Reader::begin(self.files.first().ok_or(BROKEN_CHAIN)?()).await?;
        let (header, activations) = match &outline {
            Some(outline) => (outline.header.clone(), outline.activations.clone()),
            None => (file.header.clone(), Vec::new()),
        };
        if file.header.follows.is_some() || file.header.layout != header.layout {
            return Err(BROKEN_CHAIN);
        }
        let (contents, files, activations) =
            (Contents::new(&header), self.files.clone(), activations.into_iter());
        Ok(Records { header, contents, files, outline, activations, file, number: 0 })
    }
}

impl From<Vec<u8>> for Source {
    fn from(file: Vec<u8>) -> Self {
        let file = Bytes::from(file);
        Self::new(Arc::new(move || stream::iter([Ok(file.clone())]).boxed()))
    }
}

/// Reads a file or a pipe to its end.
pub fn pieces_of(input: impl tokio::io::AsyncRead + Send + Unpin + 'static) -> Pieces {
    let pieces = stream::try_unfold(input, |mut input| async move {
        let mut piece = Vec::with_capacity(READ_BYTES);
        let length = input.read_buf(&mut piece).await?;
        Ok::<_, io::Error>((length > 0).then(|| (Bytes::from(piece), input)))
    });
    pieces.boxed()
}

/// What must be known of a chain's later files before its first is read.
struct Outline {
    /// This is the last file's header.
    header: Header,
    /// Each file but the last is used up to here. The next file holds what lay beyond, if that was still there.
    ends: Vec<Position>,
    activations: Vec<Record>,
    deletions: Deletions,
}

impl Outline {
    async fn of(files: &[Opener]) -> Result<Option<Arc<Self>>> {
        let (mut last, mut ends, mut deletions) = (None, Vec::new(), Deletions::default());
        for (number, open) in files.iter().enumerate().skip(1) {
            let (mut file, mut activations) = (Reader::begin(open()).await?, Vec::new());
            ends.push(file.header.follows.clone().ok_or(BROKEN_CHAIN)?.position);
            while let Some(record) = file.next().await? {
                deletions.note(number, &record)?;
                if record.kind() == Kind::Activation {
                    activations.push(record);
                }
            }
            last = Some((file.header, activations));
        }
        Ok(last.map(|(header, activations)| Arc::new(Self { header, ends, activations, deletions })))
    }

    fn keeps(&self, file: usize, record: &Record) -> bool {
        let end = self.ends.get(file);
        let end = match record.kind() {
            Kind::Secret => end.map(|end| end.secrets),
            Kind::Commit => end.and_then(|end| end.shards.get(record.shard as usize).copied()),
            Kind::Blob => end.map(|end| end.blobs),
            Kind::Header | Kind::Activation | Kind::Purge | Kind::Discard | Kind::Survivors => return false,
        };
        end.is_none_or(|end| record.sequence <= end.get()) && !self.deletions.cover(file, record)
    }
}

/// The records of a backup. The activations come before the first commit. Each shard's commits, the blobs and the
/// sealed values each keep their own order, but they may be interleaved in any way.
pub(super) struct Records {
    pub header: Header,
    /// This is complete once [`Records::next`] has returned `None`.
    pub contents: Contents,
    files: Vec<Opener>,
    /// A single file has none.
    outline: Option<Arc<Outline>>,
    activations: std::vec::IntoIter<Record>,
    file: Reader,
    /// This is the place of `file` among `files`.
    number: usize,
}

impl Records {
    /// Returns the next record. At the end it returns `None`, but only if the backup is whole.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        if let Some(activation) = self.activations.next() {
            return Ok(Some(activation));
        }
        loop {
            if let Some(record) = self.file.next().await? {
                if self.outline.as_ref().is_none_or(|outline| outline.keeps(self.number, &record)) {
                    self.contents.count(&record);
                    return Ok(Some(record));
                }
                continue;
            }
            let checksum = self.file.checksum();
            let Some(next) = self.files.get(self.number + 1).map(|open| open()) else {
                self.contents.checksum = checksum;
                return Ok(None);
            };
            (self.file, self.number) = (Reader::begin(next).await?, self.number + 1);
            let Header { follows, layout, .. } = &self.file.header;
            if follows.as_ref().is_none_or(|follows| follows.checksum != checksum)
                || *layout != self.header.layout
            {
                return Err(BROKEN_CHAIN);
            }
        }
    }
}
