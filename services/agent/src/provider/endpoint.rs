//! One provider: where its requests go, what they carry, and how many may run at once.

use std::{num::NonZeroU32, sync::Arc};

use anyhow::{Context, ensure};
use everturn_contracts::{
    egress::{Action, Address, Egress},
    model::Api,
    profile::Profile,
    provider::{API_KEY, HEADER_PREFIX, Provider, key_header},
};
use everturn_http::{
    Reach, Request, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use everturn_sdk::{FairPool, Permit};
use everturn_secrets::Credentials;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::{
    CallLimits, ProviderSettings,
    cloud::{Identity, Route, operators_context},
    redact::redacted_line,
    table::Table,
};
use crate::model::{ModelError, Workarounds};

const DEFAULT_CALLS: u32 = 2048;
/// A shorter value of a header is no credential, and hiding it would garble messages.
const SHORTEST_SECRET: usize = 8;

pub struct Endpoint {
    pub api: Api,
    /// The server is the vendor's own service, and not one that imitates it.
    pub(crate) is_vendor: bool,
    /// The workarounds that the provider's refusals have called for.
    pub(crate) workarounds: Workarounds,
    /// The name and the definition, if a project declared it.
    declared: Option<(String, Provider)>,
    /// That project's rules, as they were last read. The operator's providers have none.
    rules: Mutex<Egress>,
    base: Url,
    /// The addresses that its requests may go to.
    pub(crate) reach: Reach,
    headers: HeaderMap,
    /// Where a cloud takes its requests, if not at the format's usual path.
    route: Option<Route>,
    /// Anthropic's beta features, where the body must name them in place of a header.
    betas: Vec<String>,
    /// The cloud identity that signs requests, if the provider does not use a key.
    identity: Option<Identity>,
    has_key: bool,
    secrets: Vec<String>,
    call_limit: FairPool,
    table: Arc<Table>,
}

impl Endpoint {
    pub(super) fn for_operator(
        settings: &ProviderSettings,
        limits: &CallLimits,
        table: &Arc<Table>,
    ) -> anyhow::Result<[Self; 4]> {
        let new = |api, base, key, call_limit| {
            let base = parse_base(given(base).unwrap_or(vendor_url(api))).with_context(|| {
                format!("{}_BASE_URL is not a URL such as {}", prefix(api), vendor_url(api))
            })?;
            Self::new(api, base, given(key).map(|key| (key_header(api), key)), call_limit, table)
                .with_context(|| format!("{}_API_KEY cannot be used", prefix(api)))
        };
        let ProviderSettings { openai_base_url, openai_api_key, .. } = settings;
        let openai = call_limit(limits.openai_max_calls);
        Ok([
            new(Api::OpenAi, openai_base_url, openai_api_key, openai.clone())?,
            new(Api::OpenAiResponses, openai_base_url, openai_api_key, openai)?,
            new(
                Api::Anthropic,
                &settings.anthropic_base_url,
                &settings.anthropic_api_key,
                call_limit(limits.anthropic_max_calls),
            )?,
            new(
                Api::Gemini,
                &settings.gemini_base_url,
                &settings.gemini_api_key,
                call_limit(limits.gemini_max_calls),
            )?,
        ])
    }

    /// Makes a project's endpoint. It takes nothing from the operator's settings, so no key of the operator's
    /// can reach its address. The caller has checked that the project may use the operator's identity, if it
    /// asks to.
    pub(super) fn for_project(
        name: &str,
        declared: &Provider,
        credentials: &Credentials,
        reach: Reach,
        table: &Arc<Table>,
    ) -> anyhow::Result<Self> {
        let (api, base) = (declared.api, parse_base(&declared.base_url)?);
        let identity = match &declared.cloud {
            Some(cloud) if cloud.operator_identity => {
                Some(Identity::for_operator(cloud, api, &base, operators_context()?)?)
            }
            Some(cloud) => Identity::for_project(cloud, api, &base, credentials, reach)?,
            None => None,
        };
        let key = credentials.get(API_KEY).map(|key| (declared.key_header(), key.expose()));
        let mut endpoint = Self::new(api, base, key, call_limit(declared.max_calls), table)?;
        let route = declared.cloud.as_ref().and_then(|cloud| Route::of(cloud.kind, api));
        for (field, value) in credentials.iter().map(|(field, value)| (field, value.expose())) {
            match field.strip_prefix(HEADER_PREFIX) {
                Some("anthropic-beta") if route == Some(Route::BedrockClaude) => {
                    endpoint.betas = value.split(',').map(|beta| beta.trim().to_owned()).collect();
                }
                Some(header) => {
                    endpoint.headers.insert(HeaderName::try_from(header)?, sensitive(value)?);
                    endpoint.has_key = true;
                }
                None => {}
            }
            // A server may quote a token without the word that stands before it.
            let words =
                [value].into_iter().chain(value.split(' ').filter(|_| field.starts_with(HEADER_PREFIX)));
            endpoint.secrets.extend(words.filter(|word| word.len() >= SHORTEST_SECRET).map(str::to_owned));
        }
        Ok(Self { declared: Some((name.to_owned(), declared.clone())), route, identity, reach, ..endpoint })
    }

    /// Makes an endpoint. `key` holds the name of the header that carries the key, and then the key.
    fn new(
        api: Api,
        base: Url,
        key: Option<(&'static str, &str)>,
        call_limit: FairPool,
        table: &Arc<Table>,
    ) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some((header, key)) = key {
            let scheme = if header == "authorization" { "Bearer " } else { "" };
            headers.insert(header, sensitive(&format!("{scheme}{key}"))?);
        }
        if api == Api::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        Ok(Self {
            api,
            is_vendor: base.origin() == Url::parse(vendor_url(api))?.origin(),
            workarounds: Workarounds::default(),
            declared: None,
            rules: Mutex::default(),
            base,
            reach: Reach::Any,
            headers,
            route: None,
            betas: Vec::new(),
            identity: None,
            has_key: key.is_some(),
            secrets: Vec::from_iter(key.map(|(_, key)| key.to_owned())),
            call_limit,
            table: table.clone(),
        })
    }

    pub(crate) fn profile(&self, model: &str) -> Profile {
        self.table.profile(model, self.declaration())
    }

    /// Returns the provider's definition, if a project declared it.
    pub(crate) fn declaration(&self) -> Option<&Provider> {
        self.declared.as_ref().map(|(_, declared)| declared)
    }

    /// Waits until the limit on calls allows another, and it is the project's turn.
    pub(crate) async fn acquire_call_permit(&self, project: &str) -> Permit {
        self.call_limit.acquire(project, 1).await
    }

    /// Returns the address for a model call. `api` differs from the endpoint's own where a model needs
    /// OpenAI's other format.
    pub(crate) fn url(&self, api: Api, model: &str) -> Url {
        let mut url = match api {
            _ if let Some(route) = self.route => {
                self.url_of(route.segments(model).iter().map(String::as_str))
            }
            Api::OpenAi => self.url_of(["chat", "completions"]),
            Api::OpenAiResponses => self.url_of(["responses"]),
            Api::Anthropic => self.url_of(["messages"]),
            Api::Gemini => self.url_of(["models", &format!("{model}:streamGenerateContent")]),
        };
        if api == Api::Gemini {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        url
    }

    /// Returns the address of a resource. Each segment is escaped, so a model's name stays text.
    pub(crate) fn url_of<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let given_path = self.base.path().trim_end_matches('/');
        let version = match self.api {
            _ if self.route.is_some() => None,
            _ if given_path.ends_with("/v1") || given_path.ends_with("/v1beta") => None,
            Api::OpenAi | Api::OpenAiResponses => None,
            Api::Anthropic => Some("v1"),
            Api::Gemini => Some("v1beta"),
        };
        let mut url = self.base.clone();
        url.set_path(given_path);
        // An HTTP URL always has segments.
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(version).extend(segments);
        }
        url
    }

    /// Judges the address of a request by the egress rules of the project that declared the provider.
    pub(crate) fn check_egress(&self, method: &str, url: &Url) -> Result<(), ModelError> {
        // Nobody can approve a model call, so a rule that would hold a tool's request stops this one.
        if self.rules.lock().judge(method, url, Address::Declared) == Action::Allow {
            return Ok(());
        }
        let origin = url.origin().ascii_serialization();
        let message = format!("the project's egress rules do not allow this request to {origin}");
        Err(ModelError::permanent("egress_denied", message))
    }

    pub(super) fn set_egress_rules(&self, rules: Egress) {
        *self.rules.lock() = rules;
    }

    pub(crate) fn headers(&self) -> Result<HeaderMap, ModelError> {
        if self.is_vendor && !self.has_key {
            let message =
                format!("set {}, or set {} to a server of your own", self.key_setting(), self.base_setting());
            return Err(ModelError::permanent("model_key_missing", message));
        }
        Ok(self.headers.clone())
    }

    /// Signs a finished request, if the provider has an identity at a cloud. It may first fetch a token.
    pub(crate) async fn sign(&self, request: &mut Request) -> Result<(), ModelError> {
        let Some(identity) = &self.identity else { return Ok(()) };
        if let Some(url) = &identity.token_url {
            self.check_egress("POST", url)?;
        }
        identity.sign(request).await.map_err(|error| identity.explain(&error))
    }

    /// Suits a request's body to the cloud, and adds the project's extra fields.
    pub(crate) fn complete_body(&self, body: &mut Value) {
        if let Some(route) = self.route {
            route.adapt(body, &self.betas);
        }
        if let Some((_, declared)) = &self.declared {
            merge(body, &declared.extra_body);
        }
    }

    /// Returns the base address, if this is one of the operator's providers.
    pub(super) fn operators_base(&self) -> Option<&Url> {
        self.declared.is_none().then_some(&self.base)
    }

    /// Names the server in errors. The rest of a URL may hold credentials.
    pub(crate) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// Returns the server's host and port.
    pub(crate) fn server(&self) -> Option<(&str, u16)> {
        self.base.host_str().zip(self.base.port_or_known_default())
    }

    /// Names the setting that a person should check when the key is refused.
    pub(crate) fn key_setting(&self) -> String {
        self.setting(if self.identity.is_some() { "cloud identity" } else { "api_key" })
    }

    pub(crate) fn base_setting(&self) -> String {
        self.setting("base_url")
    }

    fn setting(&self, field: &str) -> String {
        match &self.declared {
            Some((name, _)) => format!("the {field} of the provider {name}"),
            None => format!("{}_{}", prefix(self.api), field.to_ascii_uppercase()),
        }
    }

    /// Turns the provider's message into one bounded line, with no credential in it.
    pub(crate) fn redacted_line(&self, message: String) -> String {
        redacted_line(message, &self.secrets())
    }

    pub(crate) fn longest_secret(&self) -> usize {
        self.secrets().iter().map(String::len).max().unwrap_or(0)
    }

    fn secrets(&self) -> Vec<String> {
        self.secrets.iter().cloned().chain(self.identity.iter().flat_map(Identity::tokens)).collect()
    }
}

