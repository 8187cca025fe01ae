//! A worker declares the agents and the tools that its code holds.

use axum::Json;
use everturn_agent_contract::Agents;
use everturn_base::Invalid;
use everturn_contracts::{
    agent::Agent,
    guard::Guard,
    limits::NAMED_TOOLS,
    sources::Sources,
    tool::{Kind, Tool},
};
use everturn_descriptor::{
    built_in,
    resource::{Context, Declared, Resource, Revised},
};
use everturn_tools_contract::Tools;
use everturn_workers_contract::protocol::check_version;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::http::{
    input::{At, Body, ProjectPath},
    problem::{Code, Problem, Result},
    store::Store,
};

#[derive(Deserialize, ToSchema)]
#[schema(as = WorkerDeclaration)]
pub(crate) struct Declaration {
    /// The version of the protocol that the worker speaks.
    #[serde(rename = "protocol")]
    _protocol: u32,
    #[serde(default)]
    agents: Vec<WorkerAgent>,
    #[serde(default)]
    tools: Vec<WorkerTool>,
}

/// An agent that is written as code. Its fields mean what any agent's do.
#[derive(Deserialize, ToSchema)]
struct WorkerAgent {
    name: String,
    /// The project's tools that its code may call.
    #[serde(default)]
    tools: Vec<String>,
    #[serde(default)]
    knowledge: Vec<String>,
    #[serde(default)]
    skills: Vec<String>,
    #[serde(default)]
    memory: bool,
    #[serde(default)]
    consolidate_memory: bool,
    #[serde(default)]
    handoffs: Vec<String>,
    #[serde(default)]
    guards: Vec<Guard>,
}

/// A function. Its fields mean what a tool's do.
#[derive(Deserialize, ToSchema)]
struct WorkerTool {
    name: String,
    description: Option<String>,
    #[schema(value_type = Option<Object>)]
    parameters: Option<Value>,
    #[serde(default)]
    repeatable: bool,
    approval: Option<bool>,
    #[schema(value_type = Option<Object>)]
    approval_when: Option<Value>,
    #[serde(default)]
    background: bool,
    #[serde(default)]
    show_result: bool,
    #[serde(default)]
    user_may_approve: bool,
    #[serde(default)]
    read_only: bool,
    approval_expiry_seconds: Option<u32>,
    timeout_seconds: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct WorkerDeclared {}

impl WorkerAgent {
    /// Returns its definition, with the settings of `before` that a worker does not declare.
    fn definition(&self, before: Agent) -> Agent {
        Agent {
            worker: true,
            tools: self.tools.clone(),
            knowledge: self.knowledge.clone(),
            skills: self.skills.clone(),
            memory: self.memory,
            consolidate_memory: self.consolidate_memory,
            handoffs: self.handoffs.clone(),
            guards: self.guards.clone(),
            ..before
        }
    }
}

/// Refuses a tool that would take the calls meant for a built-in one, whose description the worker is given.
fn check_hides_nothing(name: &str, agent: &Agent) -> std::result::Result<(), Invalid> {
    let sets = Sources::of(agent, &[], true).tool_sets();
    let mut implied = sets.iter().flat_map(|set| built_in::members(set));
    let Some(tool) = implied.find(|tool| agent.tools.iter().any(|named| named == tool)) else {
        return Ok(());
    };
    let reason =
        format!("names {tool}, which comes with the agent's knowledge, memory or skills; leave it out");
    Err(Invalid::new(format!("agents.{name}.tools"), reason))
}

impl WorkerTool {
    fn definition(self) -> (String, Tool) {
        let tool = Tool {
            description: self.description,
            parameters: self.parameters,
            repeatable: self.repeatable,
            // An SDK may say `false` for a tool that its user has given only a condition.
            approval: self.approval.filter(|always| *always || self.approval_when.is_none()),
            approval_when: self.approval_when,
            background: self.background,
            show_result: self.show_result,
            user_may_approve: self.user_may_approve,
            read_only: self.read_only,
            approval_expiry_seconds: self.approval_expiry_seconds,
            timeout_seconds: self.timeout_seconds,
            ..Tool::of_kind(Kind::Worker)
        };
        (self.name, tool)
    }
}

/// Checks a definition, and returns the one that it would replace. A worker may replace only what a worker declared.
async fn replaced<K: Declared>(
    context: &Context,
    name: &str,
    definition: &K::Definition,
    is_workers: fn(&K::Definition) -> bool,
) -> Result<Option<K::Definition>> {
    let noun = <K as Declared>::ABOUT.noun;
    let within = |invalid: Invalid| Invalid::new(format!("{noun}s.{name}.{}", invalid.field), invalid.reason);
    K::validate_name("name", name).and_then(|()| K::validate(definition)).map_err(within)?;
    match context.with_deadline(Revised::<K::Definition>::read(context, name)).await? {
        Some(other) if !is_workers(&other.definition) => {
            let detail = format!(
                "the {noun} {name} exists, and no worker declared it; delete it, or choose another name"
            );
            Err(Problem::new(Code::NAME_TAKEN, detail))
        }
        found => Ok(found.map(|found| found.definition)),
    }
}

/// Declare a worker's agents and tools
///
/// Only what differs gets a new revision. Nothing is stored unless all of them are valid.
#[utoipa::path(post, path = "/v1/projects/{project}/work/declare", operation_id = "declare_work",
    params(ProjectPath), request_body = Declaration, responses((status = 200, description = "They are declared", body = WorkerDeclared)))]
pub(crate) async fn post(store: Store, At(at): At<ProjectPath>, body: Body) -> Result<Json<WorkerDeclared>> {
    // Another version may have other fields, so its number is looked at first.
    body.parse_member("protocol")?.map_or(Ok(()), check_version)?;
    let Declaration { agents, tools, .. } = body.parse()?;
    if agents.len() + tools.len() > NAMED_TOOLS {
        return Err(
            Invalid::new("body", format!("may declare {NAMED_TOOLS} agents and tools at most")).into()
        );
    }
    let context = store.context(&at.project);
    let tools = Vec::from_iter(tools.into_iter().map(WorkerTool::definition));
    for (name, tool) in &tools {
        replaced::<Tools>(&context, name, tool, |tool| tool.kind == Kind::Worker).await?;
    }
    let mut checked = Vec::new();
    for declared in agents {
        let (name, agent) = (declared.name.clone(), declared.definition(Agent::default()));
        check_hides_nothing(&name, &agent)?;
        // Budgets are the operator's to set, so they outlive a deploy.
        let before = replaced::<Agents>(&context, &name, &agent, |agent| agent.worker).await?;
        checked.push((name, declared.definition(before.unwrap_or_default())));
    }
    for (name, tool) in tools {
        context.with_deadline(Tools::put(&context, &name, tool)).await?;
    }
    for (name, agent) in checked {
        context.with_deadline(Agents::put(&context, &name, agent)).await?;
    }
    Ok(Json(WorkerDeclared {}))
}
