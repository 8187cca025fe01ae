//! What stops an agent that would go on.

use everturn_contracts::{
    agent::Agent,
    conversation::{PauseReason, TurnsPaused, TurnsRefused},
};
use everturn_processor::Fault;

use super::Plan;
use crate::state::{Conversation, Run};

/// Tells the open turns of a person's pause.
pub(super) fn is_paused(state: &Conversation, plan: &mut Plan) -> bool {
    if state.is_paused {
        let untold = state.turns.0.iter().filter(|(_, open)| open.pause.is_none() && open.external.is_none());
        let turns: Vec<_> = untold.map(|(turn, _)| *turn).collect();
        if !turns.is_empty() {
            plan.emit(TurnsPaused { turns, reason: PauseReason::Paused });
        }
    }
    state.is_paused
}

/// At the limit the turn pauses, unless that would keep a message or another agent waiting: then it fails.
pub(super) fn has_steps_left(state: &Conversation, run: &Run, plan: &mut Plan) -> bool {
    if run.steps < run.allowed_steps {
        return true;
    }
    let turns = run.turns.clone();
    if state.queue.wants_an_answer() || state.tasks.steps_for(&turns).is_some() {
        let reason = format!("the turn made {} model calls and had not finished", run.steps);
        plan.emit(TurnsRefused { turns, error: Fault::new("step_limit", reason) });
    } else if state.turn_of(run).is_some_and(|open| open.pause.is_none()) {
        plan.emit(TurnsPaused { turns, reason: PauseReason::StepLimit });
    }
    false
}

pub(super) fn check_budgets(state: &Conversation, agent: &Agent) -> Result<(), Fault> {
    for (scope, used, budget) in [
        ("turn", state.run.as_ref().map_or(0, |run| run.tokens), agent.turn_token_budget),
        ("conversation", state.tokens, agent.conversation_token_budget),
    ] {
        if let Some(budget) = budget.filter(|budget| used >= *budget) {
            let reason = format!("the {scope} has used {used} tokens, and {scope}_token_budget is {budget}");
            return Err(Fault::new("token_budget_exceeded", reason));
        }
    }
    Ok(())
}
