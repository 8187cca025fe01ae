//! Tells a history that is too large from a request that would fail with any history.
//!
//! It changes nothing itself. Its result marks the context as exhausted, and recovery acts on that.

use everturn_contracts::conversation::ModelCall;
use everturn_sdk::Attempt;
use tokio::sync::Notify;

use super::{
    Clearance, Meter,
    prompt::{PromptDraft, user_message},
};
use crate::{
    AgentProcessor,
    model::{Hosted, Listener, Message, ModelError, Prompt, REJECTED},
};

impl AgentProcessor {
    /// Returns whether the history caused the error. If that is not obvious, it sends the request again
    /// without the history.
    pub(super) async fn is_history_at_fault(
        &self,
        attempt: &Attempt<Self, ModelCall>,
        clearance: &mut Clearance,
        meter: &Meter,
        PromptDraft { prompt, asked, .. }: &PromptDraft,
        error: &ModelError,
    ) -> Result<bool, ModelError> {
        let (state, has_history, asked) = (&attempt.state, asked.start > 0, &prompt.messages[asked.clone()]);
        let is_small = |message: &Message| matches!(message, Message::User { text, files, .. } if files.is_empty() && text.len() * asked.len() <= state.history.bytes() / 2);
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
            alone.messages = vec![user_message("Say OK.".into())];
        }
        let mut listener = FirstOutputListener(&has_begun);
        tokio::select! {
            biased;
            () = has_begun.notified() => Ok(true),
            answered = self.send_cleared(attempt, clearance, meter, &alone, &mut listener) => answered.map(|_| true),
        }
    }
}

struct FirstOutputListener<'a>(&'a Notify);

#[async_trait::async_trait]
impl Listener for FirstOutputListener<'_> {
    fn text(&mut self, _: &str) {
        self.0.notify_one();
    }

    async fn hosted(&mut self, _: Hosted) {
        self.0.notify_one();
    }
}
