//! One comment or check run: what is known of it, and what it needs next.

use std::{borrow::Cow, time::Duration};

use everturn_processor::{Fault, Outcome, Timestamp};
use serde::{Deserialize, Serialize};

use super::{wanted::Wanted, write::WITHDRAWN};
use crate::{
    api::codes,
    events::{Answered, Response, Version, Written},
};

/// GitHub ends a request after ten seconds, so one that was never answered can land no later.
pub(super) const IN_FLIGHT: Duration = Duration::from_secs(10);
/// A final answer that has used up its attempts is taken up again after this long.
const PARKED_FOR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Owed {
    pub turn: u64,
    pub response: Response,
    pub is_check: bool,
    /// GitHub's id for it.
    pub id: Option<u64>,
    /// Set only by a confirmation.
    pub shown: Option<Version>,
    /// A write may have happened, or may until this time.
    pub doubt: Option<Timestamp>,
    pub is_deleted: bool,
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
    /// Any other cause may pass.
    fn is_refused(&self) -> bool {
        self.fault.code == codes::REFUSED
    }
}

pub(super) enum Step {
    /// Until its turn's state changes.
    Passive,
    Write {
        not_before: Timestamp,
    },
    End(Outcome<Answered>),
}

impl Owed {
    pub fn new(turn: u64, response: Response, is_check: bool) -> Self {
        let (id, shown, doubt, abandoned) = Default::default();
        let (is_deleted, is_withdrawn, is_reply_refused) = Default::default();
        Self {
            turn,
            response,
            is_check,
            id,
            shown,
            doubt,
            is_deleted,
            is_withdrawn,
            is_reply_refused,
            abandoned,
        }
    }

    /// Its own reading of what its turn wants.
    pub fn wants<'a>(&self, wanted: &'a Wanted) -> Cow<'a, Wanted> {
        match wanted.version {
            Version::Notice(_) if self.is_check => Cow::Owned(Wanted::at_first(wanted.since)),
            Version::Reply if self.is_reply_refused => Cow::Owned(wanted.refused()),
            _ => Cow::Borrowed(wanted),
        }
    }

    pub fn step(&self, wanted: &Wanted, now: Timestamp) -> Step {
        if self.is_deleted {
            return Step::End(Outcome::Succeeded(Answered::Deleted));
        }
        if self.is_withdrawn {
            return Step::End(Outcome::Cancelled { output: String::new() });
        }
        let is_shown = self.shown >= Some(wanted.version);
        let is_stale = wanted.life(now).as_secs() == 0;
        let abandoned = self.abandoned.as_ref().filter(|abandoned| abandoned.version >= wanted.version);
        let at_once = Step::Write { not_before: Timestamp::default() };
        if wanted.version.answer().is_none() {
            return if is_shown || is_stale || abandoned.is_some() { Step::Passive } else { at_once };
        }
        if let Some(answered) = self.shown.filter(|_| is_shown).and_then(Version::answer) {
            return Step::End(Outcome::Succeeded(answered));
        }
        let last_error = self.abandoned.as_ref().map(|abandoned| abandoned.fault.clone());
        match (abandoned, self.doubt.is_some()) {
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

    pub fn doubt_until(&mut self, time: Timestamp) {
        self.doubt = self.doubt.max(Some(time));
    }

    /// GitHub has just been reached, so what is parked is worth another look.
    pub fn unpark(&mut self) {
        self.abandoned.take_if(|abandoned| self.doubt.is_some() || !abandoned.is_refused());
    }

    /// `was_running` says that no failure is on record for the write's last attempt.
    pub fn settle(&mut self, version: Version, outcome: &Outcome<Written>, was_running: bool, at: Timestamp) {
        let fault = match outcome {
            Outcome::Succeeded(Written::Shown { id, version }) => {
                (self.id, self.shown, self.doubt) = (*id, Some(*version), None);
                return;
            }
            Outcome::Succeeded(Written::Gone) => {
                (self.is_deleted, self.doubt) = (true, None);
                return;
            }
            Outcome::Failed(fault) | Outcome::Uncertain(fault) => fault.clone(),
            Outcome::Expired { last_error: Some(fault) } => fault.clone(),
            _ => Fault::new("expired", "the write was not made in time"),
        };
        let is_refused = fault.code == codes::REFUSED;
        self.is_withdrawn = WITHDRAWN.contains(&fault.code.as_str());
        if was_running && !is_refused && !self.is_withdrawn {
            self.doubt_until(at + IN_FLIGHT);
        }
        if is_refused && version == Version::Reply && self.doubt.is_none() {
            (self.is_reply_refused, self.abandoned) = (true, None);
        } else {
            self.abandoned = Some(Abandoned { version, at, fault });
        }
    }
}
