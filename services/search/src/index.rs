//! The documents of the index. A *passage* is a piece of text that a search can find. A *record* holds what the indexer
//! knows of one stream.

use std::sync::Arc;

use anyhow::Result;
use everturn_sdk::{StreamId, Timestamp};
use everturn_search_contract::{Hit, Location};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    engine::{Change, Document, Engine, Found, Id, Lost},
    key::Key,
    ranking::Ranker,
};

/// Each microsecond has this many places in the order, so that a page can end between two records of one time.
const PLACES: i64 = 2048;

#[derive(Clone)]
pub(crate) struct Index {
    pub engine: Arc<dyn Engine>,
    pub ranker: Arc<Ranker>,
}

/// A document whose terms are still to be found.
pub(crate) struct Draft {
    id: Id,
    tags: Vec<Key>,
    time: Timestamp,
    content: Content,
}

enum Content {
    Passage(Hit),
    Record { names: String, body: String },
}

impl Draft {
    pub fn passage(id: Id, tags: &[Key], hit: Hit) -> Self {
        let time = match hit.location {
            Location::Turn { time, .. } | Location::Memory { time, .. } => time,
            Location::File { .. } => Timestamp::default(),
        };
        Self { id, tags: [tags, &[Key::of(&hit.stream)]].concat(), time, content: Content::Passage(hit) }
    }

    /// Makes a stream's record. `names` is the text by which a list finds it.
    pub fn record(
        stream: &StreamId,
        tags: &[Key],
        time: Timestamp,
        names: String,
        body: &impl Serialize,
    ) -> Result<Self> {
        let content = Content::Record { names, body: serde_json::to_string(body)? };
        Ok(Self { id: record_id(stream), tags: [tags, &[Key::of(stream)]].concat(), time, content })
    }

    fn finish(self, ranker: &Ranker) -> Result<Document> {
        let (terms, body) = match self.content {
            Content::Passage(hit) => {
                metrics::counter!("everturn_search_passages_total").increment(1);
                (ranker.terms_of(&hit), serde_json::to_string(&hit)?)
            }
            Content::Record { names, body } => (ranker.terms_of_names(&names), body),
        };
        let order = order_at(self.time).saturating_add((self.id.source.0 % PLACES as u128) as i64);
        Ok(Document { id: self.id, tags: self.tags, order, terms, body })
    }
}

/// Returns the first place in the order that belongs to a time.
pub(crate) fn order_at(time: Timestamp) -> i64 {
    time.as_micros().max(0).saturating_mul(PLACES)
}

fn record_id(stream: &StreamId) -> Id {
    Id { source: Key::of(stream), position: 0 }
}

pub(crate) fn decode<T: DeserializeOwned>(found: &Found) -> Result<T> {
    // The cause is left out, because it would quote a user's text.
    serde_json::from_str(&found.body).map_err(|_| Lost("a document cannot be decoded".to_owned()).into())
}

impl Index {
    pub async fn write(&self, changes: Vec<Change<Draft>>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let ranker = self.ranker.clone();
        let finish = move |change: Change<Draft>| {
            Ok(match change {
                Change::Add(draft) => Change::Add(draft.finish(&ranker)?),
                Change::Replace(draft) => Change::Replace(draft.finish(&ranker)?),
                Change::Delete(tag) => Change::Delete(tag),
            })
        };
        // Stemming a large batch takes long enough to delay a heartbeat.
        let finishing =
            tokio::task::spawn_blocking(move || changes.into_iter().map(finish).collect::<Result<_>>());
        self.engine.write(finishing.await??).await
    }

    /// Returns each stream's committed record, if it has one.
    pub async fn records<T: DeserializeOwned>(&self, streams: &[StreamId]) -> Result<Vec<Option<T>>> {
        if streams.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.engine.get(streams.iter().map(record_id).collect()).await?;
        found.iter().map(|found| found.as_ref().map(decode).transpose()).collect()
    }
}
