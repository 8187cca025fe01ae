//! How models are named, and what they report.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::usage::Usage;

/// The format in which a provider is spoken to. The operator has one provider for each, under the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ProviderApi)]
pub enum Api {
    /// OpenAI's Chat Completions format.
    OpenAi,
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    Anthropic,
    Gemini,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::OpenAi, Self::OpenAiResponses, Self::Anthropic, Self::Gemini];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::OpenAiResponses => "openai-responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }

    /// Returns the format of the operator's provider of this name, if there is one.
    pub fn named(provider: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.as_str() == provider)
    }
}

/// `PROVIDER/MODEL`, or `demo`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub enum ModelName {
    #[default]
    Demo,
    Hosted {
        provider: String,
        name: String,
    },
}

impl FromStr for ModelName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "demo" {
            return Ok(Self::Demo);
        }
        let (prefix, name) = text.split_once('/').unwrap_or_default();
        let usable = !name.trim().is_empty() && name.len() <= 256 && !name.contains(char::is_control);
        if !usable || crate::provider::check_name("model", prefix).is_err() {
            return Err(
                "a model is `demo` or `PROVIDER/NAME`, where the provider is `openai`, `openai-responses`, \
                 `anthropic`, `gemini` or one that the project declares"
                    .to_owned(),
            );
        }
        Ok(Self::Hosted { provider: prefix.to_owned(), name: name.to_owned() })
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Demo => f.write_str("demo"),
            Self::Hosted { provider, name } => write!(f, "{provider}/{name}"),
        }
    }
}

impl TryFrom<String> for ModelName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<ModelName> for String {
    fn from(model: ModelName) -> Self {
        model.to_string()
    }
}

/// How hard a model thinks before it answers. A model that lacks a level gets the nearest one that it has.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Effort {
    pub const ALL: [Self; 7] =
        [Self::None, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::XHigh, Self::Max];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::XHigh => "xhigh",
            Self::Max => "max",
        }
    }
}

/// How a reply was asked for. It decides whether the reply's native content can be sent back later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Provenance {
    pub api: Api,
    /// A digest of all that the model had been sent, if the provider binds thinking to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The provider refused the native content of earlier replies, so none of it is sent from here on.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub is_fresh_start: bool,
}

/// A tool that the model's provider runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostedTool {
    WebSearch,
    CodeExecution,
}

/// A tool call as the model wrote it. It has not been checked, and may be invalid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AskedCall {
    /// The provider's id for the call. It may be empty, or the same as another call's.
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// The provider's signature. It is sent back with the call, and only to the same model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<serde_json::Value>,
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Stop,
    /// It reached the output limit or filled its window.
    Length,
    /// The provider's filter or the model refused to go on.
    Refusal,
    /// It chose to say nothing.
    Silent,
    /// It called functions that the client runs.
    Calls,
    /// The provider stopped in the middle of its own tools' work, and must be asked to go on.
    Paused,
}
