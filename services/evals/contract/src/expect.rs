//! What a case expects of a turn.

use everturn_base::Invalid;
use everturn_contracts::{is_false, limits, tool};
use everturn_tool_calls::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// The checks of a case. Each one that is set must pass, and the turn must not fail.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Expect {
    /// The reply has each of these texts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contains: Option<Texts>,
    /// The reply has none of these texts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_contains: Option<Texts>,
    /// The reply is this text, apart from spaces at its ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub equals: Option<String>,
    /// This regular expression matches a part of the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matches: Option<String>,
    /// The reply is JSON that passes this JSON Schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub schema: Option<Value>,
    /// Each of these tools was called. An empty list means that none was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Texts>,
    /// None of these tools was called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_calls: Option<Texts>,
    /// Every call matched a recorded one.
    #[serde(default, skip_serializing_if = "is_false")]
    pub no_divergence: bool,
    /// A model judges whether the reply meets this description.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rubric: Option<String>,
    /// This tool of yours judges the reply. It must be marked `read_only`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// Whatever else that tool needs to know about this case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

/// One text, or a list of texts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(untagged, expecting = "it must be a text, or a list of texts")]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

impl Expect {
    /// Refuses a check that cannot be made, and one that could never fail.
    pub fn check(&self) -> Result<(), Invalid> {
        let texts = [
            ("contains", &self.contains),
            ("not_contains", &self.not_contains),
            ("calls", &self.calls),
            ("not_calls", &self.not_calls),
        ];
        for (field, texts) in texts {
            if texts.iter().flat_map(Texts::all).any(String::is_empty) {
                return Err(Invalid::new(format!("expect.{field}"), "must not hold an empty text"));
            }
        }
        if let Some(Err(error)) = self.matches.as_deref().map(regex_lite::Regex::new) {
            return Err(Invalid::new("expect.matches", format!("is not a regular expression: {error}")));
        }
        if self
            .rubric
            .as_ref()
            .is_some_and(|rubric| rubric.trim().is_empty() || rubric.len() > limits::EXCERPT_BYTES)
        {
            return Err(Invalid::new(
                "expect.rubric",
                format!("must be from 1 to {} bytes", limits::EXCERPT_BYTES),
            ));
        }
        if self.data.is_some() && self.function.is_none() {
            return Err(Invalid::new("expect.data", "needs `function` beside it"));
        }
        self.function.as_ref().map_or(Ok(()), |name| tool::check_name("expect.function", name))?;
        self.schema.as_ref().map_or(Ok(()), |wanted| schema::check("expect.schema", wanted))
    }
}
