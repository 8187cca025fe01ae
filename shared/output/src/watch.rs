//! Following one turn. Of the text that is not in the journal yet, only the open attempt's is ever shown.

use std::time::Duration;

use everturn_base::{Recorded, StoredEvent, limits};
use everturn_contracts::{calls::Call, conversation::ConversationEvent, turns::Turn};
use everturn_journal::{Error, Frame, Live, Result};
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::oneshot;

use crate::{
    Position, Turns,
    turns::{Progress, Tracker},
};

/// How soon frames that went missing are looked for again.
const REPAIR_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// Add this to the text.
    Text(String),
    /// Replace all text so far by this.
    Reset(String),
    /// A call has begun or changed.
    Tool(Box<Call>),
    /// The last update. The text shown so far equals the turn's.
    Done(Box<Turn>),
}

/// Turns the journal's events into the updates that one reader lacks.
struct Reader {
    tracker: Tracker,
    shown: Position,
    /// The turn's calls that may still change.
    calls: Vec<Call>,
    /// The size of the text of the steps that have ended.
    kept: usize,
    updates: Vec<(Position, Update)>,
}

impl Reader {
    fn new(turn: u64, shown: Position) -> Self {
        let mut updates = Vec::new();
        let start = Position { turn, ..Position::default() };
        if shown.turn != turn && shown.bytes > 0 {
            updates.push((start, Update::Reset(String::new())));
        }
        let shown = if shown.turn == turn { shown } else { start };
        Self { tracker: Tracker::new(turn), shown, calls: Vec::new(), kept: 0, updates }
    }

    fn apply(&mut self, event: &StoredEvent) {
        if matches!(self.tracker.progress(), Progress::Ended(_)) {
            return;
        }
        self.tracker.apply(event);
        let is_news = event.offset > self.shown.offset;
        let changed =
            Recorded::decode(event).and_then(|event| event.ok()).map(|event| self.follow_calls(&event));
        let mut updates = Vec::from_iter(changed.into_iter().flatten().filter(|_| is_news));
        match self.tracker.progress() {
            Progress::Open(open) if open.turn.text.len() > self.kept => {
                if is_news {
                    updates.extend(self.shown.catch_up(&open.turn.text, self.kept, open.turn.attempts));
                }
                self.kept = open.turn.text.len();
            }
            Progress::Ended(turn) => {
                let turn = Box::new(turn.clone());
                // First, so that no call's update carries the position of text that is yet to be sent.
                self.updates.extend(updates.drain(..).map(|update| (self.shown, update)));
                updates.extend(self.shown.catch_up(&turn.text, self.kept, turn.attempts));
                self.show(updates);
                return self.updates.push((self.shown, Update::Done(turn)));
            }
            Progress::Open(_) | Progress::Missing => {}
        }
        self.show(updates);
    }

    fn follow_calls(&mut self, event: &Recorded<ConversationEvent>) -> Vec<Update> {
        let mut changed: Vec<_> =
            self.calls.iter_mut().filter_map(|call| call.advance(event).then(|| call.clone())).collect();
        if let Some(call) =
            Call::begun_by(event).filter(|call| call.turns.contains(&self.shown.turn.to_string()))
        {
            // One that needs a person is shown once a person can answer.
            changed.extend(call.approval.is_none().then(|| call.clone()));
            self.calls.push(call);
        }
        self.calls.retain(Call::is_open);
        changed.into_iter().map(|call| Update::Tool(Box::new(call))).collect()
    }

    /// Takes back the text of an attempt that has failed. Returns the one that is under way, if any.
    fn turn_to_open_attempt(&mut self) -> Option<(u64, u32)> {
        let Progress::Open(open) = self.tracker.progress() else { return None };
        let (streaming, attempt) = (open.call.zip(open.streaming), open.turn.attempts);
        if streaming.is_none() || self.shown.attempt != attempt {
            let update = self.shown.catch_up(&open.turn.text, self.kept, attempt);
            self.show(Vec::from_iter(update));
        }
        streaming
    }

    /// The position passes an event only with its last update, so a reader that resumes misses none.
    fn show(&mut self, mut updates: Vec<Update>) {
        let last = updates.pop();
        self.updates.extend(updates.into_iter().map(|update| (self.shown, update)));
        self.shown.offset = self.shown.offset.max(self.tracker.position);
        self.updates.extend(last.map(|update| (self.shown, update)));
    }
}

impl Turns {
    /// A turn's updates after `shown`, each with the position to resume from.
    /// It ends without [`Update::Done`] only if there is no such turn, or it is removed.
    pub fn watch(
        &self,
        id: u64,
        shown: Position,
    ) -> impl futures::Stream<Item = Result<(Position, Update)>> + use<> {
        let stream = self.0.clone();
        async_stream::try_stream! {
            let head = stream.head().await?.offset;
            let mut reader = Reader::new(id, Position { offset: shown.offset.min(head), ..shown });
            let mut events = stream.read(reader.tracker.position, limits::PAGE_ITEMS_DEFAULT).await?;
            let mut source: Option<((u64, u32), BoxStream<Frame>)> = None;
            loop {
                events.iter().for_each(|event| reader.apply(event));
                let streaming = if reader.tracker.position >= head { reader.turn_to_open_attempt() } else { None };
                for update in std::mem::take(&mut reader.updates) {
                    yield update;
                }
                if !matches!(reader.tracker.progress(), Progress::Open(_)) {
                    return;
                }
                source = streaming.map(|open @ (call, attempt)| {
                    let current = source.take().filter(|(known, _)| *known == open);
                    current.unwrap_or_else(|| (open, frames(stream.live(call, attempt)).boxed()))
                });

                // On its own task: a reader that stops polling must not stall in the middle of a shared read.
                let ((sender, mut news), own, after) = (oneshot::channel(), stream.clone(), reader.tracker.position);
                let _reading = stream.journal().host().spawn(async move { drop(sender.send(own.read_next(after).await)) });
                events = loop {
                    let frame = tokio::select! {
                        biased;
                        events = &mut news => break events.unwrap_or_else(|_| Err(Error::Unavailable("the process is ending".to_owned()))),
                        Some(frame) = async { source.as_mut()?.1.next().await } => frame,
                    };
                    if let Some(text) = reader.shown.advance(&frame, reader.kept) {
                        yield (reader.shown, text);
                    }
                }?;
            }
        }
    }
}

/// An attempt's frames from its first, with repeats. Frames that are lost for good leave a gap.
pub fn frames(live: Live) -> impl futures::Stream<Item = Frame> {
    async_stream::stream! {
        let mut patience = REPAIR_PAUSE;
        loop {
            if let Ok(mut announced) = live.subscribe().await
                && let Ok(stored) = live.stored().await
            {
                let mut end = 0;
                for frame in stored {
                    end = frame.at.saturating_add(frame.text.len() as u64);
                    yield frame;
                }
                // The replica that answered may be behind, and only a frame that follows on shows that it was not.
                let Ok(mut next) = tokio::time::timeout(patience, announced.next()).await else {
                    patience *= 4;
                    continue;
                };
                while let Some(Some(frame)) = next {
                    let follows = frame.at <= end;
                    end = end.max(frame.at.saturating_add(frame.text.len() as u64));
                    yield frame;
                    if !follows {
                        break;
                    }
                    next = announced.next().await;
                }
            }
            tokio::time::sleep(REPAIR_PAUSE).await;
        }
    }
}
