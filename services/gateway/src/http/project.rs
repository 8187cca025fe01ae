//! Finding out whether a project exists.

use everturn_contracts::{
    DEFAULT,
    project::{self, Project, Registration},
};
use everturn_journal::Stream;

use crate::http::{
    problem::{Code, Problem, Result},
    store::Store,
};

pub(crate) async fn registration(stream: &Stream) -> everturn_journal::Result<Registration> {
    Ok(*stream.view("registration").await?.state)
}

/// Returns the offset at which a project was created. It fails if there is no such project.
pub(crate) async fn project_since(store: &Store, name: &str) -> Result<u64> {
    if name == DEFAULT {
        return Ok(0);
    }
    let missing = || Problem::new(Code::PROJECT_NOT_FOUND, "there is no such project").field("project");
    let stream = store.0.cached_stream::<Project>(&project::stream(name).map_err(|_| missing())?).await?;
    if !matches!(registration(&stream).await?, Registration::Active { .. }) {
        // Another gateway may have created it a moment ago.
        stream.refresh().await?;
    }
    match registration(&stream).await? {
        Registration::Active { since } => Ok(since),
        _ => {
            // Anybody may ask for a project's keys, and their wrong guesses must not fill the memory with stream
            // handles.
            stream.release().await;
            Err(missing())
        }
    }
}
