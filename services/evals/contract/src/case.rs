//! A case: something that was asked, the results that tools gave, and what is expected.
//!
//! Each case has a stream of its own, so that erasing a user can remove it. A case that was made from a turn begins with an import
//! of the conversation as it was then.

use std::collections::BTreeMap;

use everturn_base::{
    Blob, Event, EventSet, Invalid, Payload, StreamId, Timestamp, check_id, event, obligation::Outcome,
};
use everturn_contracts::{
    client::{Client, Earlier},
    conversation::{Message, Policy, Principal},
    is_false,
    recording::RecordedCall,
    trusted::TrustedContext,
};
use everturn_conversation::copying::{RecordedTurn, blobs_among};
use everturn_journal::Stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::expect::Expect;

pub const KIND: &str = "cases";

/// The case as it is now. A later such event replaces it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    pub dataset: String,
    pub id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub messages: Vec<Message>,
    #[serde(default)]
    pub expect: Expect,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<RecordedCall>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stubs: BTreeMap<String, String>,
    /// The context of a case that has no past to hold it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<TrustedContext>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}
event!(Case = "dataset/case-defined");

/// The turn that a case was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub conversation: StreamId,
    pub incarnation: u64,
    pub turn: u64,
    pub asked_at: Timestamp,
    /// What the agent answered then.
    pub reply: String,
    /// The conversation is one person's, so the agent has that person's memory.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_private: bool,
}

impl Case {
    /// Makes a case of a turn. Its messages lose what chose their agent and their moment.
    pub fn of_turn(conversation: &StreamId, turn: u64, recorded: &RecordedTurn) -> Self {
        let asked_again = |message: &Message| Message {
            agent: None,
            revision: None,
            policy: Policy::Queue,
            debounce_ms: None,
            retry_of: None,
            answers: None,
            ..message.clone()
        };
        Self {
            messages: recorded.messages.iter().map(asked_again).collect(),
            calls: recorded.calls.clone(),
            principal: recorded.principal.clone(),
            source: Some(Source {
                conversation: conversation.clone(),
                incarnation: recorded.incarnation,
                turn,
                asked_at: recorded.asked_at,
                reply: recorded.turn.text.clone(),
                is_private: recorded.is_private,
            }),
            ..Self::default()
        }
    }

    /// Reads a case, unless it has been removed or is still being written.
    pub async fn read(stream: &Stream) -> everturn_journal::Result<Option<Self>> {
        let last = stream.event_at(stream.refresh().await?.offset).await?;
        Ok(last.filter(|event| event.event_type == Self::TYPE).and_then(|event| Self::decode(&event)?.ok()))
    }

    /// Returns what the user says.
    pub fn input(&self) -> String {
        Vec::from_iter(self.messages.iter().map(|message| message.text.as_str())).join("\n\n")
    }

    /// Returns the blobs that its messages and its results name.
    pub fn blobs(&self) -> Vec<Blob> {
        serde_json::to_value((&self.messages, &self.calls)).map(blobs_among).unwrap_or_default()
    }

    /// Returns the principals whose words it holds, apart from those in its past.
    pub fn principals(&self) -> impl Iterator<Item = &Principal> {
        self.principal.iter().chain(self.messages.iter().filter_map(|message| message.principal.as_ref()))
    }
}

/// A case as it is written by hand, or on a line of a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct WrittenCase {
    /// A case replaces the one that has its name. One with no name replaces the one that has its input and history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What the user says.
    pub input: String,
    /// What was said before, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Said>,
    /// The results that tools give.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<WrittenResult>,
    /// The conversation's own instructions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    #[serde(default)]
    pub expect: Expect,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = CaseMessage)]
pub struct Said {
    pub role: Role,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CaseRole)]
pub enum Role {
    User,
    Assistant,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WrittenResult {
    pub tool: String,
    /// The arguments that get this result. Without them it is a stub, which any call to the tool gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Value>,
    /// A text, or any other JSON.
    pub result: Value,
}

/// Returns a result as a model reads it.
pub fn result_text(result: &Value) -> String {
    result.as_str().map_or_else(|| result.to_string(), str::to_owned)
}

impl WrittenCase {
    pub fn to_case(&self) -> Result<Case, Invalid> {
        self.name.as_ref().map_or(Ok(()), |name| check_id("name", name))?;
        self.expect.check()?;
        let blank = self
            .history
            .iter()
            .position(|said| said.text.trim().is_empty())
            .map(|index| format!("history[{index}].text"));
        if let Some(field) = blank.or_else(|| self.input.trim().is_empty().then(|| "input".to_owned())) {
            return Err(Invalid::new(field, "must not be blank"));
        }
        let context =
            TrustedContext { instructions: self.instructions.clone(), timezone: self.timezone.clone() };
        context.check()?;
        let earlier = self.history.iter().cloned().map(|Said { role, text }| match role {
            Role::User => Earlier::User { text, files: Vec::new() },
            Role::Assistant => Earlier::Assistant { text, calls: Vec::new() },
        });
        let client = (!self.history.is_empty())
            .then(|| Box::new(Client { earlier: earlier.collect(), ..Client::default() }));
        let mut case = Case {
            name: self.name.clone(),
            messages: vec![Message { client, ..Message::new(&self.input) }],
            expect: self.expect.clone(),
            context: Some(context).filter(|context| *context != TrustedContext::default()),
            ..Case::default()
        };
        for WrittenResult { tool, arguments, result } in &self.tools {
            let (tool, text) = (tool.clone(), result_text(result));
            if let Some(arguments) = arguments {
                let arguments =
                    Payload::new(arguments).map_err(|error| Invalid::new("tools", error.to_string()))?;
                case.calls.push(RecordedCall {
                    tool,
                    arguments,
                    outcome: Outcome::Succeeded(text.into()),
                    value: Payload::new(result).ok().filter(|_| !result.is_string()),
                });
            } else {
                case.stubs.insert(tool, text);
            }
        }
        Ok(case)
    }
}
