//! Follows a turn from its start, attempt by attempt. Formats that cannot take text back need to know where each
//! attempt ends.
//!
//! Every reader sees the same attempts in the same order. Only the text of a dropped attempt may differ between
//! readers. Text is taken only from `OpenTurns`, which holds a guarded reply back until its verdict.

use std::pin::pin;

use everturn_base::{Event, Recorded, StoredEvent, obligation::Outcome, system::Removed};
use everturn_contracts::{
    calls::Call,
    conversation::ConversationEvent,
    limits,
    model::{AskedCall, Finish},
    turns::{OpenTurn, OpenTurns, Status, Turn},
};
use everturn_conversation::{
    calls::CallTracker,
    output::{added_text, new_text},
};
use everturn_journal::{Frame, Stream, memory};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{conversations::turns::not_found, http::problem::Result};

/// Text is split into pieces of this size, so that a long reply's events are made as they are sent.
const PIECE_BYTES: usize = 4096;

pub(super) enum Piece {
    /// More text from the attempt that is under way.
    Text(String),
    /// The current attempt has succeeded, and become a step of the turn.
    Kept,
    /// The current attempt was stopped, and this much of its text is kept.
    Cut(String),
    /// The current attempt has failed, and any text that it had is discarded.
    Dropped,
    /// The event at this offset has begun or changed a call of the agent's.
    Tool(u64, Box<Call>),
    /// The event at this offset has ended the turn's wait in the queue.
    TakenUp(u64),
    /// The turn, which this is a copy of, has begun to wait for the answer to a question.
    Asked(Box<Turn>),
    /// No question is open any more.
    Answered,
    /// All the events that are stored so far have been read.
    CaughtUp(Status),
    /// The last piece.
    Ended(Box<Ending>),
}

pub(super) struct Ending {
    pub turn: Turn,
    /// The calls that the client must run itself.
    pub calls: Vec<AskedCall>,
}

impl Ending {
    /// Returns whether the turn has not ended, but waits for the client to answer a question.
    pub fn is_asking(&self) -> bool {
        self.turn.question().is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Text comes as the model writes it.
    Live,
    /// Text comes once it is in the journal.
    Steps,
    /// The only text is the turn's `output`, once it has passed its schema.
    Output,
}

#[derive(Default)]
struct Story {
    id: u64,
    position: u64,
    open: OpenTurns,
    calls: CallTracker,
    /// The calls that the last reply has left to the client. They count once that reply has ended the turn.
    left_to_client: Vec<AskedCall>,
    /// The text that has been passed on from the attempt that is under way.
    shown: String,
}

fn texts(mut text: &str) -> impl Iterator<Item = Piece> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        (!piece.is_empty()).then(|| Piece::Text(piece.to_owned()))
    })
}

impl Story {
    fn turn(&self) -> Option<&OpenTurn> {
        self.open.0.get(&self.id)
    }

    /// Returns the bytes of text that the reader keeps. Each format keeps a copy of its own beside this one.
    fn bytes(&self) -> usize {
        2 * (self.shown.len() + self.open.0.values().map(|open| open.turn.text.len()).sum::<usize>())
    }

    fn attempt(&self) -> Option<(u64, u32)> {
        self.turn().and_then(|open| open.call.zip(open.streaming))
    }

