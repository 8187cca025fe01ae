//! Says how much a project may store.

use std::time::Duration;

use everturn_base::{Definition, Event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Journal, Result};

/// The operator's own project.
const DEFAULT: &str = "default";
/// The projects' definitions are stored in this project.
const REGISTRY: &str = "$registry";
/// Without a limit of its own, a project may hold in each log as much as is still free there. So each project leaves
/// the next one at least half of the room that it found.
const DEFAULT_SHARE: u64 = 1;
/// A project with a limit of its own, and the operator's, may hold this many times what is still free.
const LARGE_SHARE: u64 = 4;
const NEIGHBOURS_TRUSTED_FOR: Duration = Duration::from_secs(1);
const NEIGHBOURS_LISTED: usize = 32;

/// The part of a project's definition that the journal enforces.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Project {
    #[serde(default)]
    limits: Limits,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
struct Limits {
    storage_mib: Option<u64>,
    secrets: Option<u32>,
}

// The whole event is declared elsewhere, so this view of it does not use `event!`.
impl Event for Project {
    const TYPE: &'static str = "project/revised";
}

impl Definition for Project {
    const KIND: &'static str = "projects";
}

#[derive(Clone, Copy, Default)]
pub(super) struct Quota {
    pub bytes: Option<u64>,
    pub secrets: Option<u32>,
    /// In each log, the project may hold this many times what is still free there. `None` means any amount.
    pub share: Option<u64>,
    /// This is the same for the bucket of sealed values.
    pub sealed_share: Option<u64>,
}

/// A project has reached one of its limits.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{met}")]
pub struct OverLimit {
    /// The field of the project's definition that sets the limit.
    pub limit: &'static str,
    /// Says what the project has reached.
    pub met: String,
}

impl OverLimit {
    pub(super) const STORAGE: &str = "limits.storage_mib";
    pub(super) const SECRETS: &str = "limits.secrets";

    pub(super) fn share(limit: &'static str, what: &str) -> Self {
        Self { limit, met: format!("this project holds its share of the installation's room for {what}") }
    }
}

/// What a project stores, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StorageUse {
    pub event_bytes: u64,
    pub blob_bytes: u64,
    /// This is how many sealed values count against the project's limit on them.
    pub secrets: u32,
}

/// Returns whether the project is one that Everturn keeps for itself, such as the registry.
pub(super) fn is_internal(project: &str) -> bool {
    project.starts_with('$')
}

pub(super) fn is_operators(project: &str) -> bool {
    project == DEFAULT || is_internal(project)
}

impl Journal {
    /// Returns what a project stores now.
    pub async fn storage_use(&self, project: &str) -> Result<StorageUse> {
        futures::future::try_join_all(self.counted_logs().into_iter().map(|log| self.count_up(log))).await?;
        let mut logs = self.counts_of(project).await?.logs;
        let blob_bytes = logs.remove(&super::Log::Blobs.key()).map_or(0, |count| count.bytes);
        let event_bytes = logs.values().map(|count| count.bytes).sum();
        Ok(StorageUse { event_bytes, blob_bytes, secrets: self.sealed_by(project).await.0 })
    }

    pub(super) async fn quota(&self, project: &str) -> Result<Quota> {
        if is_internal(project) {
            return Ok(Quota::default());
        }
        let revision = self.cached_definition::<Project>(REGISTRY, project).await?;
        let Limits { storage_mib, secrets } = revision.map(|it| it.definition.limits).unwrap_or_default();
        let bytes = storage_mib.map(|mebibytes| mebibytes.saturating_mul(1 << 20));
        self.0.capacity.0.lock().account(project).limit = bytes;
        let share =
            |is_set: bool| Some(if is_set || project == DEFAULT { LARGE_SHARE } else { DEFAULT_SHARE });
        Ok(Quota { bytes, secrets, share: share(bytes.is_some()), sealed_share: share(secrets.is_some()) })
    }

    /// Returns whether this is the operator's project and there is no other, so that it need leave room for none.
    pub(super) async fn is_alone(&self, project: &str) -> Result<bool> {
        if project != DEFAULT {
            return Ok(false);
        }
        let known = self.0.capacity.0.lock().account(project).has_neighbours;
        if let Some((has_neighbours, _)) = known.filter(|(_, at)| at.elapsed() < NEIGHBOURS_TRUSTED_FOR) {
            return Ok(!has_neighbours);
        }
        let has_neighbours = self.has_another_project().await?;
        self.0.capacity.0.lock().account(project).has_neighbours = Some((has_neighbours, Instant::now()));
        Ok(!has_neighbours)
    }

    async fn has_another_project(&self) -> Result<bool> {
        let mut cursor: Option<String> = None;
        loop {
            let listing = self.list(REGISTRY, Project::KIND, cursor.as_deref(), NEIGHBOURS_LISTED).await?;
            for item in &listing.items {
                let name = item.stream.name();
                if name != DEFAULT && self.cached_definition::<Project>(REGISTRY, name).await?.is_some() {
                    return Ok(true);
                }
            }
            cursor = listing.next;
            if cursor.is_none() {
                return Ok(false);
            }
        }
    }
}
