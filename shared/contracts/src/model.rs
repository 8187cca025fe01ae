//! How models are named, and what they report.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// Chat Completions.
    OpenAi,
    OpenAiResponses,
    Anthropic,
    Gemini,
}

impl Provider {
    const ALL: [Self; 4] = [Self::OpenAi, Self::OpenAiResponses, Self::Anthropic, Self::Gemini];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::OpenAiResponses => "openai-responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }
}

/// `demo`, `openai/NAME`, `openai-responses/NAME`, `anthropic/NAME` or `gemini/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub enum ModelName {
    Demo,
    Hosted { provider: Provider, name: String },
}

impl FromStr for ModelName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "demo" {
            return Ok(Self::Demo);
        }
        let (prefix, name) = text.split_once('/').unwrap_or_default();
        let usable = !name.trim().is_empty() && name.len() <= 256 && !name.contains(char::is_control);
        match Provider::ALL.into_iter().find(|provider| provider.as_str() == prefix) {
            Some(provider) if usable => Ok(Self::Hosted { provider, name: name.to_owned() }),
            _ => Err("a model is `openai/NAME`, `openai-responses/NAME`, `anthropic/NAME`, `gemini/NAME` or `demo`".to_owned()),
        }
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Demo => f.write_str("demo"),
            Self::Hosted { provider, name } => write!(f, "{}/{name}", provider.as_str()),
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

/// Tokens as the provider counted them. Input includes cached tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Usage {
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}

/// A tool that the model's provider runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostedTool {
    WebSearch,
    CodeExecution,
}

/// A call as the model wrote it, which may be nonsense.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AskedCall {
    /// The provider's. It may be empty, or repeat another's.
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// Goes back with the call, to the same model only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<serde_json::Value>,
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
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