    fn apply(&mut self, event: &StoredEvent, pace: Pace) -> Vec<Piece> {
        self.position = event.offset;
        if event.event_type == Removed::TYPE {
            self.open.0.clear();
        }
        let Some(Ok(recorded)) = Recorded::decode(event) else { return Vec::new() };
        let (call, attempt) = (self.turn().and_then(|open| open.call), self.attempt());
        let (kept_bytes, was_queued) =
            self.turn().map_or((0, false), |open| (open.turn.text.len(), open.is_queued()));
        let question = self.question().map(str::to_owned);
        let ended =
            self.open.advance(&recorded).unwrap_or_default().into_iter().find(|(id, _)| *id == self.id);
        let ended = ended.map(|(_, turn)| turn);
        let turn = ended.as_ref().or(self.turn().map(|open| &open.turn));
        let added = turn.map_or("", |turn| added_text(&turn.text, kept_bytes)).to_owned();
        let outcome = match &recorded.event {
            ConversationEvent::Settled(settled) if call == Some(settled.request) => Some(&settled.outcome),
            _ => None,
        };
        if let Some(Outcome::Succeeded(reply)) = outcome
            && reply.finish == Finish::Calls
        {
            self.left_to_client.clone_from(&reply.calls);
        }
        let mut pieces = match (outcome, &recorded.event) {
            (Some(Outcome::Succeeded(reply)), _) if reply.finish != Finish::Silent => {
                self.conclude(&added, Piece::Kept)
            }
            (Some(Outcome::Cancelled { .. }), _) if attempt.is_some() || !added.is_empty() => {
                self.conclude(&added, Piece::Cut(added.clone()))
            }
            (_, ConversationEvent::External(_)) if ended.is_some() => {
                self.conclude(&added, Piece::Cut(added.clone()))
            }
            (
                _,
                ConversationEvent::Work(_) | ConversationEvent::Judged(_) | ConversationEvent::Replied(_),
            ) => self.follow_text(&added, attempt),
            _ if attempt.is_none() || attempt == self.attempt() => Vec::new(),
            (_, ConversationEvent::AttemptFailed(failed)) if !failed.had_output => Vec::new(),
            _ => self.conclude("", Piece::Dropped),
        };
        if pace == Pace::Output {
            let output = ended.as_ref().and_then(|turn| match &turn.output {
                Some(output) => Some(output.json()),
                // An agent's code may have given its JSON as text, and a person's reply has no schema to pass.
                None if turn.status == Status::Succeeded
                    && outcome.is_none()
                    && self.left_to_client.is_empty() =>
                {
                    Some(turn.text.as_str())
                }
                None => None,
            });
            pieces = output.map_or_else(Vec::new, |output| self.conclude(output, Piece::Kept));
        }
        if was_queued && self.turn().is_some_and(|open| !open.is_queued()) {
            pieces.push(Piece::TakenUp(event.offset));
        }
        let id = self.id.to_string();
        let calls = self.calls.apply(&recorded, |call| call.turns.contains(&id));
        pieces.extend(
            calls.changed.into_iter().chain(calls.begun).map(|call| Piece::Tool(event.offset, call.into())),
        );
        if self.question() != question.as_deref() {
            let asking = self.turn().filter(|open| open.turn.question().is_some());
            pieces.push(asking.map_or(Piece::Answered, |open| Piece::Asked(open.turn.clone().into())));
        }
        if let Some(turn) = ended {
            let mut calls = std::mem::take(&mut self.left_to_client);
            // A guard may have blocked the reply that made them.
            calls.retain(|_| turn.finish == Some(Finish::Calls));
            pieces.push(Piece::Ended(Box::new(Ending { turn, calls })));
        }
        pieces
    }

    /// Returns the id of the question that the turn waits on.
    fn question(&self) -> Option<&str> {
        Some(&self.turn()?.turn.question()?.id)
    }

    /// Passes on text that no model call has just given: that of an agent's code, of a reply that guards have judged, or
    /// of a person. Code's text may differ from what it streamed.
    fn follow_text(&mut self, added: &str, attempt: Option<(u64, u32)>) -> Vec<Piece> {
        let mut pieces = Vec::new();
        if attempt != self.attempt() && !added.starts_with(&self.shown) {
            pieces = self.conclude("", Piece::Dropped);
        }
        if !added.is_empty() {
            pieces.extend(self.conclude(added, Piece::Kept));
        }
        pieces
    }

    fn conclude(&mut self, text: &str, end: Piece) -> Vec<Piece> {
        let shown = std::mem::take(&mut self.shown);
        texts(text.strip_prefix(&shown).unwrap_or_default()).chain([end]).collect()
    }

    /// Returns the part of a frame's text that is new.
    fn take_frame<'a>(&mut self, frame: &'a Frame) -> &'a str {
        let new = new_text(frame, self.shown.len());
        self.shown.push_str(new);
        new
    }
}

/// Returns the pieces of a turn. It starts from the stream's cached head, so refresh the stream first to see other
/// processes' writes. `carried_bytes` is what the caller keeps beside the turn's text.
pub(super) fn follow(
    stream: Stream,
    id: u64,
    pace: Pace,
    carried_bytes: usize,
) -> impl futures::Stream<Item = Result<Piece>> + Send {
    async_stream::try_stream! {
        let head = stream.head().await?.offset;
        let mut story = Story { id, position: id.saturating_sub(1), ..Story::default() };
        let mut events = stream.read(story.position, limits::PAGE_ITEMS_DEFAULT).await?;
        let mut source: Option<((u64, u32), BoxStream<Frame>)> = None;
        loop {
            for event in events {
                for piece in story.apply(&event, pace) {
                    let is_last = matches!(piece, Piece::Ended(_));
                    yield piece;
                    if is_last {
                        return;
                    }
                }
            }
            let status = story.turn().ok_or_else(not_found)?.turn.status;
            let is_caught_up = story.position >= head;
            if is_caught_up {
                yield Piece::CaughtUp(status);
            }
            source = story.attempt().filter(|_| is_caught_up && pace == Pace::Live).map(|open @ (call, attempt)| {
                let current = source.take().filter(|(known, _)| *known == open);
                current.unwrap_or_else(|| (open, stream.frames(call, attempt).boxed()))
            });

            memory::keep(carried_bytes + story.bytes()).await;
            memory::rest();
            let mut news = pin!(stream.wait_past(story.position));
            loop {
                let frame = tokio::select! {
                    biased;
                    () = &mut news => break,
                    Some(frame) = async { source.as_mut()?.1.next().await } => frame,
                };
                for piece in texts(story.take_frame(&frame)) {
                    yield piece;
                }
                memory::keep(carried_bytes + story.bytes()).await;
            }
            events = stream.read_next(story.position).await?;
        }
    }
}

