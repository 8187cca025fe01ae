//! `everturn events`. This program links every domain, so it knows all their events.

mod markdown;

use anyhow::Result;
use everturn_base::{
    declared::{Declaration, SchemaOf},
    obligation::{AttemptFailed, Deferred, Outcome, Started},
};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::terminal;

#[derive(Serialize)]
struct Reference {
    events: Vec<Described>,
    /// The events that follow the request of every obligation.
    stages: Vec<Described>,
    #[serde(rename = "$defs")]
    types: Map<String, Value>,
}

#[derive(Serialize)]
struct Described {
    r#type: &'static str,
    public: bool,
    payload: Value,
    /// The schema of the result, if the event requests an obligation.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Value>,
}

/// The one outcome of a request. A success holds the request's result.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it stands for `Settled` with any result")]
struct Settled {
    request: u64,
    /// The number of the last attempt that started, or 0 if none did.
    attempt: u32,
    outcome: Outcome<Value>,
}

fn reference() -> Reference {
    let mut generator = SchemaGenerator::default();
    let mut describe = |r#type, public, payload: SchemaOf, result: Option<SchemaOf>| Described {
        r#type,
        public,
        payload: payload(&mut generator).to_value(),
        result: result.map(|result| result(&mut generator).to_value()),
    };
    let stages: [(_, SchemaOf); 4] = [
        ("…-started", Started::<()>::json_schema),
        ("…-attempt-failed", AttemptFailed::<()>::json_schema),
        ("…-deferred", Deferred::<()>::json_schema),
        ("…-settled", Settled::json_schema),
    ];
    let stages = stages.map(|(name, payload)| describe(name, false, payload, None)).into();
    let events = Declaration::all()
        .into_iter()
        .map(|Declaration { event, output }| describe(event.name, event.is_public, event.payload, *output))
        .collect();
    let mut types = generator.take_definitions(true);
    types.sort_keys();
    Reference { events, stages, types }
}

pub fn print(json: bool) -> Result<()> {
    if json { terminal::json(&reference()) } else { terminal::write(&markdown::page(&reference())) }
}
