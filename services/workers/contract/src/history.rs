//! Folds a conversation into the earlier turns and the trusted context that an agent's code is given.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use everturn_base::{Payload, Recorded, Reducer, Skip, limits::KIB, obligation::Outcome};
use everturn_contracts::{
    calls::{CallEvent, CallStatus, ToolResult},
    client::Earlier,
    conversation::{ConversationEvent, Message},
    trusted::TrustedContext,
    turns::{OpenTurns, STEP_SEPARATOR, Status, Turn, TurnError},
    work::{SavedHistory, WorkEvent},
};
use serde::{Deserialize, Serialize};

use crate::{
    limits,
    protocol::{PastCall, PastTurn, clipped},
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
    /// Its size when it ended.
    bytes: usize,
    turn: Arc<PastTurn>,
}

impl Reducer for History {
    const VERSION: u32 = 2;

    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        let (offset, ended) = (recorded.offset, self.turns.advance(recorded)?);
        let mut saved = None;
        match &recorded.event {
            ConversationEvent::Message(message) => self.receive(offset, message),
            ConversationEvent::Call(event) => self.follow_call(offset, event),
            ConversationEvent::Trusted(trusted) => self.trusted = Arc::new(trusted.clone()),
            ConversationEvent::Work(WorkEvent::RunBegun(_)) => self.trusted_by_run = self.trusted.clone(),
            ConversationEvent::Work(WorkEvent::RunEnded(run)) => saved = run.history.as_ref(),
            _ => {}
        }
        self.close(offset, ended, saved);
        Ok(())
    }
}

impl History {
    /// Returns the turns that had ended before an offset, so that every lease of a run is given the same.
    pub fn before(&self, offset: u64) -> Vec<Arc<PastTurn>> {
        self.past.iter().filter(|entry| entry.ended < offset).map(|entry| entry.turn.clone()).collect()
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
            self.push(offset, turn);
        }
        self.open.insert(offset, asked(&message.text));
    }

    fn follow_call(&mut self, offset: u64, event: &CallEvent) {
        let id = event.call(offset).to_string();
        let (status, result) = match event {
            CallEvent::Requested(call) => {
                let Some(turn) = call.turns.first().and_then(|turn| self.open.get_mut(turn)) else { return };
                let arguments = if call.arguments.json().len() <= LISTED_BYTES {
                    call.arguments.clone()
                } else {
                    Payload::from_json("{}".to_owned()).unwrap_or_default()
                };
                if turn.calls.len() == LISTED_CALLS {
                    turn.calls.remove(0);
                }
                let (name, status) = (call.tool.clone(), CallStatus::Running);
                return turn.calls.push(PastCall { id, name, arguments, status, result: String::new() });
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
    fn close(&mut self, offset: u64, ended: Vec<(u64, Turn)>, saved: Option<&SavedHistory>) {
        let messages = Vec::from_iter(ended.iter().filter_map(|(id, _)| self.open.remove(id)));
        let Some((_, turn)) = ended.into_iter().next() else { return };
        let mut past = PastTurn {
            text: Vec::from_iter(messages.iter().map(|message| message.text.as_str())).join(STEP_SEPARATOR),
            reply: turn.text,
            status: turn.status,
            format: None,
            items: Vec::new(),
            calls: messages.into_iter().flat_map(|message| message.calls).collect(),
        };
        // Items that would push out their own entry are left out, so that its text at least remains.
        let fits =
            |saved: &&SavedHistory| bytes(&past) + items_bytes(&saved.items) <= limits::TURN_HISTORY_BYTES;
        if let Some(saved) = saved.filter(fits) {
            (past.format, past.items) = (Some(saved.format.clone()), saved.items.clone());
            // The items cannot show what is found out about an uncertain call later.
            past.calls.retain(|call| self.doubtful.contains(&call.id));
            if saved.replaces {
                (self.past, self.bytes) = Default::default();
            }
        }
        if self.open.is_empty() {
            self.doubtful.clear();
        }
        self.push(offset, past);
    }

    fn push(&mut self, ended: u64, turn: PastTurn) {
        let entry = Entry { ended, bytes: bytes(&turn), turn: Arc::new(turn) };
        self.bytes += entry.bytes;
        self.past.push_back(entry);
        while self.bytes > limits::TURN_HISTORY_BYTES
            && let Some(oldest) = self.past.pop_front()
        {
            self.bytes -= oldest.bytes;
        }
    }
}

fn asked(text: &str) -> PastTurn {
    PastTurn {
        text: text.to_owned(),
        reply: String::new(),
        status: Status::Succeeded,
        format: None,
        items: Vec::new(),
        calls: Vec::new(),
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
