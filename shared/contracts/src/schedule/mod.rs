//! Schedules: one stream each, which holds its revisions and its firings.

mod own;

use everturn_base::{Invalid, StreamId, Timestamp, check_id, event, events, obligation, obligation::Settled};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub use self::own::{CANCEL, Dropped, Kept, LIST, Owner, SET, TOOLS};
use crate::{
    conversation::{self, Message, Principal},
    tool::{Kind, Tool},
};

/// The domain that fires schedules, and hosts the tools for them.
pub const DOMAIN: &str = "scheduler";
pub const KIND: &str = "schedules";

pub fn stream(project: &str, name: &str) -> Result<StreamId, Invalid> {
    check_id("name", name)?;
    StreamId::new(project, [KIND, name])
}

/// The name of a schedule that a person declares.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_id(field, name)?;
    match name.starts_with(own::PREFIX) {
        true => Err(Invalid::new(field, format!("must not begin with {}, as agents' own do", own::PREFIX))),
        false => Ok(()),
    }
}

/// One of `at`, `every_seconds` and `cron`, with either `text` for a `conversation` or a `new_thread`, or `script`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Schedule {
    /// Once. A time that has passed fires at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
    /// Counted from when it was declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every_seconds: Option<u32>,
    /// Five fields, or six with seconds first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The IANA zone that `cron` is read in. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// Set if that conversation is a thread in a channel, such as `slack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// In place of `conversation`: each firing opens a thread of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_thread: Option<NewThread>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// As in a message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
    /// Whom the message is from, or the script runs for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    #[serde(default)]
    pub overlap: Overlap,
}
event!(Schedule = "schedule/revised");

impl Schedule {
    /// The conversation that gets its message, or holds its script's calls. `own` is the schedule's stream.
    pub fn target(&self, own: &StreamId) -> Result<StreamId, Invalid> {
        match (&self.channel, &self.conversation) {
            (Some(channel), Some(id)) => StreamId::new(own.project(), [conversation::KIND, channel, id]),
            (None, Some(id)) => conversation::stream(own.project(), id),
            (_, None) => {
                conversation::stream(own.project(), &format!("schedule-{}", own.name())).map_err(|_| {
                    Invalid::new("name", "is too long to be in the id of its script's conversation")
                })
            }
        }
    }

    pub fn message(&self) -> Message {
        let (agent, principal) = (self.agent.clone(), self.principal.clone());
        Message { agent, principal, ..Message::new(self.text.clone().unwrap_or_default()) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = ScheduledThread)]
pub struct NewThread {
    pub connection: String,
    /// Where, in the vendor's terms: for Slack, a channel's id.
    pub to: String,
    /// What people see at the head of the thread, in place of `text`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
}

/// What a firing does while the turn or the script of the last one has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Allow,
}

/// Either `tool` or `source`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = ScheduledScript)]
pub struct Script {
    /// A declared tool of the kind `script`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The body of an async function of `args` and `tools`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The tools that `source` may call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub arguments: Map<String, Value>,
}

impl Script {
    /// The tool that `source` amounts to.
    pub fn inline(&self) -> Option<Tool> {
        let (source, capabilities) = (Some(self.source.clone()?), self.capabilities.clone());
        Some(Tool { source, capabilities, ..Tool::of_kind(Kind::Script) })
    }
}

/// Sends the message, or calls for the script, of the revision before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Firing {
    /// A person's trigger has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Due>,
}
obligation!(Firing = "schedule/firing" => Fired);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Due {
    pub at: Timestamp,
    /// The later times that had passed too, and that this firing stands for.
    pub missed: u64,
    pub next_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fired {
    Began(Work),
    /// Its connection's domain opens the thread, and records how that went.
    AskedForThread,
    /// What an earlier firing began had not ended.
    Skipped,
}

/// Where a firing's [`Message`] or [`ScriptDue`] is. What became of it is known only there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    pub conversation: StreamId,
    pub offset: u64,
}

/// On the script's conversation. A tool call, or its refusal, follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScriptDue {
    pub script: Script,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
}
event!(ScriptDue = "schedule/script-due");

events! {
    pub enum ScheduleEvent { Revised(Schedule), Owner(Owner), Firing(Firing), Settled(Settled<Firing>) }
}
