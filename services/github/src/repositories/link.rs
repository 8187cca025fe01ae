//! This module finds a declared repository on GitHub, or creates it.

use everturn_github_contract::limits;
use everturn_github_contract::repository::{Link, Linked};
use everturn_sdk::{Attempt, Failure, Performs, Recovery, Terms};
use serde_json::json;

use super::{Tracker, watchers};
use crate::api::{Api, Call, RemoteRepository, codes};

impl Performs<Link> for Tracker {
    /// A repository's name can be taken only once, so it serves as an idempotency key.
    fn terms(&self, Link(declared): &Link) -> Terms {
        let recovery = if declared.create { Recovery::Resend } else { Recovery::Repeat };
        Terms { recovery, max_failures: limits::GITHUB_ATTEMPTS, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Link>) -> Result<Linked, Failure> {
        let Link(declared) = &attempt.request;
        let api = self.0.open(attempt, &declared.connection).await?;
        let found = match api.find(&declared.remote).await {
            // An App has no installation in a repository that does not exist.
            Err(Failure::Permanent(fault))
                if declared.create && [codes::NOT_FOUND, codes::FORBIDDEN].contains(&&*fault.code) =>
            {
                create(&api, &declared.remote).await?
            }
            found => found?,
        };
        let linked =
            Linked { connection: declared.connection.clone(), id: found.id, remote: found.full_name };
        // The router is told before the first import, so that no push falls between the two.
        watchers::watch(attempt, &linked).await?;
        Ok(linked)
    }
}

async fn create(api: &Api<'_>, remote: &str) -> Result<RemoteRepository, Failure> {
    api.check_allowed(remote)?;
    let (owner, name) = remote.split_once('/').unwrap_or_default();
    let place = if api.login().await?.eq_ignore_ascii_case(owner) {
        Call::account("/user/repos")
    } else {
        Call::organisation(owner, "/repos")
    };
    // The repository gets a first commit, so that a pull request has a base.
    match api.send(&place.post(json!({"name": name, "private": true, "auto_init": true}))).await {
        Ok(_) => api.find(remote).await.map_err(Failure::after_effect),
        // The name is taken, perhaps by an earlier attempt that was still in flight.
        Err(Failure::Permanent(refusal)) if refusal.code == codes::REFUSED => match api.find(remote).await {
            Err(Failure::Permanent(_)) => Err(Failure::Permanent(refusal)),
            found => found,
        },
        Err(failure) => Err(failure),
    }
}
