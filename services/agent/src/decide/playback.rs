//! Answers the calls of a conversation whose tools are recorded, and requests the call that checks a trial.

use everturn_contracts::{
    calls::{Origin, Refused, ToolCall},
    recording::{self, CheckDue},
};
use everturn_sdk::Fault;
use everturn_tool_calls::{Asking, Caller, Toolbox, request_calls};

use super::{Plan, guards};
use crate::state::Conversation;

pub(super) fn answer_calls(state: &Conversation, plan: &mut Plan) {
    let Some(playback) = &state.playback else { return };
    for (id, call) in &state.calls.open {
        if call.may_start() && recording::is_played_back(&call.request.target) {
            plan.settle::<ToolCall>(*id, 0, playback.outcome(*id, &call.request));
        }
    }
}

/// The function judges, so its call is made as a guard's is. It really runs, so it must be marked as read-only.
pub(super) fn request_check(state: &Conversation, plan: &mut Plan) {
    let Some((subject, CheckDue { tool: name, facts })) =
        state.check.as_ref().filter(|(subject, _)| !plan.is_imported(*subject))
    else {
        return;
    };
    let Some(tools) = Toolbox::resolve(plan, &state.mounts, [name]) else { return };
    let Some(tools) = tools
        .is_listed(plan, &state.mounts, *subject, false)
        .then(|| tools.with_settings(plan, &state.mounts))
        .flatten()
    else {
        return;
    };
    let (offers, origin) = (tools.offers(&state.mounts), Origin::Guard { subject: *subject, index: 0 });
    let offer = offers.iter().find(|offer| offer.name == *name);
    if offer.is_some_and(|offer| {
        !offer.may_run_in_evaluation(offer.settings) || offer.tool.approval == Some(true)
    }) {
        let error = Fault::new(
            "not_read_only",
            format!("{name} must be marked `read_only`, and need no approval or account"),
        );
        return plan.emit(Refused { turns: Vec::new(), origin, tool: name.clone(), error });
    }
    let arguments = guards::arguments_for(offer, facts.decode().unwrap_or_default()).to_string();
    let only_reads = recording::Recording { run_read_only: true, ..Default::default() };
    let caller = Caller {
        turns: &[],
        principal: None,
        offers: &offers,
        doubted: &[],
        task_steps: Ok(0),
        guards: &[],
        background_room: None,
        recording: Some(&only_reads),
    };
    request_calls(plan, &caller, &[Asking { origin, name, arguments: Ok(&arguments), is_repeating: false }]);
}
