//! Reads, writes and caches the pages of a saved run.

use std::collections::{HashMap, VecDeque};

use bytes::{Buf, BufMut, Bytes};
use everturn_broker::Write;
use parking_lot::Mutex;

use super::Slot;
use crate::{Result, Stream, layout::Space};

const ENTRY_BYTES: usize = 16 + 8 + 16;
const PAGE_ENTRIES: usize = 1024;

pub(super) type IndexEntry = (u128, Slot);

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Run {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(uint64, tag = "2")]
    pub entries: u64,
    /// This holds the name of each page's first entry, 16 bytes each.
    #[prost(bytes = "bytes", tag = "3")]
    firsts: Bytes,
}

impl Run {
    fn firsts(&self) -> &[[u8; 16]] {
        self.firsts.as_chunks().0
    }

    fn page_name(&self, page: usize) -> String {
        format!("run.{}.{page}", self.id)
    }
}

fn entry(bytes: &[u8; ENTRY_BYTES]) -> IndexEntry {
    let mut bytes = bytes.as_slice();
    (bytes.get_u128(), (bytes.get_u64(), bytes.get_u128()))
}

#[derive(Default)]
pub(crate) struct PageCache(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    by_name: HashMap<String, Bytes>,
    oldest_first: VecDeque<String>,
    bytes: usize,
}

impl PageCache {
    fn get(&self, name: &str) -> Option<Bytes> {
        self.0.lock().by_name.get(name).cloned()
    }

    fn insert(&self, name: String, page: Bytes, most_bytes: usize) {
        let pages = &mut *self.0.lock();
        if pages.by_name.contains_key(&name) {
            return;
        }
        pages.bytes += page.len();
        pages.by_name.insert(name.clone(), page);
        pages.oldest_first.push_back(name);
        while pages.bytes > most_bytes
            && let Some(oldest) = pages.oldest_first.pop_front()
        {
            pages.bytes -= pages.by_name.remove(&oldest).map_or(0, |page| page.len());
        }
    }
}

/// An outer `None` means that a page is gone: evicted, or merged away by another process.
impl Stream {
    pub(super) async fn last_up_to(&self, run: &Run, name: u128) -> Result<Option<Option<IndexEntry>>> {
        let pages_before = run.firsts().partition_point(|first| u128::from_be_bytes(*first) <= name);
        let Some(page) = pages_before.checked_sub(1) else { return Ok(Some(None)) };
        Ok(self.page(run, page).await?.map(|page| {
            let entries = page.as_chunks().0;
            entries[..entries.partition_point(|bytes| entry(bytes).0 <= name)].last().map(entry)
        }))
    }

    pub(super) async fn entries_of(&self, run: &Run) -> Result<Option<Vec<IndexEntry>>> {
        let mut entries = Vec::new();
        for page in 0..run.firsts().len() {
            let Some(page) = self.page(run, page).await? else { return Ok(None) };
            entries.extend(page.as_chunks().0.iter().map(entry));
        }
        Ok(Some(entries))
    }

    async fn page(&self, run: &Run, page: usize) -> Result<Option<Bytes>> {
        let (name, cache) = (run.page_name(page), &self.journal().0.pages);
        if let Some(page) = cache.get(&name) {
            return Ok(Some(page));
        }
        let page = self.cached(&name).await?.map(|message| message.payload);
        Ok(page.inspect(|page| cache.insert(name, page.clone(), self.host().budget().cache_bytes())))
    }

    pub(super) async fn write_run(&self, sorted: &[IndexEntry]) -> Result<Run> {
        let firsts = sorted.chunks(PAGE_ENTRIES).flat_map(|page| page[0].0.to_be_bytes()).collect();
        let run = Run { id: hex::encode(self.host().random::<16>()), entries: sorted.len() as u64, firsts };
        for (page, entries) in sorted.chunks(PAGE_ENTRIES).enumerate() {
            let mut bytes = Vec::with_capacity(entries.len() * ENTRY_BYTES);
            for (name, (number, body)) in entries {
                bytes.put_u128(*name);
                bytes.put_u64(*number);
                bytes.put_u128(*body);
            }
            let (name, payload) = (run.page_name(page), Bytes::from(bytes));
            let subject = self.subject_under(Space::Checkpoints, &name);
            self.broker().write(Write { subject, payload: payload.clone(), ..Write::default() }).await?;
            self.journal().0.pages.insert(name, payload, self.host().budget().cache_bytes());
        }
        Ok(run)
    }

    pub(super) async fn delete_run(&self, run: &Run) -> Result<()> {
        let pages = self.subject_under(Space::Checkpoints, &format!("run.{}.*", run.id));
        Ok(self.broker().purge(&self.names().checkpoints(), &pages, None).await?)
    }
}
