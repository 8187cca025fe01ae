//! Where one provider's requests go, and the key that they carry.

use anyhow::{Context, ensure};
use everturn_contracts::model::Provider;
use reqwest::Url;

use super::{ProviderSettings, failure::Failure};

pub(super) struct Route {
    pub provider: Provider,
    pub key: Option<String>,
    /// The vendor's own service, and not a server that imitates it.
    pub is_vendor: bool,
    base: Url,
}

impl Route {
    pub fn new(provider: Provider, settings: &ProviderSettings) -> anyhow::Result<Self> {
        let (base, key, vendor) = match provider {
            Provider::OpenAi | Provider::OpenAiResponses => {
                (&settings.openai_base_url, &settings.openai_api_key, "https://api.openai.com/v1")
            }
            Provider::Anthropic => {
                (&settings.anthropic_base_url, &settings.anthropic_api_key, "https://api.anthropic.com")
            }
            Provider::Gemini => (
                &settings.gemini_base_url,
                &settings.gemini_api_key,
                "https://generativelanguage.googleapis.com",
            ),
        };
        let base = parse_base(given(base).unwrap_or(vendor))
            .with_context(|| format!("{} is not a URL such as {vendor}", base_variable(provider)))?;
        let key = given(key);
        ensure!(
            key.is_none_or(|key| key.chars().all(|c| c.is_ascii() && !c.is_ascii_control())),
            "{} holds a character that cannot be sent in a header",
            key_variable(provider),
        );
        let is_vendor = base.origin() == Url::parse(vendor)?.origin();
        Ok(Self { provider, key: key.map(str::to_owned), is_vendor, base })
    }

    pub fn url(&self, model: &str) -> Url {
        let given_path = self.base.path().trim_end_matches('/');
        let has_version = given_path.ends_with("/v1") || given_path.ends_with("/v1beta");
        let version = |default| (!has_version).then_some(default);

        let mut url = self.base.clone();
        url.set_path(given_path);
        // An HTTP URL always has segments. Pushing one escapes it, so a model's name stays text.
        if let Ok(mut path) = url.path_segments_mut() {
            match self.provider {
                Provider::OpenAi => path.extend(["chat", "completions"]),
                Provider::OpenAiResponses => path.push("responses"),
                Provider::Anthropic => path.extend(version("v1")).push("messages"),
                Provider::Gemini => path
                    .extend(version("v1beta"))
                    .push("models")
                    .push(&format!("{model}:streamGenerateContent")),
            };
        }
        if self.provider == Provider::Gemini {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        url
    }

    /// The list of models, which costs no tokens to read.
    pub fn models_url(&self) -> Url {
        let mut url = self.url("");
        url.set_query(self.base.query());
        if let Ok(mut path) = url.path_segments_mut() {
            if matches!(self.provider, Provider::OpenAi | Provider::Gemini) {
                path.pop();
            }
            path.pop().push("models");
        }
        url
    }

    /// Where a stored response is read, with its hosted tools' results.
    pub fn stored_url(&self, response: &str) -> Url {
        let mut url = self.url("");
        if let Ok(mut path) = url.path_segments_mut() {
            path.push(response);
        }
        for results in ["web_search_call.action.sources", "code_interpreter_call.outputs"] {
            url.query_pairs_mut().append_pair("include[]", results);
        }
        url
    }

    pub fn headers(&self) -> Result<Vec<(&'static str, String)>, Failure> {
        if self.is_vendor && self.key.is_none() {
            return Err(Failure::NoKey);
        }
        let mut headers = Vec::from_iter(self.key.clone().map(|key| match self.provider {
            Provider::OpenAi | Provider::OpenAiResponses => ("authorization", format!("Bearer {key}")),
            Provider::Anthropic => ("x-api-key", key),
            Provider::Gemini => ("x-goog-api-key", key),
        }));
        if self.provider == Provider::Anthropic {
            headers.push(("anthropic-version", "2023-06-01".to_owned()));
        }
        Ok(headers)
    }

    /// Names the server in errors. The rest of a URL may hold credentials.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}

pub(super) fn base_variable(provider: Provider) -> String {
    format!("{}_BASE_URL", variable_prefix(provider))
}

pub(super) fn key_variable(provider: Provider) -> String {
    format!("{}_API_KEY", variable_prefix(provider))
}

fn variable_prefix(provider: Provider) -> &'static str {
    match provider {
        Provider::OpenAi | Provider::OpenAiResponses => "OPENAI",
        Provider::Anthropic => "ANTHROPIC",
        Provider::Gemini => "GEMINI",
    }
}

/// Trims, since a value read from a secret's file often ends in a newline.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

fn parse_base(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text)?;
    ensure!(matches!(url.scheme(), "http" | "https"), "it must start with http:// or https://");
    Ok(url)
}
