//! A scheduled script is an ordinary tool call, admitted like an agent's.

use everturn_capabilities::{Asking, Caller, Toolbox, request_calls};
use everturn_contracts::{calls::Origin, mounts::Mounted, schedule::ScriptDue, tool::Kind};
use everturn_processor::Plan;
use serde_json::Value;

use super::{Calls, State};

/// What an inline `source` is mounted as.
const INLINE: &str = "scheduled_script";

pub(super) fn request(state: &State, plan: &mut Plan<Calls>) {
    let next = state.due.iter().find(|(firing, _)| !plan.is_imported(**firing));
    let Some((firing, ScriptDue { script, principal })) = next else { return };
    let name = script.tool.clone().unwrap_or_else(|| INLINE.to_owned());
    plan.caused_by(*firing);
    let mounted = state.mounts.tools.get(&name).map(|(_, tool)| tool);
    if let Some(tool) = script.inline().filter(|inline| mounted != Some(inline)) {
        return plan.emit(Mounted { name, tool });
    }
    let Some(mut tools) = Toolbox::resolve(plan, &state.mounts, [&name]) else { return };
    tools.0.retain(|(_, tool)| tool.kind == Kind::Script);
    let caller = Caller {
        turns: &[],
        principal: principal.as_ref(),
        offers: &tools.offers(&state.mounts),
        doubted: &Vec::from_iter(state.host.calls.doubted()),
        task_steps: Ok(0),
    };
    let arguments = Value::from(script.arguments.clone()).to_string();
    let asking =
        Asking { origin: Origin::Schedule { firing: *firing }, name: &name, arguments: Ok(&arguments) };
    request_calls(plan, &caller, &[asking]);
}
