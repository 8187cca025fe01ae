//! A server of models that a project declares.

use std::{collections::BTreeMap, num::NonZeroU32};

use crate::limits;
use everturn_base::{Definition, Invalid, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use crate::{
    cloud::{Cloud, CloudKind},
    model::Api,
    profile::Profile,
    usage::Prices,
};

/// The name of the sealed key among a provider's credentials.
pub const API_KEY: &str = "api_key";
/// What the name of a sealed header begins with, among a provider's credentials.
pub const HEADER_PREFIX: &str = "headers.";

/// One revision of a provider. Its key and the values of its headers are sealed, and are not here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provider {
    pub api: Api,
    pub base_url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Cloud>,
    /// Fields that are merged into the body of every request. A null removes a field.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra_body: Map<String, Value>,
    /// The prices of the provider's models, by model name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prices: BTreeMap<String, Prices>,
    /// Rows that override the model table, for this provider alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, Profile>,
    /// How many calls each replica of the agent makes to it at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_calls: Option<NonZeroU32>,
    /// The names of the credentials that it was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// The id under which the credentials' sealed values are stored, if there are any. It is random, so it reveals
    /// nothing about them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<String>,
}
event!(Provider = "provider/revised");

impl Definition for Provider {
    const KIND: &'static str = "providers";
}

impl Provider {
    /// Returns the name of the header that carries its `api_key`.
    pub fn key_header(&self) -> &'static str {
        match (self.cloud.as_ref().map(|cloud| cloud.kind), self.api) {
            (Some(CloudKind::Azure), Api::OpenAi | Api::OpenAiResponses) => "api-key",
            (Some(CloudKind::Bedrock | CloudKind::BedrockMantle), _) => "authorization",
            (Some(CloudKind::Vertex), _) => "x-goog-api-key",
            (_, api) => key_header(api),
        }
    }
}

/// Returns the name of the header in which a format's own vendor takes a key.
pub fn key_header(api: Api) -> &'static str {
    match api {
        Api::OpenAi | Api::OpenAiResponses => "authorization",
        Api::Anthropic => "x-api-key",
        Api::Gemini => "x-goog-api-key",
    }
}

/// Parses one of a provider's addresses. They are stored in the clear, so they may hold no credential.
pub fn parse_address(field: &str, text: &str) -> Result<Url, Invalid> {
    let url = Url::parse(text).map_err(|error| Invalid::new(field, format!("is not a URL: {error}")))?;
    let reason = if !matches!(url.scheme(), "http" | "https") {
        "must start with http:// or https://"
    } else if !url.username().is_empty() || url.password().is_some() || text.contains("{{secret:") {
        "must not hold credentials: give them as `api_key` or in `headers`"
    } else if url.fragment().is_some() {
        "must not hold a `#`"
    } else {
        return Ok(url);
    };
    Err(Invalid::new(field, reason))
}

/// Returns the name under which the vault keeps a provider's credentials.
pub fn holder(name: &str) -> String {
    format!("provider:{name}")
}

/// Checks a provider's name, which stands before the slash in a model's name.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && name.starts_with(char::is_alphanumeric) && name.len() <= limits::PROVIDER_NAME_BYTES {
        return Ok(());
    }
    let most = limits::PROVIDER_NAME_BYTES;
    Err(Invalid::new(
        field,
        format!("must be up to {most} letters, digits, `-`, `_` and `.`, and begin with a letter or a digit"),
    ))
}
