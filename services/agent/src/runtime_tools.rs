//! The calls that the agent's main processor answers itself, because they act on the conversation.

use everturn_contracts::{
    agent::Agent,
    calls::Target,
    guard::REVIEW,
    handoff::TOOL_PREFIX,
    question::ASK_USER,
    recording,
    tool::{Kind, Tool, ToolRef},
    work::TAKE_MESSAGES,
};
use everturn_descriptor::built_in;
use everturn_tool_calls::{Toolbox, finder, handoffs};

use crate::DOMAIN;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RuntimeTool {
    FindTools,
    Ask,
    Handoff,
    Review,
    TakeMessages,
    /// Any tool, in a conversation whose tools are recorded.
    Recorded,
}

impl RuntimeTool {
    pub fn of(target: &Target) -> Option<Self> {
        match target {
            _ if recording::is_played_back(target) => Some(Self::Recorded),
            Target::Function { domain, tool } if domain == DOMAIN => match tool.name.as_str() {
                ASK_USER => Some(Self::Ask),
                REVIEW => Some(Self::Review),
                TAKE_MESSAGES => Some(Self::TakeMessages),
                name if name.starts_with(TOOL_PREFIX) => Some(Self::Handoff),
                _ => finder::is_search(target).then_some(Self::FindTools),
            },
            _ => None,
        }
    }
}

pub(crate) fn built_in_ref(name: &str) -> ToolRef {
    ToolRef { name: name.to_owned(), revision: built_in::REVISION, is_mounted: false }
}

/// Gives a toolbox the tools for an agent's handoffs. A declaration under such a name may only change the settings, so
/// that a handoff grants no other tool.
pub(crate) fn add_handoffs(tools: &mut Toolbox, agent: &Agent) {
    for successor in &agent.handoffs {
        let name = handoffs::tool_name(successor);
        let declared = tools.0.extract_if(.., |(source, _)| source.name == name).last();
        let (source, mut tool) =
            declared.filter(|(_, tool)| tool.domain.as_deref() == Some(DOMAIN)).unwrap_or_else(|| {
                (
                    built_in_ref(&name),
                    Tool { domain: Some(DOMAIN.to_owned()), ..Tool::of_kind(Kind::Function) },
                )
            });
        tool.description.get_or_insert_with(|| handoffs::description(successor));
        tool.parameters.get_or_insert_with(handoffs::parameters);
        (tool.repeatable, tool.background) = (true, false);
        tools.0.push((source, tool));
    }
}
