//! The engine that runs inside the service, on tantivy.

mod fields;
mod folder;
mod matching;

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use tantivy::{
    DocAddress, DocSet, Index, IndexReader, IndexWriter, Order, ReloadPolicy, Searcher, SegmentReader,
    TERMINATED, TantivyError, Term,
    collector::TopDocs,
    directory::MmapDirectory,
    indexer::{IndexWriterOptions, LogMergePolicy},
    schema::IndexRecordOption,
};

use self::fields::{Fields, ORDER};
pub(crate) use self::folder::Folder;
use super::{Change, Engine, Found, Id, Lost, Matches, Selector};
use crate::key::Key;

/// The writer's share of the budget of memory, and its bounds. The least is what tantivy accepts.
const WRITER_SHARE: u64 = 8;
const WRITER_BYTES: (u64, u64) = (15_000_000, 128 << 20);
/// A purge rewrites whole segments, and a merge holds some bytes for each document, so segments stay this small.
const MERGED_DOCUMENTS: usize = 100_000;
/// A conversation's record is replaced with each turn, so a segment is rewritten once this share of it is dead.
const DELETED_SHARE: f32 = 0.3;
const MERGE_PAUSE: Duration = Duration::from_millis(200);
const PURGE_ROUNDS: usize = 50;

pub(super) struct Embedded(Arc<Inner>);

struct Inner {
    index: Index,
    fields: Fields,
    reader: IndexReader,
    writer: Mutex<IndexWriter>,
}

impl Embedded {
    pub async fn open(folder: &Folder, budget_bytes: u64, is_lost: bool) -> Result<Self> {
        let (path, bytes) =
            (folder.index.clone(), (budget_bytes / WRITER_SHARE).clamp(WRITER_BYTES.0, WRITER_BYTES.1));
        let opening = move || {
            if is_lost {
                fs::remove_dir_all(&path).or_else(|error| {
                    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
                })?;
            }
            folder::create_private(&path)?;
            Inner::open(&path, bytes as usize).map_err(|error| match error {
                // The writer of the last try is still ending.
                TantivyError::LockFailure(..) => anyhow::Error::from(error),
                _ => Lost(error.to_string()).into(),
            })
        };
        Ok(Self(Arc::new(tokio::task::spawn_blocking(opening).await??)))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Inner) -> tantivy::Result<T> + Send + 'static,
    ) -> Result<T> {
        let inner = self.0.clone();
        // tantivy trusts its files, so damage to one can also show as a panic.
        let ended = tokio::task::spawn_blocking(move || work(&inner))
            .await
            .map_err(|error| Lost(error.to_string()))?;
        ended.map_err(|error| match &error {
            TantivyError::IoError(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                Lost(error.to_string()).into()
            }
            TantivyError::DataCorruption(_) | TantivyError::OpenReadError(_) => {
                Lost(error.to_string()).into()
            }
            _ => error.into(),
        })
    }
}

impl Inner {
    fn open(path: &Path, writer_bytes: usize) -> tantivy::Result<Self> {
        let (fields, schema) = Fields::with_schema();
        let index = Index::open_or_create(MmapDirectory::open(path)?, schema)?;
        let options =
            IndexWriterOptions::builder().memory_budget_per_thread(writer_bytes).num_merge_threads(1).build();
        let (writer, mut policy) = (index.writer_with_options(options)?, LogMergePolicy::default());
        policy.set_max_docs_before_merge(MERGED_DOCUMENTS);
        policy.set_del_docs_ratio_before_merge(DELETED_SHARE);
        // By default all small segments count as one size, so each commit's few documents would soon rewrite them all.
        policy.set_min_layer_size(64);
        writer.set_merge_policy(Box::new(policy));
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(Self { index, fields, reader, writer: Mutex::new(writer) })
    }

    fn read(&self, searcher: &Searcher, address: DocAddress) -> tantivy::Result<Option<Found>> {
        Ok(self.fields.decode(&searcher.doc(address)?))
    }

    fn get(&self, searcher: &Searcher, id: Id) -> tantivy::Result<Option<Found>> {
        let term = self.fields.id(id);
        for (number, segment) in (0..).zip(searcher.segment_readers()) {
            if let Some(document) = holders(segment, &term)?.find(|document| !segment.is_deleted(*document)) {
                return self.read(searcher, DocAddress::new(number, document));
            }
        }
        Ok(None)
    }

