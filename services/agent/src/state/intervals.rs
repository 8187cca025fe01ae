//! The parts of a conversation that no process sees from beginning to end, and that get their spans afterwards.

use std::collections::BTreeMap;

use everturn_contracts::{
    approval::Verdict,
    calls::{APPROVAL_EXPIRED, CallEvent, Gate, OpenCalls, Target},
    conversation::ConversationEvent,
    model::{ModelName, Usage},
    turns::{Status, Turn},
    work::{self, StepKind, WorkEvent},
};
use everturn_sdk::{Outcome, Recorded, Timestamp};
use serde::{Deserialize, Serialize};

use super::{OpenHostedCall, Run};
use crate::runtime_tools::RuntimeTool;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intervals {
    /// For each call that waits for a person, the offset at which it began to, and its tool.
    approvals: BTreeMap<u64, (u64, String)>,
    /// The open `model` steps of an agent's code, by their offsets.
    steps: BTreeMap<u64, ModelStep>,
    /// What the last event has ended.
    pub ended: Vec<Ended>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ModelStep {
    pub model: Option<ModelName>,
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EndedTurn {
    pub id: u64,
    /// The turn with which it was answered together, and in whose trace the work lies.
    pub answered_with: Option<u64>,
    pub status: Status,
    pub error: Option<String>,
    pub agent: Option<(String, u64)>,
    pub model: Option<String>,
    pub usage: Option<Usage>,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ended {
    Turn(EndedTurn),
    Approval {
        call: u64,
        began: u64,
        tool: String,
        outcome: String,
    },
    /// A call that no attempt of a domain has carried out, so that it has no span yet.
    Call {
        id: u64,
        tool: String,
        is_task: bool,
        error: Option<String>,
    },
    Step {
        id: u64,
        step: ModelStep,
        error: Option<String>,
    },
}

impl Intervals {
    /// Notes what an event ends. `calls` and `hosted` are as they were before it.
    pub fn before(
        &mut self,
        recorded: &Recorded<ConversationEvent>,
        turns: &[(u64, Turn)],
        calls: &OpenCalls,
        hosted: &BTreeMap<u64, OpenHostedCall>,
    ) {
        self.ended.clear();
        match &recorded.event {
            // Such a message can end only its own turn, which is context that nobody answers.
            ConversationEvent::Message(_) => return,
            ConversationEvent::Call(CallEvent::Settled(settled)) => {
                let id = settled.request;
                if let Some(call) = calls.open.get(&id).filter(|call| has_no_host(&call.request.target)) {
                    let (tool, error) = (call.request.tool.clone(), error_of(&settled.outcome));
                    self.ended.push(Ended::Call { id, tool, is_task: call.is_task(), error });
                }
            }
            ConversationEvent::HostedSettled(settled) if let Some(call) = hosted.get(&settled.request) => {
                let (tool, error) = (call.tool.clone(), error_of(&settled.outcome));
                self.ended.push(Ended::Call { id: settled.request, tool, is_task: false, error });
            }
            ConversationEvent::Work(WorkEvent::StepBegun(step)) if step.kind == StepKind::Model => {
                self.steps.insert(recorded.offset, ModelStep::default());
            }
            ConversationEvent::Spent(spent) if let Some(step) = self.steps.get_mut(&spent.request) => {
                step.model = Some(spent.model.clone());
                *step.usage.get_or_insert_default() += spent.usage;
            }
            ConversationEvent::Work(WorkEvent::StepFinished(finished)) => {
                if let Some(step) = self.steps.remove(&finished.step) {
                    self.ended.push(Ended::Step {
                        id: finished.step,
                        step,
                        error: error_of(&finished.outcome),
                    });
                }
            }
            _ => {}
        }
        for (id, turn) in turns {
            let answered_with = Some(turns[0].0).filter(|first| first != id && turn.agent.is_some());
            self.ended.push(Ended::Turn(EndedTurn {
                id: *id,
                answered_with,
                status: turn.status,
                error: turn.error.as_ref().map(|error| error.code.clone()),
                agent: turn.agent.clone().zip(turn.revision),
                model: turn.model.clone(),
                usage: turn.usage.filter(|_| answered_with.is_none()),
                created_at: turn.created_at,
            }));
        }
    }

    /// Notes the waits for a person that an event has begun or ended. `calls` and `run` are as they are after it.
    pub fn after(&mut self, recorded: &Recorded<ConversationEvent>, calls: &OpenCalls, run: Option<&Run>) {
        let waiting = |id: &u64| {
            calls.open.get(id).filter(|call| matches!(call.gate, Gate::Pending { .. }) && !call.is_abandoned)
        };
        if let ConversationEvent::Call(event) = &recorded.event
            && let id = event.call(recorded.offset)
            && let Some(call) = waiting(&id)
        {
            self.approvals.entry(id).or_insert_with(|| (recorded.offset, call.request.tool.clone()));
        }
        for (call, (began, tool)) in self.approvals.extract_if(.., |id, _| waiting(id).is_none()) {
            let outcome = match &recorded.event {
                ConversationEvent::Call(CallEvent::Decided(decided)) => match decided.verdict {
                    Verdict::Approve => "approved",
                    Verdict::Reject => "rejected",
                },
                ConversationEvent::Call(CallEvent::Settled(settled))
                    if error_of(&settled.outcome).is_some_and(|code| code == APPROVAL_EXPIRED) =>
                {
                    "expired"
                }
                _ => "cancelled",
            };
            self.ended.push(Ended::Approval { call, began, tool, outcome: outcome.to_owned() });
        }
        // A step whose lease ended never finishes.
        let run = run.and_then(|run| run.code.as_ref()).map(|code| code.id);
        self.steps.retain(|step, _| run.is_some_and(|run| *step > run));
    }
}

fn has_no_host(target: &Target) -> bool {
    match target {
        Target::Agent { .. } | Target::Step => true,
        Target::Function { domain, .. } if domain == work::DOMAIN => true,
        target => RuntimeTool::of(target).is_some(),
    }
}

fn error_of<T>(outcome: &Outcome<T>) -> Option<String> {
    everturn_contracts::turns::TurnError::of(outcome).map(|error| error.code)
}
