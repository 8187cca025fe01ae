//! Records the calls that a provider runs itself, and settles those whose reply was cut off.

use std::collections::BTreeMap;

use everturn_contracts::limits;
use everturn_contracts::{
    calls::ToolResult,
    conversation::{HostedCall, ModelCall},
    model::ModelName,
};
use everturn_sdk::{Attempt, Failure, Fault, Outcome, Payload, Performs, Recovery, Terms};
use tokio::sync::Notify;

use super::{Clearance, Meter};
use crate::{
    AgentProcessor,
    model::{Completion, Hosted, Listener, ModelError, Prompt},
    text::{clipped, head},
};

const INTERRUPTED: &str = "interrupted";
/// How often a provider is asked about a call that it says is still running.
const READ_BACKS: u32 = 6;
const MAX_CALLS: usize = 8 * limits::CALLS_PER_STEP;

/// Passes one attempt's text on to its readers, and its hosted calls to the journal.
pub(super) struct Recorder<'a> {
    attempt: &'a Attempt<AgentProcessor, ModelCall>,
    /// The offset of each hosted call, by the provider's id.
    calls: BTreeMap<String, u64>,
    /// The offset of each call that the previous reply deferred to this one, by the provider's id.
    inherited: BTreeMap<String, u64>,
    pub meter: Meter,
}

struct RecordingListener<'a, 'r> {
    recorder: &'a mut Recorder<'r>,
    model: &'a ModelName,
    failure: Option<Failure>,
    failed: &'a Notify,
}

impl<'r> Recorder<'r> {
    pub fn new(attempt: &'r Attempt<AgentProcessor, ModelCall>) -> Self {
        let deferred = attempt.state.hosted.iter().filter(|(_, call)| call.is_deferred);
        let inherited = deferred.map(|(offset, call)| (call.id.clone(), *offset)).collect();
        Self {
            attempt,
            calls: BTreeMap::new(),
            inherited,
            meter: Meter::start(attempt, attempt.state.attribution.clone()),
        }
    }

    pub fn offset_of(&self, id: &str) -> Option<u64> {
        self.calls.get(id).or(self.inherited.get(id)).copied()
    }

    pub fn has_begun(&self) -> bool {
        !self.attempt.output.is_empty() || !self.calls.is_empty()
    }

    /// Makes one request, and drops it as soon as its output cannot be recorded.
    pub async fn stream_reply(
        &mut self,
        processor: &AgentProcessor,
        clearance: &mut Clearance,
        prompt: &Prompt,
    ) -> Result<Result<Completion, ModelError>, Failure> {
        let (attempt, meter, failed) = (self.attempt, self.meter.clone(), Notify::new());
        let mut listener =
            RecordingListener { recorder: self, model: &prompt.model, failure: None, failed: &failed };
        let ended = tokio::select! {
            biased;
            () = failed.notified() => None,
            ended = processor.send_cleared(attempt, clearance, &meter, prompt, &mut listener) => Some(ended),
        };
        listener.failure.map_or(ended.ok_or_else(|| everturn_sdk::TooLong.into()), Err)
    }

    async fn record(&mut self, model: &ModelName, update: Hosted) -> Result<(), Failure> {
        match update {
            Hosted::Begun { .. } if self.calls.len() == MAX_CALLS => Err(everturn_sdk::TooLong.into()),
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
                let Some(offset) = self.offset_of(&id) else { return Ok(()) };
                let outcome = outcome_of(result).map_or_else(Outcome::Failed, Outcome::Succeeded);
                self.attempt.settle::<HostedCall>(offset, outcome).await
            }
        }
    }
}

impl RecordingListener<'_, '_> {
    fn stop_on(&mut self, result: Result<(), Failure>) {
        if let Err(failure) = result {
            self.failure.get_or_insert(failure);
            self.failed.notify_one();
        }
    }
}

#[async_trait::async_trait]
impl Listener for RecordingListener<'_, '_> {
    fn text(&mut self, delta: &str) {
        if self.failure.is_none() {
            self.stop_on(self.recorder.attempt.output.push(delta).map_err(Failure::from));
        }
    }

    async fn hosted(&mut self, update: Hosted) {
        let recorded = self.recorder.record(self.model, update).await;
        self.stop_on(recorded);
    }
}

/// The model has the whole result in its reply, so an excerpt is enough for the record.
fn outcome_of(result: Result<String, String>) -> Result<ToolResult, Fault> {
    match result {
        Ok(text) => Ok(clipped(&text, limits::EXCERPT_BYTES).to_string().into()),
        Err(error) => Err(Fault::new("hosted_tool_failed", head(&error, limits::EXCERPT_BYTES))),
    }
}

impl Performs<HostedCall> for AgentProcessor {
    fn terms(&self, _: &HostedCall) -> Terms {
        Terms {
            expires_in: limits::TOOL_WAIT,
            recovery: Recovery::Repeat,
            max_failures: READ_BACKS,
            ..Terms::default()
        }
    }

    /// Asks the provider for the call's result. It runs only after the reply that began the call is over, and
    /// changes nothing.
    async fn perform(&self, attempt: &Attempt<Self, HostedCall>) -> Result<ToolResult, Failure> {
        let HostedCall { model, id, response, .. } = &attempt.request;
        let interrupted =
            Fault::new(INTERRUPTED, "the reply was cut off before the provider gave this call's result");
        let Some(response) = response else { return Err(Failure::Permanent(interrupted)) };
        let read = match self.providers.find(attempt.store(), attempt.stream().project(), model).await {
            Ok(Some(endpoint)) => self.models.read_back(&endpoint, response, id).await,
            unusable => unusable.map(|_| None),
        };
        match read {
            Ok(Some(result)) => outcome_of(result).map_err(Failure::Permanent),
            Err(ModelError::Transient { .. }) => {
                Err(Failure::Transient { fault: interrupted, retry_after: None })
            }
            Ok(None) | Err(_) => Err(Failure::Permanent(interrupted)),
        }
    }
}
