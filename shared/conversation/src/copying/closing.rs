//! Ends the work that was still open where a copy ends, so that no later event can make a processor resume it.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::{
    Author, Event, EventSet, Payload, StoredEvent, StreamId,
    obligation::{Fault, Outcome},
    system::Removed,
};
use everturn_contracts::{
    calls::ToolCall,
    conversation::{self, CancelRequested},
    external::Ended,
    overview::Overview,
    work::{RunBegun, RunEnded},
};
use everturn_journal::Folded;
use serde::Deserialize;
use serde_json::json;

#[derive(Default)]
pub struct OpenWork {
    conversation: Folded<Overview>,
    /// The name and the latest attempt of each open request, by the request's offset.
    requests: BTreeMap<u64, (String, u32)>,
    /// The runs of agents' code that have not ended. A cancelled turn ends before its run does.
    runs: BTreeSet<u64>,
}

#[derive(Deserialize)]
struct About {
    request: u64,
    #[serde(default)]
    attempt: u32,
}

impl OpenWork {
    pub fn follow(&mut self, stream: &StreamId, event: &StoredEvent) {
        let mut is_request = matches!(event.author, Author::Processor(_));
        if stream.kind() == conversation::KIND {
            self.conversation.apply(stream, event);
            // The gateway requests the calls that are steps of an agent's code.
            is_request |= event.event_type == ToolCall::TYPE;
            if event.event_type == RunBegun::TYPE {
                self.runs.insert(event.offset);
            } else if let Some(Ok(ended)) = RunEnded::decode(event) {
                self.runs.remove(&ended.run);
            } else if event.event_type == Removed::TYPE {
                self.runs.clear();
            }
        }
        let about = || event.payload.decode::<About>().ok().filter(|_| event.author != Author::Client);
        match event.event_type.rsplit_once('-') {
            Some((name, "requested")) if is_request && !name.ends_with("/cancel") => {
                self.requests.insert(event.offset, (name.to_owned(), 0));
            }
            Some((name, "started")) if let Some(about) = about() => {
                self.requests.insert(about.request, (name.to_owned(), about.attempt));
            }
            Some((_, "settled")) if let Some(about) = about() => {
                self.requests.remove(&about.request);
            }
            _ => {}
        }
    }

    /// Returns the events, to be placed after `last`, that end all open work. They depend only on the copied events, so
    /// a second try makes the same ones.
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
            let outcome: Outcome<()> = if is_in_doubt {
                Outcome::Uncertain(Fault::new("imported", "it was under way when the stream was copied"))
            } else {
                Outcome::Cancelled { output: String::new() }
            };
            let payload = Payload::new(&json!({"request": request, "attempt": attempt, "outcome": outcome}))?;
            events.push((format!("{name}-settled"), payload, Some(format!("settled#{request}"))));
        }
        for &run in &self.runs {
            let ended = RunEnded { run, ..RunEnded::default() };
            events.push((RunEnded::TYPE.to_owned(), Payload::new(&ended)?, None));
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
