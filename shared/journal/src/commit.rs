//! Defines the protobuf envelope of a commit. Tags are never reused, and fields are only added.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use everturn_base::{
    Author, Blob, Era, Hop, Incarnation, Lineage, Offset, Payload, Sequence, StoredEvent, StreamId,
    Timestamp, TraceContext,
};
use prost::Message;

use crate::{Epoch, Error, NewEvent, Result, audiences::Audiences, layout::FORMAT, places::FormerPlace};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Commit {
    /// A reader of this format, or of a newer one, understands the commit.
    #[prost(uint32, tag = "1")]
    pub min_reader: u32,
    /// This is random. After a time-out, only this tells a writer whether its commit landed.
    #[prost(bytes = "bytes", tag = "2")]
    pub id: Bytes,
    #[prost(uint64, tag = "3")]
    pub first_offset: u64,
    #[prost(uint32, tag = "4")]
    pub count: u32,
    #[prost(int64, tag = "5")]
    pub time_micros: i64,
    /// This is the offset of the stream's latest tombstone, or 0.
    #[prost(uint64, tag = "6")]
    pub incarnation: u64,
    /// This holds the highest epoch so far of each domain.
    #[prost(btree_map = "string, message", tag = "7")]
    pub epochs: BTreeMap<String, Epoch>,
    /// This is an encoded [`Body`], unless it is in `spilled`.
    #[prost(bytes = "bytes", tag = "8")]
    pub body: Bytes,
    #[prost(message, optional, tag = "9")]
    pub spilled: Option<Blob>,
    /// This is the layout's era when the commit was written.
    #[prost(uint64, tag = "10")]
    pub era: u64,
    /// This is the last offset of the import that began this incarnation, or 0.
    #[prost(uint64, tag = "11")]
    pub imported: u64,
    /// This says where to find this incarnation's commits, up to this one.
    #[prost(message, optional, tag = "12")]
    pub audiences: Option<Audiences>,
    /// For a tombstone, these are each shard's last sequence just before it was sent. They tell what happened
    /// before it.
    #[prost(uint64, repeated, tag = "13")]
    pub shard_heads: Vec<u64>,
    /// This is the first sequence that the commit had in the present division. Only a restore sets this.
    #[prost(uint64, tag = "14")]
    pub original_sequence: u64,
    /// Each restore that changes the numbers of partitions or shards adds one.
    #[prost(message, repeated, tag = "15")]
    pub former_places: Vec<FormerPlace>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Body {
    #[prost(message, repeated, tag = "1")]
    events: Vec<WireEvent>,
    /// There is one for each traced append that shares this commit.
    #[prost(message, repeated, tag = "2")]
    traces: Vec<WireTrace>,
}

#[derive(Clone, PartialEq, Message)]
struct WireEvent {
    #[prost(string, tag = "1")]
    event_type: String,
    #[prost(string, tag = "2")]
    payload: String,
    #[prost(string, optional, tag = "3")]
    key: Option<String>,
    /// This is absent for a client.
    #[prost(oneof = "WireAuthor", tags = "4, 5, 6")]
    author: Option<WireAuthor>,
    #[prost(message, repeated, tag = "7")]
    chain: Vec<WireHop>,
    /// This is an index into the body's traces.
    #[prost(uint32, optional, tag = "8")]
    trace: Option<u32>,
    /// This is absent when it is the commit's own era.
    #[prost(uint64, optional, tag = "9")]
    cause_era: Option<u64>,
    /// This is absent when it is the commit's own time. Only an import puts events of several times in one commit.
    #[prost(int64, optional, tag = "10")]
    time_micros: Option<i64>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum WireAuthor {
    #[prost(string, tag = "4")]
    Service(String),
    #[prost(string, tag = "5")]
    Processor(String),
    #[prost(bool, tag = "6")]
    CrossPost(bool),
}

#[derive(Clone, PartialEq, Message)]
struct WireHop {
    #[prost(string, tag = "1")]
    processor: String,
    /// The project comes first, and then the path's segments.
    #[prost(string, repeated, tag = "2")]
    stream: Vec<String>,
    #[prost(uint64, tag = "3")]
    offset: u64,
}

#[derive(Clone, PartialEq, Message)]
struct WireTrace {
    #[prost(string, tag = "1")]
    traceparent: String,
    #[prost(string, tag = "2")]
    tracestate: String,
}

impl Commit {
    pub fn parse(bytes: &Bytes) -> Result<Self> {
        let commit = Self::decode(bytes.clone()).map_err(damaged)?;
        if commit.min_reader > FORMAT {
            return Err(Error::needs_format("a commit", commit.min_reader));
        }
        if commit.first_offset == 0 || commit.count == 0 || commit.first_offset > u64::MAX / 2 {
            return Err(damaged("it has no offsets"));
        }
        Ok(commit)
    }

    pub fn first_offset(&self) -> Offset {
        Offset::new(self.first_offset)
    }

    pub fn last_offset(&self) -> Offset {
        self.first_offset().previous() + u64::from(self.count)
    }

    pub fn incarnation(&self) -> Incarnation {
        Incarnation::new(self.incarnation)
    }

    pub fn era(&self) -> Era {
        Era::new(self.era)
    }

    pub fn imported(&self) -> Offset {
        Offset::new(self.imported)
    }

    /// Returns where a shard stood just before this tombstone was sent, if that was recorded.
    pub fn shard_head(&self, shard: u32) -> Option<Sequence> {
        self.shard_heads.get(shard as usize).copied().map(Sequence::new)
    }

    pub fn is_tombstone(&self) -> bool {
        self.incarnation().tombstone() == self.first_offset()
    }

    pub fn events(&self, body: &[u8]) -> Result<Vec<Arc<StoredEvent>>> {
        let Body { events, traces } = Body::decode(body).map_err(damaged)?;
        if events.len() != self.count as usize {
            return Err(damaged("its events do not match their count"));
        }
        let era = self.era.max(Lineage::FIRST_ERA);
        let stored = |(event, offset): (WireEvent, u64)| {
            let hop = |hop: WireHop| {
                let stream = StreamId::try_from(hop.stream).map_err(damaged)?;
                Ok(Hop { processor: hop.processor, stream, offset: hop.offset })
            };
            let trace = event.trace.and_then(|index| traces.get(index as usize)).cloned();
            Ok(Arc::new(StoredEvent {
                offset,
                time: Timestamp::from_micros(event.time_micros.unwrap_or(self.time_micros)),
                event_type: event.event_type,
                payload: Payload::from_json(event.payload).map_err(damaged)?,
                key: event.key,
                author: match event.author {
                    None => Author::Client,
                    Some(WireAuthor::Service(name)) => Author::Service(name),
                    Some(WireAuthor::Processor(name)) => Author::Processor(name),
                    Some(WireAuthor::CrossPost(_)) => Author::CrossPost,
                },
                chain: event.chain.into_iter().map(hop).collect::<Result<_>>()?,
                trace: trace
                    .map(|WireTrace { traceparent, tracestate }| TraceContext { traceparent, tracestate }),
                lineage: Lineage {
                    era,
                    cause_era: event.cause_era.unwrap_or(era),
                    is_imported: offset <= self.imported,
                },
            }))
        };
        events.into_iter().zip(self.first_offset..).map(stored).collect()
    }
}

impl Body {
    pub fn push(&mut self, event: &NewEvent, trace: Option<&TraceContext>, cause_era: Option<Era>) {
        let trace = trace.cloned().map(|TraceContext { traceparent, tracestate }| {
            let trace = WireTrace { traceparent, tracestate };
            if self.traces.last() != Some(&trace) {
                self.traces.push(trace);
            }
            self.traces.len() as u32 - 1
        });
        let hop = |hop: &Hop| WireHop {
            processor: hop.processor.clone(),
            stream: hop.stream.clone().into(),
            offset: hop.offset,
        };
        self.events.push(WireEvent {
            event_type: event.event_type.clone(),
            payload: event.payload.json().to_owned(),
            key: event.key.clone(),
            author: match &event.author {
                Author::Client => None,
                Author::Service(name) => Some(WireAuthor::Service(name.clone())),
                Author::Processor(name) => Some(WireAuthor::Processor(name.clone())),
                Author::CrossPost => Some(WireAuthor::CrossPost(true)),
            },
            chain: event.chain.iter().map(hop).collect(),
            trace,
            cause_era: cause_era.map(Era::get),
            time_micros: None,
        });
    }

    /// Adds an event as it was elsewhere, to a commit that has `commit_time`.
    pub fn push_copy(&mut self, event: StoredEvent, commit_time: Timestamp) {
        let StoredEvent { event_type, payload, key, author, chain, trace, time, .. } = event;
        self.push(&NewEvent { event_type, payload, key, author, chain }, trace.as_ref(), None);
        if let Some(pushed) = self.events.last_mut() {
            pushed.time_micros = (time != commit_time).then(|| time.as_micros());
        }
    }

    /// Returns whether the commit holds no event yet.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn count(&self) -> u32 {
        self.events.len() as u32
    }

    pub fn types(&self) -> impl Iterator<Item = &str> {
        self.events.iter().map(|event| event.event_type.as_str())
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("a commit is unreadable: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOLDEN: &str = "08011202696418052001280730033a0d0a056167656e7412040801100242320a220a017412035b315d1a\
        016b2a01703a100a0170120164120361707012017818094000120c0a0530302d61621203733d31";

    #[test]
    fn a_commit_matches_its_golden_bytes() {
        let hop =
            Hop { processor: "p".to_owned(), stream: StreamId::parse("d", "app/x").unwrap(), offset: 9 };
        let trace = TraceContext { traceparent: "00-ab".to_owned(), tracestate: "s=1".to_owned() };
        let event = NewEvent {
            event_type: "t".to_owned(),
            payload: Payload::new(&[1]).unwrap(),
            key: Some("k".to_owned()),
            author: Author::Processor("p".to_owned()),
            chain: vec![hop.clone()],
        };
        let mut body = Body::default();
        body.push(&event, Some(&trace), None);
        let commit = Commit {
            min_reader: 1,
            id: Bytes::from_static(b"id"),
            first_offset: 5,
            count: 1,
            time_micros: 7,
            incarnation: 3,
            epochs: [("agent".to_owned(), Epoch { era: 1, revision: 2 })].into(),
            body: body.encode_to_vec().into(),
            ..Commit::default()
        };
        assert_eq!(hex::encode(commit.encode_to_vec()), GOLDEN);

        let read = Commit::parse(&hex::decode(GOLDEN).unwrap().into()).unwrap();
        let NewEvent { event_type, payload, key, author, chain } = event;
        let time = Timestamp::from_micros(7);
        let expected = StoredEvent {
            offset: 5,
            time,
            event_type,
            payload,
            key,
            author,
            chain,
            trace: Some(trace),
            lineage: Lineage { era: 1, cause_era: 1, is_imported: false },
        };
        assert_eq!(read.events(&read.body).unwrap(), [Arc::new(expected)]);
    }

    #[test]
    fn a_commit_for_a_newer_reader_is_refused_and_not_skipped() {
        let commit = Commit { min_reader: FORMAT + 1, first_offset: 1, count: 1, ..Commit::default() };
        assert!(matches!(Commit::parse(&commit.encode_to_vec().into()), Err(Error::TooNew(_))));
    }
}
