//! What a client may append, and where.

use std::sync::Arc;

use everturn_base::{
    Author, Event, Invalid, Payload, StreamId, limits,
    system::{RESERVED_PREFIX, Resumed},
};
use everturn_contracts::conversation::{self, CancelRequested, Message};
use everturn_conversation::binding::Speaker;
use everturn_descriptor::api::{self, RaisedBy, strictly};
use everturn_fleet::Contract;
use everturn_journal::{Append, NewEvent};
use serde::Deserialize;
use utoipa::ToSchema;

use super::registered::Registered;
use crate::{
    conversations::{birth, messages},
    http::problem::{Code, Problem, Result},
};

/// The kind of stream whose paths and types are the user's own.
pub(super) const APP: &str = "app";

#[derive(Deserialize, ToSchema)]
pub(super) struct Submitted {
    r#type: String,
    #[schema(value_type = Value)]
    payload: Payload,
    /// The same key, type and payload are stored once, for as long as the stream exists.
    idempotency_key: Option<String>,
}

pub(super) struct Admitted {
    pub events: Vec<NewEvent>,
    /// How many events that create the stream were put before the client's events.
    pub births: usize,
}

pub(super) fn path(id: &StreamId) -> Result<()> {
    if id.kind() == APP || (id.kind() == conversation::KIND && id.channel().is_none()) {
        return Ok(());
    }
    Err(Problem::new(Code::NOT_PUBLIC, "clients may change only `app/…` and `conversations/ID`")
        .field("path"))
}

pub(super) fn events(
    id: &StreamId,
    submitted: Vec<Submitted>,
    contracts: &[Arc<Contract>],
) -> Result<Admitted> {
    path(id)?;
    let mut registered = Registered::new(contracts);
    let admit = |(index, event): (usize, Submitted)| {
        let within =
            |invalid: Invalid| Invalid::new(format!("events[{index}].{}", invalid.field), invalid.reason);
        let payload = match (id.kind(), event.r#type.as_str()) {
            (_, Resumed::TYPE) => typed::<Resumed>(&event.payload, |_| Ok(())).map_err(within)?,
            (conversation::KIND, Message::TYPE) => {
                let check = |message: &Message| {
                    messages::refuse_files(message).and_then(|()| messages::check(message))
                };
                typed(&event.payload, check).map_err(within)?
            }
            (conversation::KIND, CancelRequested::TYPE) => {
                typed::<CancelRequested>(&event.payload, |_| Ok(())).map_err(within)?
            }
            // A stored event would be acted on later, if the operator ever named this project.
            (_, name) if registered.is_withheld(name, id.project()) => {
                let met = format!("{name:?} belongs to a processor that does not serve this project");
                let problem =
                    api::Problem::over_limit(Code::NOT_ALLOWED, "EVERTURN_PROJECTS", RaisedBy::Root, met);
                return Err(problem.field(format!("events[{index}].type")).into());
            }
            (kind, name)
                if !name.starts_with(RESERVED_PREFIX)
                    && registered.is_public(name).unwrap_or(kind == APP) =>
            {
                registered.check(name, &event.payload).map_err(within)?;
                event.payload
            }
            (_, name) => {
                let detail = format!("clients may not append {name:?} to this stream");
                return Err(Problem::new(Code::NOT_PUBLIC, detail).field(format!("events[{index}].type")));
            }
        };
        Ok(NewEvent {
            event_type: event.r#type,
            payload,
            key: event.idempotency_key,
            author: Author::Client,
            chain: Vec::new(),
        })
    };
    let append = Append::of(submitted.into_iter().enumerate().map(admit).collect::<Result<Vec<_>>>()?);
    // Validate before the event that creates the conversation is put in front, so that an error names the client's own
    // index.
    append.validate()?;
    let mut events = append.events;
    let is_birth =
        id.kind() == conversation::KIND && events.iter().any(|event| event.event_type == Message::TYPE);
    if is_birth && events.len() == limits::EVENTS_PER_COMMIT {
        return Err(Invalid::new(
            "events",
            format!("must have fewer than {} items on a conversation", events.len()),
        )
        .into());
    }
    if is_birth {
        events.insert(0, birth()?);
    }
    Ok(Admitted { events, births: is_birth.into() })
}

/// Returns the principals that the messages among a client's events name.
pub(super) fn speakers(id: &StreamId, events: &[NewEvent]) -> Vec<Speaker> {
    let is_message = |event: &NewEvent| id.kind() == conversation::KIND && event.event_type == Message::TYPE;
    let speaker = |(index, event): (usize, &NewEvent)| {
        let principal = event.payload.decode::<Message>().ok()?.principal?;
        Some(Speaker { principal, field: format!("events[{index}].payload.principal") })
    };
    events.iter().enumerate().filter(|(_, event)| is_message(event)).filter_map(speaker).collect()
}

/// Checks a payload and serializes it again from its Rust type, so that an event has the same body whichever route it
/// came by.
fn typed<E: Event>(
    payload: &Payload,
    check: impl Fn(&E) -> std::result::Result<(), Invalid>,
) -> std::result::Result<Payload, Invalid> {
    const { assert!(E::PUBLIC) };
    let within =
        |Invalid { field, reason }| Invalid::new(format!("payload.{field}").trim_end_matches('.'), reason);
    let event: E =
        strictly(&mut serde_json::Deserializer::from_str(payload.json()), "", &[]).map_err(within)?;
    check(&event).map_err(within)?;
    Payload::new(&event).map_err(|error| Invalid::new("payload", error.to_string()))
}
