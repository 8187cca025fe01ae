//! The limits that the operator sets on a project.

use everturn_base::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wildmatch::WildMatch;

use crate::{
    DEFAULT, is_false,
    model::{Api, ModelName},
    usage::check_budget,
};

const MODEL_PATTERNS: usize = 256;
const MODEL_PATTERN_BYTES: usize = 512;
/// This is a pebibyte, so that a limit in bytes cannot overflow.
const MOST_MIB: u64 = 1 << 30;

/// What a project may use. Only the root token sets these, and each that is left out has a safe default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = ProjectLimits)]
pub struct Limits {
    /// How much the project may store, in MiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_mib: Option<u64>,
    /// How many sealed values the project may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets: Option<u32>,
    /// Patterns, such as `openai/*`, for the operator's models that the project may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    /// What the project may spend on models in a calendar month, in US dollars.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monthly_budget_usd: Option<f64>,
    /// Whether what the project declares may be at a private address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_addresses: Option<bool>,
    /// A suspended project starts no new work. It can still be read and cleaned up.
    #[serde(default, skip_serializing_if = "is_false")]
    pub suspended: bool,
    /// How many messages the whole project may send in a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages_per_minute: Option<u32>,
    /// How many messages one chat token may send in a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat_messages_per_minute: Option<u32>,
    /// How much a chat token may add to its conversation, in MiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat_mib: Option<u64>,
    /// How many messages may wait in one conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued_messages: Option<u32>,
    /// How much the messages of one conversation may hold, with their files, in MiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation_mib: Option<u64>,
}

impl Limits {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&self) -> Result<(), Invalid> {
        check_budget("limits.monthly_budget_usd", self.monthly_budget_usd)?;
        // Each row holds a field's name, its value, and the least and the most that it may be.
        let count = |value: Option<u32>| value.map(u64::from);
        for (field, value, least, most) in [
            ("storage_mib", self.storage_mib, 0, MOST_MIB),
            ("chat_mib", self.chat_mib, 1, MOST_MIB),
            ("conversation_mib", self.conversation_mib, 1, MOST_MIB),
            ("messages_per_minute", count(self.messages_per_minute), 1, u32::MAX.into()),
            ("chat_messages_per_minute", count(self.chat_messages_per_minute), 1, u32::MAX.into()),
            ("queued_messages", count(self.queued_messages), 1, u32::MAX.into()),
        ] {
            if value.is_some_and(|value| !(least..=most).contains(&value)) {
                return Err(Invalid::new(
                    format!("limits.{field}"),
                    format!("must be from {least} to {most}"),
                ));
            }
        }
        check_patterns(self.models.as_deref().unwrap_or_default())
    }

    /// Returns whether what `project` declares may be at a private address.
    pub fn allows_private_addresses(&self, project: &str) -> bool {
        self.private_addresses.unwrap_or(project == DEFAULT)
    }

    /// Returns the patterns for the operator's models that `project` may use beside the default model.
    pub fn model_patterns(&self, project: &str) -> Vec<String> {
        self.models.clone().unwrap_or_else(|| Vec::from_iter((project == DEFAULT).then(|| "*".to_owned())))
    }

    /// Returns whether one of those patterns matches a model.
    pub fn allows_model(&self, project: &str, model: &ModelName) -> bool {
        let name = model.to_string();
        self.model_patterns(project).iter().any(|pattern| WildMatch::new(pattern).matches(&name))
    }
}

fn check_patterns(patterns: &[String]) -> Result<(), Invalid> {
    if patterns.len() > MODEL_PATTERNS {
        return Err(Invalid::new("limits.models", format!("may hold {MODEL_PATTERNS} patterns at most")));
    }
    let is_usable = |pattern: &String| {
        (pattern.contains('*') || pattern.parse::<ModelName>().is_ok())
            && pattern.len() <= MODEL_PATTERN_BYTES
            && pattern.trim() == pattern
    };
    for (index, pattern) in patterns.iter().enumerate() {
        let reason = if !is_usable(pattern) {
            "must be `PROVIDER/NAME`, in which `*` stands for any text"
        } else if !may_match_the_operators(pattern) {
            "must name one of the operator's providers, which are `openai`, `openai-responses`, `anthropic` and \
             `gemini`; a project's own providers are always allowed"
        } else {
            continue;
        };
        return Err(Invalid::new(format!("limits.models[{index}]"), reason));
    }
    Ok(())
}

/// A `*` may stand for the rest of a provider's name too, so only the text before the first one decides.
fn may_match_the_operators(pattern: &str) -> bool {
    let start = pattern.split('*').next().unwrap_or_default();
    let mut prefixes = Api::ALL.into_iter().map(|api| format!("{}/", api.as_str()));
    pattern == "demo" || prefixes.any(|prefix| start.starts_with(&prefix) || prefix.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_can_match_none_of_the_operators_models_is_refused() {
        let is_taken = |pattern: &str| check_patterns(&[pattern.to_owned()]).is_ok();
        for pattern in
            ["*", "demo", "openai/*", "openai*", "*/gpt-*", "*claude*", "gemini/flash", "openai-responses/o*"]
        {
            assert!(is_taken(pattern), "{pattern}");
        }
        for pattern in ["opnai/*", "gpt-*", "OpenAI/*", "own/model", "open/*", "openai", "openai/"] {
            assert!(!is_taken(pattern), "{pattern}");
        }
    }
}
