//! A reply that is held back until its guards have judged it.

use everturn_base::Payload;
use serde::{Deserialize, Serialize};

use super::{Status, Turn};
use crate::model::Finish;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldReply {
    /// The offset of the event that ended the reply.
    pub subject: u64,
    pub(super) text: String,
    pub(super) output: Option<Payload>,
    /// How the turn ends with it, if it does.
    pub(super) finish: Option<Finish>,
}

impl HeldReply {
    /// Returns what the guards judge, which is all that the user would get.
    pub fn judged_text(&self) -> String {
        let mut text = self.text.clone();
        super::add_step(
            &mut text,
            self.output.as_ref().map(Payload::json).filter(|json| *json != self.text).unwrap_or_default(),
        );
        text
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.output.is_none()
    }

    pub(super) fn rewritten(self, text: &str) -> Self {
        let output = self.output.and_then(|_| Payload::from_json(text.to_owned()).ok());
        Self { text: text.to_owned(), output, ..self }
    }

    /// Adds the reply to its turn.
    pub(super) fn release(self, turn: &mut Turn) {
        turn.add_step(&self.text);
        if self.finish.is_some() {
            (turn.status, turn.finish, turn.output) = (Status::Succeeded, self.finish, self.output);
        }
        if self.finish == Some(Finish::Silent) {
            turn.text.clear();
        }
    }
}
