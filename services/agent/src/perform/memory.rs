//! Counts a model call's request and reply against the worker's budget of memory.

use everturn_contracts::{DEFAULT, model::ModelName};
use everturn_sdk::{Attempt, Growing, Permit, Processor};

use crate::model::{Message, Prompt};

/// While a request is made, its content is also in a tree of JSON and in the body, and a file grows by a third in each.
const REQUEST_COPIES: u64 = 4;
/// A schema takes about this many times its bytes as a tree of JSON.
const TREE_FACTOR: u64 = 6;
/// A reply is kept for its readers, and is copied into its result and into its event.
const REPLY_COPIES: u64 = 3;
/// A reply this small never waits.
const SMALL_REPLY_BYTES: u64 = 16 * 1024;
const STEP_BYTES: u64 = 64 * 1024;

/// The bytes that a request will hold.
#[derive(Clone, Copy)]
pub(super) struct RequestSize {
    pub text: u64,
    pub files: u64,
    pub tools: u64,
}

impl RequestSize {
    pub fn of_text(prompt: &Prompt) -> Self {
        let bytes =
            |message: &Message| if let Message::User { text, .. } = message { text.len() as u64 } else { 0 };
        Self { text: prompt.messages.iter().map(bytes).sum(), files: 0, tools: 0 }
    }

    /// Returns the memory that making the request takes.
    fn peak(self) -> u64 {
        (self.text + self.files) * REQUEST_COPIES + self.tools * (2 * TREE_FACTOR + 1)
    }

    /// Returns what is left once the request's body has gone. Its text belongs to the conversation's state.
    fn kept(self) -> u64 {
        self.files + self.tools * TREE_FACTOR
    }
}

/// The memory of one call.
pub(super) struct CallMemory {
    size: RequestSize,
    request: Permit,
    reply: Growing,
    text_bytes: u64,
    hidden_bytes: u64,
}

impl CallMemory {
    /// Waits for room for a request.
    pub async fn reserve<P: Processor, O>(
        attempt: &Attempt<P, O>,
        model: &ModelName,
        size: RequestSize,
    ) -> Self {
        let (budget, project) = (attempt.store().host().budget(), attempt.stream().project());
        // The operator's requests have a share for each provider, so that one which stalls holds up no other. Any
        // other project could declare providers until it had the whole pool.
        let share = match model {
            ModelName::Hosted { provider, .. } if project == DEFAULT => format!("{project}/{provider}"),
            _ => project.to_owned(),
        };
        let request = attempt.queue_for(budget.reserve(&share, size.peak())).await;
        Self { size, request, reply: budget.growing(project), text_bytes: 0, hidden_bytes: 0 }
    }

    pub fn count_text(&mut self, delta: &str) {
        self.text_bytes += delta.len() as u64;
    }

    /// Notes that the provider has begun to answer, so that the request's body is gone.
    pub fn note_progress(&mut self, hidden_bytes: usize) {
        self.hidden_bytes = hidden_bytes as u64;
        if self.request.amount() > self.size.kept() {
            self.request.resize(self.size.kept());
        }
    }

    /// Waits for room for the reply so far.
    pub async fn make_room(&mut self) {
        let bytes = self.text_bytes + self.hidden_bytes;
        if bytes > SMALL_REPLY_BYTES {
            self.reply.grow_to((bytes * REPLY_COPIES).next_multiple_of(STEP_BYTES)).await;
        }
    }
}
