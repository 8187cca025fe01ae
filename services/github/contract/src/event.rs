//! What is stored of a webhook, as JSON, until the domain has routed it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Remark(Box<Remark>),
    Deletion(Deletion),
    Push(Push),
}

impl Event {
    pub fn repository(&self) -> &Repository {
        match self {
            Self::Remark(remark) => &remark.repository,
            Self::Deletion(deletion) => &deletion.repository,
            Self::Push(push) => &push.repository,
        }
    }
}

/// A remark on an issue or a pull request that may be meant for the bot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    /// An id that is the same in every delivery of this remark, such as `comment-17`.
    pub reference: String,
    pub repository: Repository,
    pub topic: Topic,
    pub author: User,
    /// The author's `author_association`, such as `OWNER`.
    pub association: String,
    pub text: String,
    /// The comment's id, if the remark is one of the comments.
    pub comment: Option<u64>,
    pub review_thread: Option<ReviewThread>,
    /// The review's id, if the remark is the summary of one.
    #[serde(default)]
    pub review: Option<u64>,
    /// The login that is asked for a review, if the remark is such a request. It then has no text.
    pub reviewer: Option<String>,
}

impl Remark {
    /// Returns whether this is a person's comment, which can answer a question without mentioning the bot.
    pub fn may_be_answer(&self) -> bool {
        let is_comment = self.comment.is_some() || self.review_thread.is_some();
        is_comment && !self.author.is_bot() && !self.text.starts_with(crate::MARKER)
    }
}

/// An issue or a pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub number: u64,
    pub is_pull_request: bool,
    pub title: String,
    pub description: String,
    pub author: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReviewThread {
    /// The id of its first comment, which replies go to.
    pub root: u64,
    /// The id of the remark itself.
    pub comment: u64,
    pub path: String,
    /// There is none if the thread is about the whole file.
    #[serde(default)]
    pub line: Option<u64>,
    pub hunk: String,
}

/// A comment that began with the bot's marker has been deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deletion {
    pub reference: String,
    pub repository: Repository,
    pub number: u64,
    pub author: User,
    pub deleter: User,
    pub first_line: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Push {
    /// An id made from a digest of the webhook's body, because a branch can move between the same commits twice.
    #[serde(default)]
    pub reference: String,
    pub repository: Repository,
    /// The git reference that was pushed, such as `refs/heads/main`.
    #[serde(rename = "ref")]
    pub git_ref: String,
    pub after: String,
    #[serde(default)]
    pub deleted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub id: u64,
    /// It has passed [`is_repository_name`].
    pub full_name: String,
    pub default_branch: Option<String>,
    pub owner: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Repository {
    /// Returns whether the repository belongs to a person, and not to an organisation.
    pub fn is_personal(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind.as_deref() == Some("User"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub id: u64,
    pub login: String,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl User {
    pub fn is_bot(&self) -> bool {
        self.kind.as_deref() == Some("Bot")
    }
}

/// Returns whether a name has the form `OWNER/NAME`, and is safe as part of a path.
pub fn is_repository_name(name: &str) -> bool {
    name.split_once('/').is_some_and(|(owner, name)| is_segment(owner) && is_segment(name))
}

/// Returns whether a login is safe as part of a path.
pub(super) fn is_login(login: &str) -> bool {
    is_segment(login.strip_suffix("[bot]").unwrap_or(login))
}

fn is_segment(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !matches!(text, "" | "." | "..") && text.bytes().all(is_plain)
}
