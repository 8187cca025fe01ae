//! This module tracks one comment or check run, and decides what it needs next.

use std::{borrow::Cow, time::Duration};

use everturn_sdk::{Fault, Outcome, Timestamp};
use serde::{Deserialize, Serialize};

use super::{content::Content, write::WITHDRAWN};
use crate::{
    api::codes,
    events::{Answered, Response, Version, Written},
};

/// GitHub ends a request after ten seconds, so a request that was never answered cannot take effect later
/// than this.
pub(super) const IN_FLIGHT: Duration = Duration::from_secs(10);
/// A final answer that has used up its attempts is tried again after this long.
const PARKED_FOR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Owed {
    pub turn: u64,
    pub response: Response,
    pub is_check: bool,
    /// This is GitHub's id for the comment or the check run.
    pub id: Option<u64>,
    /// GitHub has confirmed that it shows this version.
    pub shown: Option<Version>,
    /// If this is set, a write may have happened, or may still happen until this time.
    pub in_doubt_until: Option<Timestamp>,
    pub is_deleted: bool,
    /// The comment keeps this question, because the rest of the turn goes below its answer.
    pub answered_question: Option<Content>,
    is_withdrawn: bool,
    is_reply_refused: bool,
    abandoned: Option<Abandoned>,
}

/// A write that has used up its attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Abandoned {
    version: Version,
    at: Timestamp,
    fault: Fault,
}

impl Abandoned {
    /// Returns whether GitHub refused the content. Any other cause may be temporary.
    fn is_refused(&self) -> bool {
        self.fault.code == codes::REFUSED
    }
}

pub(super) enum Step {
    /// Nothing is needed until the turn's state changes.
    Wait,
    Write {
        not_before: Timestamp,
    },
    End(Outcome<Answered>),
}

impl Owed {
    pub fn new(turn: u64, response: Response, is_check: bool) -> Self {
        Self {
            turn,
            response,
            is_check,
            id: None,
            shown: None,
            in_doubt_until: None,
            is_deleted: false,
            answered_question: None,
            is_withdrawn: false,
            is_reply_refused: false,
            abandoned: None,
        }
    }

    /// Adapts the content that the turn asks for to this comment or check run.
    pub fn content_for<'a>(&'a self, content: &'a Content) -> Cow<'a, Content> {
        let content = self.answered_question.as_ref().unwrap_or(content);
        match content.version {
            Version::Notice(_) if self.is_check => Cow::Owned(Content::initial(content.since)),
            Version::Reply if self.is_reply_refused => Cow::Owned(content.refused()),
            _ => Cow::Borrowed(content),
        }
    }

    pub fn step(&self, content: &Content, now: Timestamp) -> Step {
        if self.is_deleted {
            return Step::End(Outcome::Succeeded(Answered::Deleted));
        }
        if self.is_withdrawn {
            return Step::End(Outcome::Cancelled { output: String::new() });
        }
        let is_shown = self.shown >= Some(content.version);
        let is_stale = content.life(now).as_secs() == 0;
        let abandoned = self.abandoned.as_ref().filter(|abandoned| abandoned.version >= content.version);
        let at_once = Step::Write { not_before: Timestamp::default() };
        if content.version.answer().is_none() {
            return if is_shown || is_stale || abandoned.is_some() { Step::Wait } else { at_once };
        }
        if let Some(answered) = self.shown.filter(|_| is_shown).and_then(Version::answer) {
            return Step::End(Outcome::Succeeded(answered));
        }
        let last_error = self.abandoned.as_ref().map(|abandoned| abandoned.fault.clone());
        match (abandoned, self.in_doubt_until.is_some()) {
            (_, true) if is_stale => {
                let unknown = || Fault::new("outcome_unknown", "reading back did not show what happened");
                Step::End(Outcome::Uncertain(last_error.unwrap_or_else(unknown)))
            }
            (_, false) if is_stale => Step::End(Outcome::Expired { last_error }),
            (Some(abandoned), false) if abandoned.is_refused() => {
                Step::End(Outcome::Failed(abandoned.fault.clone()))
            }
            (Some(abandoned), _) => Step::Write { not_before: abandoned.at + PARKED_FOR },
            (None, _) => at_once,
        }
    }

    pub fn mark_in_doubt_until(&mut self, time: Timestamp) {
        self.in_doubt_until = self.in_doubt_until.max(Some(time));
    }

    /// Lets an abandoned write be tried again, because GitHub has just been reached.
    pub fn unpark(&mut self) {
        self.abandoned.take_if(|abandoned| self.in_doubt_until.is_some() || !abandoned.is_refused());
    }

    /// Applies a write's outcome. `was_running` means that no failure is recorded for its last attempt.
    pub fn settle(&mut self, version: Version, outcome: &Outcome<Written>, was_running: bool, at: Timestamp) {
        let fault = match outcome {
            Outcome::Succeeded(Written::Shown { id, version }) => {
                (self.id, self.shown, self.in_doubt_until) = (*id, Some(*version), None);
                return;
            }
            Outcome::Succeeded(Written::Gone) => {
                (self.is_deleted, self.in_doubt_until) = (true, None);
                return;
            }
            Outcome::Failed(fault) | Outcome::Uncertain(fault) => fault.clone(),
            Outcome::Expired { last_error: Some(fault) } => fault.clone(),
            _ => Fault::new("expired", "the write was not made in time"),
        };
        let is_refused = fault.code == codes::REFUSED;
        self.is_withdrawn = WITHDRAWN.contains(&fault.code.as_str());
        if was_running && !is_refused && !self.is_withdrawn {
            self.mark_in_doubt_until(at + IN_FLIGHT);
        }
        if is_refused && version == Version::Reply && self.in_doubt_until.is_none() {
            (self.is_reply_refused, self.abandoned) = (true, None);
        } else {
            self.abandoned = Some(Abandoned { version, at, fault });
        }
    }
}
