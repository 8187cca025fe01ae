//! Writes events as a conversation's processors would.
#![allow(clippy::unwrap_used)]

use std::{sync::Arc, time::Duration};

use everturn_base::{Author, Host, Payload, StreamId, Timestamp};
use everturn_broker::MemoryBroker;
use everturn_journal::{Append, Config, Journal, NewEvent, Stream};
use serde_json::{Value, json};

pub type Written = (&'static str, Value);

pub async fn open(path: &str) -> Stream {
    let (host, broker) = (Host::simulated(1, Timestamp::default()), Arc::new(MemoryBroker::default()));
    let journal = Journal::open(host, broker, &Config::new("test")).await.unwrap();
    journal.stream(&StreamId::parse("default", path).unwrap())
}

pub async fn commit(stream: &Stream, events: impl IntoIterator<Item = Written>) {
    let event = |(name, payload): Written| NewEvent {
        event_type: name.to_owned(),
        payload: Payload::new(&payload).unwrap(),
        key: None,
        author: Author::Service("test".to_owned()),
        chain: Vec::new(),
    };
    let _committed = stream.append(Append::of(events.into_iter().map(event))).await.unwrap();
}

/// Appends the events one second apart.
pub async fn write(stream: &Stream, events: impl IntoIterator<Item = Written>) {
    for event in events {
        commit(stream, [event]).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub fn message(text: &str) -> Written {
    ("conversation/message-received", json!({"text": text}))
}

pub fn requested(turn: u64) -> Written {
    let call =
        json!({"turns": [turn], "agent": "a", "revision": 1, "models": ["demo"], "deadline_seconds": 60});
    ("agent/model-call-requested", call)
}

pub fn started(request: u64, attempt: u32) -> Written {
    ("agent/model-call-started", json!({"request": request, "attempt": attempt}))
}

pub fn replied(request: u64, text: &str, calls: Value) -> Written {
    let usage = json!({"input_tokens": 7, "output_tokens": 3});
    let reply = json!({"text": text, "calls": calls, "model": "demo", "finish": "stop", "usage": usage});
    ("agent/model-call-settled", json!({"request": request, "attempt": 1, "outcome": {"succeeded": reply}}))
}
