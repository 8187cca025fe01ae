//! Checks the tools that each project has declared.

use anyhow::Context;
use everturn_journal::Journal;
use everturn_tool_calls::{
    checkup::{ToolWarning, UNCHECKED, check_installation},
    warnings::{NOT_FOUND, UNAVAILABLE},
};
use reqwest::Method;

use super::{Finding, PATIENCE, Status};
use crate::fleet::Source;

const CHECK: &str = "tools";

pub(super) async fn examine(source: &Source) -> Vec<Finding> {
    let direct = async |journal: &Journal| Ok(check_installation(journal).await?);
    let asked = tokio::time::timeout(PATIENCE, source.ask(Method::GET, "checkup/tools", direct)).await;
    match asked.context("no answer came").flatten() {
        Ok(warnings) if warnings.is_empty() => {
            vec![Finding::ok(CHECK, "every tool that is named exists, and every MCP server answers")]
        }
        Ok(warnings) => warnings.into_iter().map(finding).collect(),
        Err(error) => {
            let action = "apply each project's file again, which checks its tools";
            vec![Finding::new(CHECK, Status::Unknown, format!("{error:#}"), action)]
        }
    }
}

fn finding(ToolWarning { project, definition, code, message }: ToolWarning) -> Finding {
    let (status, action) = match code.as_str() {
        NOT_FOUND => (Status::Warning, "declare the tool, or correct its name"),
        UNAVAILABLE => (Status::Warning, "start the server, or correct its address and its credentials"),
        UNCHECKED => (Status::Unknown, "start a worker of the domain tools"),
        _ => (Status::Warning, "correct the function on its server, or choose others with `functions`"),
    };
    Finding::new(CHECK, status, format!("{definition} in the project {project}: {message}"), action)
}
