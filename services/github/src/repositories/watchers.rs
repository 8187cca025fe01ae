//! A router knows a repository by GitHub's id. This module finds the declared repositories that are linked to
//! that id.

use std::{collections::BTreeSet, sync::Arc};

use everturn_channel::Conversation;
use everturn_contracts::hook::{self, Received, Routed};
use everturn_github_contract::{
    KIND, Push, mounting,
    repository::{self, Link, Linked, Outdated, Tracked},
};
use everturn_sdk::{Attempt, Batch, Failure, Recorded, Reducer, Skip, StreamHandle, event};
use everturn_workspace_contract::workspace::{Contents, MountsPatched};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Tracker, failure_of, tracked};
use crate::{events::Address, router::Router};

/// This event is on a router's stream. The repository of this name was linked to that router, and may still
/// be.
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
    let (project, name) = (attempt.stream().project(), attempt.stream().name());
    let router = hook::stream(project, KIND, &linked.connection, &linked.id.to_string())?;
    let watched = Batch::new().keyed(&format!("linked/{name}"), &Watched { name: name.to_owned() });
    attempt.store().open(&router).await?.write(watched).await.map(drop)
}

/// The repositories that are linked to a delivery's router now.
pub(crate) struct Watchers<'a> {
    attempt: &'a Attempt<Router, Received>,
    linked: Vec<(StreamHandle, Arc<Tracked>)>,
    /// These folders belong to repositories that were linked here, and now follow another repository on
    /// GitHub.
    moved: Vec<String>,
}

impl<'a> Watchers<'a> {
    pub async fn of(attempt: &'a Attempt<Router, Received>) -> Result<Self, Failure> {
        let (router, mut linked) = (attempt.own_stream(), Vec::new());
        let is_here =
            |link: &Linked| hook::parts(router.id()) == Some((&link.connection, &link.id.to_string()));
        let place = hook::parts(router.id()).unwrap_or_default().1;
        let mut moved = Vec::new();
        for name in &router.view::<Names>("watchers").await?.state.0 {
            let stream = repository::stream(router.id().project(), name).map_err(failure_of)?;
            let stream = attempt.store().open(&stream).await?;
            let state = tracked(&stream).await?;
            // A repository that is still being linked needs no notice, because it imports afterwards anyway.
            if state.linked.as_ref().is_some_and(is_here) {
                linked.push((stream, state));
            } else if state.linked.as_ref().is_some_and(|link| place.parse::<u64>() != Ok(link.id)) {
                moved.push(repository::folder_name(name));
            }
        }
        Ok(Self { attempt, linked, moved })
    }

    pub async fn notify_of(&self, push: &Push) -> Result<Routed, Failure> {
        let branch = push.git_ref.strip_prefix("refs/heads/");
        if self.linked.is_empty() {
            return Ok(Routed::ignored("repository_not_linked"));
        } else if push.deleted {
            return Ok(Routed::ignored("branch_deleted"));
        } else if branch.is_none() || branch != push.repository.default_branch.as_deref() {
            return Ok(Routed::ignored("not_default_branch"));
        }
        for (stream, _) in &self.linked {
            stream.write(Batch::new().keyed(&self.attempt.idempotency_key(), &Outdated {})).await?;
        }
        let repositories = self.linked.iter().map(|(stream, _)| stream.id().name().to_owned()).collect();
        Ok(Routed::Noted { repositories })
    }
}

/// Mounts the repository's files in an issue's conversation, unless something else is mounted there.
pub(crate) async fn mount(
    attempt: &Attempt<Router, Received>,
    conversation: &Conversation<'_, Router, Received>,
    address: &Address,
) -> Result<(), Failure> {
    let watchers = Watchers::of(attempt).await?;
    // A person who may ask here is not necessarily allowed to read the repository that the name now stands
    // for.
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
    for (index, (stream, state)) in watchers.linked.iter().enumerate() {
        let name = stream.id().name();
        let point = state.declared.as_ref().and_then(|declared| declared.repository.mount.as_ref());
        let Some(patch) = point.and_then(|point| mounting(name, point).ok()) else { continue };
        let contents = conversation.view::<Contents>("files").await?;
        let is_free = patch.mounts.keys().all(|point| !contents.mounts.contains_key(point));
        if is_free && contents.patched(&patch).is_ok() {
            conversation.append(address, &format!("mount-{index}"), &patch).await?;
        }
    }
    Ok(())
}
