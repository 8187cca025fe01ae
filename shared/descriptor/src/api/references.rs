//! Checks that what a request names exists, so that a misspelt name is refused at once.

use everturn_base::{Definition, check_id};
use everturn_contracts::{DEFAULT, agent::Agent, connection::Connection};
use everturn_journal::{Journal, Revision};

use super::{Code, Problem, Result, store::with_deadline};

/// Returns the revision of a definition that is in force, if there is one.
pub async fn in_force<D: Definition>(
    journal: &Journal,
    project: &str,
    name: &str,
) -> Result<Option<Revision<D>>> {
    let stream = journal.definition::<D>(project, name)?;
    stream.refresh().await?;
    Ok(stream.latest_revision().await?)
}

/// Checks that the field `agent` names an agent, and that the agent has had this revision.
pub async fn check_agent(journal: &Journal, project: &str, name: &str, revision: Option<u64>) -> Result<()> {
    if name == DEFAULT && revision.is_none_or(|number| number == 0) {
        return Ok(());
    }
    check_id("name", name)?;
    let checking = async {
        let named = match revision {
            Some(number) => journal.definition::<Agent>(project, name)?.revision::<Agent>(number).await?,
            None => None,
        };
        // Every message is checked, so the cache is asked first. Only a miss is confirmed with the broker, because the
        // agent may have been declared a moment ago. A new agent may so far have only drafts.
        if name != DEFAULT
            && !named.as_ref().is_some_and(|named| named.is_draft)
            && journal.cached_definition::<Agent>(project, name).await?.is_none()
            && in_force::<Agent>(journal, project, name).await?.is_none()
        {
            let detail = format!("there is no agent named {name}");
            return Err(Problem::new(Code::AGENT_NOT_FOUND, detail).field("agent"));
        }
        if let (Some(number), None) = (revision, named) {
            let detail = format!("the agent {name} has no revision {number}");
            return Err(Problem::new(Code::AGENT_NOT_FOUND, detail).field("revision"));
        }
        Ok(())
    };
    with_deadline(journal, checking).await
}

/// Returns the connection that `field` names.
pub async fn connection(journal: &Journal, project: &str, field: &str, name: &str) -> Result<Connection> {
    let found = in_force(journal, project, name).await?;
    Ok(found.ok_or_else(|| connection_not_found(name).field(field))?.definition)
}

/// Returns the problem that no connection has this name.
pub fn connection_not_found(name: &str) -> Problem {
    Problem::new(Code::CONNECTION_NOT_FOUND, format!("there is no connection named {name}"))
}

/// Returns the problem that a request names no conversation.
pub fn conversation_not_found() -> Problem {
    Problem::new(Code::CONVERSATION_NOT_FOUND, "there is no such conversation")
}
