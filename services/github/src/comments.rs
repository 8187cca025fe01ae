//! This module reads the comments and the head commit of an issue or a pull request.

use everturn_sdk::Failure;
use serde::Deserialize;

use crate::{
    api::{Api, Call},
    events::Address,
};

#[derive(Deserialize)]
pub(crate) struct Comment {
    pub id: u64,
    pub body: Option<String>,
    /// This is `None` once the account is deleted.
    user: Option<Author>,
    in_reply_to_id: Option<u64>,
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
        let kind = if review_thread.is_some() { "pulls" } else { "issues" };
        let belongs = |comment: &Comment| {
            review_thread.is_none_or(|root| comment.in_reply_to_id.unwrap_or(comment.id) == root)
        };
        let take_page = |page: Vec<Comment>| {
            for comment in page.into_iter().filter(belongs) {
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
