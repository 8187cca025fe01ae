//! The part of a conversation's history that a model may be shown.

use std::{collections::VecDeque, sync::Arc};

use everturn_base::limits;
use serde::{Deserialize, Serialize};

use crate::model::{Message, Role};

/// What a message costs beyond its text, in memory and in a prompt.
const OVERHEAD_BYTES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    messages: VecDeque<Message>,
    bytes: usize,
    /// How many older messages have left it.
    dropped: usize,
}

fn cost(message: &Message) -> usize {
    message.text.len() + OVERHEAD_BYTES
}

impl Window {
    pub fn push(&mut self, role: Role, text: Arc<str>) {
        let message = Message { role, text };
        self.bytes += cost(&message);
        self.messages.push_back(message);
        while self.bytes > limits::WINDOW_BYTES
            && let Some(oldest) = self.messages.pop_front()
        {
            self.bytes -= cost(&oldest);
            self.dropped += 1;
        }
    }

    /// The newest messages that fit, beginning with a user's; their size; and how many are left out.
    pub fn newest(&self, most_bytes: usize) -> (Vec<Message>, usize, usize) {
        let (mut taken, mut bytes, mut is_answered) = (Vec::new(), 0, false);
        for message in self.messages.iter().rev() {
            // An unanswered message that can never fit must not hide all that came before it.
            let is_passed_over = message.role == Role::User && !is_answered && cost(message) > most_bytes;
            is_answered = message.role == Role::Assistant;
            if !is_passed_over {
                bytes += cost(message);
                if bytes > most_bytes {
                    break;
                }
                taken.push(message.clone());
            }
        }
        while taken.pop_if(|oldest| oldest.role != Role::User).is_some() {}
        taken.reverse();
        let (bytes, omitted) =
            (taken.iter().map(cost).sum(), self.dropped + self.messages.len() - taken.len());
        (taken, bytes, omitted)
    }
}
