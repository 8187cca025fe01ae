//! Describes the tool with which a model hands its conversation to another agent.

use everturn_contracts::handoff::TOOL_PREFIX;
use serde_json::{Value, json};

use crate::callable_name;

pub fn tool_name(successor: &str) -> String {
    callable_name(format!("{TOOL_PREFIX}{successor}"))
}

pub fn description(successor: &str) -> String {
    format!(
        "Hands this conversation to the agent {successor:?}, who sees all of it and answers from then on."
    )
}

pub fn parameters() -> Value {
    let reason = json!({"type": "string", "description": "What that agent should know"});
    json!({"type": "object", "properties": {"reason": reason}})
}
