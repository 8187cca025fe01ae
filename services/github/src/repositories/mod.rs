//! Repositories: linking each, keeping its folder at the default branch's head, and offering changes to it.

mod approval;
mod import;
mod link;
mod offer;
mod pull_request;
mod watchers;

use everturn_base::Author;
use everturn_contracts::repository::{DOMAIN, Import, Link, Repository, Tracked};
use everturn_files::Error;
use everturn_journal::Stream;
use everturn_processor::{Definition, Failure, Plan, Processor, Streams, events, patiently};

pub(crate) use self::{
    offer::Offers,
    watchers::{Watchers, mount},
};
use crate::{api::GitHub, git::Git};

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

async fn tracked(repository: &Stream) -> Result<everturn_journal::Folded<Tracked>, Failure> {
    patiently(|| repository.refresh()).await?;
    patiently(|| repository.view(Tracked::VIEW)).await
}

fn author() -> Author {
    Author::Service(DOMAIN.to_owned())
}

fn failure_of(error: impl Into<Error>) -> Failure {
    match error.into() {
        error @ (Error::Outdated | Error::Journal(everturn_journal::Error::Unavailable(_))) => {
            Failure::transient(error.code(), error)
        }
        error => Failure::permanent(error.code(), error),
    }
}
