//! Whom each reply is for. Several people may write in one thread, and each gets the answer to their own mail.

use std::collections::BTreeMap;

use everturn_channel::{Outbox, OutboxEvent};
use everturn_processor::{Recorded, Reducer, Skip, events};
use serde::{Deserialize, Serialize};

use crate::Letter;

events! {
    pub enum FacetEvent { Outbox(OutboxEvent), Letter(Letter) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Correspondence {
    pub outbox: Outbox,
    latest: Option<Letter>,
    /// By open turn. One that came through the API has the latest before it.
    askers: BTreeMap<u64, Letter>,
    /// From each offset on, what is called for answers this letter.
    addressees: BTreeMap<u64, Letter>,
}

impl Reducer for Correspondence {
    type Consumes = FacetEvent;

    fn reduce(&mut self, Recorded { offset, time, event, .. }: &Recorded<FacetEvent>) -> Result<(), Skip> {
        match event {
            FacetEvent::Letter(letter) => self.latest = Some(letter.clone()),
            FacetEvent::Outbox(event) => {
                self.outbox.apply(*offset, *time, event)?;
                self.follow(*offset);
            }
        }
        Ok(())
    }
}

impl Correspondence {
    pub fn addressee(&self, cause: u64) -> Option<&Letter> {
        self.addressees.range(..=cause).next_back().map(|(_, letter)| letter)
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
        let letter = ended.as_ref().map(|(_, letter)| letter).or(waiting).or(self.latest.as_ref());
        if let Some(letter) = letter.filter(|letter| self.addressee(offset) != Some(*letter)) {
            self.addressees.insert(offset, letter.clone());
        }
    }
}
