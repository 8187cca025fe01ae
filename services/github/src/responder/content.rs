//! This module decides what a turn's comment should say now.

use std::time::Duration;

use everturn_contracts::limits;
use everturn_contracts::{
    model::Finish,
    turns::{Status, Turn, Wait},
};
use everturn_sdk::Timestamp;
use serde::{Deserialize, Serialize};

use crate::events::Version;

const WORKING: &str = "I am working on this, and will put my answer here.";
const APPROVAL: &str = "I am waiting for a person's approval, and will then put my answer here.";
const ACCOUNT: &str =
    "I am waiting for you to connect an account. The link for that is personal, so ask an operator for it.";
const PAUSED: &str = "This conversation is paused. I will put my answer here when an operator resumes it.";
const CANCELLED: &str = "This request was cancelled before I could answer it.";
const EMPTY: &str = "Sorry, I ended with no answer. Please try again.";
const SILENT: &str = "I have nothing to add.";
const REFUSED: &str = "Sorry, GitHub refused my answer. An operator can read it in this conversation.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    pub version: Version,
    /// The text is Markdown. It comes from the model only in a reply.
    pub text: String,
    pub since: Timestamp,
}

impl Content {
    pub fn initial(since: Timestamp) -> Self {
        Self { version: Version::Notice(0), text: WORKING.to_owned(), since }
    }

    pub fn follow(&mut self, turn: &Turn, now: Timestamp) {
        let notice = match turn.waiting_for.first() {
            None | Some(Wait::Worker { .. } | Wait::Sleep { .. } | Wait::Signal { .. }) => WORKING,
            Some(Wait::Approval { .. } | Wait::Review { .. } | Wait::Question(_)) => APPROVAL,
            Some(Wait::Account(_)) => ACCOUNT,
            Some(Wait::Resume { .. }) => PAUSED,
        };
        if let Version::Notice(number) = self.version
            && notice != self.text
        {
            *self = Self {
                version: Version::Notice(number.saturating_add(1)),
                text: notice.to_owned(),
                since: now,
            };
        }
    }

    pub fn of_ended_turn(turn: &Turn, since: Timestamp) -> Self {
        let (version, text) = match turn.status {
            // The error's message may quote a provider, so only its code is shown.
            Status::Failed => {
                let code = turn.error.as_ref().map_or("failed", |error| &error.code);
                (Version::Fallback, format!("Sorry, I could not answer that (`{code}`). Please try again."))
            }
            Status::Cancelled => (Version::Fallback, CANCELLED.to_owned()),
            _ if turn.finish == Some(Finish::Silent) => (Version::Silence, SILENT.to_owned()),
            _ if turn.text.trim().is_empty() => (Version::Fallback, EMPTY.to_owned()),
            _ => (Version::Reply, turn.text.clone()),
        };
        Self { version, text, since }
    }

    /// Returns the content that replaces a reply that GitHub will never accept.
    pub fn refused(&self) -> Self {
        Self { version: Version::Fallback, text: REFUSED.to_owned(), since: self.since }
    }

    /// Returns how much longer the content is worth writing.
    pub fn life(&self, now: Timestamp) -> Duration {
        (self.since + limits::REPLY_LIFE).since(now)
    }
}
