//! When to call the model.

use std::sync::Arc;

use everturn_contracts::{
    DEFAULT,
    agent::Agent,
    conversation::{self, Created, ModelCall, TurnsRefused},
    model::ModelName,
};
use everturn_processor::{Event, Fault, Lookup, Plan, Processor, Streams, events};

use crate::{Conversation, conversation::Addressee, model::Models, pauses::Pauses};

pub(crate) struct Answerer {
    pub default_model: ModelName,
    pub models: Arc<dyn Models>,
    pub pauses: Pauses,
}

events! {
    pub(crate) enum Emitted { ModelCall(ModelCall), Refused(TurnsRefused) }
}

impl Processor for Answerer {
    const NAME: &'static str = "agent";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const BIRTH: Option<&'static str> = Some(Created::TYPE);

    type State = Conversation;
    type Emits = Emitted;
    type Performs = (ModelCall,);

    fn reconcile(&self, state: &Conversation, plan: &mut Plan<Self>) {
        if let Some(call) = &state.call {
            if call.is_cancelled {
                plan.cancel(call.request);
            }
            return;
        }
        let Some(batch) = state.next_batch().filter(|batch| plan.is_due(batch.ready_at)) else { return };
        let (turns, Addressee { agent: name, pinned }) = (batch.turns, batch.addressee);
        plan.caused_by(turns[0]);

        let undeclared = Agent::default();
        let (revision, agent) = match (plan.definition::<Agent>(name, None), *pinned) {
            (Lookup::Pending, _) => return,
            (_, Some(0)) if name == DEFAULT => (0, &undeclared),
            (Lookup::Found(latest), None) => (latest.number, &latest.definition),
            (Lookup::Missing, None) if name == DEFAULT => (0, &undeclared),
            (Lookup::Found(_), Some(number)) => match plan.definition::<Agent>(name, Some(number)) {
                Lookup::Pending => return,
                Lookup::Found(pinned) => (number, &pinned.definition),
                Lookup::Missing => {
                    return refuse(plan, turns, format!("the agent {name} has no revision {number}"));
                }
            },
            (Lookup::Missing, _) => return refuse(plan, turns, format!("there is no agent named {name}")),
        };
        let model = agent.model.as_ref().unwrap_or(&self.default_model);
        plan.start(ModelCall {
            turns,
            agent: name.clone(),
            revision,
            models: [model].into_iter().chain(&agent.fallback_models).cloned().collect(),
            deadline_seconds: agent.deadline().as_secs(),
        });
    }
}

fn refuse(plan: &mut Plan<Answerer>, turns: Vec<u64>, reason: String) {
    plan.emit(TurnsRefused { turns, error: Fault::new("agent_not_found", reason) });
}
