//! Decides how to make room when the history does not fit the model. No other code acts on that.

use std::time::Duration;

use everturn_agent_contract::limits;
use everturn_contracts::{
    context::{EXHAUSTED, Restarted},
    conversation::TurnsRefused,
};
use everturn_sdk::Fault;

use super::Plan;
use crate::state::Conversation;

const COOLDOWN: Duration = Duration::from_secs(2);
/// The last attempt keeps only this much, which any usable model has room for.
const LAST_RESORT_BYTES: usize = 1024;

/// Returns whether the model may be called. If not, the plan holds the next attempt to make room, or waits
/// for it.
pub(super) fn has_room(state: &Conversation, plan: &mut Plan) -> bool {
    let Some(exhausted) = state.context.latch.0.as_ref().filter(|exhausted| !exhausted.is_on_trial) else {
        return true;
    };
    if exhausted.attempts >= limits::RECOVERY_ATTEMPTS {
        // The next message is still tried: this turn's own may have been the cause.
        let Some(run) = state.run.as_ref().filter(|run| run.has_overflowed) else { return true };
        let reason = format!(
            "the conversation does not fit the model after {} attempts to shorten it",
            exhausted.attempts
        );
        plan.emit(TurnsRefused { turns: run.turns.clone(), error: Fault::new(EXHAUSTED, reason) });
        return false;
    }
    let is_tool_running = state
        .calls
        .open
        .values()
        .any(|call| call.may_have_acted && !call.is_deferred && !call.request.handling.background);
    let has_cooled_down = exhausted.last_attempt_at.is_none_or(|last| plan.is_due(last + COOLDOWN));
    if has_cooled_down && !is_tool_running && state.context.compacting.is_none() {
        match state.history.cut_for_recovery().filter(|_| exhausted.attempts == 0) {
            Some(keep_from) => plan.start(state.context.compaction(&state.history, keep_from, true)),
            None if exhausted.attempts + 1 == limits::RECOVERY_ATTEMPTS => {
                plan.emit(Restarted { keep_bytes: LAST_RESORT_BYTES })
            }
            None => plan.emit(Restarted {
                keep_bytes: (state.history.bytes() / 4).min(state.context.window() as usize),
            }),
        }
    }
    false
}
