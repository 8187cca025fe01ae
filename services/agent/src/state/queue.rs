//! The messages that wait for the model.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use everturn_agent_contract::limits;
use everturn_contracts::{
    DEFAULT,
    client::Options,
    context::EXHAUSTED,
    conversation::{Message, Policy, Principal, TOO_LARGE},
    guard,
    turns::Turn,
};
use everturn_sdk::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{HistoryEntry, REFUSED, Run};
use crate::model::REJECTED;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Queue {
    waiting: VecDeque<QueuedMessage>,
    /// The latest messages whose turns failed before a model took them, through no fault of theirs.
    unanswered: VecDeque<QueuedMessage>,
    addressee: Addressee,
    /// Whom messages went to before a handoff. Chat tokens and channels go on naming that agent.
    handed_from: Option<Addressee>,
    has_received: bool,
    principal: Option<Principal>,
    /// The messages that apps are answering. Each becomes context, with its reply, when its turn ends.
    external: BTreeMap<u64, HistoryEntry>,
    standing_instructions: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Addressee {
    pub agent: String,
    pub pinned: Option<u64>,
}

impl Default for Addressee {
    fn default() -> Self {
        Self { agent: DEFAULT.to_owned(), pinned: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueuedMessage {
    pub offset: u64,
    /// The message's history entries. There are none if it only brings results, and several if a client sends
    /// its own history.
    pub entries: Vec<HistoryEntry>,
    pub principal: Option<Principal>,
    pub response_schema: Option<Value>,
    pub options: Option<Arc<Options>>,
    #[serde(default)]
    retry_of: Option<u64>,
    addressee: Addressee,
    /// No guard has to judge it: they have done so, or it is not a user's.
    pub is_judged: bool,
    pub is_rewritten: bool,
    /// It brings the result of a background call.
    is_result: bool,
    /// The question that it answers, if it names one.
    answers: Option<String>,
    is_steering: bool,
    is_context: bool,
    goes_alone: bool,
    received_at: Timestamp,
    quiet_at: Timestamp,
}

impl QueuedMessage {
    fn context(offset: u64, entry: HistoryEntry, is_judged: bool, time: Timestamp) -> Self {
        Self {
            offset,
            entries: vec![entry],
            options: None,
            principal: None,
            response_schema: None,
            retry_of: None,
            addressee: Addressee::default(),
            is_judged,
            is_rewritten: false,
            is_result: false,
            answers: None,
            is_steering: false,
            is_context: true,
            goes_alone: false,
            received_at: time,
            quiet_at: Timestamp::default(),
        }
    }

    /// Returns the entry of what its sender wrote, which follows any history that a client has sent.
    pub fn own_entry(&self) -> Option<&HistoryEntry> {
        self.entries.last()
    }

    pub fn text(&self) -> &str {
        self.own_entry().map_or("", HistoryEntry::text)
    }

    fn bytes(&self) -> usize {
        self.entries.iter().map(HistoryEntry::bytes).sum()
    }
}

/// Messages that are answered together.
pub(crate) struct Batch<'a> {
    pub turns: Vec<u64>,
    pub addressee: &'a Addressee,
    pub principal: Option<&'a Principal>,
    pub ready_at: Timestamp,
    /// The failed turns that they retry.
    pub retry_of: Vec<u64>,
}

impl Queue {
    pub fn set_principal(&mut self, principal: &Principal) {
        self.principal.get_or_insert_with(|| principal.clone());
    }

    pub fn receive(&mut self, offset: u64, time: Timestamp, message: &Message) {
        let named = message.agent.clone().map(|agent| Addressee { agent, pinned: message.revision });
        // After a handoff of an empty conversation, only the first message shows which agent it was taken from.
        if !std::mem::replace(&mut self.has_received, true) && self.handed_from.is_some() && named.is_some() {
            self.handed_from = named.clone().filter(|named| named.agent != self.addressee.agent);
        }
        // A retry keeps a pin that its failed turn had inherited.
        let is_inherited = |named: &Addressee| {
            message.retry_of.is_some() && named.pinned.is_none() && named.agent == self.addressee.agent
        };
        let is_handed_off =
            |named: &Addressee| message.retry_of.is_none() && self.handed_from.as_ref() == Some(named);
        let named = named.filter(|named| !is_inherited(named) && !is_handed_off(named));
        let addressee = named.unwrap_or_else(|| self.addressee.clone());
        self.unanswered.retain(|failed| Some(failed.offset) != message.retry_of);
        if message.retry_of.is_none() {
            self.handed_from.take_if(|_| addressee.agent != self.addressee.agent);
            self.addressee = addressee.clone();
        }
        let options = message.client.as_ref().map(|client| {
            let given = client.options.standing_instructions.clone();
            self.standing_instructions = given.or(self.standing_instructions.take());
            Arc::new(Options {
                standing_instructions: self.standing_instructions.clone(),
                ..client.options.clone()
            })
        });
        let earlier =
            message.client.iter().flat_map(|client| &client.earlier).map(HistoryEntry::from_client_history);
        self.waiting.push_back(QueuedMessage {
            offset,
            entries: earlier.chain((!message.is_blank()).then(|| entry_of(message, time))).collect(),
            principal: self.principal.clone().or_else(|| message.principal.clone()),
            response_schema: message.response_schema.clone(),
            retry_of: message.retry_of,
            addressee,
            is_judged: message.result_of.is_some() || message.is_blank(),
            is_rewritten: false,
            is_result: message.result_of.is_some(),
            answers: message.answers.clone(),
            is_steering: message.policy == Policy::Steer,
            is_context: message.policy == Policy::Context,
            goes_alone: options.is_some(),
            options,
            received_at: time,
            quiet_at: match message.debounce_ms {
                // This is not `time`, because a gateway whose clock is ahead would delay the answer.
                None | Some(0) => Timestamp::default(),
                Some(milliseconds) => time + Duration::from_millis(milliseconds.into()),
            },
        });
    }

    pub fn forget(&mut self, ended: &[(u64, Turn)]) {
        for (offset, turn) in ended {
            let place =
                self.waiting.iter().position(|waiting| waiting.offset == *offset && !waiting.is_context);
            if let Some(failed) =
                place.and_then(|place| self.waiting.remove(place)).filter(|_| failed_for_another_cause(turn))
            {
                self.keep_unanswered([failed]);
            }
            let Some(asked) = self.external.remove(offset) else { continue };
            self.waiting.push_back(QueuedMessage::context(*offset, asked, false, turn.created_at));
            let said = HistoryEntry::said(&turn.text);
            self.waiting
                .extend(said.map(|said| QueuedMessage::context(*offset, said, true, turn.created_at)));
        }
    }

    /// Sends later messages to another agent, and those that were waiting for the previous one.
    pub fn hand_off(&mut self, agent: &str) {
        let before =
            std::mem::replace(&mut self.addressee, Addressee { agent: agent.to_owned(), pinned: None });
        for waiting in self.waiting.iter_mut().filter(|waiting| waiting.addressee == before) {
            waiting.addressee = self.addressee.clone();
        }
        self.handed_from.get_or_insert(before);
        self.handed_from.take_if(|first| first.agent == agent);
    }

    pub fn forget_handoff(&mut self) {
        self.handed_from = None;
    }

    /// Turns all that waits into context, which a person's reply follows.
    pub fn answer_all(&mut self, offset: u64, time: Timestamp, reply: [HistoryEntry; 2]) {
        for unanswered in self.unanswered.drain(..).rev() {
            self.waiting.push_front(unanswered);
        }
        for waiting in &mut self.waiting {
            waiting.is_context = true;
        }
        self.waiting.extend(reply.map(|entry| QueuedMessage::context(offset, entry, true, time)));
    }

    /// Returns the messages that are to join a run before its next model call.
    pub fn steering(&self, run: &Run) -> Vec<&QueuedMessage> {
        let may_join = |waiting: &&QueuedMessage| {
            waiting.is_steering
                && !waiting.is_context
                && waiting.options.is_none()
                && (&waiting.principal, &waiting.addressee.agent) == (&run.principal, &run.agent)
                && (waiting.response_schema.is_none() || waiting.response_schema == run.response_schema)
        };
        let mut bytes = 0;
        let fits = |waiting: &&QueuedMessage| {
            let had_room = bytes < limits::BATCH_BYTES;
            bytes += waiting.bytes();
            had_room
        };
        self.waiting.iter().filter(may_join).take(limits::BATCH_MESSAGES).take_while(fits).collect()
    }

    /// Returns the message that answers the question asked at this offset. It must come from whoever was asked, because the
    /// turn goes on with that person's accounts.
    pub fn answer_to(&self, question: u64, asked: Option<&Principal>) -> Option<&QueuedMessage> {
        self.waiting.iter().find(|waiting| {
            waiting.offset > question
                && !(waiting.is_context || waiting.is_result || waiting.entries.is_empty())
                && waiting.answers.as_ref().is_none_or(|id| id.parse() == Ok(question))
                && (asked.is_none() || waiting.principal.as_ref() == asked)
        })
    }

    /// Returns the messages that a model call for these turns would bring before the model.
    pub fn messages_of<'a>(
        &'a self,
        turns: &'a [u64],
        is_first_call: bool,
    ) -> impl Iterator<Item = &'a QueuedMessage> {
        let unanswered = self.unanswered.iter().filter(move |_| is_first_call);
        unanswered.chain(self.waiting.iter().filter(|waiting| turns.contains(&waiting.offset)))
    }

    /// Records that guards have judged a message. `text` takes its place, and its files go too if it is blocked.
    pub fn judge(&mut self, offset: u64, text: Option<&str>, is_blocked: bool) {
        let mut messages = self.waiting.iter_mut().chain(&mut self.unanswered);
        let Some(message) = messages.find(|message| message.offset == offset && !message.is_judged) else {
            return;
        };
        (message.is_judged, message.is_rewritten) = (true, text.is_some());
        if let Some((entry, text)) = message.entries.last_mut().zip(text) {
            entry.rewrite(text, is_blocked);
        }
    }

    /// Forgets what a message says, because a call's result says it. Its files still have to reach the model.
    pub fn use_as_result(&mut self, offset: u64) {
        if let Some(message) = self.waiting.iter_mut().find(|waiting| waiting.offset == offset) {
            let own = message.entries.pop().filter(|entry| !entry.files().is_empty());
            message.entries = Vec::from_iter(own);
        }
    }

    pub fn receive_external(&mut self, offset: u64, time: Timestamp, message: &Message) {
        self.external.insert(offset, entry_of(message, time));
    }

    /// Keeps the messages of failed turns for the next model call. A client of a model API sends a failed
    /// request again itself, so its message is not kept.
    pub fn keep_unanswered(&mut self, messages: impl IntoIterator<Item = QueuedMessage>) {
        self.unanswered.extend(messages.into_iter().filter(|message| message.options.is_none()));
        let mut bytes: usize = self.unanswered.iter().map(QueuedMessage::bytes).sum();
        while self.unanswered.len() > 1
            && (bytes > limits::UNANSWERED_BYTES || self.unanswered.len() > limits::BATCH_MESSAGES)
        {
            bytes -= self.unanswered.pop_front().as_ref().map_or(0, QueuedMessage::bytes);
        }
    }

    pub fn unanswered(&self) -> Vec<u64> {
        self.unanswered.iter().map(|message| message.offset).collect()
    }

    /// Returns the unanswered messages that a model call names, and forgets the others.
    pub fn take_unanswered(&mut self, named: &[u64]) -> Vec<QueuedMessage> {
        self.unanswered.drain(..).filter(|message| named.contains(&message.offset)).collect()
    }

    /// Returns the agent that answers a message which names none.
    pub fn agent(&self) -> &str {
        &self.addressee.agent
    }

    pub fn take(&mut self, turns: &[u64]) -> Vec<QueuedMessage> {
        let (taken, left) =
            self.waiting.drain(..).partition::<Vec<_>, _>(|waiting| turns.contains(&waiting.offset));
        self.waiting = left.into();
        taken
    }

    /// Returns messages to the front of the queue, where each will be answered alone.
    pub fn put_back(&mut self, asked: impl DoubleEndedIterator<Item = QueuedMessage>) {
        asked.rev().for_each(|asked| self.waiting.push_front(QueuedMessage { goes_alone: true, ..asked }));
    }

    /// Removes and returns the first message, if it is context that needs no answer.
    pub fn take_context(&mut self) -> Option<QueuedMessage> {
        self.waiting.pop_front_if(|waiting| waiting.is_context)
    }

    pub fn wants_an_answer(&self) -> bool {
        self.waiting.iter().any(|waiting| !waiting.is_context)
    }

    pub fn next_batch(&self) -> Option<Batch<'_>> {
        let first = self.waiting.front()?;
        let mut bytes = 0;
        let belongs = |waiting: &&QueuedMessage| {
            bytes += waiting.bytes();
            let is_alike = (&waiting.addressee, &waiting.principal, &waiting.response_schema)
                == (&first.addressee, &first.principal, &first.response_schema);
            let goes_alone = first.goes_alone || waiting.options.is_some();
            waiting.offset == first.offset
                || (is_alike && !waiting.is_context && !goes_alone && bytes <= limits::BATCH_BYTES)
        };
        let batch: Vec<_> = self.waiting.iter().take(limits::BATCH_MESSAGES).take_while(belongs).collect();
        Some(Batch {
            turns: batch.iter().map(|waiting| waiting.offset).collect(),
            retry_of: batch.iter().filter_map(|waiting| waiting.retry_of).collect(),
            addressee: &first.addressee,
            principal: first.principal.as_ref(),
            ready_at: batch.last()?.quiet_at.min(first.received_at + limits::DEBOUNCE),
        })
    }
}

/// Returns whether a turn failed for a cause that its message had no part in. A message that was the cause would
/// fail every later turn too, so it is forgotten.
pub(super) fn failed_for_another_cause(turn: &Turn) -> bool {
    let refusals = [REJECTED, REFUSED, TOO_LARGE, EXHAUSTED, "crash_loop", guard::BLOCKED, guard::FAILED];
    turn.error.as_ref().is_some_and(|error| !refusals.contains(&error.code.as_str()))
}

fn entry_of(message: &Message, time: Timestamp) -> HistoryEntry {
    HistoryEntry::User { text: message.text.as_str().into(), files: message.files.clone(), time: Some(time) }
}
