//! The limits that stop a turn: pauses, the step limit and token budgets.

use everturn_agent_contract::limits;
use everturn_contracts::{
    agent::Agent,
    conversation::{PauseReason, TurnsPaused, TurnsRefused},
};
use everturn_sdk::Fault;

use super::Plan;
use crate::state::{Conversation, OUTPUT_LIMIT, Run};

/// Returns whether a person has paused the conversation, and marks its open turns as paused if so.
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

/// Returns whether the turn may call the model again. At the step limit the turn pauses, or fails if a pause
/// would keep a message or another agent waiting.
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

/// Fails a turn whose replies keep being cut off, because a call that does not fit the output limit will not
/// fit the next time either.
pub(super) fn check_cut_replies(state: &Conversation) -> Result<(), Fault> {
    match &state.run {
        Some(run) if run.cut_replies >= limits::CUT_REPLIES => {
            let reason = format!(
                "{} replies in a row reached the output limit within a call; raise `max_output_tokens`",
                run.cut_replies
            );
            Err(Fault::new(OUTPUT_LIMIT, reason))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_budgets(state: &Conversation, agent: &Agent) -> Result<(), Fault> {
    for (scope, used, budget) in [
        ("turn", state.run.as_ref().map_or(0, |run| run.tokens), agent.turn_token_budget),
        ("conversation", state.spending.total().total(), agent.conversation_token_budget),
    ] {
        if let Some(budget) = budget.filter(|budget| used >= *budget) {
            let reason = format!("the {scope} has used {used} tokens, and {scope}_token_budget is {budget}");
            return Err(Fault::new("token_budget_exceeded", reason));
        }
    }
    Ok(())
}
