//! How a router, which knows a repository by GitHub's id, finds those that are linked to it.

use std::collections::BTreeSet;

use everturn_channel::Conversation;
use everturn_contracts::{
    hook::{self, Received, Routed},
    repository::{self, Link, Linked, Outdated, Tracked},
    workspace::{Contents, MountsPatched},
};
use everturn_hooks::github::{KIND, Push, mounting};
use everturn_journal::{Append, Folded, NewEvent, Stream};
use everturn_processor::{Attempt, Failure, Recorded, Reducer, Skip, event, patiently};
use everturn_telemetry::current_trace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Tracker, author, failure_of, tracked};
use crate::{events::Address, router::Router};

/// On a router: the repository of this name was linked to it, and may still be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Watched {
    name: String,
}
event!(Watched = "github/repository-linked");

#[derive(Clone, Default, Serialize, Deserialize)]
struct Names(BTreeSet<String>);

impl Reducer for Names {
    type Consumes = Watched;

    fn reduce(&mut self, recorded: &Recorded<Watched>) -> Result<(), Skip> {
        self.0.insert(recorded.event.name.clone());
        Ok(())
    }
}

pub(super) async fn watch(attempt: &Attempt<Tracker, Link>, linked: &Linked) -> Result<(), Failure> {
    let (journal, name) = (attempt.journal(), attempt.stream().name());
    let appending = async || {
        let router =
            hook::stream(attempt.stream().project(), KIND, &linked.connection, &linked.id.to_string())?;
        let event = NewEvent::new(author(), &Watched { name: name.to_owned() })?;
        journal.stream(&router).append(Append::of([event.with_key(format!("linked/{name}"))])).await
    };
    patiently(appending).await.map(drop)
}

/// The repositories that are linked to a delivery's router now.
pub(crate) struct Watchers<'a> {
    attempt: &'a Attempt<Router, Received>,
    linked: Vec<(Stream, Folded<Tracked>)>,
    /// The folders of those that were, and now follow another repository on GitHub.
    moved: Vec<String>,
}

impl<'a> Watchers<'a> {
    pub async fn of(attempt: &'a Attempt<Router, Received>) -> Result<Self, Failure> {
        let (router, mut linked) = (attempt.journal().stream(attempt.stream()), Vec::new());
        let is_here =
            |link: &Linked| hook::parts(router.id()) == Some((&link.connection, &link.id.to_string()));
        let place = hook::parts(router.id()).unwrap_or_default().1;
        let mut moved = Vec::new();
        for name in &patiently(|| router.view::<Names>("watchers")).await?.state.0 {
            let stream = repository::stream(router.id().project(), name).map_err(failure_of)?;
            let stream = attempt.journal().stream(&stream);
            let folded = tracked(&stream).await?;
            // One whose link is still open imports afterwards anyway.
            if folded.state.linked.as_ref().is_some_and(is_here) {
                linked.push((stream, folded));
            } else if folded.state.linked.as_ref().is_some_and(|link| place.parse::<u64>() != Ok(link.id)) {
                moved.push(repository::folder_name(name));
            }
        }
        Ok(Self { attempt, linked, moved })
    }

    pub async fn tell_of(&self, push: &Push) -> Result<Routed, Failure> {
        let branch = push.git_ref.strip_prefix("refs/heads/");
        if self.linked.is_empty() {
            return Ok(Routed::ignored("repository_not_linked"));
        } else if push.deleted {
            return Ok(Routed::ignored("branch_deleted"));
        } else if branch.is_none() || branch != push.repository.default_branch.as_deref() {
            return Ok(Routed::ignored("not_default_branch"));
        }
        for (stream, folded) in &self.linked {
            let appending = async || {
                let event = NewEvent::new(author(), &Outdated {})?.with_key(self.attempt.idempotency_key());
                let (incarnation, trace) = (Some(folded.incarnation), current_trace());
                stream.append(Append { incarnation, trace, ..Append::of([event]) }).await
            };
            let _told_or_gone = patiently(appending).await?;
        }
        let repositories = self.linked.iter().map(|(stream, _)| stream.id().name().to_owned()).collect();
        Ok(Routed::Noted { repositories })
    }
}

/// Gives an issue's conversation the files of its repository, unless something else has their place.
pub(crate) async fn mount(
    attempt: &Attempt<Router, Received>,
    conversation: &Conversation<'_, Router, Received>,
    address: &Address,
) -> Result<(), Failure> {
    let watchers = Watchers::of(attempt).await?;
    // Whoever may ask here need not be allowed to read the repository that a name now stands for.
    if !watchers.moved.is_empty() {
        let contents = conversation.view::<Contents>("files").await?;
        let mut patch = MountsPatched { mounts: Default::default() };
        for (point, mounted) in &contents.mounts {
            if watchers.moved.contains(&mounted.mount.folder) {
                patch.mounts.insert(point.clone(), None);
            }
        }
        if !patch.mounts.is_empty() {
            conversation.append(address, "unmount", &patch).await?;
        }
    }
    for (index, (stream, folded)) in watchers.linked.iter().enumerate() {
        let name = stream.id().name();
        let point = folded.state.declared.as_ref().and_then(|declared| declared.repository.mount.as_ref());
        let Some(patch) = point.and_then(|point| mounting(name, point).ok()) else { continue };
        let contents = conversation.view::<Contents>("files").await?;
        let is_free = patch.mounts.keys().all(|point| !contents.mounts.contains_key(point));
        if is_free && contents.patched(&patch).is_ok() {
            conversation.append(address, &format!("mount-{index}"), &patch).await?;
        }
    }
    Ok(())
}
