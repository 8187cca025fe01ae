//! This module fills a repository's folder from its default branch.

use std::time::Duration;

use everturn_github_contract::repository::{self, Head, Import};
use everturn_sdk::{Attempt, Backoff, Batch, Failure, Performs, Recovery, Terms, system::ReferrerAdded};
use everturn_workspace_contract::limits;
use everturn_workspace_contract::{
    files::{Content, Error, Filling},
    workspace::FolderCreated,
};

use super::{Tracker, author, failure_of};
use crate::git::{Oid, TempRepository};

/// The folder has this version while the repository has no commit.
const EMPTY: &str = "empty";

impl Performs<Import> for Tracker {
    /// An import must outlast an outage, because no further push may come to request another.
    fn terms(&self, _: &Import) -> Terms {
        Terms {
            expires_in: Duration::from_secs(24 * 60 * 60),
            recovery: Recovery::Repeat,
            backoff: Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(5 * 60) },
            ..Terms::default()
        }
    }

    /// The head is read from GitHub and not from a webhook, because webhooks come in any order. It is read
    /// after the filling has begun, so a former owner's late filling is refused and the folder never goes
    /// back.
    async fn perform(&self, attempt: &Attempt<Self, Import>) -> Result<Head, Failure> {
        let Import(linked) = &attempt.request;
        let api = self.0.open(attempt, &linked.connection).await?;
        let found = api.find_linked(linked).await?;
        let local = self.1.slot(attempt).await.temp_repository().await?;
        let mut filling = begin(attempt).await?;
        let branches = api.with_git(&found, |access| local.branches(access)).await?;
        let commit =
            branches.iter().find(|(name, _)| *name == found.default_branch).map(|(_, commit)| commit);
        let mut head =
            Head { branch: found.default_branch.clone(), commit: commit.map(Oid::to_string), left_out: 0 };
        let is_held = head.commit.is_some() && filling.earlier_version() == head.commit.as_deref();
        match (commit, &attempt.state.head) {
            (_, Some(known)) if is_held && known.commit == head.commit => {
                return Ok(Head { left_out: known.left_out, ..head });
            }
            (Some(commit), _) => {
                api.with_git(&found, |access| local.fetch(access, commit)).await?;
                // Files are read from Git in batches, and each is in memory twice while it is stored.
                attempt.reserve_memory(2 * limits::FILE_BYTES as u64).await;
                head.left_out = fill(&mut filling, &local, commit).await?;
            }
            (None, _) if branches.is_empty() => {}
            (None, _) => {
                return Err(Failure::transient("branch_missing", "the default branch has no commit"));
            }
        }
        attempt.may_act().await;
        filling.finish(head.commit.as_deref().unwrap_or(EMPTY), author()).await.map_err(failure_of)?;
        Ok(head)
    }
}

/// Creates the folder before filling it, so that a removal leaves a tombstone, which ends this filling and
/// requests another.
async fn begin(attempt: &Attempt<Tracker, Import>) -> Result<Filling, Failure> {
    let repository = attempt.own_stream();
    let folder = attempt.store().open(&repository::folder(repository.id()).map_err(failure_of)?).await?;
    // A repository is removed before its folder, and the folder must not be created again after that.
    repository.refresh().await?;
    if repository.is_removed().await? {
        return Err(failure_of(Error::Outdated));
    }
    let referrer = ReferrerAdded { stream: repository.id().clone() };
    folder.write(Batch::new().birth(&FolderCreated {}).birth(&referrer)).await?;
    let filling = Filling::begin(folder.raw()).await.map_err(failure_of)?;
    if folder.is_removed().await? {
        return Err(failure_of(Error::Outdated));
    }
    Ok(filling)
}

/// Copies a commit's files into the folder, and returns how many paths it left out.
async fn fill(filling: &mut Filling, local: &TempRepository, commit: &Oid) -> Result<u64, Failure> {
    let (files, left_out) = local.list(commit).await?;
    // The size is checked first, because the filling would notice only after it had stored what fits.
    let (count, bytes) = (files.len(), files.iter().map(|file| file.bytes).sum::<usize>());
    if count > limits::FILLED_FILES || bytes > limits::FILLED_BYTES {
        let (most, largest) = (limits::FILLED_FILES, limits::FILLED_BYTES);
        let message =
            format!("{commit} has {count} files and {bytes} bytes; the limits are {most} and {largest}");
        return Err(Failure::permanent("repository_too_large", message));
    }
    let mut rest = &files[..];
    while !rest.is_empty() {
        let contents = local.read_some(rest).await?;
        let batch;
        (batch, rest) = rest.split_at(contents.len());
        for (file, bytes) in batch.iter().zip(contents) {
            filling.add(file.path.clone(), Content::new(file.kind, bytes)).await.map_err(failure_of)?;
        }
    }
    Ok(left_out)
}
