//! Follows a turn from its start, attempt by attempt. Formats that cannot take text back need to know where each
//! attempt ends.
//!
//! Every reader sees the same attempts in the same order. Only the text of a dropped attempt may differ between
//! readers.

use std::pin::pin;

use everturn_base::{Event, Recorded, StoredEvent, obligation::Outcome, system::Removed};
use everturn_contracts::{
    calls::Call,
    conversation::ConversationEvent,
    limits,
    model::{AskedCall, Finish},
    turns::{OpenTurn, OpenTurns, STEP_SEPARATOR, Status, Turn},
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
    /// A call of the agent's has begun or changed.
    Tool(Box<Call>),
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
    calls: Vec<Call>,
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
        let kept_bytes = self.turn().map_or(0, |open| open.turn.text.len());
        let ended =
            self.open.advance(&recorded).unwrap_or_default().into_iter().find(|(id, _)| *id == self.id);
        let outcome = match &recorded.event {
            ConversationEvent::Settled(settled) if call == Some(settled.request) => Some(&settled.outcome),
            _ => None,
        };
        let mut pieces = match (outcome, &recorded.event, &ended) {
            (Some(Outcome::Succeeded(reply)), ..) if reply.finish != Finish::Silent => {
                self.conclude(&reply.text, Piece::Kept)
            }
            (Some(Outcome::Cancelled { output }), ..) if attempt.is_some() || !output.is_empty() => {
                self.conclude(output, Piece::Cut(output.clone()))
            }
            (_, ConversationEvent::External(_), Some((_, turn))) => {
                self.conclude(&turn.text, Piece::Cut(turn.text.clone()))
            }
            (_, ConversationEvent::Work(_), _) => {
                let turn = ended.as_ref().map(|(_, turn)| turn).or(self.turn().map(|open| &open.turn));
                let added = turn.and_then(|turn| turn.text.get(kept_bytes..)).unwrap_or_default();
                let added =
                    added.strip_prefix(STEP_SEPARATOR).filter(|_| kept_bytes > 0).unwrap_or(added).to_owned();
                self.follow_code(&added, attempt)
            }
            _ if attempt.is_none() || attempt == self.attempt() => Vec::new(),
            (_, ConversationEvent::AttemptFailed(failed), _) if !failed.had_output => Vec::new(),
            _ => self.conclude("", Piece::Dropped),
        };
        if pace == Pace::Output {
            let output = ended.as_ref().and_then(|(_, turn)| match (&turn.output, &recorded.event) {
                (Some(output), _) => Some(output.json()),
                // An agent's code may have given its JSON as text.
                (None, ConversationEvent::Work(_)) if turn.status == Status::Succeeded => {
                    Some(turn.text.as_str())
                }
                (None, _) => None,
            });
            pieces = output.map_or_else(Vec::new, |output| self.conclude(output, Piece::Kept));
        }
        self.follow_calls(&recorded, &mut pieces);
        if let Some((_, turn)) = ended {
            let calls = match outcome {
                // A turn that is cancelled may end with a reply that calls the agent's own tools.
                Some(Outcome::Succeeded(reply)) if reply.finish == Finish::Calls => reply.calls.clone(),
                _ => Vec::new(),
            };
            pieces.push(Piece::Ended(Box::new(Ending { turn, calls })));
        }
        pieces
    }

    /// Passes on the text that an agent's code has added to the turn. It may differ from what the code streamed.
    fn follow_code(&mut self, added: &str, attempt: Option<(u64, u32)>) -> Vec<Piece> {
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

    fn follow_calls(&mut self, event: &Recorded<ConversationEvent>, pieces: &mut Vec<Piece>) {
        let begun = Call::begun_by(event).filter(|call| call.turns.contains(&self.id.to_string()));
        let changed = self.calls.iter_mut().filter_map(|call| call.advance(event).then(|| call.clone()));
        pieces.extend(changed.chain(begun.clone()).map(|call| Piece::Tool(Box::new(call))));
        self.calls.extend(begun);
        self.calls.retain(Call::is_open);
    }

    /// Returns the part of a frame's text that is new. Frames may repeat, and a lost one leaves a gap until the attempt
    /// ends.
    fn take_frame<'a>(&mut self, frame: &'a Frame) -> &'a str {
        let known = (self.shown.len() as u64).checked_sub(frame.at);
        let new = known.and_then(|known| frame.text.get(known as usize..)).unwrap_or_default();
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

/// Returns how a turn has ended, or `None` while it is open.
pub(super) async fn ending(stream: &Stream, id: u64) -> Result<Option<Ending>> {
    stream.refresh().await?;
    let mut pieces = pin!(follow(stream.clone(), id, Pace::Output, 0));
    loop {
        match pieces.try_next().await? {
            Some(Piece::Ended(ending)) => return Ok(Some(*ending)),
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
                _ => "other".to_owned(),
            }));
            story.take_frame(&Frame { at: 0, text: live.to_owned() });
        }
        assert_eq!(told, ["e", "kept", "dropped", "Two", "kept", "End", "kept", "other"]);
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
