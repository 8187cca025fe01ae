//! Finds mistakes in declarations before a turn meets them, such as names of no tool and servers that are down.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::Definition;
use everturn_contracts::{
    agent::Agent,
    tool::{Tool, ToolRef},
};
use everturn_descriptor::names::{all_names, all_projects};
use everturn_journal::{Journal, Result, Revision};
use everturn_processor::Fault;
use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Toolbox,
    server_report::{self, Question, ServerReport, ServerStatus},
    toolbox::entry,
    warnings::Known,
};

/// The code of the warning that an MCP server could not be checked.
pub const UNCHECKED: &str = "tool_unchecked";

const READ_TOGETHER: usize = 64;
const SERVERS_TOGETHER: usize = 16;

/// A warning about one declaration.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ToolWarning {
    pub project: String,
    /// The definition that the warning is about, such as `agents/support` or `tools/docs`.
    pub definition: String,
    pub code: String,
    pub message: String,
}

/// Checks declarations of one project. It reads each tool, and tries each server, only once.
pub struct Checker<'a> {
    journal: &'a Journal,
    project: &'a str,
    tools: BTreeMap<String, Option<(ToolRef, Tool)>>,
    reports: BTreeMap<String, ServerReport>,
}

impl<'a> Checker<'a> {
    pub fn new(journal: &'a Journal, project: &'a str) -> Self {
        Self { journal, project, tools: BTreeMap::new(), reports: BTreeMap::new() }
    }

    /// Takes this tool in place of the project's tool of that name, as a conversation's mount does.
    pub fn assume(&mut self, name: &str, tool: &Tool) {
        self.tools.insert(name.to_owned(), Some(entry(name, 0, true, tool.clone())));
    }

    /// Checks a tool, and the tools that it may call if it is a script.
    pub async fn tool(&mut self, name: &str, tool: &Tool) -> Result<Vec<Fault>> {
        self.assume(name, tool);
        self.names(&[&[name.to_owned()], &tool.capabilities[..]].concat()).await
    }

    /// Checks the tools that an agent or a script names.
    pub async fn names(&mut self, names: &[String]) -> Result<Vec<Fault>> {
        let toolbox = self.resolve(names).await?;
        self.try_servers(&toolbox).await;
        let report = |server: &ToolRef| self.reports.get(&server.name);
        let cause =
            |report: &ServerReport| report.error.as_ref().map(|it| it.message.clone()).unwrap_or_default();
        let mut warnings = toolbox.warnings_by(|server| match report(server) {
            Some(ServerReport { status: ServerStatus::Up, functions, left_out, .. }) => {
                Known::Functions(functions.iter().map(|function| function.name.clone()).collect(), left_out)
            }
            Some(report) if report.status == ServerStatus::Down => Known::Unavailable(cause(report)),
            _ => Known::Nothing,
        });
        for (server, tool) in toolbox.servers() {
            if let Some(report) = report(server).filter(|report| report.status == ServerStatus::Unknown) {
                let message = format!(
                    "The {} {} could not be tried: {}",
                    tool.server_noun(),
                    server.name,
                    cause(report)
                );
                warnings.push(Fault::new(UNCHECKED, message));
            }
        }
        Ok(warnings)
    }

    /// Resolves names to tools. A name can lead to further names, so it repeats the look-up until nothing is left to
    /// read.
    async fn resolve(&mut self, names: &[String]) -> Result<Toolbox> {
        loop {
            let mut unread = BTreeSet::new();
            let toolbox = Toolbox::look_up(&Vec::from_iter(names), |name| {
                let known = self.tools.get(name);
                unread.extend(known.is_none().then(|| name.to_owned()));
                known?.clone()
            });
            if unread.is_empty() {
                return Ok(toolbox);
            }
            let unread = Vec::from_iter(unread);
            for (name, found) in unread.iter().zip(latest::<Tool>(self.journal, self.project, &unread).await?)
            {
                let found = found.map(|latest| entry(name, latest.number, false, latest.definition));
                self.tools.insert(name.clone(), found);
            }
        }
    }

    async fn try_servers(&mut self, toolbox: &Toolbox) {
        let mut questions = Vec::new();
        // A server that needs a user's account answers nobody else.
        let servers = toolbox.servers().filter(|(_, tool)| !tool.lists_for_each_user());
        for (server, tool) in servers.filter(|(server, _)| !self.reports.contains_key(&server.name)) {
            questions.push(Question {
                project: self.project.to_owned(),
                name: server.name.clone(),
                tool: tool.clone(),
            });
        }
        for some in questions.chunks(SERVERS_TOGETHER) {
            let asking: Vec<_> =
                some.iter().map(|question| server_report::ask(self.journal, question)).collect();
            let reports = join_all(asking).await;
            self.reports.extend(some.iter().map(|question| question.name.clone()).zip(reports));
        }
    }
}

/// Checks every agent and every tool of every project.
pub async fn check_installation(journal: &Journal) -> Result<Vec<ToolWarning>> {
    let mut warnings = Vec::new();
    for project in &all_projects(journal).await? {
        warnings.extend(check_project(journal, project).await?);
    }
    Ok(warnings)
}

async fn check_project(journal: &Journal, project: &str) -> Result<Vec<ToolWarning>> {
    let (mut checker, mut found) = (Checker::new(journal, project), Vec::new());
    let tools = checker.resolve(&all_names::<Tool>(journal, project).await?).await?;
    // All servers are tried together, so that several silent ones cost one wait.
    checker.try_servers(&tools).await;
    for (source, tool) in &tools.0 {
        found.push((format!("tools/{}", source.name), checker.tool(&source.name, tool).await?));
    }
    let names = all_names::<Agent>(journal, project).await?;
    for (name, agent) in names.iter().zip(latest::<Agent>(journal, project, &names).await?) {
        let tools = agent.map(|agent| agent.definition.tools).unwrap_or_default();
        found.push((format!("agents/{name}"), checker.names(&tools).await?));
    }
    let mut warnings = Vec::new();
    for (definition, faults) in found {
        for Fault { code, message } in faults {
            warnings.push(ToolWarning {
                project: project.to_owned(),
                definition: definition.clone(),
                code,
                message,
            });
        }
    }
    Ok(warnings)
}

async fn latest<D: Definition>(
    journal: &Journal,
    project: &str,
    names: &[String],
) -> Result<Vec<Option<Revision<D>>>> {
    let mut found = Vec::new();
    for some in names.chunks(READ_TOGETHER) {
        let reads: Vec<_> = some.iter().map(|name| read_latest::<D>(journal, project, name)).collect();
        found.extend(try_join_all(reads).await?);
    }
    Ok(found)
}

async fn read_latest<D: Definition>(
    journal: &Journal,
    project: &str,
    name: &str,
) -> Result<Option<Revision<D>>> {
    let stream = journal.definition::<D>(project, name)?;
    stream.refresh().await?;
    stream.latest_revision().await
}
