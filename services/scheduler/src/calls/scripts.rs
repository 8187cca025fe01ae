//! A scheduled script is an ordinary tool call, admitted like an agent's.

use everturn_contracts::{calls::Origin, mounts::Mounted, tool::Kind};
use everturn_scheduler_contract::schedule::ScriptDue;
use everturn_sdk::{Plan, host::ToolHost};
use everturn_tool_calls::{Asking, Caller, Toolbox, request_calls};
use serde_json::Value;

use super::{Calls, State};

/// The tool name under which a schedule's inline `source` is mounted.
const INLINE: &str = "scheduled_script";

pub(super) fn request(state: &State, plan: &mut Plan<ToolHost<Calls>>) {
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
        guards: &[],
        background_room: None,
        recording: None,
    };
    let arguments = Value::from(script.arguments.clone()).to_string();
    let asking = Asking {
        origin: Origin::Schedule { firing: *firing },
        name: &name,
        arguments: Ok(&arguments),
        is_repeating: false,
    };
    request_calls(plan, &caller, &[asking]);
}