/// Returns how a turn has ended or first asked a question, or `None` if it has done neither.
pub(super) async fn ending(stream: &Stream, id: u64) -> Result<Option<Ending>> {
    stream.refresh().await?;
    let mut pieces = pin!(follow(stream.clone(), id, Pace::Output, 0));
    loop {
        match pieces.try_next().await? {
            Some(Piece::Ended(ending)) => return Ok(Some(*ending)),
            Some(Piece::Asked(turn)) => return Ok(Some(Ending { turn: *turn, calls: Vec::new() })),
            Some(Piece::CaughtUp(_)) | None => return Ok(None),
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use everturn_base::{Author, Lineage, Payload, Timestamp, obligation::Settled};
    use everturn_contracts::{
        conversation::{CancelRequested, Message, ModelCall},
        model::ModelName,
    };
    use serde_json::{Value, json};

    use super::*;

    fn stored(offset: u64, event_type: &str, payload: Value) -> StoredEvent {
        StoredEvent {
            offset,
            time: Timestamp::default(),
            event_type: event_type.to_owned(),
            payload: Payload::from_json(payload.to_string()).unwrap(),
            key: None,
            author: Author::Service("test".to_owned()),
            chain: Vec::new(),
            trace: None,
            lineage: Lineage { era: Lineage::FIRST_ERA, cause_era: Lineage::FIRST_ERA, is_imported: false },
        }
    }

    #[test]
    fn text_that_code_streamed_is_dropped_only_if_its_step_says_something_else() {
        let begun = json!({"run": 2, "key": "k", "kind": "model"});
        let finished =
            |step: u64, text: &str| json!({"step": step, "outcome": {"succeeded": null}, "text": text});
        let events = [
            (stored(1, Message::TYPE, json!({"text": "hi"})), ""),
            (stored(2, "work/run-begun", json!({"turns": [1], "agent": "a", "revision": 1})), ""),
            (stored(3, "work/step-begun", begun.clone()), "On"),
            (stored(4, "work/step-finished", finished(3, "One")), ""),
            (stored(5, "work/step-begun", begun), "Draft"),
            (stored(6, "work/step-finished", finished(5, "Two")), ""),
            (stored(7, "work/run-ended", json!({"run": 2, "text": "End"})), ""),
        ];
        let (mut story, mut told) = (Story { id: 1, ..Story::default() }, Vec::new());
        for (event, live) in events {
            told.extend(story.apply(&event, Pace::Live).into_iter().map(|piece| match piece {
                Piece::Text(text) => text,
                Piece::Kept => "kept".to_owned(),
                Piece::Dropped => "dropped".to_owned(),
                Piece::TakenUp(_) => "begun".to_owned(),
                _ => "other".to_owned(),
            }));
            story.take_frame(&Frame { at: 0, text: live.to_owned() });
        }
        assert_eq!(told, ["begun", "e", "kept", "dropped", "Two", "kept", "End", "kept", "other"]);
    }

    #[test]
    fn a_cancel_that_crosses_a_reply_hands_the_client_none_of_the_agents_calls() {
        for (finish, status, handed) in
            [(Finish::Stop, Status::Cancelled, 0), (Finish::Calls, Status::Succeeded, 1)]
        {
            let model = ModelName::Demo;
            let request =
                json!({"turns": [1], "agent": "a", "revision": 1, "models": [model], "deadline_seconds": 1});
            let call = json!({"id": "a", "name": "refund", "arguments": "{}"});
            let reply = json!({"text": "", "calls": [call], "model": model, "finish": finish});
            let settled = json!({"request": 2, "attempt": 1, "outcome": {"succeeded": reply}});
            let events = [
                stored(1, Message::TYPE, json!({"text": "hi"})),
                stored(2, ModelCall::TYPE, request),
                stored(3, CancelRequested::TYPE, json!({"turn": 1})),
                stored(4, Settled::<ModelCall>::TYPE, settled),
            ];
            let mut story = Story { id: 1, ..Story::default() };
            let mut pieces = Vec::from_iter(events.iter().flat_map(|event| story.apply(event, Pace::Steps)));
            let Some(Piece::Ended(ending)) = pieces.pop() else { panic!("the turn has not ended") };
            assert_eq!((ending.turn.status, ending.calls.len()), (status, handed));
        }
    }
}
