//! A project's agents, as users declare them.

use everturn_base::{Invalid, obligation::Fault};
use everturn_contracts::{DEFAULT, agent::Agent};
use everturn_descriptor::{
    api::{Code, Result},
    resource::{About, Context, Declared, Operation, Revised},
};
use everturn_journal::{Journal, Stream};
use everturn_tool_calls::{checkup::Checker, schema};
use everturn_tools_contract::{declared_by_worker, warnings_in_time};
use everturn_workspace_contract::workspace::{folder, mount_point};

use crate::{providers::references, skills};

/// The kind of resource whose definitions are agents.
pub struct Agents;

impl Declared for Agents {
    const ABOUT: About = About {
        order: 50,
        not_found: Code::AGENT_NOT_FOUND,
        ..About::new("agents", "agent", "Who answers, with which model and which tools.")
    };
    type Definition = Agent;

    fn validate(agent: &Agent) -> std::result::Result<(), Invalid> {
        schema::check_agent(agent)?;
        for (field, folders) in [("knowledge", &agent.knowledge), ("skills", &agent.skills)] {
            for (index, name) in folders.iter().enumerate() {
                mount_point(name)
                    .map_err(|invalid| Invalid::new(format!("{field}[{index}]"), invalid.reason))?;
            }
        }
        Ok(())
    }

    fn actions() -> Vec<Operation> {
        crate::drafts::operations()
    }

    fn undeclared(name: &str) -> Option<Agent> {
        (name == DEFAULT).then(Agent::default)
    }

    async fn admit(stream: &Stream, agent: &Agent) -> Result<()> {
        if !agent.worker
            && stream.revision_to_replace::<Agent>().await?.is_some_and(|it| it.definition.worker)
        {
            return Err(declared_by_worker("agent", stream));
        }
        references::check_agent(stream.journal(), stream.id().project(), agent).await?;
        crate::ledger::check_prices(stream.journal(), stream.id().project(), agent).await
    }

    /// An agent that is written as code is declared by its worker, and never by a file.
    fn is_prunable(shown: &serde_json::Value) -> bool {
        shown["worker"] != true
    }

    async fn warnings(context: &Context, revised: &Revised<Agent>) -> Vec<Fault> {
        let (Context { journal, project, .. }, agent) = (context, &revised.definition);
        let checking = async {
            let guards = agent.guards.iter().map(|guard| &guard.tool);
            let tools = Vec::from_iter(agent.tools.iter().chain(guards).cloned());
            let mut warnings = Checker::new(journal, project).names(&tools).await?;
            warnings.extend(folder_warnings(journal, project, agent).await?);
            Ok(warnings)
        };
        warnings_in_time(journal, checking).await
    }
}

/// Returns a warning for each of an agent's folders that does not exist, and for its skills that cannot be used.
async fn folder_warnings(
    journal: &Journal,
    project: &str,
    agent: &Agent,
) -> everturn_journal::Result<Vec<Fault>> {
    let mut warnings = Vec::new();
    for name in &agent.knowledge {
        if journal.stream(&folder(project, name)?).refresh().await?.is_empty() {
            warnings.push(skills::no_such_folder(name));
        }
    }
    warnings.extend(skills::list(journal, project, &agent.skills).await?.warnings());
    Ok(warnings)
}
