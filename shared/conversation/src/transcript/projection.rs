//! Turns events into a transcript's items.
//!
//! An item depends on nothing before its turn's message, except that a shown result looks up its call. So a projection
//! gives the right items if it begins no later than [`origin_of`] says.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    sync::Arc,
};

use everturn_base::{
    Payload, Recorded, StoredEvent,
    obligation::{Outcome, Settled},
};
use everturn_contracts::{
    calls::{Call, CallEvent, CallFile, ToolCall},
    conversation::{ConversationEvent, File, Policy},
    guard::Ruling,
    turns::{OpenTurn, OpenTurns, Turn},
    work::WorkEvent,
};
use everturn_journal::{Result, Stream};

use super::item::{Item, Key, Person, Role, key_at};
use crate::output::added_text;

/// A person's reply does not name the turns that it ends. Its item names the newest only if that began within this many
/// events, so that no page has to look further back.
const REPLY_REACH: u64 = 128;

type Event = Recorded<ConversationEvent>;

/// The turns that the agent is answering. There is one such group at a time, and its oldest turn has all the text.
struct Run {
    turn: u64,
    agent: Option<String>,
    /// The item that takes its text, while that is open.
    item: Option<Key>,
    /// Something else has been said since that item began, so the next step begins another.
    is_interrupted: bool,
}

pub(super) struct Projection {
    stream: Stream,
    /// Only the items with these keys are reported.
    wanted: Range<Key>,
    pub turns: OpenTurns,
    run: Option<Run>,
    /// The open calls as they began, without their arguments.
    calls: BTreeMap<u64, Call>,
    /// The open items, and the wanted ones that have changed since `take`.
    items: BTreeMap<Key, Item>,
    changed: BTreeSet<Key>,
}

impl Projection {
    pub fn new(stream: &Stream, wanted: Range<Key>) -> Self {
        let (turns, calls, items, changed) = Default::default();
        Self { stream: stream.clone(), wanted, turns, run: None, calls, items, changed }
    }

    /// Returns the wanted items that are open, each with the request and the attempt whose live text continues it.
    pub fn open(&self) -> impl Iterator<Item = (Key, &Item, Option<(u64, u32)>)> {
        let open = self.items.range(self.wanted.clone()).filter(|(_, item)| item.is_open);
        open.map(|(key, item)| {
            let turn = item.turn.as_ref().and_then(|turn| self.turns.0.get(&turn.parse().ok()?));
            (*key, item, turn.and_then(|turn| turn.call.zip(turn.streaming)))
        })
    }

    /// Returns the wanted items that are new or have changed since the last call, in order.
    pub fn take(&mut self) -> Vec<(Key, Item)> {
        let changed = std::mem::take(&mut self.changed);
        let items =
            changed.into_iter().filter_map(|key| Some((key, self.items.get(&key)?.clone()))).collect();
        self.items.retain(|_, item| item.is_open);
        items
    }

    /// Returns the bytes of text that it holds.
    pub fn bytes(&self) -> usize {
        let turns = self.turns.0.values().map(|open| open.turn.text.len());
        turns.chain(self.items.values().map(Item::bytes)).sum()
    }

    /// Applies an event. It returns the event with the turns that it ended, unless it means nothing to a conversation.
    pub async fn apply(&mut self, stored: &StoredEvent) -> Result<Option<(Event, Vec<(u64, Turn)>)>> {
        let Some(Ok(event)) = Recorded::<ConversationEvent>::decode(stored) else { return Ok(None) };
        let before = self.run.as_ref().and_then(|run| self.turns.0.get(&run.turn));
        let (call, bytes) = before.map_or((None, 0), |open| (open.call, open.turn.text.len()));
        let Ok(ended) = self.turns.advance(&event) else { return Ok(None) };

        let said = self.item_in(&event).await?;
        if let Some(run) = &mut self.run {
            run.is_interrupted |= said.is_some() || is_blocking(&event.event);
        }
        if let Some((mut item, _)) = said {
            if item.person.is_some() {
                let answered = ended.last().filter(|(id, _)| id + REPLY_REACH >= event.offset);
                item.turn = answered.map(|(_, turn)| turn.id.clone());
            } else if item.question.is_some() {
                item.agent = self.run.as_ref().and_then(|run| run.agent.clone());
            }
            self.put(key_at(event.offset), item);
        }
        self.follow_apps(&event, &ended);
        if !self.follow_run(&event, &ended, call, bytes) {
            self.follow_refusal(&event, &ended);
        }
        let wanted = &self.wanted;
        self.items.retain(|key, item| item.is_open || wanted.contains(key));
        Ok(Some((event, ended)))
    }

