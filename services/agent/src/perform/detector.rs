//! Telling an exhausted context from a request that no history would let through.
//!
//! It changes nothing: its verdict sets the latch, and recovery acts on that.

use everturn_contracts::conversation::ModelCall;
use everturn_processor::Attempt;
use tokio::sync::Notify;

use super::prompt::{Draft, said_by_user};
use crate::{
    Answerer,
    model::{Hosted, Listener, Message, ModelError, Prompt, REJECTED},
};

impl Answerer {
    /// Unless the history is plainly the cause, this asks whether the model takes the request without it.
    pub(super) async fn is_history_at_fault(
        &self,
        attempt: &Attempt<Self, ModelCall>,
        Draft { prompt, asked }: &Draft,
        error: &ModelError,
    ) -> Result<bool, ModelError> {
        let (state, has_history, asked) = (&attempt.state, asked.start > 0, &prompt.messages[asked.clone()]);
        let is_small = |message: &Message| matches!(message, Message::User { text, files } if files.is_empty() && text.len() * asked.len() <= state.history.bytes() / 2);
        match error {
            _ if !has_history => return Ok(false),
            // The first attempt at recovery only summarises. Before one that drops text, it must be sure.
            ModelError::Overflow { .. } if state.context.latch.0.is_none() && asked.iter().all(is_small) => {
                return Ok(true);
            }
            ModelError::Overflow { .. } => {}
            ModelError::Permanent { code: REJECTED, .. } if state.is_history_suspect => {}
            _ => return Ok(false),
        }
        // Any setting may be the cause, so they stay, but a hosted tool must be given no reason to run.
        let (mut alone, has_begun) = (Prompt { messages: asked.to_vec(), ..prompt.clone() }, Notify::new());
        if matches!(error, ModelError::Overflow { .. }) {
            alone.hosted_tools.clear();
        }
        if asked.is_empty() || !alone.hosted_tools.is_empty() {
            alone.messages = vec![said_by_user("Say OK.".into())];
        }
        let mut listener = FirstWord(&has_begun);
        tokio::select! {
            biased;
            () = has_begun.notified() => Ok(true),
            answered = self.send(attempt, &alone, &mut listener) => answered.map(|_| true),
        }
    }
}

struct FirstWord<'a>(&'a Notify);

#[async_trait::async_trait]
impl Listener for FirstWord<'_> {
    fn text(&mut self, _: &str) {
        self.0.notify_one();
    }

    async fn hosted(&mut self, _: Hosted) {
        self.0.notify_one();
    }
}
