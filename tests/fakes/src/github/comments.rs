//! The comments and pull requests of one repository.

use serde_json::{Value, json};

use super::{Answer, BOT, FakeGitHub, ParsedRequest, REPOSITORY, State, webhooks::user};

const LONGEST_COMMENT: usize = 65_536;

#[derive(Clone, Debug, PartialEq)]
pub struct Comment {
    pub id: u64,
    /// The number of the comment's issue or pull request.
    pub number: u64,
    /// The first comment of its review thread, if it is in one.
    pub thread: Option<u64>,
    /// The review that it is part of, and its line.
    pub marked: Option<(u64, u64)>,
    pub author: String,
    pub body: String,
    /// The bodies that it had before, oldest first.
    pub history: Vec<String>,
}

impl Comment {
    /// Returns the comment as people read it, without a hidden first line.
    pub fn text(&self) -> &str {
        let hidden = self.body.strip_prefix("<!--").and_then(|rest| rest.split_once("-->"));
        hidden.map_or(&self.body, |(_, text)| text.trim_start())
    }

    pub(super) fn json(&self) -> Value {
        let mut json = json!({"id": self.id, "body": self.body, "user": user(&self.author), "author_association": "MEMBER"});
        if let Some(root) = self.thread {
            (json["path"], json["diff_hunk"]) = ("src/main.rs".into(), "@@ -1 +1 @@\n+fn main() {}".into());
            json["in_reply_to_id"] = Some(root).filter(|root| *root != self.id).into();
        }
        if let Some((review, line)) = self.marked {
            (json["pull_request_review_id"], json["side"]) = (review.into(), "RIGHT".into());
            (json["line"], json["original_line"]) = (line.into(), line.into());
        }
        json
    }

    /// Returns whether the comment is listed under `kind`, which is `issues` or `pulls`.
    fn is_of(&self, kind: &str) -> bool {
        self.thread.is_some() == (kind == "pulls")
    }
}

impl State {
    pub(super) fn comment(&mut self, number: u64, thread: Option<u64>, author: &str, body: &str) -> Comment {
        let (author, body) = (author.to_owned(), body.to_owned());
        let comment =
            Comment { id: self.next_id(), number, thread, marked: None, author, body, history: Vec::new() };
        self.comments.push(comment.clone());
        comment
    }
}

pub(super) fn route(state: &mut State, asked: &ParsedRequest) -> Option<Answer> {
    let (_, parts) = asked.in_repository().filter(|(name, _)| name == REPOSITORY)?;
    let (login, body) = (asked.caller.login(), asked.body["body"].as_str().unwrap_or_default());
    if matches!(parts[..], ["POST" | "PATCH", "issues" | "pulls", _, _, ..])
        && (body.trim().is_empty() || body.chars().count() > LONGEST_COMMENT)
    {
        return Some(Answer::error(422, "Validation Failed"));
    }
    Some(match parts[..] {
        ["GET", kind @ ("issues" | "pulls"), number, "comments"] => {
            let number: u64 = number.parse().ok()?;
            let comments =
                state.comments.iter().filter(|comment| comment.number == number && comment.is_of(kind));
            asked.list(comments.map(Comment::json).collect())
        }
        ["POST", "issues", number, "comments"] => {
            Answer::json(201, state.comment(number.parse().ok()?, None, &login, body).json())
        }
        ["POST", "pulls", number, "comments", root, "replies"] => {
            let root = root.parse().ok()?;
            state.comments.iter().find(|comment| comment.id == root && comment.thread == Some(root))?;
            Answer::json(201, state.comment(number.parse().ok()?, Some(root), &login, body).json())
        }
        [method @ ("PATCH" | "DELETE"), kind, "comments", id] => {
            let id: u64 = id.parse().ok()?;
            let index = state.comments.iter().position(|comment| comment.id == id && comment.is_of(kind))?;
            if method == "DELETE" {
                state.comments.remove(index);
                return Some(Answer::text(204, ""));
            }
            let comment = &mut state.comments[index];
            comment.history.push(std::mem::replace(&mut comment.body, body.to_owned()));
            Answer::json(200, comment.json())
        }
        ["GET", "pulls", number] => match state.pull_requests.get(&number.parse().ok()?)? {
            (_, diff) if asked.header("accept").ends_with(".diff") => Answer::text(200, diff.clone()),
            (head, _) => Answer::json(200, json!({"head": {"sha": head}})),
        },
        _ => return None,
    })
}

impl FakeGitHub {
    /// Makes this number a pull request, or gives it a new head.
    pub fn set_head(&self, number: u64, commit: &str, diff: &str) {
        self.hub.state.lock().pull_requests.insert(number, (commit.to_owned(), diff.to_owned()));
    }

    /// Returns everybody's comments as they are now, oldest first.
    pub fn comments(&self) -> Vec<Comment> {
        self.hub.state.lock().comments.clone()
    }

    /// Returns the bot's comments.
    pub fn posts(&self) -> Vec<Comment> {
        self.comments()
            .into_iter()
            .filter(|comment| comment.author.trim_end_matches("[bot]") == BOT)
            .collect()
    }
}
