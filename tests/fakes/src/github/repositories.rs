//! Makes and finds repositories, and the pull requests from their branches.

use std::{collections::HashMap, path::PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Answer, BOT, FakeGitHub, ParsedRequest, REPOSITORY, REPOSITORY_ID, State,
    auth::Caller,
    git::{commit, git, output, tip},
};

const ORGANISATION: &str = "acme";
const LONGEST_TITLE: usize = 256;

#[derive(Default)]
pub(super) struct Repositories {
    by_name: HashMap<String, Repository>,
    pull_requests: Vec<Value>,
}

struct Repository {
    id: u64,
    folder: TempDir,
}

impl Repositories {
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.by_name.get(name)?.folder.path().to_owned())
    }
}

impl State {
    /// Returns whether a repository exists. [`REPOSITORY`] has issues even while it has nothing on disk.
    pub(super) fn has(&self, name: &str) -> bool {
        name == REPOSITORY || self.repositories.path(name).is_some()
    }

    /// Adds a repository. Webhooks describe the first one that has the name [`REPOSITORY`].
    fn add_repository(&mut self, name: &str) -> PathBuf {
        let is_first = name == REPOSITORY && self.repositories.path(name).is_none();
        let id = if is_first { REPOSITORY_ID } else { REPOSITORY_ID + self.next_id() };
        let folder = TempDir::new().expect("a temporary folder is made");
        let path = folder.path().to_owned();
        for command in
            [&["init", "-q", "--bare", "-b", "main"][..], &["config", "receive.fsckObjects", "true"]]
        {
            output(&mut git(&path, command), b"").expect("a repository is made");
        }
        self.repositories.by_name.insert(name.to_owned(), Repository { id, folder });
        path
    }
}

pub(super) fn route(state: &mut State, asked: &ParsedRequest) -> Option<Answer> {
    match (&asked.parts()[..], asked.caller) {
        (["POST", "orgs", ORGANISATION, "repos"], _) => return create(state, ORGANISATION, &asked.body),
        (["POST", "user", "repos"], Caller::User) => return create(state, BOT, &asked.body),
        _ => {}
    }
    let (name, parts) = asked.in_repository()?;
    let Repositories { by_name, pull_requests } = &mut state.repositories;
    let Repository { id, folder } = by_name.get(&name)?;
    let tip = |branch: &Value| tip(folder.path(), branch.as_str()?);
    let owner = name.split('/').next()?;
    Some(match parts[..] {
        ["GET"] => Answer::json(200, json!({"id": id, "full_name": name, "default_branch": "main"})),
        ["GET", "pulls"] => {
            // GitHub ignores a `head` that does not name its owner.
            let head = asked.parameter("head").and_then(|head| head.strip_prefix(owner)?.strip_prefix(':'));
            let state = asked.parameter("state").unwrap_or("open");
            let is_asked_for = |it: &&Value| {
                head.is_none_or(|head| it["head"]["ref"] == head) && (state == "all" || it["state"] == state)
            };
            asked.list(pull_requests.iter().rev().filter(is_asked_for).cloned().collect())
        }
        ["POST", "pulls"] => {
            let (mut opened, number) = (asked.body.clone(), 100 + pull_requests.len());
            let title = opened["title"].as_str().unwrap_or_default();
            let is_taken =
                pull_requests.iter().any(|it| it["head"]["ref"] == opened["head"] && it["state"] == "open");
            let is_fit = (1..=LONGEST_TITLE).contains(&title.chars().count()) && !is_taken;
            let Some((sha, _)) =
                tip(&opened["head"]).zip(tip(&opened["base"])).filter(|(a, b)| is_fit && a != b)
            else {
                return Some(Answer::error(422, "Validation Failed"));
            };
            opened["head"] = json!({"ref": opened["head"], "sha": sha});
            (opened["number"], opened["state"]) = (number.into(), "open".into());
            opened["html_url"] = format!("https://github.test/{name}/pull/{number}").into();
            pull_requests.push(opened.clone());
            Answer::json(201, opened)
        }
        _ => return None,
    })
}

fn create(state: &mut State, owner: &str, body: &Value) -> Option<Answer> {
    let name = format!("{owner}/{}", body["name"].as_str()?);
    if state.repositories.path(&name).is_some() {
        return Some(Answer::error(422, "Repository creation failed."));
    }
    let path = state.add_repository(&name);
    if body["auto_init"] == true {
        commit(&path, "main", &[("100644", "README.md", name.as_bytes())]);
    }
    Some(Answer::json(201, json!({"full_name": name})))
}

impl FakeGitHub {
    /// Adds a repository with no commit, in place of any other of that name.
    pub fn add_repository(&self, name: &str) {
        self.hub.state.lock().add_repository(name);
    }

    /// Returns the pull requests that were opened through the API, oldest first.
    pub fn pull_requests(&self) -> Vec<Value> {
        self.hub.state.lock().repositories.pull_requests.clone()
    }

    /// Marks the pull requests as merged, and moves no branch.
    pub fn merge_pull_requests(&self) {
        let mut state = self.hub.state.lock();
        for it in &mut state.repositories.pull_requests {
            it["state"] = "closed".into();
            it["merged_at"] = "2026-01-01T00:00:00Z".into();
        }
    }

    pub fn close_pull_requests(&self) {
        self.hub
            .state
            .lock()
            .repositories
            .pull_requests
            .iter_mut()
            .for_each(|it| it["state"] = "closed".into());
    }
}
