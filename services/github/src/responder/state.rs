//! This state tracks what the conversation of an issue or a pull request owes GitHub.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use everturn_channel::{Outgoing, ThreadBound};
use everturn_contracts::{
    calls::{CallEvent, Origin},
    conversation::{ConversationEvent, Policy},
    question::{Answer, Closed},
    turns::{OpenTurns, Status},
};
use everturn_sdk::{
    AttemptFailed, Fault, Outcome, Recorded, Reducer, Settled, Skip, Started, Timestamp, events,
};
use serde::{Deserialize, Serialize};

use super::{
    content::Content,
    owed::{IN_FLIGHT, Owed},
    write::STILL_IN_FLIGHT,
};
use crate::{
    api::codes,
    events::{Address, CommentDeleted, ContextShown, Response, Review, Version, Write, WriteAbsent},
};

events! {
    pub enum IssueEvent {
        Conversation(ConversationEvent),
        ThreadBound(ThreadBound),
        ContextShown(ContextShown),
        Response(Response),
        Responded(Settled<Response>),
        Review(Review),
        Reviewed(Settled<Review>),
        CommentDeleted(CommentDeleted),
        Write(Write),
        Started(Started<Write>),
        WriteAbsent(WriteAbsent),
        Failed(AttemptFailed<Write>),
        Written(Settled<Write>),
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Issue {
    pub connection: String,
    /// The address comes from the last request, because a repository can be renamed.
    pub address: Address,
    pub seen: Option<ContextShown>,
    pub(super) open_write: Option<OpenWrite>,
    turns: OpenTurns,
    /// This holds each turn's content for as long as the turn is in `unasked` or something is owed for it.
    content: BTreeMap<u64, Content>,
    /// These turns have no response, because their messages came through the API or from a schedule. A message that
    /// belongs to no turn, such as a person's reply, is here under the offset of its event.
    unasked: BTreeSet<u64>,
    last_turn: u64,
    /// This holds the open calls that are not guards', each with whether its tool shows its result to the user.
    calls: BTreeMap<u64, bool>,
    /// The key is the offset of the response or the review.
    owed: BTreeMap<u64, Owed>,
}

/// The write that is open.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenWrite {
    pub id: u64,
    pub write: Write,
    pub attempt: u32,
    /// This counts only the failures of attempts that tried to reach GitHub.
    pub failures: u32,
    pub last_error: Option<Fault>,
    is_running: bool,
}

impl Reducer for Issue {
    const VERSION: u32 = 3;

    type Consumes = IssueEvent;

    fn reduce(&mut self, recorded: &Recorded<IssueEvent>) -> Result<(), Skip> {
        let Recorded { offset, time, .. } = *recorded;
        match &recorded.event {
            IssueEvent::Conversation(event) => {
                self.follow(&Recorded { offset, time, source: None, event: event.clone() })?;
            }
            IssueEvent::ThreadBound(bound) => self.connection.clone_from(&bound.connection),
            IssueEvent::ContextShown(seen) => self.seen = Some(seen.clone()),
            IssueEvent::Response(response) => self.open(offset, response, false)?,
            IssueEvent::Review(Review(response)) => self.open(offset, response, true)?,
            IssueEvent::Responded(Settled { request, .. })
            | IssueEvent::Reviewed(Settled { request, .. }) => {
                self.close(*request);
            }
            IssueEvent::CommentDeleted(CommentDeleted { owed }) => {
                self.change(*owed, |owed| owed.is_deleted = true)
            }
            IssueEvent::WriteAbsent(WriteAbsent { owed }) => {
                self.change(*owed, |owed| owed.in_doubt_until = None)
            }
            IssueEvent::Write(write) => {
                self.open_write = Some(OpenWrite {
                    id: offset,
                    write: write.clone(),
                    attempt: 0,
                    failures: 0,
                    last_error: None,
                    is_running: false,
                });
            }
            IssueEvent::Started(started) => self.start(started, time),
            IssueEvent::Failed(failed) => self.fail(failed, time),
            IssueEvent::Written(settled) => {
                if let Some(OpenWrite { write, is_running, .. }) =
                    self.open_write.take_if(|it| it.id == settled.request)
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
    /// The router saves its checkpoint of this state under this name.
    pub const VIEW: &str = "github-issue";

    /// Returns the open response whose reference passes the test.
    pub fn comment_for(&self, test: impl Fn(&str) -> bool) -> Option<u64> {
        self.owed.iter().find(|(_, owed)| !owed.is_check && test(&owed.response.reference)).map(|(id, _)| *id)
    }

    /// Returns whether a comment in this review thread, or else on the issue, asks this person a question.
    pub fn is_asking(&self, login: &str, review_thread: Option<u64>) -> bool {
        self.each_owed().any(|(_, Owed { response, .. }, content)| {
            let is_theirs = response.asker.as_ref().is_some_and(|asker| asker.eq_ignore_ascii_case(login));
            content.is_question && is_theirs && response.review_thread == review_thread
        })
    }

    pub fn is_silent(&self, id: u64) -> bool {
        self.owed(id).is_some_and(|(_, content)| content.version == Version::Silence)
    }

    pub(super) fn owed(&self, id: u64) -> Option<(&Owed, Cow<'_, Content>)> {
        let owed = self.owed.get(&id)?;
        Some((owed, owed.content_for(self.content.get(&owed.turn)?)))
    }

    /// Returns everything that is owed, oldest first.
    pub(super) fn each_owed(&self) -> impl Iterator<Item = (u64, &Owed, Cow<'_, Content>)> {
        self.owed.keys().filter_map(|id| self.owed(*id).map(|(owed, content)| (*id, owed, content)))
    }

    /// Returns a response for each turn that nobody on GitHub asked for and that has ended with something to
    /// say, or asks a question that no comment shows.
    pub(super) fn unasked(&self) -> impl Iterator<Item = Response> {
        let is_shown = self.each_owed().any(|(.., content)| content.is_question);
        let asks = |turn: &&u64| !is_shown && self.content.get(*turn).is_some_and(|it| it.is_question);
        let ended = self.unasked.iter().filter(|turn| !self.turns.0.contains_key(turn));
        ended.chain(self.unasked.iter().find(asks)).filter_map(|turn| {
            let reference = format!("turn-{turn}-{}", self.content.get(turn)?.since.as_micros());
            Some(Response {
                turn: Some(*turn),
                reference,
                address: self.address.clone(),
                asker: None,
                review_thread: None,
                reviewed: None,
            })
        })
    }

    /// Returns the time after which no earlier write can take effect.
    pub(super) fn in_flight_until(&self) -> Timestamp {
        self.owed.values().filter_map(|owed| owed.in_doubt_until).max().unwrap_or_default()
    }

    fn follow(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        let ended = self.turns.advance(recorded)?;
        if let ConversationEvent::Call(event) = &recorded.event {
            self.follow_call(recorded.offset, recorded.time, event);
        }
        if matches!(&recorded.event, ConversationEvent::Message(message) if message.policy != Policy::Context)
        {
            self.last_turn = recorded.offset;
            self.unasked.insert(recorded.offset);
            self.content.insert(recorded.offset, Content::initial(recorded.time));
        }
        for (id, open) in &self.turns.0 {
            self.content.entry(*id).and_modify(|content| content.follow(&open.turn, recorded.time));
        }
        let has_comment = ended.iter().any(|(id, _)| self.has_comment(*id));
        if let ConversationEvent::Replied(reply) = &recorded.event
            && !has_comment
        {
            self.post(recorded.offset, Content::of_message(&Outgoing::of_person(reply), recorded.time));
        }
        let is_told = has_comment || matches!(recorded.event, ConversationEvent::Replied(_));
        for (index, (id, turn)) in ended.iter().enumerate() {
            self.content.entry(*id).and_modify(|content| {
                *content = Content::of_ended_turn(turn, &recorded.event, recorded.time)
            });
            // Nobody on GitHub waits for an unasked turn, and turns that end together share their outcome.
            let is_news = index == 0 && !is_told && turn.status != Status::Cancelled;
            if !(is_news && (turn.status == Status::Failed || !turn.text.trim().is_empty()))
                && self.unasked.remove(id)
            {
                self.content.remove(id);
            }
        }
        Ok(())
    }

    fn follow_call(&mut self, offset: u64, time: Timestamp, event: &CallEvent) {
        match event {
            CallEvent::Requested(call) if !matches!(call.origin, Origin::Guard { .. }) => {
                self.calls.insert(offset, call.handling.show_result);
            }
            CallEvent::Settled(Settled { request, outcome, .. }) => {
                if let (Some(shows_result), Outcome::Succeeded(result)) =
                    (self.calls.remove(request), outcome)
                    && (shows_result || result.for_user)
                    && let Some(message) = Outgoing::of_result(result)
                {
                    self.post(offset, Content::of_message(&message, time));
                }
            }
            // The answer's turn has a comment of its own, which gets all that is said from here on.
            CallEvent::QuestionClosed(Closed { answer: Some(Answer { turn, .. }), .. })
                if self.has_comment(*turn) =>
            {
                for owed in
                    self.owed.values_mut().filter(|owed| !owed.is_check && owed.answered_question.is_none())
                {
                    let question = self.content.get(&owed.turn).filter(|content| content.is_question);
                    owed.answered_question = question.map(|question| question.answered(time));
                }
            }
            _ => {}
        }
    }

    /// Returns whether a comment will show how this turn ends.
    fn has_comment(&self, turn: u64) -> bool {
        self.owed.values().any(|owed| !owed.is_check && owed.turn == turn && owed.answered_question.is_none())
    }

    /// Gives the event at `offset` a comment of its own.
    fn post(&mut self, offset: u64, content: Content) {
        self.unasked.insert(offset);
        self.content.insert(offset, content);
    }

    fn open(&mut self, offset: u64, response: &Response, is_check: bool) -> Result<(), Skip> {
        let turn = response.turn.unwrap_or(self.last_turn);
        if !self.content.contains_key(&turn) {
            return Err(Skip::because("it follows no turn"));
        }
        self.unasked.remove(&turn);
        self.address.clone_from(&response.address);
        for owed in self.owed.values_mut() {
            owed.unpark();
        }
        self.owed.insert(offset, Owed::new(turn, response.clone(), is_check));
        Ok(())
    }

    fn close(&mut self, id: u64) {
        if let Some(closed) = self.owed.remove(&id)
            && self.owed.values().all(|owed| owed.turn != closed.turn)
        {
            self.content.remove(&closed.turn);
        }
    }

    fn start(&mut self, started: &Started<Write>, time: Timestamp) {
        let Some(open_write) = self.open_write.as_mut().filter(|open_write| open_write.id == started.request)
        else {
            return;
        };
        open_write.attempt = started.attempt;
        // The previous attempt never reported, so its worker stopped while it was running.
        if std::mem::replace(&mut open_write.is_running, true) {
            let id = open_write.write.owed;
            self.change(id, |owed| owed.mark_in_doubt_until(time + IN_FLIGHT));
        }
    }

    fn fail(&mut self, failed: &AttemptFailed<Write>, time: Timestamp) {
        let Some(open_write) = self.open_write.as_mut().filter(|open_write| open_write.id == failed.request)
        else {
            return;
        };
        let (id, code) = (open_write.write.owed, failed.error.code.as_str());
        (open_write.is_running, open_write.last_error) = (false, Some(failed.error.clone()));
        open_write.failures += u32::from(!codes::is_unsent(code) && code != STILL_IN_FLIGHT);
        if failed.in_doubt {
            let in_flight = if code == codes::SILENT { IN_FLIGHT } else { Duration::ZERO };
            self.change(id, |owed| owed.mark_in_doubt_until(time + in_flight));
        }
    }

    fn change(&mut self, id: u64, change: impl FnOnce(&mut Owed)) {
        self.owed.entry(id).and_modify(change);
    }
}
