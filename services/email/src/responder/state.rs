//! This state tracks whom each reply is for. Several people may write in one thread, and each gets the answer
//! to their own mail.

use std::collections::BTreeMap;

use everturn_channel::{Outbox, OutboxEvent};
use everturn_contracts::{calls::CallEvent, conversation::ConversationEvent};
use everturn_sdk::{Outcome, Recorded, Reducer, Skip, events};
use serde::{Deserialize, Serialize};

use crate::ReplyHeaders;

events! {
    pub enum ResponderEvent { Outbox(OutboxEvent), ReplyHeaders(ReplyHeaders) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub outbox: Outbox,
    latest: Option<ReplyHeaders>,
    /// This maps each open turn to the mail that started it. A turn that came through the API gets the latest
    /// mail before it.
    askers: BTreeMap<u64, ReplyHeaders>,
    /// This maps each background call to the mail that led to it, until the call's result has started a turn.
    background_calls: BTreeMap<u64, ReplyHeaders>,
    /// Posts that are caused at or after each offset answer the mail stored under it.
    addressees: BTreeMap<u64, ReplyHeaders>,
}

impl Reducer for State {
    const VERSION: u32 = 2;

    type Consumes = ResponderEvent;

    fn reduce(
        &mut self,
        Recorded { offset, time, event, .. }: &Recorded<ResponderEvent>,
    ) -> Result<(), Skip> {
        match event {
            ResponderEvent::ReplyHeaders(headers) => self.latest = Some(headers.clone()),
            ResponderEvent::Outbox(event) => {
                self.outbox.apply(*offset, *time, event)?;
                let caller = match event {
                    OutboxEvent::Conversation(event) => self.follow_background(*offset, event),
                    _ => None,
                };
                self.follow(*offset, caller.as_ref());
            }
        }
        Ok(())
    }
}

impl State {
    pub fn addressee(&self, cause: u64) -> Option<&ReplyHeaders> {
        self.addressees.range(..=cause).next_back().map(|(_, headers)| headers)
    }

    /// Keeps a background call's result for whoever asked for it, even if others have written since. Returns that
    /// person's mail when the call ends.
    fn follow_background(&mut self, offset: u64, event: &ConversationEvent) -> Option<ReplyHeaders> {
        match event {
            ConversationEvent::Call(CallEvent::Requested(call)) if call.handling.background => {
                self.background_calls.insert(offset, self.askers.get(call.turns.first()?)?.clone());
                None
            }
            ConversationEvent::Call(CallEvent::Settled(settled)) => match settled.outcome {
                Outcome::Cancelled { .. } => self.background_calls.remove(&settled.request),
                _ => self.background_calls.get(&settled.request).cloned(),
            },
            ConversationEvent::Message(message) => {
                self.askers.insert(offset, self.background_calls.remove(&message.result_of?)?);
                None
            }
            _ => None,
        }
    }

    fn follow(&mut self, offset: u64, caller: Option<&ReplyHeaders>) {
        let open = &self.outbox.turns.0;
        let ended = self.askers.extract_if(.., |turn, _| !open.contains_key(turn)).last();
        if let Some(latest) = &self.latest {
            for turn in open.keys() {
                self.askers.entry(*turn).or_insert_with(|| latest.clone());
            }
        }
        if !self.outbox.has_posts() {
            self.addressees.clear();
            return;
        }
        let waiting = open.iter().find(|(_, open)| !open.turn.waiting_for.is_empty());
        let at_work = open.iter().rfind(|(_, open)| !open.is_queued()).or(waiting);
        let at_work = at_work.and_then(|(turn, _)| self.askers.get(turn));
        let headers =
            caller.or(ended.as_ref().map(|(_, headers)| headers)).or(at_work).or(self.latest.as_ref());
        if let Some(headers) = headers.filter(|headers| self.addressee(offset) != Some(*headers)) {
            self.addressees.insert(offset, headers.clone());
        }
    }
}
