//! What the agent remembers of a conversation: what waits, what is being answered, and the window.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use everturn_base::limits;
use everturn_contracts::{
    DEFAULT,
    conversation::{ConversationEvent, Message, Policy, Principal, Reply},
    turns::OpenTurns,
};
use everturn_processor::{Outcome, Recorded, Reducer, Skip, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    model::{REJECTED, Role},
    window::Window,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    turns: OpenTurns,
    addressee: Addressee,
    waiting: VecDeque<Waiting>,
    pub(crate) call: Option<Call>,
    pub(crate) window: Window,
    /// The provider refused the last call, or took it only with less history.
    pub(crate) is_history_suspect: bool,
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
pub(crate) struct Waiting {
    pub offset: u64,
    pub text: Arc<str>,
    addressee: Addressee,
    principal: Option<Principal>,
    is_context: bool,
    goes_alone: bool,
    received_at: Timestamp,
    quiet_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub request: u64,
    pub asked: Vec<Waiting>,
    pub is_cancelled: bool,
}

/// Messages that one model call answers.
pub(crate) struct Batch<'a> {
    pub turns: Vec<u64>,
    pub addressee: &'a Addressee,
    pub ready_at: Timestamp,
}

impl Reducer for Conversation {
    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        let ended = self.turns.advance(recorded)?;
        self.waiting.retain(|waiting| ended.iter().all(|(turn, _)| *turn != waiting.offset));
        match &recorded.event {
            ConversationEvent::Message(message) => self.receive(recorded.offset, recorded.time, message),
            ConversationEvent::CancelRequested(cancel) => {
                if let Some(call) = &mut self.call {
                    call.is_cancelled |= call.asked.iter().any(|asked| asked.offset == cancel.turn);
                }
            }
            ConversationEvent::Requested(request) => {
                let is_asked = |waiting: &Waiting| request.turns.contains(&waiting.offset);
                let asked = self.waiting.iter().filter(|waiting| is_asked(waiting)).cloned().collect();
                self.waiting.retain(|waiting| !is_asked(waiting));
                self.call = Some(Call { request: recorded.offset, asked, is_cancelled: false });
            }
            ConversationEvent::Settled(settled) => {
                if let Some(call) = self.call.take_if(|call| call.request == settled.request) {
                    self.settle(call, &settled.outcome);
                }
            }
            ConversationEvent::Refused(_)
            | ConversationEvent::Started(_)
            | ConversationEvent::AttemptFailed(_) => {}
        }
        while let Some(context) =
            self.waiting.pop_front_if(|waiting| waiting.is_context && self.call.is_none())
        {
            self.window.push(Role::User, context.text);
        }
        Ok(())
    }
}

impl Conversation {
    fn receive(&mut self, offset: u64, time: Timestamp, message: &Message) {
        let named = message.agent.clone().map(|agent| Addressee { agent, pinned: message.revision });
        // A retry keeps a pin that its failed turn had inherited.
        let is_inherited = |named: &Addressee| {
            message.retry_of.is_some() && named.pinned.is_none() && named.agent == self.addressee.agent
        };
        let addressee = named.filter(|named| !is_inherited(named)).unwrap_or_else(|| self.addressee.clone());
        if message.retry_of.is_none() {
            self.addressee = addressee.clone();
        }
        if let Some(call) = &mut self.call {
            call.is_cancelled |= message.policy == Policy::Interrupt;
        }
        self.waiting.push_back(Waiting {
            offset,
            text: message.text.as_str().into(),
            addressee,
            goes_alone: false,
            principal: message.principal.clone(),
            is_context: message.policy == Policy::Context,
            received_at: time,
            quiet_at: match message.debounce_ms {
                // Not `time`: a gateway whose clock is ahead would delay the answer.
                None | Some(0) => Timestamp::default(),
                Some(milliseconds) => time + Duration::from_millis(milliseconds.into()),
            },
        });
    }

    fn settle(&mut self, call: Call, outcome: &Outcome<Reply>) {
        match outcome {
            Outcome::Succeeded(reply) => {
                self.is_history_suspect &= reply.omitted_messages.is_some();
                self.remember(call, &reply.text);
            }
            Outcome::Cancelled { output } => self.remember(call, output),
            // A message that made its call fail would make every later one fail too, so it is forgotten.
            _ => {
                self.is_history_suspect |=
                    matches!(outcome, Outcome::Failed(fault) if fault.code == REJECTED);
                for asked in
                    call.asked.into_iter().rev().filter(|asked| self.turns.0.contains_key(&asked.offset))
                {
                    self.waiting.push_front(Waiting { goes_alone: true, ..asked });
                }
            }
        }
    }

    fn remember(&mut self, call: Call, reply: &str) {
        call.asked.into_iter().for_each(|asked| self.window.push(Role::User, asked.text));
        if !reply.trim().is_empty() {
            self.window.push(Role::Assistant, reply.into());
        }
    }

    pub(crate) fn next_batch(&self) -> Option<Batch<'_>> {
        let first = self.waiting.front()?;
        let mut bytes = 0;
        let belongs = |waiting: &&Waiting| {
            bytes += waiting.text.len();
            let is_alike = (&waiting.addressee, &waiting.principal) == (&first.addressee, &first.principal);
            waiting.offset == first.offset
                || (is_alike && !waiting.is_context && !first.goes_alone && bytes <= limits::BATCH_BYTES)
        };
        let batch: Vec<_> = self.waiting.iter().take(limits::BATCH_MESSAGES).take_while(belongs).collect();
        Some(Batch {
            turns: batch.iter().map(|waiting| waiting.offset).collect(),
            addressee: &first.addressee,
            ready_at: batch.last()?.quiet_at.min(first.received_at + limits::DEBOUNCE),
        })
    }
}
