//! Schedules: one stream each, which holds its revisions and its firings.

mod own;

use everturn_base::{Invalid, StreamId, Timestamp, check_id, event, events, obligation, obligation::Settled};
use everturn_contracts::{
    conversation::{self, Message, Principal},
    tool::{Kind, Tool},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub use self::own::{CANCEL, Dropped, Kept, LIST, Owner, SET, TOOLS};

/// The domain that fires schedules, and hosts the tools for them.
pub const DOMAIN: &str = "scheduler";
pub const KIND: &str = "schedules";

pub fn stream(project: &str, name: &str) -> Result<StreamId, Invalid> {
    check_id("name", name)?;
    StreamId::new(project, [KIND, name])
}

/// Checks the name of a schedule that a person declares.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_id(field, name)?;
    if name.starts_with(own::PREFIX) {
        Err(Invalid::new(field, format!("must not begin with {}, as agents' own do", own::PREFIX)))
    } else {
        Ok(())
    }
}

/// A schedule. It needs one of `at`, `every_seconds` and `cron`. It also needs either a `script`, or a `text` that goes
/// to a `conversation` or a `new_thread`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Schedule {
    /// Fires once, at this time. A time that has passed fires immediately.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
    /// Fires at this interval, which is counted from when the schedule was declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every_seconds: Option<u32>,
    /// A cron expression with five fields, or with six if the first is seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The IANA zone that `cron` is read in. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The channel, such as `slack`, if `conversation` is a thread in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// Makes each firing open a new thread. It is given in place of `conversation`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_thread: Option<NewThread>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The agent that answers, as in a message's `agent`.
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
    /// Returns the conversation that gets the schedule's message, or holds its script's calls. `own` is the schedule's
    /// stream.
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
    /// Where to open the thread, in the vendor's terms. For Slack it is a channel's id.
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

/// The script that a schedule runs. It has either `tool` or `source`.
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
    /// Returns the script tool that is equivalent to `source`, if that is given.
    pub fn inline(&self) -> Option<Tool> {
        let (source, capabilities) = (Some(self.source.clone()?), self.capabilities.clone());
        Some(Tool { source, capabilities, ..Tool::of_kind(Kind::Script) })
    }
}

/// Sends the message, or requests the script, of the revision that precedes this event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Firing {
    /// When the firing was due. It is absent if a person triggered the schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Due>,
}
obligation!(Firing = "schedule/firing" => Fired);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Due {
    pub at: Timestamp,
    /// How many later due times had also passed. This one firing stands for them.
    pub missed: u64,
    pub next_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fired {
    Began(Work),
    /// A new thread was requested. The connection's domain opens it, and records the outcome.
    AskedForThread,
    /// The firing was skipped, because the work of an earlier one had not ended.
    Skipped,
}

/// Where a firing's [`Message`] or [`ScriptDue`] is. What became of it is known only there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    pub conversation: StreamId,
    pub offset: u64,
}

/// A schedule's script is due. This event is stored on the script's conversation, and a tool call or its refusal
/// follows.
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
