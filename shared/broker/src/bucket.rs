use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};

use crate::{Broker, EVERYTHING, Expect, Fed, FeedSpec, Keeping, LogSpec, Message, Result, Write};

/// A deleted key leaves a marker, so that a late write cannot undo the deletion. Markers then expire,
/// so that scans do not grow with history.
const MARKER_LIFE: Duration = Duration::from_secs(120);

/// A key-value bucket, laid out as NATS tools expect one. Every write is by revision.
#[derive(Clone)]
pub struct Bucket {
    broker: Arc<dyn Broker>,
    log: String,
    prefix: String,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// 0 when the key has neither a value nor a marker.
    pub revision: u64,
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
            republish: None,
        }
    }

    pub async fn get(&self, key: &str) -> Result<Entry> {
        Ok(match self.broker.last(&self.log, &self.subject(key)).await? {
            Some(message) => entry(&self.prefix, message),
            None => Entry { key: key.to_owned(), revision: 0, value: None },
        })
    }

    /// Returns the new revision.
    pub async fn put(&self, key: &str, value: Vec<u8>, revision: u64) -> Result<u64> {
        self.broker.write(Write { payload: value.into(), ..self.by_revision(key, revision) }).await
    }

    /// Returns the marker's revision.
    pub async fn delete(&self, key: &str, revision: u64) -> Result<u64> {
        self.broker.write(Write { time_to_live: Some(MARKER_LIFE), ..self.by_revision(key, revision) }).await
    }

    /// The matching keys, then their changes, by revision. `None` means that the watch has caught up.
    pub fn watch(&self, filters: &[String]) -> BoxStream<'static, Option<Entry>> {
        self.entries(filters.iter().map(|filter| self.subject(filter)).collect())
    }

    /// The same for every key. Among many keys, it is far quicker for each than a filter is.
    pub fn watch_all(&self) -> BoxStream<'static, Option<Entry>> {
        self.entries(vec![EVERYTHING.to_owned()])
    }

    fn entries(&self, filters: Vec<String>) -> BoxStream<'static, Option<Entry>> {
        let prefix = self.prefix.clone();
        let entries = self.broker.feed(FeedSpec::new(&self.log, filters, 0)).map(move |fed| match fed {
            Fed::Message(message) => Some(entry(&prefix, message)),
            Fed::AtEnd => None,
        });
        entries.boxed()
    }

    fn by_revision(&self, key: &str, revision: u64) -> Write {
        Write { subject: self.subject(key), expect: Expect::Subject(revision), ..Write::default() }
    }

    pub fn subject(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

fn entry(prefix: &str, message: Message) -> Entry {
    Entry {
        key: message.subject.strip_prefix(prefix).unwrap_or(&message.subject).to_owned(),
        revision: message.sequence,
        value: Some(message.payload).filter(|value| !value.is_empty()),
    }
}
