//! A channel that keeps its own state, and no [`Outbox`](super::Outbox), words its messages through these.

use everturn_contracts::{
    calls::ToolResult, conversation::ConversationEvent, handoff::Replied, question::Question, turns::Turn,
};

use super::{Outgoing, calls, follow};
use crate::questions;

impl Outgoing {
    /// Returns the message that asks a question, after the text `said`.
    pub fn of_question(question: &Question, said: &str) -> Self {
        questions::outgoing(question, said)
    }

    /// Returns the message of a person who answers in the agent's place.
    pub fn of_person(reply: &Replied) -> Self {
        follow::of_person(reply)
    }

    /// Returns the message that shows a tool's result, unless that is empty.
    pub fn of_result(result: &ToolResult) -> Option<Self> {
        calls::shown(result)
    }

    /// Returns the message for a turn that `event` has failed. It has `text` only if a guard wrote for the user.
    pub fn of_failure(turn: &Turn, text: &str, event: &ConversationEvent) -> Self {
        follow::final_message(turn, text, event).0
    }
}
