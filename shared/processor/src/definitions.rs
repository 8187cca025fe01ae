//! Looks definitions up for a processor.

use everturn_base::{Definition, check_id, retry::Backoff};
use everturn_journal::{Journal, Result, Revision};

/// This many retries take about half a minute, which outlasts an election.
const READS_FOR_REVISION: u32 = 64;

/// Looks a definition up for a plan. The revision in force comes from the cache.
pub(crate) async fn resolve_cached<D: Definition>(
    journal: &Journal,
    project: &str,
    name: &str,
    revision: Option<u64>,
) -> Result<Option<Revision<D>>> {
    match revision {
        Some(_) => resolve(journal, project, name, revision).await,
        None if check_id("name", name).is_err() => Ok(None),
        None => journal.cached_definition(project, name).await,
    }
}

/// Looks a definition up. The revision in force is read afresh.
pub(crate) async fn resolve<D: Definition>(
    journal: &Journal,
    project: &str,
    name: &str,
    revision: Option<u64>,
) -> Result<Option<Revision<D>>> {
    // A revision never changes, and the one that is asked for is nearly always the one in force.
    if revision.is_some()
        && let Ok(Some(latest)) = journal.cached_definition::<D>(project, name).await
        && Some(latest.number) == revision
    {
        return Ok(Some(latest));
    }
    // Nothing is defined under a name that no stream can have.
    let Ok(stream) = journal.definition::<D>(project, name) else { return Ok(None) };
    match revision {
        Some(number) => {
            // Whoever recorded the number had read it, so a shorter stream is most likely a deposed leader's.
            let mut retries = Backoff::BROKER.start();
            while stream.head().await?.offset < number
                && stream.refresh().await?.offset < number
                && retries.failures() < READS_FOR_REVISION
            {
                retries.pause().await;
            }
            stream.revision(number).await
        }
        None => {
            stream.refresh().await?;
            stream.latest_revision().await
        }
    }
}
