//! Interleaves the commits of a backup's shards, for a restore in which a new shard draws on several old ones.
//!
//! A backup holds one shard after another. But a shard must be in the order of time, because the catalogue lists streams
//! in its order, and because an activation divides it at one sequence. So the commits first go to a temporary file.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;

use crate::{Layout, backup::file::Record, commit::Commit};

/// Orders commits by the number of activations before them, and then by their time.
type Rank = (u32, i64);

/// Returns whether all the streams of each new shard come from one old shard.
pub(super) fn only_splits(old: Layout, new: Layout) -> bool {
    let are_even = |layout: Layout| layout.partitions.is_multiple_of(layout.shards);
    let shards_divide_alike = old.partitions == new.partitions || (are_even(old) && are_even(new));
    old.shards == 1 || (shards_divide_alike && new.shards.is_multiple_of(old.shards))
}

/// Holds each commit after its rank and its length. The file has no name, so it goes when the process does.
pub(super) struct Spool {
    file: BufWriter<File>,
    length: u64,
    /// These are the parts of the file that hold each shard's commits.
    shards: Vec<VecDeque<Range<u64>>>,
}

impl Spool {
    pub fn new(shards: u32) -> io::Result<Self> {
        let file = BufWriter::new(tempfile::tempfile().map_err(explain)?);
        Ok(Self { file, length: 0, shards: vec![VecDeque::new(); shards as usize] })
    }

    pub fn push(&mut self, record: &Record, activations_before: u32) -> io::Result<()> {
        let time = Commit::parse(&record.payload).map_or(i64::MIN, |commit| commit.time_micros);
        let (bytes, start) = (record.encode_to_vec(), self.length);
        let length = bytes.len() as u32;
        let parts: [&[u8]; 4] =
            [&activations_before.to_be_bytes(), &time.to_be_bytes(), &length.to_be_bytes(), &bytes];
        for part in parts {
            self.file.write_all(part).map_err(explain)?;
            self.length += part.len() as u64;
        }
        let parts = &mut self.shards[record.shard as usize];
        match parts.back_mut() {
            Some(last) if last.end == start => last.end = self.length,
            _ => parts.push_back(start..self.length),
        }
        Ok(())
    }

    pub fn merge(self) -> io::Result<Merge> {
        let file = Arc::new(self.file.into_inner().map_err(|error| explain(error.into_error()))?);
        let shards = self.shards.into_iter().map(|parts| BufReader::new(Parts { file: file.clone(), parts }));
        let mut merge = Merge { shards: shards.collect(), next: BinaryHeap::new() };
        (0..merge.shards.len()).try_for_each(|shard| merge.look_ahead(shard))?;
        Ok(merge)
    }
}

/// Yields the commits by rank, but those of one shard always in their order.
pub(super) struct Merge {
    shards: Vec<BufReader<Parts>>,
    next: BinaryHeap<Reverse<(Rank, usize)>>,
}

impl Merge {
    pub fn next(&mut self) -> io::Result<Option<Record>> {
        let Some(Reverse((_, shard))) = self.next.pop() else { return Ok(None) };
        let input = &mut self.shards[shard];
        let mut bytes = vec![0; u32::from_be_bytes(take(input)?) as usize];
        input.read_exact(&mut bytes)?;
        self.look_ahead(shard)?;
        Record::decode(Bytes::from(bytes)).map(Some).map_err(io::Error::other)
    }

    fn look_ahead(&mut self, shard: usize) -> io::Result<()> {
        let input = &mut self.shards[shard];
        if !input.buffer().is_empty() || !input.get_ref().parts.is_empty() {
            let rank = (u32::from_be_bytes(take(input)?), i64::from_be_bytes(take(input)?));
            self.next.push(Reverse((rank, shard)));
        }
        Ok(())
    }
}

/// Reads some parts of a file as one.
struct Parts {
    file: Arc<File>,
    parts: VecDeque<Range<u64>>,
}

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(part) = self.parts.front_mut() else { return Ok(0) };
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(part.start))?;
        let count = file.take(part.end - part.start).read(buffer)?;
        part.start += count as u64;
        if part.start == part.end {
            self.parts.pop_front();
        }
        Ok(count)
    }
}

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn explain(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let message =
        format!("merging shards needs room for their commits in {} (TMPDIR): {error}", folder.display());
    io::Error::new(error.kind(), message)
}
