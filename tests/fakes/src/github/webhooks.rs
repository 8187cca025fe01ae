//! What people do, and the webhook for each. The test delivers it.

use aws_lc_rs::hmac;
use http::HeaderMap;
use serde_json::{Value, json};

use super::{Comment, FakeGitHub, REPOSITORY, REPOSITORY_ID, WEBHOOK_SECRET};

#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub event: &'static str,
    pub guid: String,
    pub payload: Value,
}

impl Webhook {
    pub fn body(&self) -> String {
        self.payload.to_string()
    }

    pub fn headers(&self) -> HeaderMap {
        self.headers_for(&self.body())
    }

    /// Returns the webhook's headers, with the signature of the given body.
    pub fn headers_for(&self, body: &str) -> HeaderMap {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, WEBHOOK_SECRET.as_bytes()), body.as_bytes());
        let signature = format!("sha256={}", hex::encode(tag));
        [
            ("x-github-event", self.event),
            ("x-github-delivery", &self.guid),
            ("x-hub-signature-256", &signature),
        ]
        .into_iter()
        .map(|(name, value)| (name.parse().expect("a valid name"), value.parse().expect("a valid value")))
        .collect()
    }
}

pub(super) fn user(login: &str) -> Value {
    let id: u64 = login.bytes().map(u64::from).sum();
    json!({"id": id, "login": login, "type": if login.ends_with("[bot]") { "Bot" } else { "User" }})
}

impl FakeGitHub {
    /// Returns a webhook for any event in the repository, with these fields beside `repository` and `sender`.
    pub fn webhook(&self, event: &'static str, sender: &str, mut payload: Value) -> Webhook {
        let owner = json!({"login": "acme", "type": "Organization"});
        payload["repository"] =
            json!({"id": REPOSITORY_ID, "full_name": REPOSITORY, "default_branch": "main", "owner": owner});
        payload["sender"] = user(sender);
        Webhook { event, guid: format!("guid-{}", self.hub.state.lock().next_id()), payload }
    }

    /// Comments on an issue or a pull request.
    pub fn say(&self, number: u64, login: &str, text: &str) -> Webhook {
        let comment = self.hub.state.lock().comment(number, None, login, text);
        self.about(&comment, "created", login)
    }

    /// Comments in the review thread with this first comment, or begins one.
    pub fn say_in_review(&self, number: u64, thread: Option<u64>, login: &str, text: &str) -> Webhook {
        let mut state = self.hub.state.lock();
        let root = thread.unwrap_or(state.last_id + 1);
        let comment = state.comment(number, Some(root), login, text);
        drop(state);
        self.about(&comment, "created", login)
    }

    /// Submits a review with a summary, and a remark on each of these lines. The webhook holds only the summary.
    pub fn review(&self, number: u64, login: &str, summary: &str, remarks: &[(u64, &str)]) -> Webhook {
        let mut state = self.hub.state.lock();
        let id = state.next_id();
        for (line, text) in remarks {
            let root = state.last_id + 1;
            state.comment(number, Some(root), login, text);
            state.comments.last_mut().expect("one was just added").marked = Some((id, *line));
        }
        drop(state);
        let fields = json!({"action": "submitted", "pull_request": self.issue(number), "review": {"id": id, "body": summary}});
        self.webhook("pull_request_review", login, fields)
    }

    pub fn delete(&self, comment: &Comment, login: &str) -> Webhook {
        self.hub.state.lock().comments.retain(|other| other.id != comment.id);
        self.about(comment, "deleted", login)
    }

    pub fn open_issue(&self, number: u64, login: &str, text: &str) -> Webhook {
        let mut issue = self.issue(number);
        (issue["body"], issue["user"]) = (text.into(), user(login));
        self.webhook("issues", login, json!({"action": "opened", "issue": issue}))
    }

    pub fn request_review(&self, number: u64, login: &str, reviewer: &str) -> Webhook {
        let fields = json!({"action": "review_requested", "pull_request": self.issue(number), "requested_reviewer": user(reviewer)});
        self.webhook("pull_request", login, fields)
    }

    /// Returns the webhook for a push to a ref such as `refs/heads/main`. A commit of zeros deletes the ref.
    pub fn push(&self, git_ref: &str, before: &str, after: &str) -> Webhook {
        let deleted = after.bytes().all(|byte| byte == b'0');
        self.webhook(
            "push",
            "ann",
            json!({"ref": git_ref, "before": before, "after": after, "deleted": deleted}),
        )
    }

    /// Returns the webhook for any comment, including the bot's own.
    pub fn about(&self, comment: &Comment, action: &str, sender: &str) -> Webhook {
        let (event, topic) = match comment.thread {
            Some(_) => ("pull_request_review_comment", "pull_request"),
            None => ("issue_comment", "issue"),
        };
        self.webhook(
            event,
            sender,
            json!({"action": action, topic: self.issue(comment.number), "comment": comment.json()}),
        )
    }

    fn issue(&self, number: u64) -> Value {
        let mut issue = json!({"number": number, "title": "The site is slow", "body": "Since Monday.", "user": user("rita")});
        if self.hub.state.lock().pull_requests.contains_key(&number) {
            issue["pull_request"] = json!({"url": format!("https://github.test/{REPOSITORY}/pull/{number}")});
        }
        issue
    }
}
