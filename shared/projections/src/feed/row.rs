//! What a feed is made of.

use everturn_base::Timestamp;
use everturn_contracts::{
    calls::Call,
    conversation::{Policy, Principal},
    model::Usage,
    turns::{Turn, TurnError},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::markdown::Node;

/// Rows are ordered by `offset` and then `rank`. A row with the same two replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedRow)]
pub struct Row {
    pub offset: u64,
    pub rank: u64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// A later event may still change it.
    pub is_open: bool,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = FeedContent)]
pub enum Content {
    /// Neighbouring events of one type. Every event is in exactly one such row.
    Events(Run),
    Message(Said),
    /// One model call, or the answer of an app.
    Reply(Reply),
    Call {
        call: Box<Call>,
    },
    /// The end of a turn, with no `text`: its replies have that.
    Ended {
        turn: Box<Turn>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedRun)]
pub struct Run {
    pub r#type: String,
    pub count: u64,
    /// The beginning of the first one's payload.
    pub excerpt: String,
    /// Other rows tell what these events mean, or they only keep the books.
    pub is_routine: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedMessage)]
pub struct Said {
    pub text: String,
    /// Its attachments' names.
    pub files: Vec<String>,
    pub policy: Policy,
    pub principal: Option<Principal>,
    /// Its turn, with no `text`.
    pub turn: Box<Turn>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedReply)]
pub struct Reply {
    pub turns: Vec<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    /// A node is text, or `{"tag", "children", "href"?, "start"?, "class"?, "language"?}`.
    #[schema(value_type = Vec<Value>)]
    pub markdown: Vec<Node>,
    pub usage: Option<Usage>,
    /// The attempt that is under way. Live text of any other is void.
    pub streaming: Option<u32>,
    /// Why the last attempt failed, while another is to follow.
    pub last_error: Option<TurnError>,
}

/// The text so far of an open reply. It is not in the journal, and the reply's row replaces it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Overlay {
    /// The reply's.
    pub offset: u64,
    pub attempt: u32,
    /// How many blocks of this attempt's last overlay still stand. `markdown` follows them.
    pub kept: usize,
    pub markdown: Vec<Node>,
}
