//! Makes one attempt at a model call.

use std::time::Duration;

use everturn_contracts::{
    context::EXHAUSTED,
    conversation::{ModelCall, Reply, TOO_LARGE},
};
use everturn_sdk::{Attempt, Failure, Fault, Performs, Recovery, Terms};

use super::{
    Clearance,
    hosted::Recorder,
    prompt::{PromptDraft, agent_of, draft, request_size},
    reply::{checked, is_last_try},
    tools::offered,
};
use crate::{
    AgentProcessor,
    model::{ABORTED, Completion, Message, ModelError, Prompt, REJECTED},
    state::BYTES_PER_TOKEN,
};

/// Tools whose schemas are larger than this are not kept while a call waits, and are read again afterwards.
const KEPT_TOOL_BYTES: u64 = 16 * 1024;

type Call = Attempt<AgentProcessor, ModelCall>;

impl Performs<ModelCall> for AgentProcessor {
    fn terms(&self, call: &ModelCall) -> Terms {
        Terms {
            expires_in: Duration::from_secs(call.deadline_seconds),
            recovery: Recovery::Repeat,
            ..Terms::default()
        }
    }

    async fn perform(&self, attempt: &Call) -> Result<Reply, Failure> {
        attempt.own_stream().check_room_to_go_on().await?;
        self.answer(attempt).await
    }
}

impl AgentProcessor {
    /// Tries the models in order until one has begun to answer. Replies are never mixed: after a failure
    /// in mid-reply, the next attempt begins with the next model.
    async fn answer(&self, attempt: &Call) -> Result<Reply, Failure> {
        let (models, agent) = (&attempt.request.models, agent_of(attempt).await?);
        let tools = offered(attempt, &agent).await?;
        let size = request_size(&attempt.state, &agent, &tools);
        let mut warnings = tools.warnings.clone();
        let mut tools = (size.tools <= KEPT_TOOL_BYTES).then_some(tools);
        let mut recorder = Recorder::new(attempt);
        // These hold the first transient failure and the first permanent one.
        let (mut transient, mut permanent) = (None, None);
        let mut soonest = Duration::MAX;
        let discarded = attempt.state.run.as_ref().map_or(0, |run| run.mistakes.len());
        let first = discarded.max(attempt.failures_with_output as usize);
        for (index, model) in models.iter().enumerate().cycle().skip(first).take(models.len()) {
            let asked = (attempt.idempotency_key(), index);
            let pause = self.pauses.left(&asked).filter(|_| models.len() > 1);
            if pause.is_some() || recorder.has_begun() {
                soonest = soonest.min(pause.unwrap_or_default());
                continue;
            }
            let mut answered = match self.clear(attempt, model, size).await {
                Ok(mut clearance) => {
                    // Only now are the files loaded, so a call that waits for its provider holds none.
                    let mut draft = draft(attempt, &agent, tools.take()).await?;
                    draft.prompt.model = model.clone();
                    let completion = self.ask(attempt, &mut clearance, &draft, &mut recorder).await;
                    completion.map(|completion| (completion, draft, clearance))
                }
                Err(error) => Err(error.into()),
            };
            if let Some(fault) = answered.as_mut().err().and_then(Failure::fault_mut)
                && models.len() > 1
            {
                fault.message = format!("{model}: {}", fault.message);
                warnings.push(fault.clone());
            }
            match answered {
                Ok((completion, draft, _clearance)) => {
                    let reply = checked(attempt, &agent, &draft.prompt, completion, &recorder)?;
                    return Ok(Reply { warnings: [draft.warnings, warnings].concat(), ..reply });
                }
                // Each aborted reply is paid for, so the retries stop well before the deadline.
                Err(Failure::Transient { fault, .. }) if fault.code == ABORTED && is_last_try(attempt) => {
                    return Err(Failure::Permanent(fault));
                }
                Err(Failure::Transient { fault: latest, retry_after }) => {
                    if let Some(pause) = retry_after {
                        self.pauses.note(asked, pause);
                    }
                    soonest = soonest.min(retry_after.unwrap_or_default());
                    transient.get_or_insert(latest);
                }
                // If the first model finds fault with the request, the call fails. A problem with one model,
                // its key or its account is no reason to give up on the others.
                Err(Failure::Permanent(fault))
                    if !recorder.has_begun()
                        && (index > 0 || ![REJECTED, TOO_LARGE, EXHAUSTED].contains(&&*fault.code)) =>
                {
                    permanent = if index == 0 { Some(fault) } else { permanent.or(Some(fault)) };
                }
                Err(failure) => return Err(failure),
            }
        }
        if let Some(fault) = permanent.take_if(|_| soonest == Duration::MAX) {
            return Err(Failure::Permanent(fault));
        }
        let mut fault = transient
            .unwrap_or_else(|| Fault::new("model_rate_limited", "every usable model has asked for a pause"));
        if let Some(permanent) = permanent {
            fault.message = format!("{}; {}", fault.message, permanent.message);
        }
        Err(Failure::Transient { fault, retry_after: Some(soonest) })
    }

    async fn ask(
        &self,
        attempt: &Call,
        clearance: &mut Clearance,
        draft: &PromptDraft,
        recorder: &mut Recorder<'_>,
    ) -> Result<Completion, Failure> {
        let PromptDraft { prompt, asked, .. } = draft;
        check_size(attempt, prompt, &prompt.messages[asked.clone()])?;
        let answered = match check_size(attempt, prompt, &prompt.messages) {
            Ok(()) => recorder.stream_reply(self, clearance, prompt).await?,
            Err(overflow) => Err(overflow),
        };
        match answered {
            Err(error)
                if self.is_history_at_fault(attempt, clearance, &recorder.meter, draft, &error).await? =>
            {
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
    match (bytes / BYTES_PER_TOKEN, attempt.request.context_window) {
        (tokens, Some(window)) if tokens > window as usize => Err(ModelError::Overflow {
            message: format!(
                "with the instructions it has about {tokens} tokens, and context_window is {window}"
            ),
        }),
        _ => Ok(()),
    }
}
