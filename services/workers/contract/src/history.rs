//! Folds a conversation into the earlier turns and the trusted context that an agent's code is given.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use everturn_base::{Payload, Recorded, Reducer, Skip, limits::KIB, obligation::Outcome};
use everturn_contracts::{
    calls::{CallEvent, CallStatus, Origin, ToolResult},
    client::Earlier,
    conversation::{ConversationEvent, Message},
    guard::{Ruling, Subject, TextJudged},
    handoff::Replied,
    trusted::TrustedContext,
    turns::{OpenTurns, STEP_SEPARATOR, Status, Turn, TurnError},
    work::{RunBegun, SavedHistory, TAKE_MESSAGES, WorkEvent},
};
use serde::{Deserialize, Serialize};

use crate::{
    board::new_arguments,
    limits,
    protocol::{PastCall, PastTurn, Person, clipped},
};

/// A past turn lists this many of its calls, the latest ones.
const LISTED_CALLS: usize = 64;
/// How much of a listed call's arguments, and of its result, is kept.
const LISTED_BYTES: usize = KIB;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    turns: OpenTurns,
    /// The turns that have not ended.
    open: BTreeMap<u64, PastTurn>,
    /// The messages, whether open or in `past`, that no guard has judged and no agent has been given.
    unjudged: BTreeSet<u64>,
    /// The first turn of the latest run, and what that run saved. Its turn may end later, after its guards' verdict.
    run: Option<(u64, Option<SavedHistory>)>,
    /// The agent that is handing the open turns over.
    handed_from: Option<String>,
    /// What the latest run's turn had come to, if another agent handed it over.
    pub handoff: Option<Arc<PastTurn>>,
    /// The calls of the open turns that have been uncertain.
    doubtful: BTreeSet<String>,
    past: VecDeque<Entry>,
    /// The sum of the sizes in `past`.
    bytes: usize,
    trusted: Arc<TrustedContext>,
    /// What `trusted` was when the latest run began. Every lease of that run is given this.
    pub trusted_by_run: Arc<TrustedContext>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    /// The offset at which the turn ended.
    ended: u64,
    /// The offset of its message, if it ended before any agent took it up.
    message: Option<u64>,
    /// Its size when it ended.
    bytes: usize,
    turn: Arc<PastTurn>,
}

impl Reducer for History {
    const VERSION: u32 = 3;

    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        if let ConversationEvent::HandedOff(handoff) = &recorded.event
            && let Some(open) = handoff.turns.first().and_then(|turn| self.turns.0.get(turn))
        {
            self.handed_from.clone_from(&open.turn.agent);
            // What that agent saves would lack all that the next one does in the turn.
            self.run = None;
        }
        let (offset, mut ended) = (recorded.offset, self.turns.advance(recorded)?);
        match &recorded.event {
            ConversationEvent::Message(message) => self.receive(offset, message),
            ConversationEvent::Call(event) => self.follow_call(offset, event),
            ConversationEvent::Trusted(trusted) => self.trusted = Arc::new(trusted.clone()),
            ConversationEvent::Work(WorkEvent::RunBegun(run)) => self.begin_run(run),
            ConversationEvent::Work(WorkEvent::RunEnded(run)) if let Some((_, saved)) = &mut self.run => {
                saved.clone_from(&run.history);
            }
            ConversationEvent::Judged(judged) => self.obey(judged, &mut ended),
            ConversationEvent::Replied(reply) => self.take_persons_reply(offset, reply, &mut ended),
            _ => {}
        }
        let (untaken, answered) = ended.into_iter().partition::<Vec<_>, _>(|(_, turn)| turn.agent.is_none());
        self.close(offset, answered);
        for (id, turn) in untaken {
            self.close_untaken(offset, id, turn, None);
        }
        if self.open.is_empty() {
            self.doubtful.clear();
            (self.run, self.handed_from, self.handoff) = (None, None, None);
        }
        Ok(())
    }
}

impl History {
    /// Returns the turns that had ended before an offset, so that every lease of a run is given the same. An agent that
    /// has guards on its messages is not given those that they have not judged.
    pub fn before(&self, offset: u64, is_guarded: bool) -> Vec<Arc<PastTurn>> {
        let shown = |entry: &Entry| match entry.message {
            Some(message) if is_guarded && self.unjudged.contains(&message) => without_message(&entry.turn),
            _ => Some(entry.turn.clone()),
        };
        self.past.iter().filter(|entry| entry.ended < offset).filter_map(shown).collect()
    }

