//! Describes the built-in tools that an agent's code can offer to its model.

use everturn_contracts::{agent::Agent, question::ASK_USER};
use everturn_descriptor::built_in;
use everturn_tool_calls::handoffs;

use crate::protocol::{Granted, GrantedTool};

pub(crate) fn of_sets(names: &[String]) -> Vec<GrantedTool> {
    let sets = built_in::sets().filter(|set| names.iter().any(|name| name == set.name));
    let tools = sets.flat_map(|set| set.functions).map(|function| GrantedTool {
        name: function.name.to_owned(),
        description: function.description.to_owned(),
        parameters: (function.parameters)(),
    });
    tools.collect()
}

/// Adds `ask_user` if the agent names it, and a tool for each of its handoffs.
pub(crate) fn add_those_of(agent: &Agent, granted: &mut Granted) {
    if agent.tools.iter().any(|tool| tool == ASK_USER) {
        granted.sources.tools.extend(of_sets(&[ASK_USER.to_owned()]));
    }
    for successor in &agent.handoffs {
        let name = handoffs::tool_name(successor);
        granted.handoffs.insert(successor.clone(), name.clone());
        granted.sources.tools.push(GrantedTool {
            name,
            description: handoffs::description(successor),
            parameters: handoffs::parameters(),
        });
    }
}
