//! Finds out whether the operator has suspended a project.

use everturn_contracts::{
    DEFAULT,
    project::{self, Project, REGISTRY},
};
use everturn_journal::{Journal, Result};

use crate::api::{self, Code, Problem, RaisedBy};

/// Returns whether a project may start no work. That also holds once it is deleted, or else deleting a suspended
/// project would release all the work that had waited.
pub async fn is_suspended(journal: &Journal, project: &str) -> Result<bool> {
    if let Some(revision) = journal.cached_definition::<Project>(REGISTRY, project).await? {
        return Ok(revision.definition.limits.suspended);
    }
    match project::stream(project) {
        Ok(id) if project != DEFAULT => {
            Ok(journal.cached_stream::<Project>(&id).await?.head().await?.offset > 0)
        }
        _ => Ok(false),
    }
}

/// Refuses a request for new work in a suspended project.
pub async fn admit_work(journal: &Journal, project: &str) -> api::Result<()> {
    if !is_suspended(journal, project).await? {
        return Ok(());
    }
    let met = "the project is suspended, and takes no new work";
    Err(Problem::over_limit(Code::PROJECT_SUSPENDED, "limits.suspended", RaisedBy::Root, met))
}
