//! One attempt at a model call.

use std::time::Duration;

use everturn_base::limits;
use everturn_capabilities::schema;
use everturn_contracts::{
    agent::Agent,
    context::EXHAUSTED,
    conversation::{ModelCall, Reply},
    model::Finish,
    tool::STAY_SILENT,
};
use everturn_processor::{Attempt, Failure, Fault, Performs, Recovery, Terms};
use everturn_telemetry::record_error;
use tracing::Instrument;

use super::{
    hosted::Recorder,
    observe,
    prompt::{Draft, agent_of, draft, with_alternating_roles},
};
use crate::{
    Answerer, client,
    model::{Completion, Message, ModelError, Prompt, REJECTED},
    state::{BYTES_A_TOKEN, REPLY_INVALID},
};

/// Calls past this many are dropped: each would need a refusal of its own.
const MOST_CALLS_KEPT: usize = 4 * limits::CALLS_PER_STEP;
const MOST_MISTAKES: usize = 3;

type Call = Attempt<Answerer, ModelCall>;

impl Performs<ModelCall> for Answerer {
    fn terms(&self, call: &ModelCall) -> Terms {
        Terms {
            expires_in: Duration::from_secs(call.deadline_seconds),
            recovery: Recovery::Repeat,
            ..Terms::default()
        }
    }

    async fn perform(&self, attempt: &Call) -> Result<Reply, Failure> {
        let span = observe::agent_span(attempt.stream(), &attempt.request);
        let answered = self.answer(attempt).instrument(span.clone()).await;
        if let Err(Failure::Transient { fault, .. } | Failure::Permanent(fault)) = &answered {
            record_error(&span, &fault.code);
        }
        answered
    }
}

impl Answerer {
    /// Tries the models in order until one has begun to answer. Replies are never mixed: after a failure
    /// in mid-reply, the next attempt begins with the next model.
    async fn answer(&self, attempt: &Call) -> Result<Reply, Failure> {
        let (models, agent) = (&attempt.request.models, agent_of(attempt).await?);
        let mut draft = draft(attempt, &agent).await?;
        let mut recorder = Recorder::new(attempt);
        let mut fault = None;
        let mut soonest = Duration::MAX;
        let first = attempt.failures_with_output as usize;
        for (index, model) in models.iter().enumerate().cycle().skip(first).take(models.len()) {
            let asked = (attempt.idempotency_key(), index);
            let pause = self.pauses.left(&asked).filter(|_| models.len() > 1);
            if pause.is_some() || recorder.has_begun() {
                soonest = soonest.min(pause.unwrap_or_default());
                continue;
            }
            draft.prompt.model = model.clone();
            match self.ask(attempt, &draft, &mut recorder).await {
                Ok(completion) => return reply_of(attempt, &agent, draft.prompt, completion),
                Err(Failure::Transient { fault: latest, retry_after }) => {
                    // Only the code: the message quotes the provider, which may quote the prompt.
                    tracing::warn!(stream = %attempt.stream(), %model, code = latest.code, "a model call failed");
                    retry_after.into_iter().for_each(|pause| self.pauses.note(asked.clone(), pause));
                    soonest = soonest.min(retry_after.unwrap_or_default());
                    fault.get_or_insert(latest);
                }
                // A fallback that can never work is no reason to give up on the model itself.
                Err(Failure::Permanent(fault)) if index > 0 && !recorder.has_begun() => {
                    tracing::warn!(stream = %attempt.stream(), %model, code = fault.code, "a fallback model is unusable");
                }
                Err(failure) => return Err(failure),
            }
        }
        let fault = fault
            .unwrap_or_else(|| Fault::new("model_rate_limited", "every usable model has asked for a pause"));
        Err(Failure::Transient { fault, retry_after: Some(soonest) })
    }

    async fn ask(
        &self,
        attempt: &Call,
        draft: &Draft,
        recorder: &mut Recorder<'_>,
    ) -> Result<Completion, Failure> {
        let Draft { prompt, asked } = draft;
        check_size(attempt, prompt, &prompt.messages[asked.clone()])?;
        let answered = match check_size(attempt, prompt, &prompt.messages) {
            Ok(()) => recorder.hear(self, prompt).await?,
            Err(overflow) => Err(overflow),
        };
        let answered = match answered {
            Err(ModelError::Permanent { code: REJECTED, message }) if message.contains("alternat") => {
                recorder.hear(self, &with_alternating_roles(prompt)).await?
            }
            answered => answered,
        };
        match answered {
            Err(error) if self.is_history_at_fault(attempt, draft, &error).await? => {
                Err(Failure::permanent(EXHAUSTED, "the history does not fit the model"))
            }
            answered => Ok(answered?),
        }
    }
}

/// Refuses only what clearly cannot fit the window that the agent states.
fn check_size(attempt: &Call, prompt: &Prompt, messages: &[Message]) -> Result<(), ModelError> {
    let text_bytes = |message: &Message| match message {
        Message::User { text, .. } => text.len(),
        Message::Assistant(said) => {
            said.text.len() + said.exchanges.iter().map(|it| it.result.len()).sum::<usize>()
        }
    };
    let bytes =
        messages.iter().map(text_bytes).sum::<usize>() + prompt.instructions.as_ref().map_or(0, String::len);
    match (bytes / BYTES_A_TOKEN, attempt.request.context_window) {
        (tokens, Some(window)) if tokens > window as usize => Err(ModelError::Overflow {
            message: format!(
                "with the instructions it has about {tokens} tokens, and context_window is {window}"
            ),
        }),
        _ => Ok(()),
    }
}

fn reply_of(attempt: &Call, agent: &Agent, prompt: Prompt, completion: Completion) -> Result<Reply, Failure> {
    let Completion { finish, usage, calls, native } = completion;
    let mut reply = Reply {
        text: attempt.output.text(),
        calls,
        native,
        model: prompt.model,
        finish,
        usage,
        is_json: false,
    };
    if reply.calls.len() > MOST_CALLS_KEPT {
        reply.calls.truncate(MOST_CALLS_KEPT);
        reply.native.clear();
    }
    if agent.may_stay_silent
        && !prompt.must_call
        && matches!(&reply.calls[..], [only] if only.name == STAY_SILENT)
    {
        let (text, calls, native) = Default::default();
        return Ok(Reply { text, calls, native, finish: Finish::Silent, ..reply });
    }
    if let Some(options) = attempt.state.run.as_ref().and_then(|run| run.options.as_deref()) {
        client::hand_over(&mut reply, options);
    }
    let mistake = match prompt.response_schema {
        _ if !reply.ends_turn() || reply.finish == Finish::Calls => return Ok(reply),
        _ if prompt.must_call && finish == Finish::Stop => "the reply must call a tool".to_owned(),
        None => return Ok(reply),
        Some(schema) => {
            let parsed =
                serde_json::from_str(&reply.text).map_err(|error| format!("it is not JSON: {error}"));
            match parsed.and_then(|value| schema::validate(&schema, &value)) {
                Ok(()) => return Ok(Reply { is_json: true, ..reply }),
                Err(mistake) => format!("the reply does not match the response schema: {mistake}"),
            }
        }
    };
    let fault = Fault::new(REPLY_INVALID, mistake);
    let mistakes = 1 + attempt.state.run.as_ref().map_or(0, |run| run.mistakes.len());
    Err(match finish == Finish::Stop && mistakes < MOST_MISTAKES {
        true => Failure::Transient { fault, retry_after: None },
        false => Failure::Permanent(fault),
    })
}
