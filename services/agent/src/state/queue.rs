//! The messages that wait for the model.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use everturn_base::limits;
use everturn_contracts::{
    DEFAULT,
    client::Options,
    conversation::{Message, Policy, Principal},
    turns::Turn,
};
use everturn_processor::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Entry;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Queue {
    waiting: VecDeque<Waiting>,
    addressee: Addressee,
    principal: Option<Principal>,
    /// The messages that apps are answering. Each becomes context, with its reply, when its turn ends.
    overheard: BTreeMap<u64, Entry>,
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
pub(crate) struct Waiting {
    pub offset: u64,
    /// None for a message that only brings results, and several if a client retells its history.
    pub entries: Vec<Entry>,
    pub principal: Option<Principal>,
    pub response_schema: Option<Value>,
    pub options: Option<Arc<Options>>,
    addressee: Addressee,
    is_context: bool,
    goes_alone: bool,
    received_at: Timestamp,
    quiet_at: Timestamp,
}

/// Messages that are answered together.
pub(crate) struct Batch<'a> {
    pub turns: Vec<u64>,
    pub addressee: &'a Addressee,
    pub ready_at: Timestamp,
}

impl Queue {
    pub fn set_principal(&mut self, principal: &Principal) {
        self.principal.get_or_insert_with(|| principal.clone());
    }

    pub fn receive(&mut self, offset: u64, time: Timestamp, message: &Message) {
        let named = message.agent.clone().map(|agent| Addressee { agent, pinned: message.revision });
        // A retry keeps a pin that its failed turn had inherited.
        let is_inherited = |named: &Addressee| {
            message.retry_of.is_some() && named.pinned.is_none() && named.agent == self.addressee.agent
        };
        let addressee = named.filter(|named| !is_inherited(named)).unwrap_or_else(|| self.addressee.clone());
        if message.retry_of.is_none() {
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
        let earlier = message.client.iter().flat_map(|client| &client.earlier).map(Entry::retold);
        self.waiting.push_back(Waiting {
            offset,
            entries: earlier.chain((!message.is_blank()).then(|| entry_of(message))).collect(),
            principal: self.principal.clone().or_else(|| message.principal.clone()),
            response_schema: message.response_schema.clone(),
            addressee,
            is_context: message.policy == Policy::Context,
            goes_alone: options.is_some(),
            options,
            received_at: time,
            quiet_at: match message.debounce_ms {
                // Not `time`: a gateway whose clock is ahead would delay the answer.
                None | Some(0) => Timestamp::default(),
                Some(milliseconds) => time + Duration::from_millis(milliseconds.into()),
            },
        });
    }

    pub fn forget(&mut self, ended: &[(u64, Turn)]) {
        self.waiting.retain(|waiting| ended.iter().all(|(turn, _)| *turn != waiting.offset));
        for (offset, turn) in ended {
            let Some(asked) = self.overheard.remove(offset) else { continue };
            let context = |entry| Waiting {
                offset: *offset,
                entries: vec![entry],
                options: None,
                principal: None,
                response_schema: None,
                addressee: Addressee::default(),
                is_context: true,
                goes_alone: false,
                received_at: turn.created_at,
                quiet_at: Timestamp::default(),
            };
            self.waiting.extend([asked].into_iter().chain(Entry::said(&turn.text)).map(context));
        }
    }

    pub fn overhear(&mut self, offset: u64, message: &Message) {
        self.overheard.insert(offset, entry_of(message));
    }

    /// Who answers a message that names nobody.
    pub fn agent(&self) -> &str {
        &self.addressee.agent
    }

    pub fn take(&mut self, turns: &[u64]) -> Vec<Waiting> {
        let (taken, left) =
            self.waiting.drain(..).partition::<Vec<_>, _>(|waiting| turns.contains(&waiting.offset));
        self.waiting = left.into();
        taken
    }

    /// Each will be answered alone.
    pub fn put_back(&mut self, asked: impl DoubleEndedIterator<Item = Waiting>) {
        asked.rev().for_each(|asked| self.waiting.push_front(Waiting { goes_alone: true, ..asked }));
    }

    /// The first message, if it is only for the model to see.
    pub fn take_context(&mut self) -> Option<Vec<Entry>> {
        self.waiting.pop_front_if(|waiting| waiting.is_context).map(|context| context.entries)
    }

    pub fn wants_an_answer(&self) -> bool {
        self.waiting.iter().any(|waiting| !waiting.is_context)
    }

    pub fn next_batch(&self) -> Option<Batch<'_>> {
        let first = self.waiting.front()?;
        let mut bytes = 0;
        let belongs = |waiting: &&Waiting| {
            bytes += waiting.entries.iter().map(Entry::bytes).sum::<usize>();
            let is_alike = (&waiting.addressee, &waiting.principal, &waiting.response_schema)
                == (&first.addressee, &first.principal, &first.response_schema);
            let goes_alone = first.goes_alone || waiting.options.is_some();
            waiting.offset == first.offset
                || (is_alike && !waiting.is_context && !goes_alone && bytes <= limits::BATCH_BYTES)
        };
        let batch: Vec<_> = self.waiting.iter().take(limits::BATCH_MESSAGES).take_while(belongs).collect();
        Some(Batch {
            turns: batch.iter().map(|waiting| waiting.offset).collect(),
            addressee: &first.addressee,
            ready_at: batch.last()?.quiet_at.min(first.received_at + limits::DEBOUNCE),
        })
    }
}

fn entry_of(message: &Message) -> Entry {
    Entry::User { text: message.text.as_str().into(), files: message.files.clone() }
}
