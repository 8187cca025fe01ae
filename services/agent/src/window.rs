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
        let (mut start, mut size, mut bytes) = (self.messages.len(), 0, 0);
        for (index, message) in self.messages.iter().enumerate().rev() {
            bytes += cost(message);
            if bytes > most_bytes {
                break;
            }
            if message.role == Role::User {
                (start, size) = (index, bytes);
            }
        }
        (self.messages.range(start..).cloned().collect(), size, self.dropped + start)
    }
}
