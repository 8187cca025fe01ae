//! The turns that are being answered, from their first model call to their last, or by an agent's code.

use std::sync::Arc;

use everturn_contracts::limits;
use everturn_contracts::{
    calls::{CallEvent, OpenCall, OpenCalls, Origin, Refused, ToolCall},
    client::Options,
    conversation::{File, Policy, Principal, Reply},
    model::{AskedCall, Finish},
    task,
    work::{StepBegun, StepKind},
};
use everturn_sdk::Outcome;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    History, HistoryEntry, history::assistant_message, queue::QueuedMessage, repeats::Repeats, wording,
};
use crate::model::{AssistantMessage, ToolExchange};

/// However small the window, the model sees this much of a result.
const MIN_RESULT_BYTES: usize = 512;
/// A task's answer is a result with no blob, and may be longer than an excerpt.
const MAX_RESULT_BYTES: usize = 4 * limits::EXCERPT_BYTES;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub turns: Vec<u64>,
    /// The turns' messages, which join the history only once a model has accepted them.
    pub asked: Vec<QueuedMessage>,
    /// The messages of earlier turns that failed before a model accepted them. They join the history in the
    /// same way.
    pub unanswered: Vec<QueuedMessage>,
    pub agent: String,
    pub revision: u64,
    pub principal: Option<Principal>,
    pub response_schema: Option<Value>,
    pub options: Option<Arc<Options>>,
    /// The open model call.
    pub call: Option<u64>,
    /// The reply whose calls have not all ended.
    pub step: Option<Step>,
    /// The number of model calls so far, including those of its tasks.
    pub steps: u32,
    pub allowed_steps: u32,
    pub tokens: u64,
    /// The tools that had an uncertain call when the model was last asked.
    pub doubted: Vec<String>,
    /// Why the open model call's earlier replies were discarded.
    pub mistakes: Vec<String>,
    pub repeats: Repeats,
    /// How many replies in a row the output limit has cut off within a call.
    pub cut_replies: u32,
    /// The provider ran tools of its own in the latest model call, so its count is a sum over several passes.
    pub has_hosted_work: bool,
    pub has_overflowed: bool,
    pub is_interrupted: bool,
    /// The reply that guards are judging, with the offset of its model call.
    pub held: Option<(u64, Arc<Reply>)>,
    /// The agent and the revision that take the turns over once the present step has ended.
    pub successor: Option<(String, u64)>,
    /// The messages that guards have rewritten, by their offsets.
    pub rewritten: Vec<(u64, String)>,
    /// It is set if an agent's code answers the turns, and no model call is made for them here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Code {
    /// The offset at which the run began.
    pub id: u64,
    /// The steps whose call has been neither requested nor refused.
    pub steps: Vec<CodeStep>,
    pub has_ended: bool,
}

/// A step that asks for one of the project's tools, or for a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CodeStep {
    pub offset: u64,
    pub is_task: bool,
    pub name: String,
    pub arguments: String,
}

impl Code {
    pub fn begin_step(&mut self, offset: u64, step: &StepBegun) {
        if step.run == self.id && matches!(step.kind, StepKind::Call | StepKind::Agent) {
            self.steps.push(CodeStep {
                offset,
                is_task: step.kind == StepKind::Agent,
                name: step.name.clone(),
                arguments: step
                    .arguments
                    .as_ref()
                    .map(|arguments| arguments.json().to_owned())
                    .unwrap_or_default(),
            });
        }
    }

