//! Notifications: one stream each, which is removed with the conversation that it is about.

use everturn_base::{Invalid, StreamId, Timestamp, event, obligation, obligation::Fault};
use everturn_contracts::conversation::Principal;
use everturn_contracts::limits;
use everturn_descriptor::built_in::{BuiltIn, Set};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

/// The domain that raises and delivers notifications, and hosts the tool for them.
pub const DOMAIN: &str = "devices";
pub const KIND: &str = "notifications";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[schema(as = NotificationKind)]
#[schemars(rename = "NotificationKind")]
pub enum Kind {
    /// A call waits for a person.
    Approval,
    /// Nobody knows whether a call happened.
    Uncertain,
    /// An agent or a script called `notify`.
    Message,
    /// A call waits for the conversation's user to answer a question.
    Question,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Approval, Self::Uncertain, Self::Message, Self::Question];

    /// Returns the stream of the notification about a call, or about one of its questions. Its name is a digest and holds no user's text, because a
    /// stream's name remains after the stream is removed.
    pub fn stream(self, conversation: &StreamId, subject: u64) -> Result<StreamId, Invalid> {
        let name = json!([conversation.path(), subject, self]).to_string();
        StreamId::new(conversation.project(), [KIND, &hex::encode(&Sha256::digest(name)[..16])])
    }
}

/// A notification was raised. This event holds its content, and says nothing of how it is delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = NotificationContent)]
pub struct Raised {
    pub id: String,
    pub kind: Kind,
    pub title: String,
    pub body: String,
    pub conversation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// The id of the call that it is about.
    pub call: String,
    /// The id of the approval that it asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// The id of the question that it tells of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// The user whom the call is made for. A guard's call names nobody, because it is not the user's to see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    /// The notification is not sent anywhere after this time.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
event!(Raised = "notification/raised");

/// The notification was withdrawn, because its call no longer needs a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawn {
    pub id: String,
}
event!(Withdrawn = "notification/withdrawn");

/// Finds the names of the devices that should get the notification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Addressing {
    pub expires_in_seconds: u64,
}
obligation!(Addressing = "notification/addressing" => Vec<String>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Push {
    pub device: String,
    pub expires_in_seconds: u64,
}
obligation!(Push = "notification/push" => Ticket);

/// The push service took a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ticket {
    pub id: String,
    /// The revision of the device whose token was used.
    pub revision: u64,
}

/// Asks the push service what happened to these pushes. A push of which nothing is known yet gets no receipt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReceiptCheck {
    pub pushes: Vec<u64>,
}
obligation!(ReceiptCheck = "notification/receipt-check" => Vec<Receipt>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub push: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}

pub const NOTIFY: &str = "notify";

pub const TOOLS: Set = Set {
    name: NOTIFY,
    domain: DOMAIN,
    needs_approval: false,
    functions: &[BuiltIn {
        name: NOTIFY,
        description: "Sends a short notification to the devices of the people who run this project. \
            It may show on a locked screen, and nobody can reply to it.",
        parameters: notify_parameters,
        repeatable: true,
    }],
};

fn notify_parameters() -> Value {
    let properties = json!({
        "title": {"type": "string", "description": "One short line"},
        "body": {"type": "string", "description": "A few sentences of plain text"},
        "expires_in_seconds": {
            "type": "integer",
            "minimum": 10,
            "maximum": limits::TOOL_WAIT.as_secs(),
            "description": "It is not worth delivering after this long. The default is a day",
        },
    });
    json!({"type": "object", "properties": properties, "required": ["title"], "additionalProperties": false})
}
