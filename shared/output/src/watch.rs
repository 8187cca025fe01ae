//! Following one turn's text. Only the attempt that the journal has open is ever shown.

use std::{fmt, str::FromStr, time::Duration};

use everturn_base::Invalid;
use everturn_contracts::turns::{Status, Turn};
use everturn_journal::{Error, Frame, Live, Result};
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::oneshot;

use crate::{Turns, turns::Progress};

/// How soon frames that went missing are looked for again.
const REPAIR_PAUSE: Duration = Duration::from_millis(500);

/// How much of a turn a reader has been shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    turn: u64,
    attempt: u32,
    bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// Add this to the text.
    Text(String),
    /// Replace all text so far by this.
    Reset(String),
    /// The last update. The text shown so far equals the turn's.
    Done(Box<Turn>),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.turn, self.attempt, self.bytes)
    }
}

impl FromStr for Position {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let parse = || {
            let [turn, attempt, bytes] = text.split('.').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                turn: turn.parse().ok()?,
                attempt: attempt.parse().ok()?,
                bytes: bytes.parse().ok()?,
            })
        };
        parse().ok_or_else(|| Invalid::new("Last-Event-ID", "is not an id that a turn's stream gave"))
    }
}

impl Position {
    /// Moves to the start of an attempt, and takes back the text of any other.
    fn turn_to(&mut self, turn: u64, attempt: u32) -> Option<Update> {
        if (self.turn, self.attempt) == (turn, attempt) {
            return None;
        }
        let shown = std::mem::replace(self, Self { turn, attempt, bytes: 0 });
        (shown.bytes > 0).then(|| Update::Reset(String::new()))
    }

    /// The part of a frame that is new. `None` when it is old, or there is a gap before it.
    fn advance(&mut self, frame: &Frame) -> Option<Update> {
        let new = frame.text.get(usize::try_from(self.bytes.checked_sub(frame.at)?).ok()?..)?;
        self.bytes += new.len() as u64;
        (!new.is_empty()).then(|| Update::Text(new.to_owned()))
    }

    /// What makes the text shown equal to the final one.
    fn complete(&mut self, id: u64, turn: &Turn) -> Option<Update> {
        let end = Self { turn: id, attempt: turn.attempts, bytes: turn.text.len() as u64 };
        let shown = std::mem::replace(self, end);
        let is_same_text =
            (shown.turn, shown.attempt) == (id, turn.attempts) && turn.status != Status::Failed;
        let rest = usize::try_from(shown.bytes).ok().and_then(|shown| turn.text.get(shown..));
        match rest.filter(|_| is_same_text || shown.bytes == 0) {
            Some("") => None,
            Some(rest) => Some(Update::Text(rest.to_owned())),
            None => Some(Update::Reset(turn.text.clone())),
        }
    }
}

impl Turns {
    /// A turn's updates after `shown`, each with the position to resume from.
    /// It ends without [`Update::Done`] only if there is no such turn, or it is removed.
    pub fn watch(
        &self,
        id: u64,
        mut shown: Position,
    ) -> impl futures::Stream<Item = Result<(Position, Update)>> + use<> {
        let turns = self.clone();
        async_stream::try_stream! {
            let mut tracker = turns.track(id).await?;
            let mut source: Option<(u32, BoxStream<Frame>)> = None;
            loop {
                let streaming = match tracker.progress() {
                    Progress::Open(open) => open.call.zip(open.streaming),
                    Progress::Ended(turn) => {
                        if let Some(update) = shown.complete(id, turn) {
                            yield (shown, update);
                        }
                        yield (shown, Update::Done(Box::new(turn.clone())));
                        return;
                    }
                    Progress::Missing => return,
                };
                if let Some(reset) = shown.turn_to(id, streaming.map_or(0, |(_, attempt)| attempt)) {
                    yield (shown, reset);
                }
                source = streaming.map(|(call, attempt)| {
                    let current = source.take().filter(|(known, _)| *known == attempt);
                    current.unwrap_or_else(|| (attempt, frames(turns.0.live(call, attempt)).boxed()))
                });

                // On its own task: a reader that stops polling must not stall in the middle of a shared read.
                let ((sender, mut news), stream, after) = (oneshot::channel(), turns.0.clone(), tracker.position);
                let _reading = turns.0.journal().host().spawn(async move { drop(sender.send(stream.read_next(after).await)) });
                let events = loop {
                    let frame = tokio::select! {
                        biased;
                        events = &mut news => break events.unwrap_or_else(|_| Err(Error::Unavailable("the process is ending".to_owned()))),
                        Some(frame) = async { source.as_mut()?.1.next().await } => frame,
                    };
                    if let Some(text) = shown.advance(&frame) {
                        yield (shown, text);
                    }
                };
                events?.iter().for_each(|event| tracker.apply(event));
            }
        }
    }
}

/// An attempt's frames from its first, with repeats. Frames that are lost for good leave a gap.
fn frames(live: Live) -> impl futures::Stream<Item = Frame> {
    async_stream::stream! {
        loop {
            if let Ok(mut announced) = live.subscribe().await
                && let Ok(stored) = live.stored().await
            {
                let mut end = 0;
                for frame in stored {
                    end = frame.at.saturating_add(frame.text.len() as u64);
                    yield frame;
                }
                while let Some(Some(frame)) = announced.next().await {
                    let follows = frame.at <= end;
                    end = end.max(frame.at.saturating_add(frame.text.len() as u64));
                    yield frame;
                    if !follows {
                        break;
                    }
                }
            }
            tokio::time::sleep(REPAIR_PAUSE).await;
        }
    }
}
