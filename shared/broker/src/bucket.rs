use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_base::{KeyRevision, Sequence};
use futures::{StreamExt, stream::BoxStream};

use crate::{Broker, EVERYTHING, Expect, Fed, FeedSpec, Keeping, LogSpec, Message, Result, Write};

/// A deleted key leaves a marker, so that a late write cannot undo the deletion. Markers then expire,
/// so that scans do not grow with history.
const MARKER_LIFE: Duration = Duration::from_secs(120);

/// A key-value bucket, laid out as NATS tools expect one. Every write names the revision that it replaces, and
/// fails if the key has changed since.
#[derive(Clone)]
pub struct Bucket {
    broker: Arc<dyn Broker>,
    log: String,
    prefix: String,
}

#[derive(Clone, Debug)]
pub struct KeyEntry {
    pub key: String,
    /// This is [`KeyRevision::ABSENT`] when the key has neither a value nor a deletion marker.
    pub revision: KeyRevision,
    pub value: Option<Bytes>,
}

impl Bucket {
    pub fn new(broker: Arc<dyn Broker>, name: &str) -> Self {
        Self { broker, log: format!("KV_{name}"), prefix: format!("$KV.{name}.") }
    }

    pub fn log(&self) -> &str {
        &self.log
    }

    pub fn spec(&self, max_bytes: u64) -> LogSpec {
        LogSpec {
            name: self.log.clone(),
            subjects: vec![self.subject(">")],
            max_bytes,
            keeping: Keeping::Durable,
            last_only: true,
            rename: None,
            republish: None,
        }
    }

    pub async fn get(&self, key: &str) -> Result<KeyEntry> {
        Ok(match self.broker.last(&self.log, &self.subject(key)).await? {
            Some(message) => entry(&self.prefix, message),
            None => KeyEntry { key: key.to_owned(), revision: KeyRevision::ABSENT, value: None },
        })
    }

    /// Stores a value if the key is still at `revision`, and returns the new revision.
    pub async fn put(&self, key: &str, value: Vec<u8>, revision: KeyRevision) -> Result<KeyRevision> {
        self.put_for(key, value, revision, None).await
    }

    /// Works like [`Bucket::put`], for a value that lapses after `time_to_live` unless it is replaced.
    pub async fn put_for(
        &self,
        key: &str,
        value: Vec<u8>,
        revision: KeyRevision,
        time_to_live: Option<Duration>,
    ) -> Result<KeyRevision> {
        self.broker
            .write(Write { payload: value.into(), time_to_live, ..self.by_revision(key, revision) })
            .await
            .map(KeyRevision::stored_at)
    }

    /// Deletes a key if it is still at `revision`, and returns the revision of its deletion marker.
    pub async fn delete(&self, key: &str, revision: KeyRevision) -> Result<KeyRevision> {
        self.broker
            .write(Write { time_to_live: Some(MARKER_LIFE), ..self.by_revision(key, revision) })
            .await
            .map(KeyRevision::stored_at)
    }

    /// Returns the write that sets a key whatever its revision, for a batch. An empty value deletes the key.
    pub fn write_of(&self, key: &str, value: Bytes) -> Write {
        let time_to_live = value.is_empty().then_some(MARKER_LIFE);
        Write { subject: self.subject(key), payload: value, time_to_live, ..Write::default() }
    }

    /// Returns the matching keys, then their changes, in the order of their revisions. `None` means that the watch
    /// has caught up.
    pub fn watch(&self, filters: &[String]) -> BoxStream<'static, Option<KeyEntry>> {
        self.entries(filters.iter().map(|filter| self.subject(filter)).collect())
    }

    /// Returns the matching keys as any one replica has them, with no feed. The answer may be stale or incomplete.
    pub async fn glance(&self, filter: &str) -> Result<Vec<KeyEntry>> {
        const BATCH: usize = 1024;
        let (filter, mut entries, mut from) = (self.subject(filter), Vec::new(), Sequence::FIRST);
        loop {
            let messages = self.broker.read(&self.log, &filter, from, BATCH).await?;
            let next = messages.get(BATCH - 1).map(|last| last.sequence.next());
            entries.extend(messages.into_iter().map(|message| self.entry_of(message)));
            let Some(next) = next else { return Ok(entries) };
            from = next;
        }
    }

    /// Watches every key. In a large bucket this costs far less for each key than a filter does.
    pub fn watch_all(&self) -> BoxStream<'static, Option<KeyEntry>> {
        self.entries(vec![EVERYTHING.to_owned()])
    }

    fn entries(&self, filters: Vec<String>) -> BoxStream<'static, Option<KeyEntry>> {
        let prefix = self.prefix.clone();
        let entries =
            self.broker.feed(FeedSpec::new(&self.log, filters, Sequence::ZERO)).map(move |fed| match fed {
                Fed::Message(message) => Some(entry(&prefix, message)),
                Fed::AtEnd(_) => None,
            });
        entries.boxed()
    }

    /// Returns the entry that a message of this bucket's log holds.
    pub fn entry_of(&self, message: Message) -> KeyEntry {
        entry(&self.prefix, message)
    }

    fn by_revision(&self, key: &str, revision: KeyRevision) -> Write {
        Write { subject: self.subject(key), expect: Expect::Subject(revision.sequence()), ..Write::default() }
    }

    pub fn subject(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

fn entry(prefix: &str, message: Message) -> KeyEntry {
    KeyEntry {
        key: message.subject.strip_prefix(prefix).unwrap_or(&message.subject).to_owned(),
        revision: KeyRevision::stored_at(message.sequence),
        value: Some(message.payload).filter(|value| !value.is_empty()),
    }
}
