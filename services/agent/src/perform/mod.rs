//! The agent's requests to models.

mod answer;
mod detector;
mod hosted;
mod judge;
mod lanes;
mod observe;
mod pauses;
mod prompt;
mod replay;
mod summarise;
mod transcript;

use everturn_processor::{Attempt, Failure, Fault, Processor};

pub use self::lanes::CallLimits;
pub(crate) use self::{
    judge::Judge, lanes::Lanes, observe::declare_metrics, pauses::Pauses, replay::answer_for_requests,
};
use crate::{
    Answerer,
    model::{Completion, Hosted, Listener, ModelError, Prompt},
};

impl Answerer {
    /// Every request to a model goes through here, under its provider's limit and this worker's lease.
    async fn send<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, ModelError> {
        let _place = self.lanes.enter(&prompt.model).await;
        attempt.may_act().await;
        observe::chat(&*self.models, attempt.stream(), prompt, listener).await
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        match error {
            ModelError::Transient { code, message, retry_after } => {
                Self::Transient { fault: Fault::new(code, message), retry_after }
            }
            ModelError::Permanent { code, message } => Self::permanent(code, message),
            ModelError::Overflow { message } => Self::permanent(
                everturn_contracts::conversation::TOO_LARGE,
                format!("the message is larger than the model's context window: {message}"),
            ),
        }
    }
}

/// Keeps the beginning of a reply that nobody watches.
struct Quiet {
    text: String,
    most_bytes: usize,
}

impl Quiet {
    fn keeping(most_bytes: usize) -> Self {
        Self { text: String::new(), most_bytes }
    }
}

#[async_trait::async_trait]
impl Listener for Quiet {
    fn text(&mut self, delta: &str) {
        self.text.push_str(crate::text::head(delta, self.most_bytes - self.text.len()));
    }

    async fn hosted(&mut self, _: Hosted) {}
}
