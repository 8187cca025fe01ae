//! This module reads the comments and the head commit of an issue or a pull request.

use everturn_sdk::Failure;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    api::{Api, Call},
    events::Address,
};

/// This much of the line that a remark is on is shown with it.
const CODE_BYTES: usize = 200;

#[derive(Deserialize)]
pub(crate) struct Comment {
    pub id: u64,
    pub body: Option<String>,
    /// This is `None` once the account is deleted.
    user: Option<Author>,
    in_reply_to_id: Option<u64>,
    pub pull_request_review_id: Option<u64>,
    /// This and the fields after it are set for a remark on the code.
    path: Option<String>,
    start_line: Option<u64>,
    /// There is none once a later commit has changed the line, or if the remark is about the whole file.
    line: Option<u64>,
    original_start_line: Option<u64>,
    original_line: Option<u64>,
    side: Option<String>,
    diff_hunk: Option<String>,
}

#[derive(Deserialize)]
struct Author {
    login: String,
}

#[derive(Deserialize)]
struct PullRequest {
    head: Commit,
}

#[derive(Deserialize)]
struct Commit {
    sha: String,
}

impl Comment {
    pub fn author(&self) -> &str {
        self.user.as_ref().map_or("ghost", |user| &user.login)
    }

    pub fn text(&self) -> &str {
        self.body.as_deref().unwrap_or_default()
    }

    /// Returns the facts that say where in the code a remark is. An issue's comment has none.
    pub fn place(&self) -> Map<String, Value> {
        let Some(path) = &self.path else { return Map::new() };
        let (start, line) = match self.line {
            Some(line) => (self.start_line, Some(line)),
            None => (self.original_start_line, self.original_line),
        };
        // A remark's hunk ends with the line that it is on.
        let code =
            self.diff_hunk.as_deref().and_then(|hunk| hunk.lines().next_back()).filter(|_| line.is_some());
        let facts = [
            ("path", Some(json!(path))),
            ("start_line", start.map(Value::from)),
            ("line", line.map(Value::from)),
            ("in_old_version", (self.side.as_deref() == Some("LEFT")).then_some(json!(true))),
            ("outdated", (self.line.is_none() && line.is_some()).then_some(json!(true))),
            ("code", code.map(|code| json!(code[..code.floor_char_boundary(CODE_BYTES)]))),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}

impl Address {
    pub(crate) fn call(&self, path: impl std::fmt::Display) -> Call {
        Call::repository(&self.repository, path)
    }

    pub(crate) fn pull_request(&self) -> Call {
        self.call(format!("/pulls/{}", self.number))
    }
}

impl Api<'_> {
    /// Passes every comment of the issue to `take`, oldest first. With `review_thread`, it reads the thread
    /// that begins with that comment instead.
    pub async fn each_comment(
        &self,
        address: &Address,
        review_thread: Option<u64>,
        mut take: impl FnMut(Comment),
    ) -> Result<(), Failure> {
        let Some(root) = review_thread else { return self.each_of("issues", address, take).await };
        let take_if_in_thread = |comment: Comment| {
            if comment.in_reply_to_id.unwrap_or(comment.id) == root {
                take(comment);
            }
        };
        self.each_inline_remark(address, take_if_in_thread).await
    }

    /// Passes every remark on a pull request's code to `take`, oldest first.
    pub async fn each_inline_remark(
        &self,
        address: &Address,
        take: impl FnMut(Comment),
    ) -> Result<(), Failure> {
        self.each_of("pulls", address, take).await
    }

    async fn each_of(
        &self,
        kind: &str,
        address: &Address,
        mut take: impl FnMut(Comment),
    ) -> Result<(), Failure> {
        let take_page = |page: Vec<Comment>| {
            for comment in page {
                take(comment);
            }
            true
        };
        self.pages(address.call(format!("/{kind}/{}/comments", address.number)), take_page).await
    }

    /// Returns the commit at a pull request's head, after checking that it is safe to use in a path.
    pub async fn head(&self, address: &Address) -> Result<String, Failure> {
        let sha = self.json::<PullRequest>(&address.pull_request()).await?.head.sha;
        if sha.is_empty() || !sha.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Failure::permanent("github_bad_answer", "the pull request's head is not a commit"));
        }
        Ok(sha)
    }
}
