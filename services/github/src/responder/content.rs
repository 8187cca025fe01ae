//! This module decides what a turn's comment should say now.

use std::time::Duration;

use everturn_channel::Outgoing;
use everturn_contracts::{
    conversation::ConversationEvent,
    limits,
    model::Finish,
    turns::{Status, Turn, Wait},
};
use everturn_sdk::Timestamp;
use serde::{Deserialize, Serialize};

use crate::events::Version;

const WORKING: &str = "I am working on this, and will put my answer here.";
const APPROVAL: &str = "I am waiting for a person's approval, and will then put my answer here.";
const REVIEW: &str = "A person has to look at this before I go on. I will then put my answer here.";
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
    /// The text is Markdown. It comes from the model only in a reply or a question.
    pub text: String,
    /// The text is a question that waits for its answer.
    pub is_question: bool,
    pub since: Timestamp,
}

impl Content {
    fn new(version: Version, text: impl Into<String>, since: Timestamp) -> Self {
        Self { version, text: text.into(), is_question: false, since }
    }

    pub fn initial(since: Timestamp) -> Self {
        Self::new(Version::Notice(0), WORKING, since)
    }

    /// Returns the content of a message that is final at once, such as a person's reply. GitHub's API takes no files,
    /// so they are only named.
    pub fn of_message(message: &Outgoing, since: Timestamp) -> Self {
        Self::new(Version::Reply, message.as_markdown().unwrap_or_default(), since)
    }

    pub fn follow(&mut self, turn: &Turn, now: Timestamp) {
        let question = turn.question().and_then(|it| Outgoing::of_question(it, &turn.text).as_markdown());
        let notice = question.as_deref().unwrap_or(match turn.waiting_for.first() {
            None
            | Some(Wait::Question(_) | Wait::Worker { .. } | Wait::Sleep { .. } | Wait::Signal { .. }) => {
                WORKING
            }
            Some(Wait::Approval { .. }) => APPROVAL,
            Some(Wait::Review { .. }) => REVIEW,
            Some(Wait::Account(_)) => ACCOUNT,
            Some(Wait::Resume { .. }) => PAUSED,
        });
        if let Version::Notice(number) = self.version
            && notice != self.text
        {
            let version = Version::Notice(number.saturating_add(1));
            *self = Self { is_question: question.is_some(), ..Self::new(version, notice, now) };
        }
    }

    /// Returns the content for a turn that `event` has ended.
    pub fn of_ended_turn(turn: &Turn, event: &ConversationEvent, since: Timestamp) -> Self {
        let (version, text) = match (turn.status, event) {
            (_, ConversationEvent::Replied(reply)) => {
                return Self::of_message(&Outgoing::of_person(reply), since);
            }
            (Status::Failed, _) => (
                Version::Fallback,
                Outgoing::of_failure(turn, &turn.text, event).as_markdown().unwrap_or_default(),
            ),
            (Status::Cancelled, _) => (Version::Fallback, CANCELLED.to_owned()),
            _ if turn.finish == Some(Finish::Silent) => (Version::Silence, SILENT.to_owned()),
            _ if turn.text.trim().is_empty() => (Version::Fallback, EMPTY.to_owned()),
            _ => (Version::Reply, turn.text.clone()),
        };
        Self::new(version, text, since)
    }

    /// Returns a question's content once it has been answered. It is final, so the thread still reads in order.
    pub fn answered(&self, since: Timestamp) -> Self {
        Self::new(Version::Reply, self.text.clone(), since)
    }

    /// Returns the content that replaces a reply that GitHub will never accept.
    pub fn refused(&self) -> Self {
        Self::new(Version::Fallback, REFUSED, self.since)
    }

    /// Returns how much longer the content is worth writing.
    pub fn life(&self, now: Timestamp) -> Duration {
        (self.since + limits::REPLY_LIFE).since(now)
    }
}
