//! Lists streams from the catalogue.

use std::collections::HashSet;

use everturn_base::{Invalid, Sequence, StreamId, Timestamp, retry::Backoff};
use everturn_broker::{EVERYTHING, Message};
use prost::Message as _;

use super::CatalogueEntry;
use crate::{
    Journal, Result,
    layout::{Names, Space, escape},
    scan::Scan,
    sync::STALE_READS,
};

const WINDOW: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub stream: StreamId,
    pub active_at: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub items: Vec<Listed>,
    pub next: Option<String>,
}

#[derive(Clone, Copy)]
struct Wanted<'a> {
    project: &'a str,
    kind: Option<&'a str>,
}

impl Wanted<'_> {
    fn filter(self, names: &Names) -> String {
        let kind = self.kind.map_or_else(|| "*".to_owned(), escape);
        names.subject(Space::Catalogue, &format!("*.{kind}.*.{}.*", escape(self.project)))
    }

    fn contains(self, stream: &StreamId) -> bool {
        stream.project() == self.project && self.kind.is_none_or(|kind| stream.kind() == kind)
    }
}

impl Journal {
    /// Returns one page of a project's streams of a kind. A stream that is appended to while its list is being
    /// paged moves to the front.
    pub async fn list(
        &self,
        project: &str,
        kind: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Listing> {
        self.list_matching(Wanted { project, kind: Some(kind) }, cursor, limit).await
    }

    /// Returns a project's most recently active streams, of any kind.
    pub async fn latest_streams(&self, project: &str, limit: usize) -> Result<Vec<StreamId>> {
        let listing = self.list_matching(Wanted { project, kind: None }, None, limit).await?;
        Ok(listing.items.into_iter().map(|item| item.stream).collect())
    }

    /// Returns a project's streams of a kind, from each shard's least recently active to its first that is not
    /// old.
    pub fn oldest<'a>(
        &'a self,
        project: &str,
        kind: &str,
        is_old: impl Fn(Timestamp) -> bool + 'a,
    ) -> impl futures::Stream<Item = Result<Listed>> + 'a {
        let filter = Wanted { project, kind: Some(kind) }.filter(self.names());
        async_stream::try_stream! {
            'shards: for shard in 0..self.layout().shards {
                let (log, until) = (self.names().catalogue(shard), self.update_catalogue(shard).await?);
                let mut scan = Scan { journal: self, log, filter: filter.clone(), after: Sequence::ZERO, until };
                while let Some(messages) = scan.next().await? {
                    for listed in messages.iter().filter_map(|message| self.listed(message)) {
                        let is_last = !is_old(listed.active_at);
                        yield listed;
                        if is_last {
                            continue 'shards;
                        }
                    }
                }
            }
        }
    }

    async fn list_matching(&self, wanted: Wanted<'_>, cursor: Option<&str>, limit: usize) -> Result<Listing> {
        let shards = self.layout().shards;
        let mut bounds = match cursor {
            Some(cursor) => {
                let bounds =
                    cursor.split('-').map(|bound| bound.parse().ok()).collect::<Option<Vec<Sequence>>>();
                let bounds = bounds.filter(|bounds| bounds.len() == shards as usize);
                bounds.ok_or_else(|| Invalid::new("cursor", "is not one that this list gave"))?
            }
            None => {
                futures::future::try_join_all((0..shards).map(|shard| self.update_catalogue(shard))).await?
            }
        };
        let reads = (0..shards)
            .zip(&bounds)
            .map(|(shard, bound)| self.newest_entries(shard, wanted, *bound, limit + 1));
        let mut queues = futures::future::try_join_all(reads).await?;

        let mut items = Vec::new();
        while items.len() < limit
            && let Some(shard) =
                (0..queues.len()).max_by_key(|shard| queues[*shard].last().map(|(_, item)| item.active_at))
            && let Some((sequence, item)) = queues[shard].pop()
        {
            bounds[shard] = sequence.previous();
            items.push(item);
        }
        let has_more = queues.iter().any(|queue| !queue.is_empty());
        Ok(Listing {
            items,
            next: has_more.then(|| bounds.iter().map(Sequence::to_string).collect::<Vec<_>>().join("-")),
        })
    }

    /// Returns at least `count` entries up to a sequence, if there are as many, oldest first.
    async fn newest_entries(
        &self,
        shard: u32,
        wanted: Wanted<'_>,
        end: Sequence,
        count: usize,
    ) -> Result<Vec<(Sequence, Listed)>> {
        let log = self.names().catalogue(shard);
        let mut walk = Walk { journal: self, log, wanted, end, seen: HashSet::new(), found: Vec::new() };
        walk.one_by_one(count).await?;
        if walk.wants_more(count) {
            walk.by_filter(count).await?;
        }
        walk.found.reverse();
        Ok(walk.found)
    }

    fn listed(&self, message: &Message) -> Option<Listed> {
        let entry = CatalogueEntry::decode(message.payload.clone()).ok().filter(|entry| !entry.is_removed)?;
        let stream = self.layout().stream_at(Names::rest(&message.subject))?;
        Some(Listed { stream, active_at: Timestamp::from_micros(entry.time_micros) })
    }
}

