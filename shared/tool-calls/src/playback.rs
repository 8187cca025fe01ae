//! Keeps the calls of a conversation whose tools are recorded from reaching any tool.

use everturn_contracts::{
    calls::{Handling, Target, ToolCall},
    question::ASK_USER,
    recording::{self, Recording},
};
use everturn_descriptor::built_in;

/// The built-in tools that only read what Everturn itself holds.
const OWN_READS: [&str; 3] = ["search", "read_skill", "read_memory"];

/// Returns whether a call changes nothing outside its conversation, and reads nothing outside it.
pub fn acts_only_on_conversation(target: &Target) -> bool {
    match target {
        Target::ReadResult => true,
        Target::Function { domain, tool } if domain == "agent" && !recording::is_played_back(target) => {
            !built_in::is_implied(&tool.name) || tool.name == everturn_contracts::work::TAKE_MESSAGES
        }
        _ => false,
    }
}

/// Addresses a call to the recording, unless it is one of those that may really be made. No such call waits for a person.
pub(crate) fn play_back(call: ToolCall, is_read_only: bool, recording: &Recording) -> ToolCall {
    let is_own_read = matches!(&call.target, Target::Function { domain, tool } if domain == "agent" && OWN_READS.contains(&tool.name.as_str()));
    let may_run = is_own_read || (recording.run_read_only && is_read_only && call.approval.is_none());
    let is_made = if recording.has_answer(&call.tool, &call.arguments) {
        call.tool != ASK_USER && acts_only_on_conversation(&call.target)
    } else {
        may_run || acts_only_on_conversation(&call.target)
    };
    ToolCall {
        target: if is_made { call.target } else { recording::target() },
        repeatable: true,
        approval: None,
        handling: Handling { background: false, ..call.handling },
        ..call
    }
}
