//! An acknowledged event is never lost or doubled.

use std::collections::HashSet;

use crate::campaign::evidence::{BOUND, Event, Evidence};
use crate::campaign::load::Ack;

pub fn lost(evidence: &Evidence) -> Vec<String> {
    let case = |ack: &Ack| match evidence.event(&ack.stream, ack.offset) {
        Some(event) if is_what_was_sent(event, ack) => None,
        found => Some(format!("{ack:?} is now {found:?}")),
    };
    evidence.told.acks.iter().filter_map(case).collect()
}

/// Compares only the fields that were sent, because the gateway may add defaults to a message.
fn is_what_was_sent(event: &Event, ack: &Ack) -> bool {
    let mut fields = ack.payload.as_object().into_iter().flatten();
    event.key.as_ref() == Some(&ack.key) && fields.all(|(name, value)| event.payload[name] == *value)
}

/// Returns the events that were stored twice. No two payloads that clients send are alike, so this does not depend on
/// idempotency keys being kept.
pub fn doubled(evidence: &Evidence) -> Vec<String> {
    let (mut seen, mut cases) = (HashSet::new(), Vec::new());
    for (stream, events) in &evidence.streams {
        for event in events.iter().filter(|event| event.author["kind"] == "client") {
            // Each of a user's conversations is bound with the same payload.
            let within = (event.kind == BOUND).then_some(stream);
            if !seen.insert((within, event.payload.to_string())) {
                cases.push(format!("{stream} repeats {event:?}"));
            }
        }
    }
    cases
}

pub fn gaps(evidence: &Evidence) -> Vec<String> {
    let case = |(stream, events): (&String, &Vec<Event>)| {
        let (event, due) = events.iter().zip(1..).find(|(event, due)| event.offset != *due)?;
        Some(format!("{stream} has offset {} in place of {due}", event.offset))
    };
    evidence.streams.iter().filter_map(case).collect()
}

/// Returns the flaws that `verify` found. Nothing is under way any more, so an open obligation is a flaw too, as is an
/// event that `verify` did not check.
pub fn flaws(Evidence { verification, streams, .. }: &Evidence) -> Vec<String> {
    let mut cases: Vec<_> = verification.flaws.iter().map(|flaw| format!("{flaw:?}")).collect();
    if verification.open_obligations > 0 {
        cases.push(format!("{} obligations are open", verification.open_obligations));
    }
    let shown = streams.values().flatten().count() as u64;
    if verification.events < shown {
        cases.push(format!("it checked {} events of {shown}", verification.events));
    }
    cases
}
