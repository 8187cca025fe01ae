//! What the conversation of an issue or a pull request owes GitHub.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use everturn_channel::Bound;
use everturn_contracts::{
    conversation::{ConversationEvent, Policy},
    turns::{OpenTurns, Status},
};
use everturn_processor::{
    AttemptFailed, Fault, Recorded, Reducer, Settled, Skip, Started, Timestamp, events,
};
use serde::{Deserialize, Serialize};

use super::{
    owed::{IN_FLIGHT, Owed},
    wanted::Wanted,
    write::STILL_IN_FLIGHT,
};
use crate::{
    api::codes,
    events::{Absent, Address, Deleted, Response, Review, Seen, Version, Write},
};

events! {
    pub enum IssueEvent {
        Conversation(ConversationEvent),
        Bound(Bound),
        Seen(Seen),
        Response(Response),
        Responded(Settled<Response>),
        Review(Review),
        Reviewed(Settled<Review>),
        Deleted(Deleted),
        Write(Write),
        Started(Started<Write>),
        Absent(Absent),
        Failed(AttemptFailed<Write>),
        Written(Settled<Write>),
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Issue {
    pub connection: String,
    /// As of the last request, since a repository can be renamed.
    pub address: Address,
    pub seen: Option<Seen>,
    pub(super) writing: Option<Writing>,
    turns: OpenTurns,
    /// By turn, for as long as it is unasked or something is owed for it.
    wanted: BTreeMap<u64, Wanted>,
    /// Turns with no response, whose messages came through the API or from a schedule.
    unasked: BTreeSet<u64>,
    last_turn: u64,
    /// By the offset of the response or the review.
    owed: BTreeMap<u64, Owed>,
}

/// The open write.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Writing {
    pub id: u64,
    pub write: Write,
    pub attempt: u32,
    /// Those that reached for GitHub.
    pub failures: u32,
    pub last_error: Option<Fault>,
    is_running: bool,
}

impl Reducer for Issue {
    type Consumes = IssueEvent;

    fn reduce(&mut self, recorded: &Recorded<IssueEvent>) -> Result<(), Skip> {
        let Recorded { offset, time, .. } = *recorded;
        match &recorded.event {
            IssueEvent::Conversation(event) => {
                self.follow(&Recorded { offset, time, source: None, event: event.clone() })?;
            }
            IssueEvent::Bound(bound) => self.connection.clone_from(&bound.connection),
            IssueEvent::Seen(seen) => self.seen = Some(seen.clone()),
            IssueEvent::Response(response) => self.open(offset, response, false)?,
            IssueEvent::Review(Review(response)) => self.open(offset, response, true)?,
            IssueEvent::Responded(Settled { request, .. })
            | IssueEvent::Reviewed(Settled { request, .. }) => {
                self.close(*request);
            }
            IssueEvent::Deleted(Deleted { owed }) => self.change(*owed, |owed| owed.is_deleted = true),
            IssueEvent::Absent(Absent { owed }) => self.change(*owed, |owed| owed.doubt = None),
            IssueEvent::Write(write) => {
                let (attempt, failures, last_error, is_running) = Default::default();
                let write = write.clone();
                self.writing = Some(Writing { id: offset, write, attempt, failures, last_error, is_running });
            }
            IssueEvent::Started(started) => self.start(started, time),
            IssueEvent::Failed(failed) => self.fail(failed, time),
            IssueEvent::Written(settled) => {
                if let Some(Writing { write, is_running, .. }) =
                    self.writing.take_if(|it| it.id == settled.request)
                {
                    self.change(write.owed, |owed| {
                        owed.settle(write.version, &settled.outcome, is_running, time)
                    });
                }
            }
        }
        Ok(())
    }
}

impl Issue {
    /// The name of the router's checkpoint.
    pub const VIEW: &str = "github-issue";

    /// The open response whose reference passes the test.
    pub fn comment_for(&self, test: impl Fn(&str) -> bool) -> Option<u64> {
        self.owed.iter().find(|(_, owed)| !owed.is_check && test(&owed.response.reference)).map(|(id, _)| *id)
    }

    pub fn is_silent(&self, id: u64) -> bool {
        self.owed(id).is_some_and(|(_, wanted)| wanted.version == Version::Silence)
    }

    pub(super) fn owed(&self, id: u64) -> Option<(&Owed, Cow<'_, Wanted>)> {
        let owed = self.owed.get(&id)?;
        Some((owed, owed.wants(self.wanted.get(&owed.turn)?)))
    }

    /// Oldest first.
    pub(super) fn each_owed(&self) -> impl Iterator<Item = (u64, &Owed, Cow<'_, Wanted>)> {
        self.owed.keys().filter_map(|id| self.owed(*id).map(|(owed, wanted)| (*id, owed, wanted)))
    }

    /// A response for each unasked turn that has ended with something to say.
    pub(super) fn unasked(&self) -> impl Iterator<Item = Response> {
        self.unasked.iter().filter(|turn| !self.turns.0.contains_key(turn)).filter_map(|turn| {
            let reference = format!("turn-{turn}-{}", self.wanted.get(turn)?.since.as_micros());
            let (address, (asker, review_thread, reviewed)) = (self.address.clone(), Default::default());
            Some(Response { turn: Some(*turn), reference, address, asker, review_thread, reviewed })
        })
    }

    /// From when no earlier write can land any more.
    pub(super) fn quiet_at(&self) -> Timestamp {
        self.owed.values().filter_map(|owed| owed.doubt).max().unwrap_or_default()
    }

    fn follow(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        let ended = self.turns.advance(recorded)?;
        if matches!(&recorded.event, ConversationEvent::Message(message) if message.policy != Policy::Context)
        {
            self.last_turn = recorded.offset;
            self.unasked.insert(recorded.offset);
            self.wanted.insert(recorded.offset, Wanted::at_first(recorded.time));
        }
        for (id, open) in &self.turns.0 {
            self.wanted.entry(*id).and_modify(|wanted| wanted.follow(&open.turn, recorded.time));
        }
        let has_comment =
            ended.iter().any(|(id, _)| self.owed.values().any(|owed| !owed.is_check && owed.turn == *id));
        for (index, (id, turn)) in ended.iter().enumerate() {
            self.wanted.entry(*id).and_modify(|wanted| *wanted = Wanted::at_the_end(turn, recorded.time));
            // Nobody on GitHub waits for an unasked turn, and those that end together share their outcome.
            let is_news = index == 0 && !has_comment && turn.status != Status::Cancelled;
            if !(is_news && (turn.status == Status::Failed || !turn.text.trim().is_empty()))
                && self.unasked.remove(id)
            {
                self.wanted.remove(id);
            }
        }
        Ok(())
    }

    fn open(&mut self, offset: u64, response: &Response, is_check: bool) -> Result<(), Skip> {
        let turn = response.turn.unwrap_or(self.last_turn);
        if !self.wanted.contains_key(&turn) {
            return Err(Skip::because("it follows no turn"));
        }
        self.unasked.remove(&turn);
        self.address.clone_from(&response.address);
        self.owed.values_mut().for_each(Owed::unpark);
        self.owed.insert(offset, Owed::new(turn, response.clone(), is_check));
        Ok(())
    }

    fn close(&mut self, id: u64) {
        if let Some(closed) = self.owed.remove(&id)
            && self.owed.values().all(|owed| owed.turn != closed.turn)
        {
            self.wanted.remove(&closed.turn);
        }
    }

    fn start(&mut self, started: &Started<Write>, time: Timestamp) {
        let Some(writing) = self.writing.as_mut().filter(|writing| writing.id == started.request) else {
            return;
        };
        writing.attempt = started.attempt;
        // The attempt before has ended with its worker.
        if std::mem::replace(&mut writing.is_running, true) {
            let id = writing.write.owed;
            self.change(id, |owed| owed.doubt_until(time + IN_FLIGHT));
        }
    }

    fn fail(&mut self, failed: &AttemptFailed<Write>, time: Timestamp) {
        let Some(writing) = self.writing.as_mut().filter(|writing| writing.id == failed.request) else {
            return;
        };
        let (id, code) = (writing.write.owed, failed.error.code.as_str());
        (writing.is_running, writing.last_error) = (false, Some(failed.error.clone()));
        writing.failures += u32::from(!codes::is_unsent(code) && code != STILL_IN_FLIGHT);
        if failed.in_doubt {
            let in_flight = if code == codes::SILENT { IN_FLIGHT } else { Duration::ZERO };
            self.change(id, |owed| owed.doubt_until(time + in_flight));
        }
    }

    fn change(&mut self, id: u64, change: impl FnOnce(&mut Owed)) {
        self.owed.entry(id).and_modify(change);
    }
}