    /// Rewrites each segment that still has a deleted document with one of the tags.
    fn purge(&self, tags: &[Key]) -> tantivy::Result<()> {
        let terms = Vec::from_iter(tags.iter().map(|tag| self.fields.tag(*tag)));
        for _ in 0..PURGE_ROUNDS {
            self.reader.reload()?;
            let mut stale = Vec::new();
            for segment in self.reader.searcher().segment_readers().iter().filter(|it| it.has_deletes()) {
                for term in &terms {
                    if holders(segment, term)?.any(|document| segment.is_deleted(document)) {
                        stale.push(segment.segment_id());
                        break;
                    }
                }
            }
            if stale.is_empty() {
                let collecting = self.writer.lock().garbage_collect_files();
                return collecting.wait().map(drop);
            }
            for segment in stale {
                let merging = self.writer.lock().merge(&[segment]);
                // Another merge has taken the segment, and the next round looks at what it has made.
                if merging.wait().is_err() {
                    std::thread::sleep(MERGE_PAUSE);
                }
            }
        }
        Err(TantivyError::InternalError("erased documents could not be purged".to_owned()))
    }
}

/// Returns a segment's documents that hold a term, including the deleted ones.
fn holders(segment: &SegmentReader, term: &Term) -> tantivy::Result<impl Iterator<Item = u32> + use<>> {
    let mut postings = segment.inverted_index(term.field())?.read_postings(term, IndexRecordOption::Basic)?;
    Ok(std::iter::from_fn(move || {
        let postings = postings.as_mut().filter(|postings| postings.doc() != TERMINATED)?;
        let document = postings.doc();
        postings.advance();
        Some(document)
    }))
}

#[async_trait::async_trait]
impl Engine for Embedded {
    async fn progress(&self) -> Result<Option<String>> {
        self.blocking(|inner| Ok(inner.index.load_metas()?.payload)).await
    }

    async fn write(&self, changes: Vec<Change>) -> Result<()> {
        self.blocking(move |Inner { fields, writer, .. }| {
            let writer = writer.lock();
            for change in changes {
                match change {
                    Change::Add(document) => writer.add_document(fields.encode(&document))?,
                    Change::Replace(document) => {
                        writer.delete_term(fields.id(document.id));
                        writer.add_document(fields.encode(&document))?
                    }
                    Change::Delete(tag) => writer.delete_term(fields.tag(tag)),
                };
            }
            Ok(())
        })
        .await
    }

    async fn commit(&self, progress: String) -> Result<()> {
        self.blocking(move |inner| {
            let mut writer = inner.writer.lock();
            let mut commit = writer.prepare_commit()?;
            commit.set_payload(&progress);
            commit.commit()?;
            inner.reader.reload()
        })
        .await
    }

    async fn purge(&self, tags: Vec<Key>) -> Result<()> {
        self.blocking(move |inner| inner.purge(&tags)).await
    }

    async fn get(&self, ids: Vec<Id>) -> Result<Vec<Option<Found>>> {
        self.blocking(move |inner| {
            let searcher = inner.reader.searcher();
            ids.into_iter().map(|id| inner.get(&searcher, id)).collect()
        })
        .await
    }

    async fn latest(&self, selector: Selector, limit: usize) -> Result<Vec<Found>> {
        self.blocking(move |inner| {
            let searcher = inner.reader.searcher();
            let latest = TopDocs::with_limit(limit.max(1)).order_by_fast_field::<i64>(ORDER, Order::Desc);
            let found = searcher.search(&inner.fields.query(&selector), &latest)?;
            found
                .into_iter()
                .take(limit)
                .filter_map(|(_, address)| inner.read(&searcher, address).transpose())
                .collect()
        })
        .await
    }

    async fn matches(&self, selector: Selector, terms: Vec<String>, limit: usize) -> Result<Matches> {
        self.blocking(move |inner| {
            matching::matches(&inner.reader.searcher(), &inner.fields, &selector, &terms, limit)
        })
        .await
    }
}
