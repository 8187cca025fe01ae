//! The prompt's settings, where several formats treat them alike.

use serde_json::Value;

use super::{Prompt, history::unless_blank};

/// OpenAI's models that reason. They refuse `max_tokens`, which is all that many compatible servers know.
const REASONING_FAMILIES: [&str; 5] = ["gpt-5", "gpt-6", "o1", "o3", "o4"];

pub(super) fn is_openai_reasoner(model: &str) -> bool {
    REASONING_FAMILIES.iter().any(|family| model.starts_with(family))
}

impl Prompt {
    /// The instructions. They ask for the reply's schema if the provider is not given it in a field.
    pub(super) fn system(&self, has_schema_field: bool) -> Option<String> {
        let schema = self.response_schema.as_ref().filter(|_| !has_schema_field).map(|schema| {
            format!(
                "Your final reply must be JSON alone, with no other text, that matches this schema: {schema}"
            )
        });
        let instructions = self.instructions.as_deref().and_then(unless_blank).map(str::to_owned);
        instructions.into_iter().chain(schema).reduce(|first, second| format!("{first}\n\n{second}"))
    }

    /// OpenAI takes no other kind.
    pub(super) fn object_schema(&self) -> Option<&Value> {
        self.response_schema.as_ref().filter(|schema| schema["type"] == "object")
    }

    /// For providers that take a level and not a number.
    pub(super) fn effort(&self) -> Option<&'static str> {
        match self.thinking_tokens? {
            0 => None,
            1..=2048 => Some("low"),
            2049..=16384 => Some("medium"),
            _ => Some("high"),
        }
    }

    /// Providers count thinking as output, so it comes on top of the limit.
    pub(super) fn output_limit(&self) -> Option<u32> {
        Some(self.max_output_tokens?.saturating_add(self.thinking_tokens.unwrap_or(0)))
    }

    /// OpenAI and Anthropic refuse a temperature from a model that thinks.
    pub(super) fn temperature_unless_thinking(&self) -> Option<f64> {
        self.temperature.filter(|_| self.effort().is_none())
    }
}

/// Leaves out the fields that are null or an empty list, which providers refuse.
pub(super) fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

/// Like [`compact`]. It moves the history into its field, where `json!` would copy it with all its files.
pub(super) fn with_history(field: &str, history: impl Into<Value>, mut object: Value) -> Value {
    object[field] = history.into();
    compact(object)
}