    /// Returns the item that is all in this event, with its files.
    pub async fn item_in(&mut self, event: &Event) -> Result<Option<(Item, Vec<File>)>> {
        let new = |role, turn| Item::new(key_at(event.offset), role, turn, event.time);
        let (item, files) = match &event.event {
            // A retry repeats what its user said once, and a background call's result is not theirs at all.
            ConversationEvent::Message(message)
                if message.retry_of.is_none() && message.result_of.is_none() && !message.is_blank() =>
            {
                let (text, is_context) = (message.text.clone(), message.policy == Policy::Context);
                (Item { text, is_context, ..new(Role::User, Some(event.offset)) }, message.files.clone())
            }
            ConversationEvent::Replied(reply) => {
                let (text, person) = (reply.text.clone(), Some(Person { name: reply.name.clone() }));
                (Item { text, person, ..new(Role::Assistant, None) }, reply.files.clone())
            }
            ConversationEvent::Call(CallEvent::QuestionAsked(asked)) => {
                let (text, question) = (asked.question.clone(), Some(asked.shown(event.offset)));
                (Item { text, question, ..new(Role::Assistant, asked.turns.first().copied()) }, Vec::new())
            }
            ConversationEvent::Call(CallEvent::Requested(_)) => {
                self.calls.extend(bare_call(event).map(|call| (event.offset, call)));
                return Ok(None);
            }
            ConversationEvent::Call(CallEvent::Settled(settled)) => {
                let Some((call, files)) = self.shown_result(event, settled).await? else { return Ok(None) };
                (
                    Item {
                        turn: call.turns.first().cloned(),
                        call: Some(call.into()),
                        ..new(Role::Assistant, None)
                    },
                    files,
                )
            }
            _ => return Ok(None),
        };
        Ok(Some((Item { files: files.iter().map(CallFile::from).collect(), ..item }, files)))
    }

    async fn shown_result(
        &mut self,
        event: &Event,
        settled: &Settled<ToolCall>,
    ) -> Result<Option<(Call, Vec<File>)>> {
        let mut call = self.calls.remove(&settled.request);
        let Outcome::Succeeded(result) = &settled.outcome else { return Ok(None) };
        if call.is_none() {
            call = decoded(&self.stream, settled.request).await?.as_ref().and_then(bare_call);
        }
        let Some(mut call) = call else { return Ok(None) };
        call.advance(event);
        Ok((call.show_result && !call.guard).then(|| (call, result.files.clone())))
    }

    fn follow_apps(&mut self, event: &Event, ended: &[(u64, Turn)]) {
        if matches!(&event.event, ConversationEvent::Message(message) if message.policy == Policy::External) {
            let key = key_at(event.offset) + 1;
            self.put(
                key,
                Item { is_open: true, ..Item::new(key, Role::Assistant, Some(event.offset), event.time) },
            );
        }
        for (id, turn) in ended {
            self.change(Some(key_at(*id) + 1), |item| {
                item.add_step(&turn.text);
                item.end_with(turn);
            });
        }
    }

    /// Gives the agent's new text to an item, and returns whether the event ended the run. `call` and `bytes` are the
    /// run's open call and the length of its text before the event.
    fn follow_run(&mut self, event: &Event, ended: &[(u64, Turn)], call: Option<u64>, bytes: usize) -> bool {
        let is_answered = |open: &OpenTurn| !open.is_queued() && open.external.is_none();
        let first = || self.turns.0.iter().find(|(_, open)| is_answered(open)).map(|(id, _)| *id);
        let begun = || first().map(|turn| Run { turn, agent: None, item: None, is_interrupted: false });
        let Some(mut run) = self.run.take().or_else(begun) else { return false };
        let agent = match &event.event {
            ConversationEvent::Requested(call) => Some(&call.agent),
            ConversationEvent::Work(WorkEvent::RunBegun(begun)) => Some(&begun.agent),
            _ => None,
        };
        if let Some(agent) = agent.filter(|agent| run.agent.as_ref() != Some(agent)) {
            (run.agent, run.is_interrupted) = (Some(agent.clone()), true);
        }

        let end = ended.iter().find(|(id, _)| *id == run.turn).map(|(_, turn)| turn);
        let open = self.turns.0.get(&run.turn);
        let turn = end.or(open.map(|open| &open.turn));
        let added = turn.map_or("", |turn| added_text(&turn.text, bytes)).to_owned();
        let (next_call, is_held) = open.map_or((None, false), |open| (open.call, open.held.is_some()));
        let goes_on = open.is_some_and(is_answered);
        // These two can add text or an error although no step is under way.
        let is_last_word = match &event.event {
            ConversationEvent::Work(WorkEvent::RunEnded(_)) => is_held || end.is_some() || !added.is_empty(),
            ConversationEvent::Refused(_) => end.is_some(),
            _ => false,
        };
        if is_last_word {
            self.begin_step(&mut run, event);
        }
        if !added.is_empty() {
            self.change(run.item, |item| item.add_step(&added));
        }
        if let Some(turn) = end {
            self.change(run.item, |item| item.end_with(turn));
            return true;
        }
        if next_call.is_some() && next_call != call {
            self.begin_step(&mut run, event);
        } else if !goes_on || (run.is_interrupted && next_call.is_none() && !is_held) {
            self.change(run.item.take(), |item| item.is_open = false);
        }
        self.run = Some(run).filter(|_| goes_on);
        false
    }

