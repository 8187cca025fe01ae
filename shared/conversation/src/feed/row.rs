//! The types that make up a feed.

use everturn_base::Timestamp;
use everturn_contracts::{
    approval::Decider,
    calls::Call,
    conversation::{Policy, Principal},
    model::Usage,
    question::Question,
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
    /// The message with which the runtime brings a background call's result to the agent.
    Result {
        call: String,
        #[serde(flatten)]
        message: Said,
    },
    PersonReply(PersonReply),
    /// The conversation has passed to another agent.
    Handoff {
        agent: String,
        /// The person who handed it over, if no agent did.
        by: Option<Decider>,
    },
    Ruling(Judged),
    Question(Asked),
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
    /// The user is shown it only once guards have ruled on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_guarded: bool,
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

/// What a person has answered in the agent's place.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedPersonReply)]
pub struct PersonReply {
    pub text: String,
    #[schema(value_type = Vec<Value>)]
    pub markdown: Vec<Node>,
    pub name: Option<String>,
    /// The names of its attachments.
    pub files: Vec<String>,
    pub by: Decider,
}

/// What the guards have ruled on a message or a reply.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedRuling)]
pub struct Judged {
    /// The offset of the message, or of the event that ended the reply.
    pub subject: u64,
    pub verdict: Verdict,
    /// The text that takes the subject's place, or that the user is shown for a blocked one.
    pub text: Option<String>,
    pub error: Option<TurnError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = FeedVerdict)]
pub enum Verdict {
    Allowed,
    Rewritten,
    Blocked,
}

/// A question to the user. Its row is open while it can be answered.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = FeedQuestion)]
pub struct Asked {
    pub question: Question,
    /// The call that asks.
    pub call: String,
    /// The turn of the message that answered.
    pub answered_by: Option<String>,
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
