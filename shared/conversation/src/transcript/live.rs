//! Follows a whole conversation: its transcript, its turns and its calls.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    pin::pin,
    str::FromStr,
};

use everturn_base::{Event, Invalid, Recorded, system::Removed};
use everturn_contracts::{
    calls::Call,
    conversation::{ConversationEvent, ModelCall},
    handoff::HandedOff,
    overview::Overview,
    turns::{OpenTurns, Status, Turn, Wait},
    work::{RunBegun, WorkEvent},
};
use everturn_journal::{Folded, Frame, Result, Stream, memory};
use futures::{
    StreamExt,
    stream::{AbortHandle, BoxStream, SelectAll, abortable},
};
use serde::{Deserialize, Serialize};

use super::{Item, item::Key, page::next_events, projection::Projection};
use crate::{
    calls::CallTracker,
    output::{live_text, new_text},
};

/// How much of a transcript a reader has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The reader has what the events up to this offset say.
    offset: u64,
    /// The oldest turn that was open then, or else the next offset. No earlier item can change.
    origin: u64,
}

impl Position {
    pub(super) fn new(offset: u64, open: &OpenTurns) -> Self {
        Self { offset, origin: open.0.keys().next().copied().unwrap_or(offset + 1) }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.offset, self.origin)
    }
}

impl FromStr for Position {
    type Err = Invalid;

    /// Reads a position. `0` is the beginning.
    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let parse = || {
            let (offset, origin) = text.split_once('-').or((text == "0").then_some((text, text)))?;
            Some(Self { offset: offset.parse().ok()?, origin: origin.parse().ok()? })
        };
        parse().ok_or_else(|| Invalid::new("after", "is not a position that a transcript or its stream gave"))
    }
}

/// Who answers in a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub paused: bool,
    pub agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// It replaces any item with its id. An empty one withdraws that item.
    Message(Box<Item>),
    /// Add this to the text of an open item.
    Delta {
        id: String,
        text: String,
    },
    /// A turn has opened or ended, or its status or its waits have changed.
    Turn(Box<Turn>),
    Call(Box<Call>),
    Conversation(State),
    /// The conversation was removed. No update follows.
    Removed,
}

/// The text of an attempt that is under way.
struct Live {
    attempt: (u64, u32),
    text: String,
    source: AbortHandle,
}

struct Follower {
    stream: Stream,
    projection: Projection,
    calls: CallTracker,
    state: State,
    /// What the reader was last told of each open turn.
    statuses: BTreeMap<u64, (Status, Vec<Wait>)>,
    /// The open items of which the reader may have some text.
    shown: BTreeSet<Key>,
    /// The open items that the reader must be sent again.
    stale: BTreeSet<Key>,
    live: BTreeMap<Key, Live>,
    frames: SelectAll<BoxStream<'static, (Key, Frame)>>,
}

impl Follower {
    /// Returns a follower that has folded the events up to `shown`, and that knows the turns and calls that are open `now`.
    async fn new(stream: &Stream, shown: Position, now: &Folded<Overview>) -> Result<Self> {
        let Overview { turns, calls, is_paused, agent, .. } = &*now.state;
        let mut follower = Self {
            stream: stream.clone(),
            projection: Projection::new(stream, 0..Key::MAX),
            calls: CallTracker::default(),
            state: State { paused: *is_paused, agent: agent.clone() },
            statuses: turns.0.iter().map(|(id, open)| (*id, status_of(&open.turn))).collect(),
            shown: BTreeSet::new(),
            stale: BTreeSet::new(),
            live: BTreeMap::new(),
            frames: SelectAll::new(),
        };
        let mut position = calls.open.keys().next().map_or(now.offset, |oldest| oldest - 1);
        let is_open = |call: &Call| call.id.parse().is_ok_and(|id| calls.open.contains_key(&id));
        while position < now.offset {
            for event in next_events(stream, &mut position, now.offset).await? {
                if let Some(Ok(event)) = Recorded::decode(&event) {
                    follower.calls.apply(&event, is_open);
                }
            }
        }
        position = shown.origin.min(Position::new(now.offset, turns).origin).saturating_sub(1);
        while position < shown.offset {
            for event in next_events(stream, &mut position, shown.offset).await? {
                follower.projection.apply(&event).await?;
            }
            follower.projection.take();
        }
        follower.shown = follower.projection.open().map(|(key, ..)| key).collect();
        follower.stale.clone_from(&follower.shown);
        Ok(follower)
    }

    /// Returns the updates for an event that the reader's first updates did not cover, apart from those of items.
    fn news_of(&mut self, event: &Recorded<ConversationEvent>) -> Vec<Update> {
        let calls = self.calls.apply(event, |_| true);
        let mut updates = Vec::from_iter(
            calls.changed.into_iter().chain(calls.begun).map(|call| Update::Call(call.into())),
        );
        let open = &self.projection.turns.0;
        self.statuses.retain(|id, _| open.contains_key(id));
        for (id, open) in open {
            let status = status_of(&open.turn);
            if self.statuses.get(id) != Some(&status) {
                self.statuses.insert(*id, status);
                updates.push(Update::Turn(open.turn.clone().into()));
            }
        }
        let before = self.state.clone();
        match &event.event {
            ConversationEvent::Paused(_) => self.state.paused = true,
            ConversationEvent::Resumed(_) => self.state.paused = false,
            ConversationEvent::HandedOff(HandedOff { agent, .. })
            | ConversationEvent::Requested(ModelCall { agent, .. })
            | ConversationEvent::Work(WorkEvent::RunBegun(RunBegun { agent, .. })) => {
                self.state.agent = Some(agent.clone())
            }
            _ => {}
        }
        updates.extend((self.state != before).then(|| Update::Conversation(self.state.clone())));
        updates
    }

