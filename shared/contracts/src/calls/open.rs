//! Tracks the calls that have not ended, and those whose outcome is uncertain. Every domain uses this reducer.

use std::{collections::BTreeMap, time::Duration};

use everturn_base::{Payload, Recorded, Reducer, Skip, Timestamp, events, obligation::Outcome};
use serde::{Deserialize, Serialize};

use super::{CallEvent, Origin, Target, ToolCall};
use crate::{
    approval::{Decided, Verdict},
    conversation::CancelRequested,
    limits,
    question::{self, Answer},
    seconds,
};

/// How long a call may go without an event from the domain that runs it, beyond the call's own time-out.
const HOST_PATIENCE: Duration = Duration::from_secs(10 * 60);
const LAST_MOMENT: Duration = Duration::from_secs(60);

events! {
    /// A turn without tools has none of these events, so it wakes no domain that runs tools.
    pub enum HostEvent { Call(CallEvent), Cancel(CancelRequested) }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenCalls {
    pub open: BTreeMap<u64, OpenCall>,
    /// The tool of each uncertain call that nobody has resolved.
    pub uncertain: BTreeMap<u64, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenCall {
    /// The request, with the arguments that a guard or an approver has put in place of the caller's.
    pub request: ToolCall,
    pub gate: Gate,
    /// The number of the last attempt that started, or 0 if none has.
    pub attempt: u32,
    /// An attempt has started, and is not known to have failed.
    pub may_have_acted: bool,
    /// Its receiver has accepted it, and will report later.
    pub is_deferred: bool,
    /// Its turn was cancelled, or the script that made it has ended.
    pub is_abandoned: bool,
    /// The time by which the domain that runs the call should have appended another event about it.
    pub overdue_at: Timestamp,
    /// The call has already been overdue once, and is now in its grace period.
    pub is_late: bool,
    /// A guard or an approver has changed its arguments.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub is_edited: bool,
    /// How often it has reported progress, and when it last did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reports: Option<(u32, Timestamp)>,
    /// Its questions that are closed, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answered: Vec<Answered>,
}

/// A question of a call, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answered {
    pub asked: question::Asked,
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gate {
    /// The call needs no approval, or has been approved.
    Open,
    /// Its guards have not judged it yet.
    Guarded,
    /// The call is parked until its user answers the question that was asked at the offset `id`.
    Asking {
        id: u64,
        asked: Box<question::Asked>,
    },
    Pending {
        expires_at: Timestamp,
    },
    Rejected(Decided),
    /// The call is parked until its user connects an account.
    Unconnected {
        expires_at: Timestamp,
    },
}

impl Reducer for OpenCalls {
    type Consumes = HostEvent;

    fn reduce(&mut self, recorded: &Recorded<HostEvent>) -> Result<(), Skip> {
        match &recorded.event {
            HostEvent::Call(event) => {
                self.apply(recorded.offset, recorded.time, event);
            }
            HostEvent::Cancel(cancel) => self.cancel(cancel.turn),
        }
        Ok(())
    }
}

impl OpenCalls {
    /// Applies an event. If the event ended a call, it returns that call.
    pub fn apply(&mut self, offset: u64, time: Timestamp, event: &CallEvent) -> Option<OpenCall> {
        let id = event.call(offset);
        match event {
            CallEvent::Requested(request) => {
                self.open.insert(id, OpenCall::new(request, time));
            }
            CallEvent::Resolved(_) => {
                self.uncertain.remove(&id);
            }
            CallEvent::Settled(settled) => {
                let ended = self.open.remove(&id)?;
                if matches!(settled.outcome, Outcome::Uncertain(_)) {
                    self.uncertain.insert(id, ended.request.tool.clone());
                }
                self.abandon_calls_of(id);
                if let Some(script) = ended.script().and_then(|script| self.open.get_mut(&script)) {
                    script.expect_word_after(time);
                }
                return Some(ended);
            }
            CallEvent::QuestionClosed(question::Closed { answer: Some(answer), .. }) => {
                // The answer's turn joins the others, so cancelling it must abandon their calls.
                let first = self.open.get(&id)?.request.turns.first().copied();
                for call in self.open.values_mut().filter(|call| call.request.turns.first().copied() == first)
                {
                    call.request.turns.push(answer.turn);
                }
                self.open.get_mut(&id)?.advance(offset, time, event);
            }
            _ => self.open.get_mut(&id)?.advance(offset, time, event),
        }
        None
    }

    pub fn cancel(&mut self, turn: u64) {
        self.open.values_mut().for_each(|call| call.is_abandoned |= call.request.turns.contains(&turn));
    }

    /// Returns the tools that may have acted without the model knowing. Calling one of them again needs approval.
    pub fn doubted(&self) -> impl Iterator<Item = &str> {
        let unwatched = self
            .open
            .values()
            .filter(|call| call.is_abandoned && call.may_have_acted && !call.request.repeatable);
        self.uncertain.values().chain(unwatched.map(|call| &call.request.tool)).map(String::as_str)
    }

    /// Returns the open questions, oldest call first, each with its call's id and its own.
    pub fn questions(&self) -> impl Iterator<Item = (u64, u64, &question::Asked)> {
        let questions = self.open.iter().filter_map(|(call, open)| match &open.gate {
            Gate::Asking { id, asked } if !open.is_abandoned => Some((*call, *id, &**asked)),
            _ => None,
        });
        // A later call may have asked first, and its question is the one that the user was shown.
        let mut questions: Vec<_> = questions.collect();
        questions.sort_by_key(|(_, id, _)| *id);
        questions.into_iter()
    }

    /// Returns the open calls that a script has made.
    pub fn made_by(&self, script: u64) -> impl Iterator<Item = (&u64, &OpenCall)> {
        self.open.iter().filter(move |(_, call)| call.script() == Some(script))
    }

    fn abandon_calls_of(&mut self, script: u64) {
        self.open.values_mut().for_each(|call| call.is_abandoned |= call.script() == Some(script));
    }
}

impl Gate {
    fn until(approval_expires_at: Option<Timestamp>) -> Self {
        approval_expires_at.map_or(Self::Open, |expires_at| Self::Pending { expires_at })
    }
}

impl OpenCall {
    fn new(request: &ToolCall, time: Timestamp) -> Self {
        let expires_at = request.approval.as_ref().map(|needed| needed.expires_at);
        let mut call = Self {
            request: request.clone(),
            gate: if request.handling.guards.is_empty() { Gate::until(expires_at) } else { Gate::Guarded },
            attempt: 0,
            may_have_acted: false,
            is_deferred: false,
            is_abandoned: false,
            overdue_at: time,
            is_late: false,
            is_edited: false,
            reports: None,
            answered: Vec::new(),
        };
        call.expect_word_after(expires_at.unwrap_or(time));
        call
    }

    pub fn may_start(&self) -> bool {
        self.gate == Gate::Open && !self.is_abandoned
    }

    /// Returns whether work on the call may have begun. A script or a task runs without an attempt of its own.
    pub fn may_be_under_way(&self) -> bool {
        let needs_no_attempt = self.is_task() || matches!(self.request.target, Target::Script(_));
        self.may_have_acted || (needs_no_attempt && self.gate == Gate::Open)
    }

    /// Returns whether a report of progress is to be recorded now. The pauses grow, so that a call of many days does not
    /// fill its conversation.
    pub fn may_report(&self, now: Timestamp) -> bool {
        self.reports.is_none_or(|(count, last)| now >= last + limits::PROGRESS_INTERVAL * (1 + count / 60))
    }

    pub fn is_task(&self) -> bool {
        matches!(self.request.target, Target::Agent { .. })
    }

    /// Returns the id of the script's call that made this one, if a script made it.
    pub fn script(&self) -> Option<u64> {
        match self.request.origin {
            Origin::Script { call, .. } => Some(call),
            Origin::Model { .. } | Origin::Schedule { .. } | Origin::Code { .. } | Origin::Guard { .. } => {
                None
            }
        }
    }

    fn edit(&mut self, arguments: Option<&Payload>) {
        if let Some(arguments) = arguments {
            (self.request.arguments, self.is_edited) = (arguments.clone(), true);
        }
    }

    fn advance(&mut self, offset: u64, time: Timestamp, event: &CallEvent) {
        match event {
            CallEvent::Passed(passed) if self.gate == Gate::Guarded => {
                let expires_at = passed.approval.as_ref().map(|needed| needed.expires_at);
                self.gate = Gate::until(expires_at);
                self.request.approval.clone_from(&passed.approval);
                self.edit(passed.arguments.as_ref());
                self.expect_word_after(expires_at.unwrap_or(time));
            }
            CallEvent::QuestionAsked(asked) if self.gate == Gate::Open => {
                self.gate = Gate::Asking { id: offset, asked: Box::new(asked.clone()) };
                self.expect_word_after(time);
            }
            CallEvent::QuestionClosed(closed)
                if let Gate::Asking { id, asked } = &self.gate
                    && *id == closed.question =>
            {
                self.answered.push(Answered { asked: (**asked).clone(), answer: closed.answer.clone() });
                self.gate = Gate::Open;
                self.expect_word_after(time);
            }
            CallEvent::Required(required) if self.request.approval.is_none() => {
                self.gate = Gate::Pending { expires_at: required.needed.expires_at };
                self.request.approval = Some(required.needed.clone());
                self.expect_word_after(required.needed.expires_at);
            }
            CallEvent::Decided(decided)
                if matches!(self.gate, Gate::Pending { .. }) && !self.is_abandoned =>
            {
                self.gate = if decided.verdict == Verdict::Approve {
                    self.edit(decided.arguments.as_ref());
                    Gate::Open
                } else {
                    Gate::Rejected(decided.clone())
                };
                self.expect_word_after(time);
            }
            CallEvent::AccountNeeded(needed) if self.gate == Gate::Open => {
                self.gate = Gate::Unconnected { expires_at: needed.request.expires_at };
                self.expect_word_after(time);
            }
            CallEvent::AccountConnected(_) if matches!(self.gate, Gate::Unconnected { .. }) => {
                self.gate = Gate::Open;
                self.expect_word_after(time);
            }
            CallEvent::Started(started) => {
                (self.attempt, self.may_have_acted) = (started.attempt, true);
                self.expect_word_after(time);
            }
            CallEvent::AttemptFailed(failed) => {
                self.may_have_acted = failed.in_doubt;
                self.expect_word_after(failed.retry_at);
            }
            CallEvent::Progressed(_) => {
                self.reports = Some((self.reports.map_or(1, |(count, _)| count + 1), time))
            }
            CallEvent::Overdue(_) => (self.is_late, self.overdue_at) = (true, time + LAST_MOMENT),
            CallEvent::Deferred(deferred) => {
                (self.is_deferred, self.overdue_at) = (true, deferred.until + HOST_PATIENCE)
            }
            _ => {}
        }
    }

    fn expect_word_after(&mut self, time: Timestamp) {
        self.is_late = false;
        let time = match &self.gate {
            Gate::Unconnected { expires_at } => time.max(*expires_at),
            Gate::Asking { asked, .. } => time.max(asked.expires_at),
            _ => time,
        };
        // No worker runs a task as an attempt, so there is none to allow extra time for.
        let patience = if self.is_task() { Duration::ZERO } else { HOST_PATIENCE };
        self.overdue_at = time + seconds(self.request.timeout_seconds) + patience;
    }
}
