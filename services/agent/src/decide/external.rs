//! The agent answers no turn of an app's, but sees to it that each one ends.

use everturn_contracts::external::{ATTEMPT, Cutoff};
use everturn_output::stored_text;
use everturn_processor::{Attempt, Failure, Performs, Recovery, Terms, patiently};

use super::Plan;
use crate::{Answerer, state::Conversation};

/// Says whether the plan now holds an event.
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

impl Performs<Cutoff> for Answerer {
    fn terms(&self, _: &Cutoff) -> Terms {
        Terms { recovery: Recovery::Repeat, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Cutoff>) -> Result<String, Failure> {
        let live = attempt.journal().stream(attempt.stream()).live(attempt.request.turn, ATTEMPT);
        patiently(|| stored_text(&live)).await
    }
}
