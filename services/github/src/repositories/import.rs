//! Filling a repository's folder from its default branch.

use std::time::Duration;

use everturn_base::limits;
use everturn_contracts::{
    repository::{self, Head, Import},
    workspace::FolderCreated,
};
use everturn_files::{Content, Error, Filling};
use everturn_journal::{Append, NewEvent};
use everturn_processor::{
    Attempt, Backoff, Failure, Performs, Recovery, Terms, patiently, system::ReferrerAdded,
};

use super::{Tracker, author, failure_of};
use crate::git::{Oid, Scratch};

/// The folder's version while the repository has no commit.
const EMPTY: &str = "empty";

impl Performs<Import> for Tracker {
    /// No further push may come to ask again, so it outlasts an outage.
    fn terms(&self, _: &Import) -> Terms {
        Terms {
            expires_in: Duration::from_secs(24 * 60 * 60),
            recovery: Recovery::Repeat,
            backoff: Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(5 * 60) },
            ..Terms::default()
        }
    }

    /// The head is GitHub's and not a webhook's, since those come in any order. It is read after the filling
    /// has begun, so a former owner's late one is refused and the folder never goes back.
    async fn perform(&self, attempt: &Attempt<Self, Import>) -> Result<Head, Failure> {
        let Import(linked) = &attempt.request;
        let api = self.0.open(attempt, &linked.connection).await?;
        let found = api.find_linked(linked).await?;
        let scratch = self.1.scratch().await?;
        let mut filling = begin(attempt).await?;
        let branches = api.with_git(&found, |access| scratch.branches(access)).await?;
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
                api.with_git(&found, |access| scratch.fetch(access, commit)).await?;
                head.left_out = fill(&mut filling, &scratch, commit).await?;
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

/// The folder is born first, so that its removal leaves a tombstone, which ends this filling and asks for another.
async fn begin(attempt: &Attempt<Tracker, Import>) -> Result<Filling, Failure> {
    let (journal, own) = (attempt.journal(), attempt.stream());
    let folder = journal.stream(&repository::folder(own).map_err(failure_of)?);
    let incarnation = patiently(|| folder.refresh()).await?.incarnation;
    // A repository is removed before its folder, which must not be born again then.
    let repository = journal.stream(own);
    if patiently(|| repository.refresh()).await?.incarnation != attempt.incarnation() {
        return Err(failure_of(Error::Outdated));
    }
    let birth = async || {
        let tie = NewEvent::birth(author(), &ReferrerAdded { stream: own.clone() })?;
        let events = [NewEvent::birth(author(), &FolderCreated {})?, tie];
        folder.append(Append { incarnation: Some(incarnation), ..Append::of(events) }).await
    };
    let _born_or_there = patiently(birth).await?;
    let filling = Filling::begin(&folder).await.map_err(failure_of)?;
    match patiently(|| folder.head()).await?.incarnation == incarnation {
        true => Ok(filling),
        false => Err(failure_of(Error::Outdated)),
    }
}

/// Returns how many paths it left out.
async fn fill(filling: &mut Filling, scratch: &Scratch, commit: &Oid) -> Result<u64, Failure> {
    let (files, left_out) = scratch.list(commit).await?;
    // The filling would find this only after it had stored what fits.
    let (count, bytes) = (files.len(), files.iter().map(|file| file.bytes).sum::<usize>());
    if count > limits::FILLED_FILES || bytes > limits::FILLED_BYTES {
        let (most, largest) = (limits::FILLED_FILES, limits::FILLED_BYTES);
        let message =
            format!("{commit} has {count} files and {bytes} bytes; the limits are {most} and {largest}");
        return Err(Failure::permanent("repository_too_large", message));
    }
    let mut rest = &files[..];
    while !rest.is_empty() {
        let contents = scratch.read_some(rest).await?;
        let batch;
        (batch, rest) = rest.split_at(contents.len());
        for (file, bytes) in batch.iter().zip(contents) {
            filling.add(file.path.clone(), Content::new(file.kind, bytes)).await.map_err(failure_of)?;
        }
    }
    Ok(left_out)
}
