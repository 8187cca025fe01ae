//! These tests use real git on both sides. Virtual time stands still while git runs.

mod imports;
mod links;
mod pull_requests;

use std::collections::BTreeMap;

use everturn_fakes::github::{FakeGitHub, REPOSITORY};
use everturn_github_contract::repository::{Import, Link, Repository, Tracked};
use everturn_sdk::{StreamId, testkit::Sim};
use everturn_workspace_contract::{files::Workspace, workspace::Filled};
use serde_json::{Value, json};

use crate::world::World;

const FILE: &str = "100644";
const FIND: &str = "GET /repos/acme/site";
const FETCH: &str = "POST /acme/site.git/git-upload-pack";

fn declaration(remote: &str) -> Repository {
    Repository { connection: "hub".to_owned(), remote: remote.to_owned(), create: false, mount: None }
}

impl<'a> World<'a> {
    /// Creates a world in which GitHub has the repository, with no commit.
    async fn with_git(sim: &'a Sim, connection: fn(&FakeGitHub) -> Value) -> Self {
        let github = FakeGitHub::offline_with_git(sim.journal().host());
        github.add_repository(REPOSITORY);
        github.grant("ann", "write");
        let world = Self { sim, github, has_bug: Default::default() };
        world.connect(connection(&world.github), json!({})).await;
        world.deploy().await;
        world
    }

    /// Creates a world in which the repository is declared as `site`, and its one file `a` has been imported.
    async fn linked(sim: &'a Sim) -> (Self, String) {
        let world = Self::with_git(sim, FakeGitHub::app_connection).await;
        let commit = world.commit("a", "1");
        world.declare(Repository { mount: Some("repo".to_owned()), ..declaration(REPOSITORY) }).await;
        (world, commit)
    }

    fn site(&self) -> StreamId {
        self.sim.stream("repositories/site")
    }

    fn folder(&self) -> StreamId {
        self.sim.stream("folders/repositories/site")
    }

    async fn declare(&self, repository: Repository) {
        self.sim.append(&self.site(), repository).await;
    }

    fn commit(&self, path: &str, text: &str) -> String {
        self.github.commit(REPOSITORY, "main", &[(FILE, path, text.as_bytes())])
    }

    async fn announce(&self, commit: &str) {
        self.deliver(&self.github.push("refs/heads/main", "1", commit)).await;
    }

    async fn tracked(&self) -> Tracked {
        self.sim.state(&self.site()).await
    }

    async fn links(&self) -> Vec<String> {
        self.outcomes::<Link>(&self.site(), |linked| linked.remote).await
    }

    async fn imports(&self) -> Vec<String> {
        self.outcomes::<Import>(&self.site(), |head| head.commit.unwrap_or_default()).await
    }

    /// Returns the version of each tree that the folder has had.
    async fn versions(&self) -> Vec<String> {
        self.sim.events::<Filled>(&self.folder()).await.into_iter().map(|it| it.event.version).collect()
    }

    async fn workspace(&self, stream: &StreamId) -> Workspace {
        Workspace::open(&self.sim.journal().stream(stream)).await.unwrap()
    }

    /// Returns each file's kind and content.
    async fn files(&self, stream: &StreamId) -> Value {
        let mut files = BTreeMap::new();
        for (path, file) in self.workspace(stream).await.tree().await.unwrap() {
            if !file.is_directory() {
                let bytes = file.bytes().await.unwrap();
                files.insert(path.to_string(), format!("{:?} {}", file.entry.kind, bytes.escape_ascii()));
            }
        }
        json!(files)
    }
}
