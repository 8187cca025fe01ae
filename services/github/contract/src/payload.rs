//! Converts GitHub's payloads into the few events that are worth storing.

use everturn_base::Invalid;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use sha2::{Digest, Sha256};

use super::{
    Deletion, Event, MARKER, Push, Remark, Repository, ReviewThread, Topic, User,
    event::{is_login, is_repository_name},
};

/// The part that the events of issues and pull requests share.
#[derive(Deserialize)]
struct Activity {
    action: String,
    repository: Repository,
    sender: User,
    issue: Option<Issue>,
    pull_request: Option<Issue>,
    comment: Option<Comment>,
    review: Option<Comment>,
    requested_reviewer: Option<Login>,
}

#[derive(Deserialize)]
struct Issue {
    number: u64,
    title: Option<String>,
    body: Option<String>,
    user: Option<Login>,
    author_association: Option<String>,
    pull_request: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    body: Option<String>,
    user: Option<User>,
    author_association: Option<String>,
    in_reply_to_id: Option<u64>,
    path: Option<String>,
    line: Option<u64>,
    original_line: Option<u64>,
    diff_hunk: Option<String>,
}

#[derive(Deserialize)]
struct Login {
    login: String,
}

/// `name` is the value of `X-GitHub-Event`.
pub(super) fn read(name: &str, json: &[u8]) -> Result<Option<Event>, Invalid> {
    let digest = || hex::encode(&Sha256::digest(json)[..16]);
    let event = match name {
        "push" => Some(Event::Push(Push { reference: format!("push-{}", digest()), ..parse(json)? })),
        "issues"
        | "issue_comment"
        | "pull_request"
        | "pull_request_review"
        | "pull_request_review_comment" => parse::<Activity>(json)?.into_event(name, digest),
        _ => None,
    };
    match &event {
        Some(event) if !is_repository_name(&event.repository().full_name) => {
            Err(Invalid::new("repository.full_name", "must be OWNER/NAME"))
        }
        Some(Event::Remark(remark)) if !is_login(&remark.author.login) => {
            Err(Invalid::new("sender.login", "is not a login"))
        }
        _ => Ok(event),
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Invalid> {
    serde_json::from_slice(json)
        .map_err(|error| Invalid::new("body", format!("is not one of GitHub's payloads: {error}")))
}

impl Activity {
    fn into_event(self, name: &str, digest: impl Fn() -> String) -> Option<Event> {
        let Self { action, repository, sender, issue, pull_request, comment, review, requested_reviewer } =
            self;
        let is_pull_request = issue.as_ref().is_none_or(|issue| issue.pull_request.is_some());
        let issue = issue.or(pull_request)?;
        let topic = Topic {
            number: issue.number,
            is_pull_request,
            title: issue.title.unwrap_or_default(),
            description: issue.body.unwrap_or_default(),
            author: issue.user.map(|user| user.login).unwrap_or_default(),
        };
        let blank = Remark {
            reference: String::new(),
            repository,
            topic,
            author: sender,
            association: String::new(),
            text: String::new(),
            comment: None,
            review_thread: None,
            review: None,
            reviewer: None,
        };
        let remark = match (name, action.as_str(), comment.or(review)) {
            ("issues" | "pull_request", "opened", None) => Remark {
                reference: format!("opening-{}", issue.number),
                association: issue.author_association.unwrap_or_default(),
                text: blank.topic.description.clone(),
                ..blank
            },
            ("pull_request", "review_requested", None) => {
                let reviewer = Some(requested_reviewer?.login);
                Remark { reference: format!("review-request-{}", digest()), reviewer, ..blank }
            }
            ("issue_comment", "created", Some(comment)) => {
                Remark { comment: Some(comment.id), ..comment.said("comment", blank) }
            }
            ("pull_request_review_comment", "created", Some(comment)) => {
                Remark { review_thread: Some(comment.thread()?), ..comment.said("review-comment", blank) }
            }
            ("pull_request_review", "submitted", Some(review)) => {
                Remark { review: Some(review.id), ..review.said("review", blank) }
            }
            (_, "deleted", Some(comment)) => return comment.deleted(name, blank),
            _ => return None,
        };
        // Only the domain knows the bot's login, and whether it waits for somebody's answer.
        let may_matter = remark.text.contains('@') || remark.reviewer.is_some() || remark.may_be_answer();
        may_matter.then(|| Event::Remark(remark.into()))
    }
}

impl Comment {
    fn said(&self, kind: &str, blank: Remark) -> Remark {
        Remark {
            reference: format!("{kind}-{}", self.id),
            association: self.author_association.clone().unwrap_or_default(),
            text: self.body.clone().unwrap_or_default(),
            ..blank
        }
    }

    fn thread(&self) -> Option<ReviewThread> {
        Some(ReviewThread {
            root: self.in_reply_to_id.unwrap_or(self.id),
            comment: self.id,
            path: self.path.clone()?,
            line: self.line.or(self.original_line),
            hunk: self.diff_hunk.clone().unwrap_or_default(),
        })
    }

    fn deleted(self, name: &str, Remark { repository, topic, author: deleter, .. }: Remark) -> Option<Event> {
        let first_line = self.body?.lines().next().filter(|line| line.starts_with(MARKER))?.to_owned();
        let (reference, number, author) = (format!("{name}-{}", self.id), topic.number, self.user?);
        Some(Event::Deletion(Deletion { reference, repository, number, author, deleter, first_line }))
    }
}