    pub fn forget_step(&mut self, offset: u64) {
        self.steps.retain(|step| step.offset != offset);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The offset of the model call that the reply came from.
    pub request: u64,
    /// The reply ran out of tokens, so its last call may not be whole.
    pub is_cut: bool,
    pub slots: Vec<CallSlot>,
    said: AssistantMessage,
    result_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallSlot {
    pub call: Arc<AskedCall>,
    /// The offset of the call's request or refusal, once there is one.
    pub id: Option<u64>,
    result: Option<Result<Arc<str>, Arc<str>>>,
    files: Vec<File>,
}

impl Run {
    pub fn new(
        (agent, revision): (&str, u64),
        asked: Vec<QueuedMessage>,
        unanswered: Vec<QueuedMessage>,
        allowed_steps: u32,
    ) -> Option<Self> {
        let first = asked.first()?;
        let mut run = Self {
            turns: Vec::new(),
            agent: agent.to_owned(),
            revision,
            principal: first.principal.clone(),
            response_schema: first.response_schema.clone(),
            options: first.options.clone(),
            asked: Vec::new(),
            unanswered,
            call: None,
            step: None,
            steps: 0,
            allowed_steps,
            tokens: 0,
            doubted: Vec::new(),
            mistakes: Vec::new(),
            repeats: Repeats::default(),
            cut_replies: 0,
            has_hosted_work: false,
            has_overflowed: false,
            is_interrupted: false,
            held: None,
            successor: None,
            rewritten: Vec::new(),
            code: None,
        };
        run.join(asked);
        Some(run)
    }

    /// Adds messages to those that are being answered.
    pub fn join(&mut self, messages: Vec<QueuedMessage>) {
        self.turns.extend(messages.iter().map(|message| message.offset));
        let rewritten = messages.iter().filter(|message| message.is_rewritten);
        self.rewritten.extend(rewritten.map(|message| (message.offset, message.text().to_owned())));
        self.asked.extend(messages);
    }

    pub fn note_message(&mut self, policy: Policy) {
        self.is_interrupted |= policy == Policy::Interrupt;
    }

    /// Resets the step limit, because a person approved or resumed the turn.
    pub fn renew_steps(&mut self) {
        self.allowed_steps = self.steps + limits::STEPS;
    }

    pub fn begin_call<'a>(&mut self, request: u64, doubted: impl Iterator<Item = &'a str>) {
        (self.call, self.has_overflowed, self.has_hosted_work) = (Some(request), false, false);
        self.repeats.clear_warnings();
        self.steps += 1;
        self.doubted = doubted.map(str::to_owned).collect();
        self.mistakes.clear();
    }

    pub fn take_asked(&mut self) -> impl Iterator<Item = HistoryEntry> {
        self.unanswered.drain(..).chain(self.asked.drain(..)).flat_map(|asked| asked.entries)
    }

    pub fn count_task(&mut self, task: &task::Finished) {
        if self.step.as_mut().is_some_and(|step| step.slot_of(task.call).is_some()) {
            self.steps = self.steps.saturating_add(task.steps);
            self.tokens = self.tokens.saturating_add(task.usage.total());
        }
    }

    /// Applies an event, and returns whether it is about a call of the open step. A step whose calls have all
    /// ended, or have gone to the background, joins the history. `call` is the call as it is after the event.
    pub fn follow_call(
        &mut self,
        offset: u64,
        event: &CallEvent,
        call: Option<&OpenCall>,
        history: &mut History,
    ) -> bool {
        if matches!(event, CallEvent::Decided(_)) {
            self.renew_steps();
        }
        if let Some(code) = &mut self.code
            && let CallEvent::Requested(ToolCall { origin, .. }) | CallEvent::Refused(Refused { origin, .. }) =
                event
            && let Origin::Code { step } = origin
        {
            code.forget_step(*step);
        }
        let is_mine =
            self.step.as_mut().and_then(|step| step.apply(offset, event, call, &mut self.repeats)).is_some();
        if let Some(step) = self.step.take_if(|step| step.slots.iter().all(|slot| slot.result.is_some())) {
            history.push(step.into_entry(|_| wording::NOT_RUN));
        }
        is_mine
    }
}

impl Step {
    /// Makes a step whose results together get about a quarter of the window, if the window is known.
    pub fn new(request: u64, reply: &Reply, window_tokens: Option<u32>) -> Self {
        let share = window_tokens.map_or(usize::MAX, |tokens| tokens as usize / reply.calls.len().max(1));
        let slots = reply.calls.iter().map(|call| CallSlot {
            call: Arc::new(call.clone()),
            id: None,
            result: None,
            files: Vec::new(),
        });
        Self {
            request,
            is_cut: reply.finish == Finish::Length,
            slots: slots.collect(),
            said: assistant_message(reply),
            result_bytes: share.clamp(MIN_RESULT_BYTES, MAX_RESULT_BYTES),
        }
    }

    pub fn is_requested(&self) -> bool {
        self.slots.iter().all(|slot| slot.id.is_some())
    }

    /// Makes the history entry for a step whose turn ended first. Every unfinished call gets a result that
    /// says so.
    pub fn cut_short(self, calls: &OpenCalls) -> HistoryEntry {
        self.into_entry(|id| match id.and_then(|id| calls.open.get(&id)) {
            Some(call) if call.may_be_under_way() => wording::LEFT_RUNNING,
            _ => wording::NOT_RUN,
        })
    }

    fn apply(
        &mut self,
        offset: u64,
        event: &CallEvent,
        call: Option<&OpenCall>,
        repeats: &mut Repeats,
    ) -> Option<()> {
        let result_bytes = self.result_bytes;
        let edited = call
            .filter(|call| call.is_edited)
            .map(|call| wording::of_edit(&call.request.arguments))
            .unwrap_or_default();
        match event {
            CallEvent::Requested(call) => self.slot_for(call.origin)?.id = Some(offset),
            CallEvent::Refused(refused) => {
                let slot = self.slot_for(refused.origin)?;
                repeats.note(&slot.call, &Outcome::Failed(refused.error.clone()));
                (slot.id, slot.result) = (Some(offset), Some(Err(wording::of_fault(&refused.error).into())));
            }
            CallEvent::Settled(settled) => {
                let slot = self.slot_of(settled.request)?;
                repeats.note(&slot.call, &settled.outcome);
                slot.result = Some(match &settled.outcome {
                    Outcome::Succeeded(result) => {
                        slot.files.clone_from(&result.files);
                        Ok(format!("{edited}{}", wording::of_result(result, offset, result_bytes)).into())
                    }
                    failure => Err(format!(
                        "{edited}{}",
                        crate::text::clipped(&wording::of_failure(failure), result_bytes)
                    )
                    .into()),
                });
            }
            _ => {}
        }
        if call.is_some_and(|call| call.request.handling.background && call.may_start()) {
            let id = event.call(offset);
            self.slot_of(id)?
                .result
                .get_or_insert_with(|| Ok(format!("{edited}{}", wording::of_background_call(id)).into()));
        }
        Some(())
    }

    fn slot_for(&mut self, origin: Origin) -> Option<&mut CallSlot> {
        match origin {
            Origin::Model { request, index } if request == self.request => self.slots.get_mut(index),
            _ => None,
        }
    }

    fn slot_of(&mut self, call: u64) -> Option<&mut CallSlot> {
        self.slots.iter_mut().find(|slot| slot.id == Some(call))
    }

    fn into_entry(self, unfinished: impl Fn(Option<u64>) -> &'static str) -> HistoryEntry {
        let exchanges = self.slots.into_iter().map(|CallSlot { call, id, result, files }| {
            let result = result.unwrap_or_else(|| Err(unfinished(id).into()));
            ToolExchange {
                call,
                files,
                is_error: result.is_err(),
                result: result.unwrap_or_else(|error| error),
            }
        });
        HistoryEntry::Assistant(AssistantMessage { exchanges: exchanges.collect(), ..self.said })
    }
}