/// Merges as RFC 7386 does: objects are merged member by member, and a null removes one.
fn merge(body: &mut Value, extra: &Map<String, Value>) {
    let Some(fields) = body.as_object_mut() else { return };
    for (name, value) in extra {
        match (value, fields.get_mut(name)) {
            (Value::Object(inner), Some(present @ Value::Object(_))) => merge(present, inner),
            (Value::Null, _) => {
                fields.shift_remove(name);
            }
            _ => {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
}

/// Makes a provider's pool. It has no headroom, because a provider's rate is paid for, and every call ends.
fn call_limit(most: Option<NonZeroU32>) -> FairPool {
    FairPool::new(most.map_or(DEFAULT_CALLS, NonZeroU32::get).into())
}

fn sensitive(value: &str) -> anyhow::Result<HeaderValue> {
    ensure!(
        value.chars().all(|c| c.is_ascii() && !c.is_ascii_control()),
        "it holds a character that cannot be sent in a header"
    );
    let mut value = HeaderValue::from_str(value)?;
    value.set_sensitive(true);
    Ok(value)
}

fn vendor_url(api: Api) -> &'static str {
    match api {
        Api::OpenAi | Api::OpenAiResponses => "https://api.openai.com/v1",
        Api::Anthropic => "https://api.anthropic.com",
        Api::Gemini => "https://generativelanguage.googleapis.com",
    }
}

/// Returns what the names of the operator's variables begin with.
fn prefix(api: Api) -> &'static str {
    match api {
        Api::OpenAi | Api::OpenAiResponses => "OPENAI",
        Api::Anthropic => "ANTHROPIC",
        Api::Gemini => "GEMINI",
    }
}

/// Returns a setting unless it is blank. It is trimmed, since a value read from a secret's file often ends in
/// a newline.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

fn parse_base(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text)?;
    ensure!(matches!(url.scheme(), "http" | "https"), "it must start with http:// or https://");
    Ok(url)
}
