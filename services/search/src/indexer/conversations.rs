//! Indexes conversations from their commits. A conversation is read from the journal only if its record does not fit
//! the commit, or if its earlier passages have come to belong to somebody else.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use everturn_contracts::limits;
use everturn_sdk::{Commit, Event, Store, StreamId, system::Removed};

use super::record::{Record, Said};
use crate::{
    engine::Change,
    index::{Draft, Index},
    key::Key,
};

pub(super) struct Conversations {
    store: Store,
    index: Index,
    /// The records that have been used since the last commit of the index.
    records: HashMap<StreamId, Record>,
    changes: Vec<Change<Draft>>,
    unwritten_bytes: usize,
}

/// Passages are handed to the engine once they hold this much text.
const BATCH_BYTES: usize = limits::MIB;
/// What a passage takes in memory beside its text.
const DRAFT_BYTES: usize = 512;

impl Conversations {
    pub fn new(store: &Store, index: &Index) -> Self {
        let (store, index) = (store.clone(), index.clone());
        Self { store, index, records: HashMap::new(), changes: Vec::new(), unwritten_bytes: 0 }
    }

    /// Indexes commits, and adds each conversation that they remove to `removed`.
    pub async fn take(&mut self, commits: &[&Commit], removed: &mut BTreeSet<Key>) -> Result<()> {
        // An evaluation repeats what users have said, and its replies were never theirs to read.
        let commits = Vec::from_iter(
            commits.iter().filter(|commit| !everturn_contracts::recording::is_trial(&commit.stream)),
        );
        let streams = BTreeSet::from_iter(commits.iter().map(|commit| &commit.stream));
        let unknown =
            Vec::from_iter(streams.into_iter().filter(|id| !self.records.contains_key(id)).cloned());
        let stored = self.index.records::<Record>(&unknown).await?;
        self.records.extend(stored.into_iter().flatten().map(|record| (record.stream.clone(), record)));
        for commit in commits {
            let record =
                self.records.remove(&commit.stream).unwrap_or_else(|| Record::new(&commit.stream, 0));
            let record = self.follow(record, commit, removed).await?;
            self.records.insert(commit.stream.clone(), record);
        }
        Ok(())
    }

    async fn follow(
        &mut self,
        mut record: Record,
        commit: &Commit,
        removed: &mut BTreeSet<Key>,
    ) -> Result<Record> {
        let Some(offsets) = commit.offsets().filter(|offsets| *offsets.end() > record.offset) else {
            return Ok(record);
        };
        let events = match commit.inline_events() {
            Some(events) => events,
            None => self.store.commits().events(commit).await.unwrap_or_default(),
        };
        if events.first().is_some_and(|event| event.event_type == Removed::TYPE) {
            self.changes.push(Change::Delete(Key::of(&commit.stream)));
            removed.insert(Key::of(&commit.stream));
            return Ok(Record::new(&commit.stream, *offsets.start()));
        }
        if events.is_empty() || *offsets.start() != record.offset + 1 {
            return self.read_again(record, removed).await;
        }
        let earlier_tags = (record.passages > 0).then(|| record.passage_tags());
        let said = Vec::from_iter(events.iter().flat_map(|event| record.apply(event)));
        let tags = record.passage_tags();
        if earlier_tags.is_some_and(|earlier| earlier != tags) {
            return self.read_again(record, removed).await;
        }
        self.add(&mut record, &tags, said).await?;
        Ok(record)
    }

    /// Indexes a whole conversation as it is now.
    async fn read_again(&mut self, earlier: Record, removed: &mut BTreeSet<Key>) -> Result<Record> {
        let (id, mut tags) = (&earlier.stream, earlier.passage_tags());
        self.changes.push(Change::Delete(Key::of(id)));
        let stream = match self.store.open(id).await {
            Ok(stream) => stream,
            Err(failure) => return Ok(skipped(Record::new(id, 0), &failure)),
        };
        if stream.incarnation() != earlier.incarnation {
            removed.insert(Key::of(id));
        }
        // Whose the passages are is known only at the end, so a wrong guess takes another pass.
        let record = loop {
            let mut record = Record::new(id, stream.incarnation());
            loop {
                match stream.read(record.offset, limits::PAGE_ITEMS).await {
                    Ok(events) if events.is_empty() => break,
                    Ok(events) => {
                        let said = Vec::from_iter(events.iter().flat_map(|event| record.apply(event)));
                        self.add(&mut record, &tags, said).await?;
                    }
                    Err(failure) => {
                        record = skipped(record, &failure);
                        break;
                    }
                }
            }
            if record.passages == 0 || record.passage_tags() == tags {
                break record;
            }
            tags = record.passage_tags();
            self.changes.push(Change::Delete(Key::of(id)));
        };
        stream.close().await;
        Ok(record)
    }

    async fn add(&mut self, record: &mut Record, tags: &[Key], said: Vec<Said>) -> Result<()> {
        for said in said {
            self.unwritten_bytes += said.text.len() + DRAFT_BYTES;
            self.changes.extend(record.changes_for(&said, tags));
        }
        if self.unwritten_bytes > BATCH_BYTES {
            self.write_passages().await?;
        }
        Ok(())
    }

    async fn write_passages(&mut self) -> Result<()> {
        self.unwritten_bytes = 0;
        self.index.write(std::mem::take(&mut self.changes)).await
    }

    /// Hands everything to the engine. The index must be committed before any further commit is taken.
    pub async fn write(&mut self) -> Result<()> {
        // A record says that its passages are stored, so they go first.
        self.write_passages().await?;
        let records = std::mem::take(&mut self.records).into_values().filter(Record::exists);
        self.index
            .write(records.map(|record| record.into_draft().map(Change::Replace)).collect::<Result<_>>()?)
            .await
    }
}

/// Logs that a conversation is damaged. The others must still be indexed.
fn skipped(record: Record, failure: &everturn_sdk::Failure) -> Record {
    tracing::warn!(stream = %record.stream, ?failure, "a conversation cannot be indexed to its end");
    record
}