/// Goes backwards through one shard's catalogue, a window at a time, since the broker reads only forwards.
struct Walk<'a> {
    journal: &'a Journal,
    log: String,
    wanted: Wanted<'a>,
    /// Everything after this sequence has been looked at.
    end: Sequence,
    /// A replica that is behind can still hold an entry that a newer one replaced.
    seen: HashSet<String>,
    found: Vec<(Sequence, Listed)>,
}

impl Walk<'_> {
    fn wants_more(&self, count: usize) -> bool {
        self.found.len() < count && self.end > Sequence::ZERO
    }

    async fn skip_to_newest(&mut self, filter: &str) -> Result<()> {
        let newest = self.journal.broker().last(&self.log, filter).await?;
        self.end = self.end.min(newest.map_or(Sequence::ZERO, |newest| newest.sequence));
        Ok(())
    }

    /// Reads entries one at a time, for as long as each window has a wanted one. The cost does not grow with the
    /// catalogue.
    async fn one_by_one(&mut self, count: usize) -> Result<()> {
        self.skip_to_newest(EVERYTHING).await?;
        while self.wants_more(count) {
            let (start, before) = (self.end.back(WINDOW as u64), self.found.len());
            let reads = (1..=self.end.since(start))
                .map(|step| self.journal.read_known(&self.log, EVERYTHING, start + step, 1));
            let mut window = futures::future::try_join_all(reads).await?.concat();
            window.sort_by_key(|message| message.sequence);
            self.take(start, window);
            if self.found.len() == before {
                break;
            }
        }
        Ok(())
    }

    /// Reads the wanted entries with a filter. The windows widen where matches are rare. Each costs the broker a
    /// pass over the catalogue's subjects.
    async fn by_filter(&mut self, count: usize) -> Result<()> {
        let (filter, most) = (self.wanted.filter(self.journal.names()), 2 * count.max(WINDOW));
        self.skip_to_newest(&filter).await?;
        let (mut width, mut stale_reads) = (most as u64, Backoff::BROKER.start());
        while self.wants_more(count) {
            let start = self.end.back(width);
            let window = self.journal.broker().read(&self.log, &filter, start.next(), most).await?;
            let reaches_end = window.last().is_some_and(|last| last.sequence >= self.end);
            if !reaches_end && window.len() == most {
                width = (width / 4).max(most as u64);
            } else if !reaches_end && stale_reads.failures() < STALE_READS {
                stale_reads.pause().await;
            } else if self.take(start, window) < most / 4 {
                width = width.saturating_mul(4);
            }
        }
        Ok(())
    }

    /// Collects the wanted entries of a window, and returns how many of the messages were within the window.
    fn take(&mut self, start: Sequence, mut window: Vec<Message>) -> usize {
        window.retain(|message| message.sequence <= self.end);
        let newest = window.iter().rev().filter(|message| self.seen.insert(message.subject.clone()));
        let entries = newest.filter_map(|message| Some((message.sequence, self.journal.listed(message)?)));
        self.found.extend(entries.filter(|(_, listed)| self.wanted.contains(&listed.stream)));
        self.end = start;
        window.len()
    }
}
