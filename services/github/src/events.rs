//! What the domain writes on the conversation of an issue or a pull request.

use everturn_processor::{event, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A turn owes GitHub one comment. No attempt is made at this: it is settled after its last [`Write`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Response {
    /// None for the turn of the message before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u64>,
    /// What it answers, such as `comment-17`. Its marker is made from this, and so outlasts a restore.
    pub reference: String,
    pub address: Address,
    /// The login of whoever asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asker: Option<String>,
    /// The first comment of the review thread that it goes to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review_thread: Option<u64>,
    /// The commit, if it is a review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewed: Option<String>,
}
obligation!(Response = "github/response" => Answered);

/// A turn owes GitHub one check run, whatever becomes of its comment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Review(pub Response);
obligation!(Review = "github/review" => Answered);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// `OWNER/NAME`
    pub repository: String,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answered {
    Reply,
    /// The turn had no reply, and people were told so.
    Fallback,
    /// The agent chose to say nothing.
    Silence,
    /// A person deleted the comment.
    Deleted,
}

/// A comment or a check run only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    /// The acknowledgement is 0, and each later change of the turn's state adds one.
    Notice(u32),
    Fallback,
    Silence,
    Reply,
}

impl Version {
    /// None unless it is final.
    pub fn answer(self) -> Option<Answered> {
        match self {
            Self::Notice(_) => None,
            Self::Fallback => Some(Answered::Fallback),
            Self::Silence => Some(Answered::Silence),
            Self::Reply => Some(Answered::Reply),
        }
    }
}

/// Brings a comment or a check run up to date. A conversation has one open at most, which is its issue's lock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Write {
    /// The offset of the [`Response`] or the [`Review`].
    pub owed: u64,
    /// The version that called for it. Each attempt writes the newest.
    pub version: Version,
    pub life_seconds: u64,
}
obligation!(Write = "github/write" => Written);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Written {
    /// GitHub has confirmed this. A silence has no id.
    Shown {
        id: Option<u64>,
        version: Version,
    },
    Gone,
}

/// Reading back has shown that a write in doubt did not happen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Absent {
    pub owed: u64,
}
event!(Absent = "github/write-absent");

/// A person has deleted the comment of this response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub owed: u64,
}
event!(Deleted = "github/comment-deleted");

/// What the model has been shown, so that the next request brings only what is new.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Seen {
    /// The id of the last of the comments.
    pub comment: u64,
    /// The commit whose diff it has.
    pub head: Option<String>,
}
event!(Seen = "github/context-shown");
