//! This state tracks whom each reply is for. Several people may write in one thread, and each gets the answer
//! to their own mail.

use std::collections::BTreeMap;

use everturn_channel::{Outbox, OutboxEvent};
use everturn_sdk::{Recorded, Reducer, Skip, events};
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
    /// Posts that are caused at or after each offset answer the mail stored under it.
    addressees: BTreeMap<u64, ReplyHeaders>,
}

impl Reducer for State {
    type Consumes = ResponderEvent;

    fn reduce(
        &mut self,
        Recorded { offset, time, event, .. }: &Recorded<ResponderEvent>,
    ) -> Result<(), Skip> {
        match event {
            ResponderEvent::ReplyHeaders(headers) => self.latest = Some(headers.clone()),
            ResponderEvent::Outbox(event) => {
                self.outbox.apply(*offset, *time, event)?;
                self.follow(*offset);
            }
        }
        Ok(())
    }
}

impl State {
    pub fn addressee(&self, cause: u64) -> Option<&ReplyHeaders> {
        self.addressees.range(..=cause).next_back().map(|(_, headers)| headers)
    }

    fn follow(&mut self, offset: u64) {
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
        let waiting = waiting.and_then(|(turn, _)| self.askers.get(turn));
        let headers = ended.as_ref().map(|(_, headers)| headers).or(waiting).or(self.latest.as_ref());
        if let Some(headers) = headers.filter(|headers| self.addressee(offset) != Some(*headers)) {
            self.addressees.insert(offset, headers.clone());
        }
    }
}
