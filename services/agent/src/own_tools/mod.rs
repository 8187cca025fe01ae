//! The tools that the agent domain hosts itself, so that no turn waits for a domain that is not running.

mod memory;
mod search;
mod skills;

use everturn_agent_contract::{memory::tools, skills::READ as READ_SKILL};
use everturn_contracts::calls::{Target, ToolCall};
use everturn_sdk::{
    Failure, Nothing,
    host::{self, Reply, ToolAttempt, Tools},
};
use everturn_search_contract::tool::SEARCH;

use crate::runtime_tools::RuntimeTool;

pub(crate) struct OwnTools;

impl Tools for OwnTools {
    const NAME: &'static str = "agent-tools";

    type State = host::State;
    type Emits = Nothing;
    type Performs = (ToolCall,);

    fn domain(&self) -> &str {
        crate::DOMAIN
    }

    fn claims(&self, call: &ToolCall) -> bool {
        host::is_hosted_by(call, crate::DOMAIN) && RuntimeTool::of(&call.target).is_none()
    }

    async fn call(&self, attempt: &ToolAttempt<Self>) -> Result<Reply, Failure> {
        let name = match &attempt.request.target {
            Target::Function { tool, .. } => tool.name.as_str(),
            _ => "",
        };
        match name {
            tools::REMEMBER => memory::remember(attempt).await.map(Reply::from),
            tools::EDIT => memory::edit(attempt).await.map(Reply::from),
            tools::READ => memory::read(attempt).await.map(Reply::from),
            SEARCH => search::call(attempt).await.map(Reply::from),
            READ_SKILL => skills::call(attempt).await.map(Reply::from),
            _ => Err(Failure::permanent(
                "tool_not_found",
                format!("the agent domain has no function named {name}"),
            )),
        }
    }
}
