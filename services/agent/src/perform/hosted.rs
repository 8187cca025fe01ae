//! Tools that the provider runs: recording them as they happen, and reconciling those that were cut off.

use std::collections::BTreeMap;

use everturn_base::{Payload, limits};
use everturn_contracts::{
    calls::ToolResult,
    conversation::{HostedCall, ModelCall},
    model::ModelName,
};
use everturn_processor::{Attempt, Failure, Fault, Outcome, Performs, Recovery, Terms};
use tokio::sync::Notify;

use crate::{
    Answerer,
    model::{Completion, Hosted, Listener, ModelError, Prompt},
    text::{clipped, head},
};

const INTERRUPTED: &str = "interrupted";
/// How often a provider is asked about a call that it says is still running.
const READ_BACKS: u32 = 6;
const MOST_CALLS: usize = 8 * limits::CALLS_PER_STEP;

/// Passes one attempt's text on to its readers, and its hosted calls to the journal.
pub(super) struct Recorder<'a> {
    attempt: &'a Attempt<Answerer, ModelCall>,
    /// The offset of each hosted call, by the provider's id.
    calls: BTreeMap<String, u64>,
}

struct Hearing<'a, 'r> {
    recorder: &'a mut Recorder<'r>,
    model: &'a ModelName,
    failure: Option<Failure>,
    failed: &'a Notify,
}

impl<'r> Recorder<'r> {
    pub fn new(attempt: &'r Attempt<Answerer, ModelCall>) -> Self {
        Self { attempt, calls: BTreeMap::new() }
    }

    pub fn has_begun(&self) -> bool {
        !self.attempt.output.is_empty() || !self.calls.is_empty()
    }

    /// Makes one request, and drops it as soon as what it says cannot be kept.
    pub async fn hear(
        &mut self,
        answerer: &Answerer,
        prompt: &Prompt,
    ) -> Result<Result<Completion, ModelError>, Failure> {
        let (attempt, failed) = (self.attempt, Notify::new());
        let mut hearing = Hearing { recorder: self, model: &prompt.model, failure: None, failed: &failed };
        let ended = tokio::select! {
            biased;
            () = failed.notified() => None,
            ended = answerer.send(attempt, prompt, &mut hearing) => Some(ended),
        };
        hearing.failure.map_or(ended.ok_or_else(|| everturn_processor::TooLong.into()), Err)
    }

    async fn record(&mut self, model: &ModelName, news: Hosted) -> Result<(), Failure> {
        match news {
            Hosted::Begun { .. } if self.calls.len() == MOST_CALLS => Err(everturn_processor::TooLong.into()),
            Hosted::Begun { id, response, tool, input } => {
                let call = HostedCall {
                    turns: self.attempt.request.turns.clone(),
                    model: model.clone(),
                    id: id.clone(),
                    response,
                    tool: head(&tool, limits::TOOL_NAME_BYTES).to_owned(),
                    input: Payload::new(&input).unwrap_or_default(),
                };
                let offset = self.attempt.record(&self.calls.len().to_string(), call).await?;
                self.calls.insert(id, offset);
                Ok(())
            }
            Hosted::Ended { id, result } => {
                let Some(offset) = self.calls.get(&id) else { return Ok(()) };
                let outcome = outcome_of(result).map_or_else(Outcome::Failed, Outcome::Succeeded);
                self.attempt.settle::<HostedCall>(*offset, outcome).await
            }
        }
    }
}

impl Hearing<'_, '_> {
    fn stop_on(&mut self, result: Result<(), Failure>) {
        if let Err(failure) = result {
            self.failure.get_or_insert(failure);
            self.failed.notify_one();
        }
    }
}

#[async_trait::async_trait]
impl Listener for Hearing<'_, '_> {
    fn text(&mut self, delta: &str) {
        if self.failure.is_none() {
            self.stop_on(self.recorder.attempt.output.push(delta).map_err(Failure::from));
        }
    }

    async fn hosted(&mut self, news: Hosted) {
        let recorded = self.recorder.record(self.model, news).await;
        self.stop_on(recorded);
    }
}

/// The model has the whole result in its reply, so an excerpt is enough for the record.
fn outcome_of(result: Result<String, String>) -> Result<ToolResult, Fault> {
    match result {
        Ok(text) => Ok(ToolResult { text: clipped(&text, limits::EXCERPT_BYTES).to_string(), whole: None }),
        Err(error) => Err(Fault::new("hosted_tool_failed", head(&error, limits::EXCERPT_BYTES))),
    }
}

impl Performs<HostedCall> for Answerer {
    fn terms(&self, _: &HostedCall) -> Terms {
        Terms {
            expires_in: limits::TOOL_WAIT,
            recovery: Recovery::Repeat,
            max_failures: READ_BACKS,
            ..Terms::default()
        }
    }

    /// Runs only once the reply that began the call is over, and only reads.
    async fn perform(&self, attempt: &Attempt<Self, HostedCall>) -> Result<ToolResult, Failure> {
        let HostedCall { model, id, response, .. } = &attempt.request;
        let interrupted =
            Fault::new(INTERRUPTED, "the reply was cut off before the provider gave this call's result");
        let Some(response) = response else { return Err(Failure::Permanent(interrupted)) };
        match self.models.read_back(model, response, id).await {
            Ok(Some(result)) => outcome_of(result).map_err(Failure::Permanent),
            Err(ModelError::Transient { .. }) => {
                Err(Failure::Transient { fault: interrupted, retry_after: None })
            }
            Ok(None) | Err(_) => Err(Failure::Permanent(interrupted)),
        }
    }
}
