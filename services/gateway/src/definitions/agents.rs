use everturn_base::Invalid;
use everturn_capabilities::schema;
use everturn_contracts::{DEFAULT, agent::Agent};

use super::{Declared, routes::definition_routes};
use crate::{
    problem::{Code, Problem, Result},
    store::Store,
};

definition_routes!(Agent, "agent", "agents");

impl Declared for Agent {
    const NOUN: &str = "agent";
    const NOT_FOUND: Code = Code::AgentNotFound;

    fn validate(&self) -> std::result::Result<(), Invalid> {
        schema::check_agent(self)
    }

    fn undeclared(name: &str) -> Option<Self> {
        (name == DEFAULT).then(Self::default)
    }
}

pub(crate) async fn check_addressee(
    store: &Store,
    project: &str,
    name: &str,
    revision: Option<u64>,
) -> Result<()> {
    if name == DEFAULT && revision.is_none_or(|number| number == 0) {
        return Ok(());
    }
    let agents = store.definitions::<Agent>(project);
    let blame = |problem: Problem| {
        if problem.code() == Code::AgentNotFound { problem.field("agent") } else { problem }
    };
    agents.get(name).await.map_err(blame)?;
    match revision {
        Some(number) => agents.revision(name, number).await.map(drop),
        None => Ok(()),
    }
}
