//! The agent's requests to models.

mod answer;
mod budgets;
mod consolidate;
mod detector;
mod files;
mod hosted;
mod judge;
mod memory;
mod meter;
mod observe;
mod pauses;
mod prompt;
mod recall;
mod replay;
mod reply;
mod summarise;
mod tools;
mod transcript;

use std::sync::Arc;

use everturn_contracts::{model::ModelName, profile::Profile};
use everturn_sdk::{Attempt, Failure, Fault, Permit, Processor};

pub(crate) use self::{
    budgets::{Billing, serve_prices},
    consolidate::Consolidator,
    judge::Judge,
    observe::{declare_metrics, model_names},
    pauses::RetryPauses,
    replay::serve_request_replays,
};
use self::{
    memory::{CallMemory, RequestSize},
    meter::Meter,
};
use crate::{
    AgentProcessor,
    model::{Completion, Hosted, Listener, ModelError, Prompt},
    provider::Endpoint,
};

/// The right to call a model now, which is a place under its provider's limit and memory for the request.
struct Clearance {
    endpoint: Option<Arc<Endpoint>>,
    profile: Profile,
    memory: CallMemory,
    _place: Option<Permit>,
}

impl AgentProcessor {
    /// Waits for a place at the model's provider, and then for memory.
    async fn clear<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        model: &ModelName,
        size: RequestSize,
    ) -> Result<Clearance, ModelError> {
        let project = attempt.stream().project();
        let found = self.providers.find_allowed(attempt.store(), project, model, &self.default_model).await;
        let endpoint = found
            .inspect_err(|error| observe::report_failure(attempt.stream(), model, None, error.code()))?;
        let (place, profile) = match (&endpoint, model) {
            (Some(endpoint), ModelName::Hosted { name, .. }) => {
                (Some(attempt.queue_for(endpoint.acquire_call_permit(project)).await), endpoint.profile(name))
            }
            _ => (None, Profile::default()),
        };
        Ok(Clearance {
            endpoint,
            profile,
            memory: CallMemory::reserve(attempt, model, size).await,
            _place: place,
        })
    }

    /// Waits until a request that holds only a user's text may be sent, and sends it.
    async fn send<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        meter: &Meter,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, ModelError> {
        let mut clearance = self.clear(attempt, &prompt.model, RequestSize::of_text(prompt)).await?;
        self.send_cleared(attempt, &mut clearance, meter, prompt, listener).await
    }

    /// Sends a request to a model, under this worker's lease. Every request goes through here. The completion has its
    /// usage and cost, and the model's window if that is known.
    async fn send_cleared<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        Clearance { endpoint, profile, memory, .. }: &mut Clearance,
        meter: &Meter,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, ModelError> {
        let project = attempt.stream().project();
        // The budgets are checked after the wait for a place, so that only calls in flight can overshoot them.
        let declared = endpoint.as_deref().and_then(Endpoint::declaration);
        let billing = Billing::of(&self.providers, project, &prompt.model, declared);
        billing.check(attempt.store(), project, meter.tenant(), &prompt.model).await?;
        attempt.may_act().await;
        meter.begin(prompt, billing);
        let completion = observe::chat(
            &*self.models,
            endpoint.as_deref(),
            attempt.stream(),
            meter,
            memory,
            prompt,
            listener,
        )
        .await
        .map_err(|error| error.shown_to(project, endpoint.as_deref()))?;
        Ok(Completion { context_window: profile.context_window, ..completion })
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
struct TextCollector {
    text: String,
    most_bytes: usize,
    /// Some of the reply did not fit.
    is_cut: bool,
}

impl TextCollector {
    fn keeping(most_bytes: usize) -> Self {
        Self { text: String::new(), most_bytes, is_cut: false }
    }
}

#[async_trait::async_trait]
impl Listener for TextCollector {
    fn text(&mut self, delta: &str) {
        self.is_cut |= self.text.len() + delta.len() > self.most_bytes;
        self.text.push_str(crate::text::head(delta, self.most_bytes - self.text.len()));
    }

    async fn hosted(&mut self, _: Hosted) {}
}