    fn begin_run(&mut self, run: &RunBegun) {
        let Some(&first) = run.turns.first() else { return };
        (self.run, self.trusted_by_run) = (Some((first, None)), self.trusted.clone());
        if run.guards.iter().all(|guard| guard.on != Subject::Message) {
            self.unjudged.retain(|message| self.open.contains_key(message));
        }
        let so_far = self.open.get(&first).zip(self.turns.0.get(&first));
        let earlier = self.handed_from.take().zip(so_far);
        self.handoff = earlier.map(|(agent, (past, open))| {
            Arc::new(PastTurn {
                reply: open.turn.text.clone(),
                agent: Some(agent),
                calls: past.calls.clone(),
                ..asked("")
            })
        });
    }

    fn obey(&mut self, TextJudged { subject, ruling }: &TextJudged, ended: &mut Vec<(u64, Turn)>) {
        self.unjudged.remove(subject);
        let place = self.past.iter().rposition(|entry| entry.message == Some(*subject));
        match (ruling, place, self.open.get_mut(subject)) {
            (Ruling::Allowed, ..) => {}
            (Ruling::Rewritten { text }, _, Some(open)) => open.text.clone_from(text),
            (Ruling::Blocked { .. }, _, Some(_)) => {
                self.open.remove(subject);
                ended.retain(|(id, _)| id != subject);
            }
            (Ruling::Rewritten { text }, Some(place), None) => {
                Arc::make_mut(&mut self.past[place].turn).text.clone_from(text);
            }
            (Ruling::Blocked { .. }, Some(place), None) => match without_message(&self.past[place].turn) {
                Some(rest) => self.past[place].turn = rest,
                None => self.bytes -= self.past.remove(place).map_or(0, |entry| entry.bytes),
            },
            // It is the reply that was stopped or changed, and the saved items hold its first text.
            (_, None, None) => self.run = None,
        }
    }

    /// The reply follows the last of the messages that it answers, or stands alone if none was waiting.
    fn take_persons_reply(&mut self, offset: u64, reply: &Replied, ended: &mut Vec<(u64, Turn)>) {
        let person = Some(Person { name: reply.name.clone() });
        let Some((last, turn)) = ended.pop() else {
            return self.push(offset, None, PastTurn { reply: reply.text.clone(), person, ..asked("") });
        };
        for (id, turn) in ended.drain(..) {
            self.close_untaken(offset, id, Turn { text: String::new(), ..turn }, None);
        }
        self.close_untaken(offset, last, turn, person);
    }

    /// Such a turn makes an entry of its own, because guards may still judge its message.
    fn close_untaken(&mut self, offset: u64, id: u64, turn: Turn, person: Option<Person>) {
        if let Some(open) = self.open.remove(&id) {
            self.push(offset, Some(id), PastTurn { reply: turn.text, status: turn.status, person, ..open });
        }
    }

    fn receive(&mut self, offset: u64, message: &Message) {
        let mut earlier: Vec<PastTurn> = Vec::new();
        for said in message.client.iter().flat_map(|client| &client.earlier) {
            match (said, earlier.last_mut()) {
                (Earlier::User { text, .. }, _) => earlier.push(asked(text)),
                (Earlier::Assistant { text, .. }, Some(last)) if last.reply.is_empty() => {
                    last.reply.clone_from(text)
                }
                (Earlier::Assistant { text, .. }, _) => {
                    earlier.push(PastTurn { reply: text.clone(), ..asked("") })
                }
            }
        }
        for turn in earlier {
            self.push(offset, None, turn);
        }
        if message.result_of.is_none() {
            self.unjudged.insert(offset);
        }
        self.open.insert(offset, asked(&message.text));
    }

    fn follow_call(&mut self, offset: u64, event: &CallEvent) {
        let id = event.call(offset).to_string();
        let (status, result) = match event {
            // A guard's arguments hold what the code may never be given, and steering messages are in the turn's text.
            CallEvent::Requested(call)
                if matches!(call.origin, Origin::Guard { .. }) || call.tool == TAKE_MESSAGES =>
            {
                return;
            }
            CallEvent::Requested(call) => {
                let Some(turn) = call.turns.first().and_then(|turn| self.open.get_mut(turn)) else { return };
                let arguments = listed(&call.arguments);
                if turn.calls.len() == LISTED_CALLS {
                    turn.calls.remove(0);
                }
                let (name, status) = (call.tool.clone(), CallStatus::Running);
                return turn.calls.push(PastCall { id, name, arguments, status, result: String::new() });
            }
            _ if let Some(arguments) = new_arguments(event) => {
                let mut calls = self.open.values_mut().flat_map(|turn| &mut turn.calls);
                if let Some(call) = calls.find(|call| call.id == id) {
                    call.arguments = listed(arguments);
                }
                return;
            }
            CallEvent::Settled(settled) => summary(&settled.outcome),
            CallEvent::Resolved(resolved) => (
                if resolved.happened { CallStatus::Succeeded } else { CallStatus::Failed },
                resolved.result.clone().unwrap_or_default(),
            ),
            _ => return,
        };
        if status == CallStatus::Uncertain && !self.open.is_empty() {
            self.doubtful.insert(id.clone());
        }
        let has_call = |turn: &PastTurn| turn.calls.iter().any(|call| call.id == id);
        let turn = self.open.values_mut().find(|turn| has_call(turn)).or_else(|| {
            self.past
                .iter_mut()
                .rev()
                .map(|entry| &mut entry.turn)
                .find(|turn| has_call(turn))
                .map(Arc::make_mut)
        });
        if let Some(call) = turn.and_then(|turn| turn.calls.iter_mut().find(|call| call.id == id)) {
            (call.status, call.result) = (status, clipped(&result, LISTED_BYTES).to_owned());
        }
    }

