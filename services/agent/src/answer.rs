//! One attempt at a model call.

use std::time::Duration;

use everturn_contracts::{
    agent::Agent,
    conversation::{ModelCall, Reply, TOO_LARGE},
    model::ModelName,
};
use everturn_processor::{Attempt, Failure, Fault, Performs, Recovery, Terms};
use tokio::sync::Notify;
use tracing::Instrument;

use crate::{
    model::{Completion, Message, ModelError, Prompt, REJECTED, Role},
    processor::Answerer,
};

/// Few texts need more bytes a token, so a message is refused only when it clearly cannot fit.
const MOST_BYTES_A_TOKEN: usize = 4;
/// History is fitted cautiously, since a provider's refusal costs a round trip.
const FEW_BYTES_A_TOKEN: usize = 3;

type Call = Attempt<Answerer, ModelCall>;

impl Performs<ModelCall> for Answerer {
    fn terms(&self, call: &ModelCall) -> Terms {
        Terms {
            expires_in: Duration::from_secs(call.deadline_seconds),
            recovery: Recovery::Repeat,
            ..Terms::default()
        }
    }

    /// Tries the models in order until one has begun to answer. Text is never mixed: after a failure in
    /// mid-reply, the next attempt begins with the next model.
    async fn perform(&self, attempt: &Call) -> Result<Reply, Failure> {
        let ModelCall { agent, revision, models, .. } = &attempt.request;
        let agent = match revision {
            0 => Agent::default(),
            number => attempt.definition::<Agent>(agent, *number).await?.definition,
        };
        let mut fault = None;
        let mut soonest = Duration::MAX;
        let first = attempt.failures_with_output as usize;
        for (index, model) in models.iter().enumerate().cycle().skip(first).take(models.len()) {
            let asked = (attempt.idempotency_key(), index);
            let pause = self.pauses.left(&asked).filter(|_| models.len() > 1);
            if pause.is_some() || !attempt.output.is_empty() {
                soonest = soonest.min(pause.unwrap_or_default());
                continue;
            }
            match self.ask(attempt, &agent, model).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Transient { fault: latest, retry_after }) => {
                    retry_after.into_iter().for_each(|pause| self.pauses.note(asked.clone(), pause));
                    soonest = soonest.min(retry_after.unwrap_or_default());
                    fault.get_or_insert(latest);
                }
                // A fallback that can never work is no reason to give up on the model itself.
                Err(Failure::Permanent(fault)) if index > 0 && attempt.output.is_empty() => {
                    tracing::warn!(%model, error = fault.message, "a fallback model is unusable");
                }
                Err(failure) => return Err(failure),
            }
        }
        let fault = fault
            .unwrap_or_else(|| Fault::new("model_rate_limited", "every usable model has asked for a pause"));
        Err(Failure::Transient { fault, retry_after: Some(soonest) })
    }
}

impl Answerer {
    /// Halves the history for as long as the provider says that it does not fit. After a turn that it
    /// refused for another reason, a second refusal counts as that too: the cause may be in the history.
    async fn ask(&self, attempt: &Call, agent: &Agent, model: &ModelName) -> Result<Reply, Failure> {
        let asked = attempt.state.call.iter().flat_map(|call| &call.asked);
        let asked: Vec<_> =
            asked.map(|asked| Message { role: Role::User, text: asked.text.clone() }).collect();
        let mut room = room_for_history(agent, &asked)?;
        loop {
            let (mut messages, history_bytes, omitted) = attempt.state.window.newest(room);
            messages.extend(asked.iter().cloned());
            let prompt = Prompt {
                model: model.clone(),
                instructions: agent
                    .instructions
                    .clone()
                    .filter(|instructions| !instructions.trim().is_empty()),
                messages,
                temperature: agent.temperature,
                max_output_tokens: agent.max_output_tokens,
                stall_timeout: agent.stall_timeout(),
            };
            return match self.stream(attempt, &prompt).await? {
                Ok(Completion { finish, usage }) => {
                    let omitted_messages = (omitted > 0).then_some(omitted);
                    Ok(Reply {
                        text: attempt.output.text(),
                        model: prompt.model,
                        finish,
                        usage,
                        omitted_messages,
                    })
                }
                Err(error)
                    if blames_history(&error, attempt) && history_bytes > 0 && attempt.output.is_empty() =>
                {
                    room = history_bytes / 2;
                    continue;
                }
                Err(ModelError::Overflow { message }) => Err(too_large(&message)),
                Err(ModelError::Permanent { code, message }) => Err(Failure::permanent(code, message)),
                Err(ModelError::Transient { code, message, retry_after }) => {
                    tracing::warn!(%model, error = message, "a model call failed");
                    Err(Failure::Transient { fault: Fault::new(code, message), retry_after })
                }
            };
        }
    }

    async fn stream(
        &self,
        attempt: &Call,
        prompt: &Prompt,
    ) -> Result<Result<Completion, ModelError>, Failure> {
        let span =
            tracing::info_span!("chat", otel.name = format!("chat {}", prompt.model), otel.kind = "client");
        let overflowed = Notify::new();
        let mut is_whole = Ok(());
        let mut on_text = |delta: &str| {
            is_whole =
                is_whole.and_then(|()| attempt.output.push(delta)).inspect_err(|_| overflowed.notify_one());
        };
        attempt.may_act().await;
        let ended = tokio::select! {
            biased;
            () = overflowed.notified() => None,
            ended = self.models.stream(prompt, &mut on_text).instrument(span) => Some(ended),
        };
        is_whole?;
        Ok(ended.ok_or(everturn_processor::TooLong)?)
    }
}

fn blames_history(error: &ModelError, attempt: &Call) -> bool {
    match error {
        ModelError::Overflow { .. } => true,
        ModelError::Permanent { code, .. } => *code == REJECTED && attempt.state.is_history_suspect,
        ModelError::Transient { .. } => false,
    }
}

fn room_for_history(agent: &Agent, asked: &[Message]) -> Result<usize, Failure> {
    let Some(window) = agent.context_window.map(|tokens| tokens as usize) else { return Ok(usize::MAX) };
    let bytes = asked.iter().map(|message| message.text.len()).sum::<usize>()
        + agent.instructions.as_ref().map_or(0, String::len);
    if bytes / MOST_BYTES_A_TOKEN > window {
        let tokens = bytes / MOST_BYTES_A_TOKEN;
        return Err(too_large(&format!(
            "with the instructions it has about {tokens} tokens, and context_window is {window}"
        )));
    }
    let for_reply = agent.max_output_tokens.map_or(usize::MAX, |tokens| tokens as usize).min(window / 4);
    Ok(((window - for_reply) * FEW_BYTES_A_TOKEN).saturating_sub(bytes))
}

fn too_large(detail: &str) -> Failure {
    Failure::permanent(TOO_LARGE, format!("the message is larger than the model's context window: {detail}"))
}
