//! Follows one turn as it streams. Text that is not in the journal yet is shown only if it comes from the attempt that
//! is under way.

use std::pin::pin;

use everturn_base::{Recorded, StoredEvent};
use everturn_contracts::limits;
use everturn_contracts::{calls::Call, conversation::ConversationEvent, question::Question, turns::Turn};
use everturn_journal::{Frame, Result, memory};
use futures::{StreamExt, stream::BoxStream};

use crate::calls::CallTracker;
use crate::output::{
    Position, Turns,
    turns::{Progress, Tracker},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// Add this to the text.
    Text(String),
    /// Replace all text so far by this.
    Reset(String),
    /// A call has begun or changed.
    Tool(Box<Call>),
    /// The turn waits for its user to answer this.
    Question(Box<Question>),
    /// The last update. The text shown so far equals the turn's.
    Done(Box<Turn>),
}

/// Turns the journal's events into the updates that one reader lacks.
struct Reader {
    tracker: Tracker,
    shown: Position,
    /// The turn's calls that may still change.
    calls: CallTracker,
    /// The size of the text of the steps that have ended.
    kept: usize,
    /// The live text that this reader has passed on since then, if an agent's code wrote it.
    of_code: String,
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
        Self {
            tracker: Tracker::new(turn),
            shown,
            calls: CallTracker::default(),
            kept: 0,
            of_code: String::new(),
            updates,
        }
    }

    fn apply(&mut self, event: &StoredEvent) {
        if matches!(self.tracker.progress(), Progress::Ended(_)) {
            return;
        }
        let asked_before = self.question().map(|question| question.id.clone());
        self.tracker.apply(event);
        let asked = self.question().filter(|question| Some(&question.id) != asked_before.as_ref()).cloned();
        let is_news = event.offset > self.shown.offset;
        let recorded = Recorded::decode(event).and_then(|event| event.ok());
        let changed = recorded.as_ref().map(|event| self.follow_calls(event));
        let is_codes = recorded.is_some_and(|recorded| matches!(recorded.event, ConversationEvent::Work(_)));
        let mut catch_up = |shown: &mut Position, turn: &Turn, kept: usize| {
            let live = std::mem::take(&mut self.of_code);
            if is_codes {
                shown.catch_up_from(&turn.text, kept, &live, turn.attempts)
            } else {
                shown.catch_up(&turn.text, kept, turn.attempts)
            }
        };
        let mut updates = Vec::from_iter(changed.into_iter().flatten().filter(|_| is_news));
        updates.extend(asked.filter(|_| is_news).map(|question| Update::Question(Box::new(question))));
        match self.tracker.progress() {
            Progress::Open(open) if open.turn.text.len() > self.kept => {
                if is_news {
                    updates.extend(catch_up(&mut self.shown, &open.turn, self.kept));
                }
                self.kept = open.turn.text.len();
            }
            Progress::Ended(turn) => {
                let turn = Box::new(turn.clone());
                // The calls' updates go first, so that none of them carries the position of text that has not been sent
                // yet.
                self.updates.extend(updates.drain(..).map(|update| (self.shown, update)));
                updates.extend(catch_up(&mut self.shown, &turn, self.kept));
                self.show(updates);
                return self.updates.push((self.shown, Update::Done(turn)));
            }
            Progress::Open(_) | Progress::Missing => {}
        }
        self.show(updates);
    }

    fn question(&self) -> Option<&Question> {
        match self.tracker.progress() {
            Progress::Open(open) => open.turn.question(),
            Progress::Ended(_) | Progress::Missing => None,
        }
    }

    fn follow_calls(&mut self, event: &Recorded<ConversationEvent>) -> Vec<Update> {
        let turn = self.shown.turn.to_string();
        let news = self.calls.apply(event, |call| call.turns.contains(&turn));
        // A call that needs approval is shown only once a person can give it.
        let begun = news.begun.filter(|call| call.approval.is_none());
        news.changed.into_iter().chain(begun).map(|call| Update::Tool(Box::new(call))).collect()
    }

    /// Withdraws the text of an attempt that has failed. Returns the attempt that is under way, if any.
    fn turn_to_open_attempt(&mut self) -> Option<(u64, u32)> {
        let Progress::Open(open) = self.tracker.progress() else { return None };
        let (streaming, attempt) = (open.call.zip(open.streaming), open.turn.attempts);
        if streaming.is_none() || self.shown.attempt != attempt {
            let update = self.shown.catch_up(&open.turn.text, self.kept, attempt);
            self.of_code.clear();
            self.show(Vec::from_iter(update));
        }
        streaming
    }

    /// Returns the part of a frame that is new.
    fn take_frame(&mut self, frame: &Frame) -> Option<Update> {
        let new = self.shown.advance(frame, self.kept)?;
        if matches!(self.tracker.progress(), Progress::Open(open) if open.code.is_some()) {
            self.of_code.push_str(&new);
        }
        Some(Update::Text(new))
    }

    /// Queues an event's updates. Only the last of them carries a position past the event, so a reader that resumes
    /// misses none.
    fn show(&mut self, mut updates: Vec<Update>) {
        let last = updates.pop();
        self.updates.extend(updates.into_iter().map(|update| (self.shown, update)));
        self.shown.offset = self.shown.offset.max(self.tracker.position);
        self.updates.extend(last.map(|update| (self.shown, update)));
    }
}

impl Turns {
    /// Yields a turn's updates after `shown`, each with the position to resume from.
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
                events.into_iter().for_each(|event| reader.apply(&event));
                let streaming = if reader.tracker.position >= head { reader.turn_to_open_attempt() } else { None };
                for update in std::mem::take(&mut reader.updates) {
                    yield update;
                }
                if !matches!(reader.tracker.progress(), Progress::Open(_)) {
                    return;
                }
                source = streaming.map(|open @ (call, attempt)| {
                    let current = source.take().filter(|(known, _)| *known == open);
                    current.unwrap_or_else(|| (open, stream.frames(call, attempt).boxed()))
                });

                memory::keep(reader.tracker.bytes()).await;
                memory::rest();
                let mut news = pin!(stream.wait_past(reader.tracker.position));
                loop {
                    let frame = tokio::select! {
                        biased;
                        () = &mut news => break,
                        Some(frame) = async { source.as_mut()?.1.next().await } => frame,
                    };
                    if let Some(text) = reader.take_frame(&frame) {
                        yield (reader.shown, text);
                        if !reader.of_code.is_empty() {
                            memory::keep(reader.tracker.bytes() + reader.of_code.len()).await;
                        }
                    }
                }
                events = stream.read_next(reader.tracker.position).await?;
            }
        }
    }
}
