//! Makes sure that each external turn ends. An app answers such a turn, and the agent does not.

use everturn_contracts::external::{ATTEMPT, Cutoff};

use everturn_sdk::{Attempt, Failure, Performs, Recovery, Terms};

use super::Plan;
use crate::{AgentProcessor, state::Conversation};

/// Returns whether it added an event to the plan.
pub(super) fn cut_off(state: &Conversation, plan: &mut Plan) -> bool {
    for (turn, open) in &state.turns.0 {
        if let Some(external) = open.external.as_ref().filter(|external| external.cutoff.is_none())
            && (open.is_cancelled() || plan.is_due(external.silent_at()))
        {
            plan.caused_by(*turn);
            plan.start(Cutoff { turn: *turn });
            return true;
        }
    }
    false
}

impl Performs<Cutoff> for AgentProcessor {
    fn terms(&self, _: &Cutoff) -> Terms {
        Terms { recovery: Recovery::Repeat, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Cutoff>) -> Result<String, Failure> {
        attempt.own_stream().streamed_text(attempt.request.turn, ATTEMPT).await
    }
}
