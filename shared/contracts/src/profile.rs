//! What is known about a model: one row of the model table.

use everturn_base::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{Api, Effort},
    usage::Prices,
};

/// What is known about a model. A field that is absent keeps the value of a more general row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = ModelProfile)]
pub struct Profile {
    /// The most input that it takes, in tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    /// The most that it writes in one reply, in tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// The most images that one request may hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_images: Option<u32>,
    /// Which of OpenAI's two formats it is sent, where its provider's `api` is `openai`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    /// The levels of effort that it has. An empty list means that it takes none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efforts: Option<Vec<Effort>>,
    /// It caches a prompt only when asked to, so Chat Completions requests carry `cache_control` too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs_cache_control: Option<bool>,
    /// What requests must leave out, or put another way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refuses: Option<Vec<Feature>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
}

/// A feature of a request that a model may refuse. Each variant says what Everturn does for such a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ModelFeature)]
pub enum Feature {
    /// The temperature is left out.
    Temperature,
    /// `top_p` is left out.
    TopP,
    /// The seed is left out.
    Seed,
    /// Everturn cuts the reply at the stop text itself.
    Stop,
    /// The instructions ask for a call.
    ForcedCall,
    /// The instructions hold the schema.
    JsonSchema,
    /// Only the instructions ask for JSON.
    JsonObject,
    /// The limit is sent as `max_completion_tokens`.
    MaxTokens,
    /// The limit is sent as `max_tokens`.
    MaxCompletionTokens,
    /// Thinking is asked for with an effort.
    ThinkingBudget,
    /// Thinking that the model did after other instructions, tools or messages is left out.
    StaleThinking,
    /// Reasoning is turned off in a Chat Completions request that has tools.
    ReasoningWithTools,
    /// Encrypted reasoning is not requested.
    EncryptedReasoning,
    /// `stream_options` is left out, and usage is estimated.
    StreamOptions,
    /// The last block of the request carries `cache_control`.
    AutomaticCaching,
    /// `cache_control` is left out.
    CacheControl,
    /// `prompt_cache_key` is left out.
    PromptCacheKey,
    /// `eager_input_streaming` is left out.
    EagerInputStreaming,
    /// The instructions are the first message of a Responses request.
    InstructionsField,
    /// The instructions are the beginning of the first message.
    SystemMessage,
    /// Neighbouring messages of the user's are joined, and the assistant speaks between a result and the user.
    RolesOutOfTurn,
    /// A result's files follow it in a message of the user's.
    FilesInResults,
    /// An image is replaced by a note that names the file.
    Images,
    /// A PDF is replaced by a note that names the file.
    Pdfs,
}

impl Profile {
    pub fn refuses(&self, feature: Feature) -> bool {
        self.refuses.as_ref().is_some_and(|refused| refused.contains(&feature))
    }

    /// Overwrites each field that the more specific `row` sets.
    pub fn overlay(&mut self, row: &Self) {
        let Self {
            context_window,
            max_output_tokens,
            max_images,
            api,
            efforts,
            needs_cache_control,
            refuses,
            prices,
        } = row.clone();
        *self = Self {
            context_window: context_window.or(self.context_window),
            max_output_tokens: max_output_tokens.or(self.max_output_tokens),
            max_images: max_images.or(self.max_images),
            api: api.or(self.api),
            efforts: efforts.or(self.efforts.take()),
            needs_cache_control: needs_cache_control.or(self.needs_cache_control),
            refuses: refuses.or(self.refuses.take()),
            prices: prices.or(self.prices.take()),
        };
    }

    /// Checks the row's values. `row` is the name that an error gives to it.
    pub fn check(&self, row: &str) -> Result<(), Invalid> {
        let invalid = |field: &str, reason: &str| Err(Invalid::new(format!("{row}.{field}"), reason));
        for (field, tokens) in
            [("context_window", self.context_window), ("max_output_tokens", self.max_output_tokens)]
        {
            if tokens == Some(0) {
                return invalid(field, "must be 1 or more");
            }
        }
        if matches!(self.api, Some(Api::Anthropic | Api::Gemini)) {
            return invalid("api", "must be `openai` or `openai-responses`");
        }
        if self.prices.as_ref().is_some_and(|prices| !prices.are_sound()) {
            return invalid("prices", "must be US dollars for a million tokens, from 0 to a million");
        }
        Ok(())
    }
}
