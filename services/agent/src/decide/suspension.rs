//! Holds a conversation's work back while its project is suspended.

use everturn_sdk::is_suspended;

use super::Plan;
use crate::state::Conversation;

/// Returns whether the plan must end here. Attempts that are under way finish, and the turn then waits where it is.
pub(super) fn holds_back(state: &Conversation, plan: &mut Plan) -> bool {
    let has_work = state.run.is_some()
        || state.queue.next_batch().is_some()
        || state.context.compacting.is_some()
        || state.context.due_compaction(&state.history).is_some();
    if !has_work || !is_suspended(plan) {
        return false;
    }
    let call = state.run.as_ref().and_then(|run| run.call);
    for request in call.into_iter().chain(state.context.compacting.map(|(request, _)| request)) {
        plan.hold(request);
    }
    true
}
