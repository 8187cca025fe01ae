//! The schedules that an agent sets for its own conversation.

use everturn_base::{Invalid, StreamId, event};
use everturn_descriptor::built_in::{BuiltIn, Set};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(super) const PREFIX: char = '@';

/// The first event of a schedule that an agent has set. It names the conversation that owns the schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub conversation: StreamId,
    /// The call that first set it.
    pub call: u64,
}
event!(Owner = "schedule/owned");

impl Owner {
    /// Returns the schedule's stream. Its name holds no text that the agent wrote, because a stream's name remains
    /// after the stream is removed.
    pub fn schedule(&self) -> Result<StreamId, Invalid> {
        let digest = hex::encode(&Sha256::digest(self.conversation.path())[..12]);
        super::stream(self.conversation.project(), &format!("{PREFIX}{digest}-{}", self.call))
    }
}

/// Records, on the conversation, that its agents have set a schedule with this name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kept {
    pub name: String,
    /// The call that first set the schedule, as in its `Owner`.
    pub call: u64,
}
event!(Kept = "schedule/kept");

/// Records, on the conversation, that the schedule with this name has been removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    pub name: String,
    /// The call that removed it.
    pub by: u64,
}
event!(Dropped = "schedule/dropped");

pub const SET: &str = "set_schedule";
pub const LIST: &str = "list_schedules";
pub const CANCEL: &str = "cancel_schedule";

pub const TOOLS: Set = Set {
    name: "schedules",
    domain: super::DOMAIN,
    needs_approval: false,
    functions: &[
        BuiltIn {
            name: SET,
            description: "Has a message sent to you in this conversation later, once or repeatedly. Give one \
                of in_seconds, at, every_seconds and cron. It replaces your schedule of the same name.",
            parameters: set_parameters,
            repeatable: true,
        },
        BuiltIn {
            name: LIST,
            description: "Gives the time now, and this conversation's schedules with their next times.",
            parameters: || json!({"type": "object", "properties": {}, "additionalProperties": false}),
            repeatable: true,
        },
        BuiltIn {
            name: CANCEL,
            description: "Cancels one of this conversation's schedules.",
            parameters: || {
                let properties = json!({"name": {"type": "string"}});
                json!({"type": "object", "properties": properties, "required": ["name"], "additionalProperties": false})
            },
            repeatable: true,
        },
    ],
};

fn set_parameters() -> Value {
    let text = |about: &str| json!({"type": "string", "description": about});
    let seconds = |about: &str| json!({"type": "integer", "minimum": 1, "description": about});
    let properties = json!({
        "name": text("A short name, to replace or cancel it by"),
        "text": text("The message that you will get: say what to do then"),
        "in_seconds": seconds("Once, this long from now"),
        "at": text("Once, at this RFC 3339 time, such as 2030-01-31T09:00:00+01:00"),
        "every_seconds": seconds("Repeatedly, at this interval"),
        "cron": text("Repeatedly: minute, hour, day of month, month and day of week, such as 0 9 * * MON-FRI"),
        "timezone": text("For cron: an IANA zone, such as Europe/Berlin. The default is the zone in which messages are dated"),
    });
    json!({"type": "object", "properties": properties, "required": ["name", "text"], "additionalProperties": false})
}
