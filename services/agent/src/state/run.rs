//! The turns that are being answered, from their first model call to their last.

use std::sync::Arc;

use everturn_base::limits;
use everturn_contracts::{
    calls::{CallEvent, OpenCalls, Origin},
    client::Options,
    conversation::{ModelCall, Policy, Principal, Reply},
    model::{AskedCall, Finish},
    task,
};
use everturn_processor::Outcome;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Entry, History, history::said_in, queue::Waiting, words};
use crate::model::{Exchange, Said};

/// However small the window, the model sees this much of a result.
const FEWEST_RESULT_BYTES: usize = 512;
/// A task's answer is a result with no blob, and may be longer than an excerpt.
const MOST_RESULT_BYTES: usize = 4 * limits::EXCERPT_BYTES;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub turns: Vec<u64>,
    /// Its messages, until a model has taken them. Only then do they join the history.
    pub asked: Vec<Waiting>,
    pub agent: String,
    pub revision: u64,
    pub principal: Option<Principal>,
    pub response_schema: Option<Value>,
    pub options: Option<Arc<Options>>,
    /// The open model call.
    pub call: Option<u64>,
    /// The reply whose calls have not all ended.
    pub step: Option<Step>,
    /// Model calls so far, those of its tasks included.
    pub steps: u32,
    pub allowed_steps: u32,
    pub tokens: u64,
    /// The tools that were in doubt when the model was last asked.
    pub doubted: Vec<String>,
    /// How the open model call's replies have failed the response schema.
    pub mistakes: Vec<String>,
    pub has_overflowed: bool,
    pub is_interrupted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The model call that it came from.
    pub request: u64,
    /// The reply ran out of tokens, so its last call may not be whole.
    pub is_cut: bool,
    pub slots: Vec<Slot>,
    said: Said,
    result_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub call: Arc<AskedCall>,
    /// Set once it is requested or refused.
    pub id: Option<u64>,
    result: Option<Result<Arc<str>, Arc<str>>>,
}

impl Run {
    pub fn new(call: &ModelCall, asked: Vec<Waiting>, allowed_steps: u32) -> Option<Self> {
        let first = asked.first()?;
        Some(Self {
            turns: asked.iter().map(|asked| asked.offset).collect(),
            agent: call.agent.clone(),
            revision: call.revision,
            principal: first.principal.clone(),
            response_schema: first.response_schema.clone(),
            options: first.options.clone(),
            asked,
            call: None,
            step: None,
            steps: 0,
            allowed_steps,
            tokens: 0,
            doubted: Vec::new(),
            mistakes: Vec::new(),
            has_overflowed: false,
            is_interrupted: false,
        })
    }

    pub fn hear(&mut self, policy: Policy) {
        self.is_interrupted |= policy == Policy::Interrupt;
    }

    /// A person has had a say.
    pub fn renew_steps(&mut self) {
        self.allowed_steps = self.steps + limits::STEPS;
    }

    pub fn begin_call<'a>(&mut self, request: u64, doubted: impl Iterator<Item = &'a str>) {
        (self.call, self.has_overflowed) = (Some(request), false);
        self.steps += 1;
        self.doubted = doubted.map(str::to_owned).collect();
        self.mistakes.clear();
    }

    pub fn take_asked(&mut self) -> impl Iterator<Item = Entry> {
        self.asked.drain(..).flat_map(|asked| asked.entries)
    }

    pub fn count_task(&mut self, task: &task::Finished) {
        if self.step.as_mut().is_some_and(|step| step.slot_of(task.call).is_some()) {
            self.steps = self.steps.saturating_add(task.steps);
            self.tokens = self.tokens.saturating_add(task.usage.total());
        }
    }

    /// Says whether the event is about a call of the open step. A step that is whole joins the history.
    pub fn follow_call(&mut self, offset: u64, event: &CallEvent, history: &mut History) -> bool {
        if matches!(event, CallEvent::Decided(_)) {
            self.renew_steps();
        }
        let is_mine = self.step.as_mut().and_then(|step| step.apply(offset, event, history)).is_some();
        if let Some(step) = self.step.take_if(|step| step.slots.iter().all(|slot| slot.result.is_some())) {
            history.push(step.into_entry(|_| words::NOT_RUN));
        }
        is_mine
    }
}

impl Step {
    /// Its results together get about a quarter of a window that is known.
    pub fn new(request: u64, reply: &Reply, window_tokens: Option<u32>) -> Self {
        let share = window_tokens.map_or(usize::MAX, |tokens| tokens as usize / reply.calls.len().max(1));
        let slots =
            reply.calls.iter().map(|call| Slot { call: Arc::new(call.clone()), id: None, result: None });
        Self {
            request,
            is_cut: reply.finish == Finish::Length,
            slots: slots.collect(),
            said: said_in(reply),
            result_bytes: share.clamp(FEWEST_RESULT_BYTES, MOST_RESULT_BYTES),
        }
    }

    pub fn is_requested(&self) -> bool {
        self.slots.iter().all(|slot| slot.id.is_some())
    }

    /// Gives every call a result, though its turn has ended first.
    pub fn cut_short(self, calls: &OpenCalls) -> Entry {
        self.into_entry(|id| match id.and_then(|id| calls.open.get(&id)) {
            Some(call) if call.may_be_under_way() => words::LEFT_RUNNING,
            _ => words::NOT_RUN,
        })
    }

    fn apply(&mut self, offset: u64, event: &CallEvent, history: &mut History) -> Option<()> {
        let result_bytes = self.result_bytes;
        match event {
            CallEvent::Requested(call) => self.slot_for(call.origin)?.id = Some(offset),
            CallEvent::Refused(refused) => {
                let slot = self.slot_for(refused.origin)?;
                (slot.id, slot.result) = (Some(offset), Some(Err(words::of_fault(&refused.error).into())));
            }
            CallEvent::Settled(settled) => {
                self.slot_of(settled.request)?.result = Some(match &settled.outcome {
                    Outcome::Succeeded(result) => {
                        history.has_cut_results |= result.whole.is_some() || result.text.len() > result_bytes;
                        Ok(words::of_result(result, offset, result_bytes).into())
                    }
                    failure => Err(crate::text::clipped(&words::of_failure(failure), result_bytes)),
                });
            }
            _ => {}
        }
        Some(())
    }

    fn slot_for(&mut self, origin: Origin) -> Option<&mut Slot> {
        match origin {
            Origin::Model { request, index } if request == self.request => self.slots.get_mut(index),
            _ => None,
        }
    }

    fn slot_of(&mut self, call: u64) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| slot.id == Some(call))
    }

    fn into_entry(self, unfinished: impl Fn(Option<u64>) -> &'static str) -> Entry {
        let exchanges = self.slots.into_iter().map(|Slot { call, id, result }| {
            let result = result.unwrap_or_else(|| Err(unfinished(id).into()));
            Exchange { call, is_error: result.is_err(), result: result.unwrap_or_else(|error| error) }
        });
        Entry::Assistant(Said { exchanges: exchanges.collect(), ..self.said })
    }
}
