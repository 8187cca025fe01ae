//! Chooses the tools that a model call is given.

use everturn_contracts::agent::Agent;
use everturn_contracts::limits;
use everturn_sdk::{Fault, StreamId};
use everturn_tool_calls::{Toolbox, most_direct};

use super::Plan;
use crate::{
    runtime_tools::add_handoffs,
    state::{BYTES_PER_TOKEN, Conversation},
};

/// Returns the agent's tools as they are now. `None` means that the plan must end here.
pub(super) fn resolve(state: &Conversation, agent: &Agent, turn: u64, plan: &mut Plan) -> Option<Toolbox> {
    let names = state.tool_names(agent, &state.sources_for(plan.stream(), agent));
    let mut tools = Toolbox::resolve(plan, &state.mounts, &names)?;
    add_handoffs(&mut tools, agent);
    // Servers are asked again only before a turn's first request, so that all its requests list the same functions.
    if !tools.is_listed(plan, &state.mounts, turn, state.run.is_none() && state.playback.is_none()) {
        return None;
    }
    // Calls look up their own settings, so only a request to the model needs the others.
    let is_calling = state.run.as_ref().is_some_and(|run| run.step.is_some());
    if is_calling { Some(tools) } else { tools.with_settings(plan, &state.mounts) }
}

/// Returns the problems with the tools. The turn shows each warning, and the model is told of those with the
/// code `tool_unavailable`.
pub(super) fn warnings(state: &Conversation, tools: &Toolbox) -> Vec<Fault> {
    tools.warnings(&state.mounts)
}

/// Says why an agent that has memory cannot use it here, if it cannot.
pub(super) fn memory_warning(state: &Conversation, agent: &Agent, conversation: &StreamId) -> Option<Fault> {
    let cause = if !agent.memory || state.privacy.owner(conversation).is_some() {
        return None;
    } else if state.tasks.own.is_some() {
        "this task comes from a conversation that is not one person's"
    } else if conversation.channel().is_some() {
        "others may read this thread. Only a direct message has memory"
    } else {
        "this conversation is not one person's. Its messages must name one `principal`, and it must not be shared"
    };
    Some(Fault::new("memory_unavailable", format!("The agent's memory is not used, because {cause}.")))
}

/// Estimates what the instructions and the tools take in every request.
pub(super) fn fixed_tokens(state: &Conversation, agent: &Agent, tools: &Toolbox) -> u64 {
    let offers = tools.offers(&state.mounts);
    let functions = most_direct(&offers, limits::TOOLS)
        .into_iter()
        .map(|offer| offer.description().len() + offer.parameters().to_string().len());
    let of_servers = tools.instructions(&state.mounts);
    let instructions =
        agent.instructions.iter().chain(&state.trusted.instructions).chain(&of_servers).map(String::len);
    (functions.chain(instructions).sum::<usize>() / BYTES_PER_TOKEN) as u64
}
