//! Ending the work that was open where a copy ends, so that no later event can make a processor take it up.

use std::collections::BTreeMap;

use everturn_base::{
    Author, Event, Payload, StoredEvent, StreamId,
    obligation::{Fault, Outcome},
};
use everturn_contracts::{
    conversation::{self, CancelRequested},
    external::Ended,
    overview::Overview,
};
use everturn_journal::Folded;
use serde::Deserialize;
use serde_json::json;

#[derive(Default)]
pub struct OpenWork {
    conversation: Folded<Overview>,
    /// Each request's name, and its last attempt.
    requests: BTreeMap<u64, (String, u32)>,
}

#[derive(Deserialize)]
struct About {
    request: u64,
    #[serde(default)]
    attempt: u32,
}

impl OpenWork {
    pub fn follow(&mut self, stream: &StreamId, event: &StoredEvent) {
        if stream.kind() == conversation::KIND {
            self.conversation.apply(stream, event);
        }
        let about = || event.payload.decode::<About>().ok().filter(|_| event.author != Author::Client);
        match event.event_type.rsplit_once('-') {
            Some((name, "requested"))
                if matches!(event.author, Author::Processor(_)) && !name.ends_with("/cancel") =>
            {
                self.requests.insert(event.offset, (name.to_owned(), 0));
            }
            Some((name, "started")) if let Some(about) = about() => {
                self.requests.insert(about.request, (name.to_owned(), about.attempt));
            }
            Some((_, "settled")) if let Some(about) = about() => drop(self.requests.remove(&about.request)),
            _ => {}
        }
    }

    /// The events that follow `last`. They depend on the copied ones alone, so a second try makes the same.
    pub fn close(
        &self,
        stream: &StreamId,
        last: &StoredEvent,
        service: &str,
    ) -> serde_json::Result<Vec<StoredEvent>> {
        let Overview { turns, calls, .. } = &*self.conversation.state;
        let mut events = Vec::new();
        for (&turn, open) in &turns.0 {
            let outcome = Outcome::Cancelled { output: String::new() };
            let ended = Ended { turn, text: String::new(), outcome, is_rewritten: true };
            events.push(match open.external {
                Some(_) => (Ended::TYPE.to_owned(), Payload::new(&ended)?, None),
                None => (CancelRequested::TYPE.to_owned(), Payload::new(&CancelRequested { turn })?, None),
            });
        }
        for (request, (name, attempt)) in &self.requests {
            let is_in_doubt = match calls.open.get(request) {
                Some(call) => call.may_be_under_way() && !call.request.repeatable,
                None => *attempt > 0 && stream.kind() != conversation::KIND,
            };
            let outcome: Outcome<()> = match is_in_doubt {
                true => {
                    Outcome::Uncertain(Fault::new("imported", "it was under way when the stream was copied"))
                }
                false => Outcome::Cancelled { output: String::new() },
            };
            let payload = Payload::new(&json!({"request": request, "attempt": attempt, "outcome": outcome}))?;
            events.push((format!("{name}-settled"), payload, Some(format!("settled#{request}"))));
        }
        let stored = |((event_type, payload, key), offset)| StoredEvent {
            offset,
            event_type,
            payload,
            key,
            author: Author::Service(service.to_owned()),
            chain: Vec::new(),
            trace: None,
            ..*last
        };
        Ok(events.into_iter().zip(last.offset + 1..).map(stored).collect())
    }
}
