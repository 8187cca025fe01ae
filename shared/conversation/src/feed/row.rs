//! The types that make up a feed.

use everturn_base::Timestamp;
use everturn_contracts::{
    calls::Call,
    conversation::{Policy, Principal},
    model::Usage,
    turns::{Turn, TurnError, Wait},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::markdown::Node;

/// One row of a feed. Rows are ordered by `offset` and then `rank`, and a row with the same `offset` and `rank` as an
/// earlier one replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedRow)]
pub struct Row {
    pub offset: u64,
    pub rank: u64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Whether a later event may still change this row.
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
    /// One model call, the answer of an app, or some text from an agent's code.
    Reply(Reply),
    Call {
        call: Box<Call>,
    },
    /// A sleep of an agent's code, or its wait for a signal.
    Wait(Waited),
    /// The end of a turn. The turn's `text` is left out, because its reply rows hold it.
    Ended {
        turn: Box<Turn>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedRun)]
pub struct Run {
    pub r#type: String,
    pub count: u64,
    /// The beginning of the first event's payload.
    pub excerpt: String,
    /// Whether these events need not be shown, because other rows tell what they mean or they are only bookkeeping.
    pub is_routine: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedMessage)]
pub struct Said {
    pub text: String,
    /// The names of the message's attachments.
    pub files: Vec<String>,
    pub policy: Policy,
    pub principal: Option<Principal>,
    /// The turn that the message began, without its `text`.
    pub turn: Box<Turn>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedReply)]
pub struct Reply {
    pub turns: Vec<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    /// The reply as a Markdown tree. A node is text, or
    /// `{"tag", "children", "href"?, "start"?, "class"?, "language"?}`.
    #[schema(value_type = Vec<Value>)]
    pub markdown: Vec<Node>,
    pub usage: Option<Usage>,
    /// The attempt that is under way. Live text from any other attempt must be discarded.
    pub streaming: Option<u32>,
    /// Why the last attempt failed, while another is to follow.
    pub last_error: Option<TurnError>,
    /// The run of an agent's code that this reply is a step of.
    #[serde(skip)]
    pub(super) run: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedWait)]
pub struct Waited {
    pub wait: Wait,
    /// Why the wait ended without what it was for.
    pub error: Option<TurnError>,
    #[serde(skip)]
    pub(super) run: u64,
}

/// The text so far of an open reply. It is not in the journal, and the reply's row replaces it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Overlay {
    /// The offset of the reply's row.
    pub offset: u64,
    pub attempt: u32,
    /// How many blocks of this attempt's previous overlay are unchanged. The blocks in `markdown` follow them.
    pub kept: usize,
    pub markdown: Vec<Node>,
}
