//! Adapts a prompt's settings to one model, where several formats treat them alike.

use everturn_contracts::{
    model::{Api, Effort, ModelName, Provenance},
    profile::{Feature, Profile},
};
use serde_json::Value;

use super::{
    Prompt, anthropic, chat, failure::RequestError, gemini, history::unless_blank, responses, schema,
};
use crate::provider::Endpoint;

#[derive(Clone)]
pub(super) struct Request<'a> {
    pub prompt: &'a Prompt,
    /// The provider's name for the model.
    pub model: &'a str,
    pub api: Api,
    pub profile: Profile,
    pub is_vendor: bool,
    /// No earlier reply is sent with its native content.
    pub is_fresh_start: bool,
}

pub(super) struct Encoded {
    pub body: Value,
    /// See [`Provenance::prefix`].
    pub prefix: Option<String>,
    /// The hosted calls of the last reply that the provider is now to run.
    pub deferred: Vec<String>,
}

impl From<Value> for Encoded {
    fn from(body: Value) -> Self {
        Self { body, prefix: None, deferred: Vec::new() }
    }
}

impl<'a> Request<'a> {
    /// Adapts the prompt to the model table, and applies the workarounds that the endpoint has learnt.
    pub fn new(endpoint: &Endpoint, prompt: &'a Prompt) -> Self {
        let model = match &prompt.model {
            ModelName::Hosted { name, .. } => name,
            ModelName::Demo => "demo",
        };
        let (profile, is_vendor) = (endpoint.profile(model), endpoint.is_vendor);
        let mut request =
            Self { prompt, model, api: endpoint.api, profile, is_vendor, is_fresh_start: false };
        if endpoint.api == Api::OpenAi {
            // Only Responses lets OpenAI's models keep their reasoning from one call of a tool to the next.
            let usual = if is_vendor && request.has_efforts() { Api::OpenAiResponses } else { Api::OpenAi };
            request.api = request.profile.api.unwrap_or(usual);
        }
        endpoint.workarounds.apply_to(&mut request);
        request
    }

    pub fn encode(&self) -> Result<Encoded, RequestError> {
        Ok(match self.api {
            Api::OpenAi => chat::body(self)?.into(),
            Api::OpenAiResponses => responses::body(self).into(),
            Api::Anthropic => anthropic::encode(self),
            Api::Gemini => gemini::body(self).into(),
        })
    }

    pub fn provenance(&self, prefix: Option<String>) -> Provenance {
        Provenance { api: self.api, prefix, is_fresh_start: self.is_fresh_start }
    }

    pub fn supports(&self, feature: Feature) -> bool {
        !self.profile.refuses(feature)
    }

    /// Returns the instructions. They ask in words for what the request's fields cannot.
    pub fn system(&self, has_schema_field: bool, has_forced_call: bool) -> Option<String> {
        let schema = self.prompt.response_schema.as_ref().filter(|_| !has_schema_field).map(|schema| {
            format!(
                "Your final reply must be JSON alone, with no other text, that matches this schema: {schema}"
            )
        });
        let call = (self.prompt.must_call && !has_forced_call)
            .then(|| "You must answer by calling a tool.".to_owned());
        let instructions = self.prompt.instructions.as_deref().and_then(unless_blank).map(str::to_owned);
        instructions
            .into_iter()
            .chain(schema)
            .chain(call)
            .reduce(|first, second| format!("{first}\n\n{second}"))
    }

    pub fn forces_call(&self) -> bool {
        self.prompt.must_call && self.supports(Feature::ForcedCall)
    }

    /// Returns the reply's schema, if the model takes one in a field.
    pub fn schema(&self) -> Option<Value> {
        self.prompt
            .response_schema
            .clone()
            .filter(|_| self.supports(Feature::JsonSchema))
            .map(schema::repaired)
    }

    /// Returns the reply's schema if it describes an object, since OpenAI and Anthropic accept no other kind.
    pub fn object_schema(&self) -> Option<Value> {
        self.schema().filter(|schema| schema["type"] == "object")
    }

    pub fn has_efforts(&self) -> bool {
        self.profile.efforts.as_ref().is_some_and(|levels| !levels.is_empty())
    }

    /// Returns the model's nearest level to the one that is wanted, for a provider that takes a level.
    pub fn effort(&self) -> Option<Effort> {
        let wanted = self.prompt.effort.or(match self.prompt.thinking_tokens {
            None | Some(0) => None,
            Some(..=2048) => Some(Effort::Low),
            Some(..=16384) => Some(Effort::Medium),
            Some(_) => Some(Effort::High),
        })?;
        let Some(levels) = &self.profile.efforts else { return Some(wanted) };
        // Whoever asks for a little thinking must not get none.
        let usable = levels.iter().copied().filter(|level| *level != Effort::None || wanted == Effort::None);
        usable.min_by_key(|level| ((*level as u8).abs_diff(wanted as u8), *level))
    }

    /// Returns the wanted effort as a number of tokens, for a provider that takes a number.
    pub fn thinking_budget(&self) -> Option<u32> {
        let of_effort = self.prompt.effort.map(|effort| match effort {
            Effort::None => 0,
            Effort::Minimal => 1024,
            Effort::Low => 2048,
            Effort::Medium => 8192,
            Effort::High => 16_384,
            Effort::XHigh | Effort::Max => 24_576,
        });
        of_effort.or(self.prompt.thinking_tokens)
    }

    /// Returns the limit on output with the thinking budget added, because providers count thinking as
    /// output.
    pub fn output_limit(&self) -> Option<u32> {
        let limit = self.prompt.max_output_tokens?.saturating_add(self.thinking_budget().unwrap_or(0));
        Some(limit.min(self.profile.max_output_tokens.unwrap_or(u32::MAX)))
    }

    pub fn temperature(&self) -> Option<f64> {
        self.prompt.temperature.filter(|_| self.supports_sampling(Feature::Temperature))
    }

    pub fn top_p(&self) -> Option<f64> {
        self.prompt.top_p.filter(|_| self.supports_sampling(Feature::TopP))
    }

    /// Returns whether a sampling setting may be sent. OpenAI and Anthropic refuse them for a model that
    /// thinks.
    fn supports_sampling(&self, setting: Feature) -> bool {
        self.supports(setting) && (self.api == Api::Gemini || self.thinking_budget().unwrap_or(0) == 0)
    }

    pub fn seed(&self) -> Option<i64> {
        self.prompt.seed.filter(|_| self.supports(Feature::Seed))
    }

    pub fn stop(&self) -> &[String] {
        if self.supports(Feature::Stop) { &self.prompt.stop } else { &[] }
    }

    /// Returns the cache key if the server is the vendor's own, since only OpenAI's service is known to route
    /// by it.
    pub fn cache_key(&self) -> Option<&str> {
        self.prompt.cache_key.as_deref().filter(|_| self.is_vendor && self.supports(Feature::PromptCacheKey))
    }
}
