//! The domain writes these events on the conversation of an issue or a pull request.

use everturn_sdk::{event, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A turn owes GitHub one comment. This obligation is never attempted itself, and is settled after its last
/// [`Write`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Response {
    /// `None` stands for the turn of the preceding message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u64>,
    /// This names what is being answered, such as `comment-17`. The comment's marker is made from it, and so
    /// survives a restore.
    pub reference: String,
    pub address: Address,
    /// This is the login of whoever asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asker: Option<String>,
    /// The response goes to the review thread that begins with this comment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review_thread: Option<u64>,
    /// If the response is a review, this is the reviewed commit.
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
    /// The name has the form `OWNER/NAME`.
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

/// The version of a comment or a check run. It only ever advances, in the order of these variants.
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
    /// Returns how the request was answered, or `None` if this version is not final.
    pub fn answer(self) -> Option<Answered> {
        match self {
            Self::Notice(_) => None,
            Self::Fallback => Some(Answered::Fallback),
            Self::Silence => Some(Answered::Silence),
            Self::Reply => Some(Answered::Reply),
        }
    }
}

/// Brings a comment or a check run up to date. A conversation has at most one open write, which serves as its
/// issue's lock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Write {
    /// This is the offset of the [`Response`] or the [`Review`].
    pub owed: u64,
    /// This version caused the write. Each attempt writes the newest version.
    pub version: Version,
    pub life_seconds: u64,
}
obligation!(Write = "github/write" => Written);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Written {
    /// GitHub has confirmed this version. A silence has no id.
    Shown {
        id: Option<u64>,
        version: Version,
    },
    Gone,
}

/// Reading back has shown that a write with an unknown outcome did not happen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WriteAbsent {
    pub owed: u64,
}
event!(WriteAbsent = "github/write-absent");

/// A person has deleted the comment of this response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommentDeleted {
    pub owed: u64,
}
event!(CommentDeleted = "github/comment-deleted");

/// This records what the model has been shown, so that the next request brings only what is new.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextShown {
    /// The model has seen the comments up to this id.
    pub comment: u64,
    /// The model has seen the diff of this commit.
    pub head: Option<String>,
    /// The model has seen the remarks on the code up to this id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline_remark: Option<u64>,
}
event!(ContextShown = "github/context-shown");
