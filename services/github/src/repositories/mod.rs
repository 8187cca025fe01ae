//! This module links repositories, keeps each one's folder at the head of its default branch, and opens pull
//! requests.

mod approval;
mod import;
mod link;
mod pull_request;
mod tool;
mod watchers;

use std::sync::Arc;

use everturn_github_contract::repository::{DOMAIN, Import, Link, Repository, Tracked};
use everturn_sdk::{
    Author, Definition, Failure, JournalError, Plan, Processor, StreamHandle, Streams, events,
};
use everturn_workspace_contract::files::Error;

use crate::{api::GitHub, git::Git};

pub(crate) use self::{
    tool::PullRequestTool,
    watchers::{Watchers, mount},
};

pub(crate) struct Tracker(pub GitHub, pub Git);

events! {
    pub enum Emitted { Link(Link), Import(Import) }
}

impl Processor for Tracker {
    const NAME: &'static str = "repositories";
    const STREAMS: Streams = Streams::Kind(Repository::KIND);

    type State = Tracked;
    type Emits = Emitted;
    type Performs = (Link, Import);

    fn reconcile(&self, tracked: &Tracked, plan: &mut Plan<Self>) {
        match (&tracked.work, &tracked.linked, &tracked.declared) {
            (Some(work), ..) if work.is_superseded => plan.cancel(work.request),
            (None, Some(linked), _) if tracked.is_behind => plan.start(Import(linked.clone())),
            (None, None, Some(declared)) if tracked.is_behind => {
                plan.start(Link(declared.repository.clone()))
            }
            _ => {}
        }
    }
}

async fn tracked(repository: &StreamHandle) -> Result<Arc<Tracked>, Failure> {
    Ok(repository.view(Tracked::VIEW).await?.state)
}

fn author() -> Author {
    Author::Service(DOMAIN.to_owned())
}

fn failure_of(error: impl Into<Error>) -> Failure {
    match error.into() {
        error @ (Error::Outdated | Error::Journal(JournalError::Unavailable(_))) => {
            Failure::transient(error.code(), error)
        }
        error => Failure::permanent(error.code(), error),
    }
}