    fn begin_step(&mut self, run: &mut Run, event: &Event) {
        if std::mem::take(&mut run.is_interrupted) {
            self.change(run.item.take(), |item| item.is_open = false);
        }
        if run.item.is_none() {
            let key = *run.item.insert(key_at(event.offset));
            let item = Item::new(key, Role::Assistant, Some(run.turn), event.time);
            self.put(key, Item { agent: run.agent.clone(), is_open: true, ..item });
        }
    }

    /// Adds an item for turns that failed before the agent took them up.
    fn follow_refusal(&mut self, event: &Event, ended: &[(u64, Turn)]) {
        let is_own = |id: u64| match &event.event {
            ConversationEvent::Refused(_) => true,
            ConversationEvent::Judged(judged) => judged.subject == id,
            _ => false,
        };
        if let Some((id, turn)) = ended.first().filter(|(id, _)| is_own(*id)) {
            let key = key_at(event.offset);
            let mut item =
                Item { text: turn.text.clone(), ..Item::new(key, Role::Assistant, Some(*id), event.time) };
            item.end_with(turn);
            self.put(key, item);
        }
    }

    fn put(&mut self, key: Key, item: Item) {
        self.items.insert(key, item);
        self.change(Some(key), |_| {});
    }

    fn change(&mut self, key: Option<Key>, change: impl FnOnce(&mut Item)) {
        let Some((key, item)) = key.and_then(|key| Some((key, self.items.get_mut(&key)?))) else { return };
        change(item);
        if self.wanted.contains(&key) {
            self.changed.insert(key);
        }
    }
}

fn is_blocking(event: &ConversationEvent) -> bool {
    matches!(event, ConversationEvent::Judged(judged) if matches!(judged.ruling, Ruling::Blocked { .. }))
}

/// Returns a call without what events between its request and its result can change, because a page may not read those.
fn bare_call(event: &Event) -> Option<Call> {
    Call::begun_by(event).map(|call| Call { arguments: Payload::default(), approval: None, ..call })
}

async fn decoded(stream: &Stream, offset: u64) -> Result<Option<Event>> {
    Ok(stream.event_at(offset).await?.and_then(|event| Recorded::decode(&event)?.ok()))
}

/// Returns the offset at which a projection must begin to give the items that begin in these consecutive events, which start at `first`.
pub(super) async fn origin_of(
    stream: &Stream,
    first: u64,
    events: &VecDeque<Arc<StoredEvent>>,
) -> Result<u64> {
    let (mut origin, mut earlier) = (first, BTreeSet::new());
    for event in events.iter().filter_map(|event| Recorded::<ConversationEvent>::decode(event)?.ok()) {
        if matches!(event.event, ConversationEvent::Replied(_)) {
            origin = origin.min(event.offset.saturating_sub(REPLY_REACH));
        }
        earlier.extend(parent_of(&event).filter(|parent| *parent < first));
    }
    while let Some(offset) = earlier.pop_last() {
        origin = origin.min(offset);
        earlier.extend(decoded(stream, offset).await?.as_ref().and_then(parent_of));
    }
    Ok(origin)
}

/// Returns an earlier event that leads to the oldest turn of this event's run, if an item of the run may begin here or
/// with an event that leads here.
fn parent_of(event: &Event) -> Option<u64> {
    let oldest = |turns: &[u64]| turns.iter().min().copied();
    let parent = match &event.event {
        ConversationEvent::Requested(call) => oldest(&call.turns),
        ConversationEvent::Refused(refused) => oldest(&refused.turns),
        ConversationEvent::Judged(judged) if is_blocking(&event.event) => Some(judged.subject),
        ConversationEvent::Call(CallEvent::QuestionAsked(asked)) => oldest(&asked.turns),
        ConversationEvent::Work(WorkEvent::RunBegun(run)) => oldest(&run.turns),
        ConversationEvent::Work(WorkEvent::StepBegun(step)) => Some(step.run),
        ConversationEvent::Work(WorkEvent::StepFinished(finished)) => Some(finished.step),
        ConversationEvent::Work(WorkEvent::RunEnded(ended)) => Some(ended.run),
        _ => None,
    };
    parent.filter(|parent| *parent < event.offset)
}