    /// Turns that end at one event were answered together, and make one entry.
    fn close(&mut self, offset: u64, ended: Vec<(u64, Turn)>) {
        let messages = Vec::from_iter(ended.iter().filter_map(|(id, _)| self.open.remove(id)));
        for (id, _) in &ended {
            self.unjudged.remove(id);
        }
        let Some((first, turn)) = ended.into_iter().next() else { return };
        let saved = self.run.take_if(|(turn, _)| *turn == first).and_then(|(_, saved)| saved);
        self.handed_from = None;
        let mut past = PastTurn {
            text: Vec::from_iter(messages.iter().map(|message| message.text.as_str())).join(STEP_SEPARATOR),
            reply: turn.text,
            status: turn.status,
            agent: turn.agent,
            person: None,
            format: None,
            items: Vec::new(),
            calls: messages.into_iter().flat_map(|message| message.calls).collect(),
        };
        // Items that would push out their own entry are left out, so that its text at least remains.
        let fits =
            |saved: &SavedHistory| bytes(&past) + items_bytes(&saved.items) <= limits::TURN_HISTORY_BYTES;
        if let Some(saved) = saved.filter(fits) {
            (past.format, past.items) = (Some(saved.format), saved.items);
            // The items cannot show what is found out about an uncertain call later.
            past.calls.retain(|call| self.doubtful.contains(&call.id));
            if saved.replaces {
                (self.past, self.bytes) = Default::default();
                self.unjudged.retain(|message| self.open.contains_key(message));
            }
        }
        self.push(offset, None, past);
    }

    fn push(&mut self, ended: u64, message: Option<u64>, turn: PastTurn) {
        let entry = Entry { ended, message, bytes: bytes(&turn), turn: Arc::new(turn) };
        self.bytes += entry.bytes;
        self.past.push_back(entry);
        while self.bytes > limits::TURN_HISTORY_BYTES
            && let Some(oldest) = self.past.pop_front()
        {
            self.bytes -= oldest.bytes;
            if let Some(message) = oldest.message {
                self.unjudged.remove(&message);
            }
        }
    }
}

fn asked(text: &str) -> PastTurn {
    PastTurn {
        text: text.to_owned(),
        reply: String::new(),
        status: Status::Succeeded,
        agent: None,
        person: None,
        format: None,
        items: Vec::new(),
        calls: Vec::new(),
    }
}

/// Returns what is left of a turn whose message is withheld, which is nothing unless somebody replied.
fn without_message(turn: &PastTurn) -> Option<Arc<PastTurn>> {
    (!turn.reply.is_empty()).then(|| Arc::new(PastTurn { text: String::new(), ..turn.clone() }))
}

fn listed(arguments: &Payload) -> Payload {
    if arguments.json().len() <= LISTED_BYTES {
        arguments.clone()
    } else {
        Payload::from_json("{}".to_owned()).unwrap_or_default()
    }
}

fn summary(outcome: &Outcome<ToolResult>) -> (CallStatus, String) {
    let error = TurnError::of(outcome).map(|error| error.message).unwrap_or_default();
    match outcome {
        Outcome::Succeeded(result) => (CallStatus::Succeeded, result.text.clone()),
        Outcome::Cancelled { .. } => (CallStatus::Cancelled, error),
        Outcome::Uncertain(_) => (CallStatus::Uncertain, error),
        Outcome::Failed(_) | Outcome::Expired { .. } => (CallStatus::Failed, error),
    }
}

fn items_bytes(items: &[Payload]) -> usize {
    items.iter().map(|item| item.json().len()).sum()
}

fn bytes(turn: &PastTurn) -> usize {
    const ENTRY_BYTES: usize = 64;
    let call =
        |call: &PastCall| ENTRY_BYTES + call.name.len() + call.arguments.json().len() + call.result.len();
    let calls: usize = turn.calls.iter().map(call).sum();
    ENTRY_BYTES + turn.text.len() + turn.reply.len() + items_bytes(&turn.items) + calls
}