    /// Returns the items that have closed. The open ones that have changed wait for `open_items`.
    fn closed_items(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        for (key, item) in self.projection.take() {
            if item.is_open {
                self.stale.insert(key);
            } else if self.shown.remove(&key) || !item.is_empty() {
                updates.push(Update::Message(item.into()));
            }
        }
        updates
    }

    /// Turns to the attempts that are under way, and returns the open items that the reader must be sent again.
    async fn open_items(&mut self) -> Vec<Update> {
        let attempts =
            BTreeMap::from_iter(self.projection.open().filter_map(|(key, _, attempt)| Some((key, attempt?))));
        for (key, over) in self.live.extract_if(.., |key, live| attempts.get(key) != Some(&live.attempt)) {
            over.source.abort();
            self.stale.extend((!over.text.is_empty()).then_some(key));
        }
        for (key, attempt) in attempts {
            if self.live.contains_key(&key) {
                continue;
            }
            // The reader may have some of this attempt's text already, which must not vanish until its frames come.
            let may_have_some = self.shown.contains(&key) && self.stale.contains(&key);
            let text = if may_have_some { live_text(&self.stream, attempt).await } else { String::new() };
            let (frames, source) =
                abortable(self.stream.frames(attempt.0, attempt.1).map(move |frame| (key, frame)));
            self.frames.push(frames.boxed());
            self.live.insert(key, Live { attempt, text, source });
        }
        std::mem::take(&mut self.stale).into_iter().filter_map(|key| self.whole(key)).collect()
    }

    /// Returns an open item with its live text, unless it is empty and the reader has never had it.
    fn whole(&mut self, key: Key) -> Option<Update> {
        let mut item = self.projection.open().find(|(open, ..)| *open == key)?.1.clone();
        item.add_step(self.live.get(&key).map_or("", |live| &live.text));
        let was_shown = if item.is_empty() { self.shown.remove(&key) } else { self.shown.insert(key) };
        (was_shown || !item.is_empty()).then(|| Update::Message(item.into()))
    }

    fn take_frame(&mut self, key: Key, frame: &Frame) -> Option<Update> {
        let live = self.live.get_mut(&key)?;
        let (is_first, new) = (live.text.is_empty(), new_text(frame, live.text.len()));
        if new.is_empty() {
            return None;
        }
        live.text.push_str(new);
        if !self.shown.contains(&key) {
            return self.whole(key);
        }
        let (_, item, _) = self.projection.open().find(|(open, ..)| *open == key)?;
        let separator = if is_first { item.separator() } else { "" };
        Some(Update::Delta { id: item.id.clone(), text: format!("{separator}{new}") })
    }

    fn bytes(&self) -> usize {
        self.projection.bytes() + self.live.values().map(|live| live.text.len()).sum::<usize>()
    }
}

fn status_of(turn: &Turn) -> (Status, Vec<Wait>) {
    (turn.status, turn.waiting_for.clone())
}

/// Yields the open turns, the open calls and the conversation's state, and then every change after `shown`. Without a
/// position, it begins with the items that are open. Each update comes with the position to resume from.
pub fn follow(
    stream: &Stream,
    shown: Option<Position>,
) -> impl futures::Stream<Item = Result<(Position, Update)>> + use<> {
    let stream = stream.clone();
    async_stream::try_stream! {
        stream.refresh().await?;
        let now = stream.view::<Overview>("overview").await?;
        let head = Position::new(now.offset, &now.state.turns);
        let mut shown = shown.filter(|shown| shown.offset <= head.offset).unwrap_or(head);
        if shown.offset == 0 {
            shown = Position::new(now.incarnation, &OpenTurns::default());
        }
        let mut follower = Follower::new(&stream, shown, &now).await?;
        let mut updates = Vec::from_iter(now.state.turns.0.values().map(|open| Update::Turn(open.turn.clone().into())));
        updates.extend(follower.calls.open().map(|call| Update::Call(call.clone().into())));
        updates.push(Update::Conversation(follower.state.clone()));
        drop(now);

        let mut position = shown.offset;
        if position == head.offset {
            updates.extend(follower.open_items().await);
        }
        loop {
            // Only the last update carries the new position, so a reader that resumes misses none.
            let last = updates.pop();
            for update in updates.drain(..) {
                yield (shown, update);
            }
            shown = Position::new(position, &follower.projection.turns);
            if let Some(update) = last {
                yield (shown, update);
            }

            memory::keep(follower.bytes()).await;
            memory::rest();
            let mut news = pin!(stream.wait_past(position));
            loop {
                let (key, frame) = tokio::select! {
                    biased;
                    () = &mut news => break,
                    Some(frame) = follower.frames.next() => frame,
                };
                if let Some(update) = follower.take_frame(key, &frame) {
                    yield (shown, update);
                    memory::keep(follower.bytes()).await;
                }
            }
            let mut others = Vec::new();
            for stored in stream.read_next(position).await? {
                if stored.event_type == Removed::TYPE {
                    yield (shown, Update::Removed);
                    return;
                }
                position = stored.offset;
                let Some((event, ended)) = follower.projection.apply(&stored).await? else { continue };
                // A message that needs no answer ends its own turn, which is no news.
                let ended = ended.into_iter().filter(|(id, _)| *id != event.offset);
                if position > head.offset {
                    others.extend(follower.news_of(&event));
                }
                others.extend(ended.map(|(_, turn)| Update::Turn(turn.into())));
            }
            // The items go first, so that a reader who is told of a turn's end has all its text.
            updates = follower.closed_items();
            if position >= head.offset {
                updates.extend(follower.open_items().await);
            }
            updates.extend(others);
        }
    }
}
