//! A provider as a client writes and reads it, and how that becomes a revision and its credentials.

use std::{collections::BTreeMap, num::NonZeroU32};

use everturn_base::Invalid;
use everturn_contracts::{
    limits,
    model::Api,
    profile::Profile,
    provider::{self, API_KEY, HEADER_PREFIX, Provider},
    tool::check_header,
    usage::Prices,
};
use everturn_secrets::{Credentials, InForce, Plaintext};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    cloud::{self, CloudDeclaration},
    sealed,
};

/// These fields of a request's body hold the conversation, in one format or another.
const RESERVED_FIELDS: [&str; 9] = [
    "model",
    "stream",
    "messages",
    "input",
    "contents",
    "system",
    "instructions",
    "systemInstruction",
    "tools",
];
/// These headers say how a request and its reply are encoded. Those that no tool may set are reserved too.
const RESERVED_HEADERS: [&str; 3] = ["content-type", "content-encoding", "accept-encoding"];
/// A parameter of a URL whose name ends in one of these is taken for a credential.
const CREDENTIAL_ENDINGS: [&str; 8] =
    ["key", "token", "secret", "password", "auth", "sig", "signature", "code"];

/// A server of models. An agent names one of its models as `NAME/MODEL`.
// No `Debug`: it would print the credentials.
#[derive(Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = Provider)]
pub struct ProviderDeclaration {
    api: Api,
    /// The provider's address. For OpenAI's formats it includes the version, as in `https://openrouter.ai/api/v1`.
    base_url: String,
    /// The provider's API key. It is sealed, and never shown.
    #[serde(default, deserialize_with = "sealed::text", skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    api_key: Option<String>,
    /// Headers to send with every request. Their values are sealed, and never shown.
    #[serde(default, deserialize_with = "sealed::texts", skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(write_only)]
    headers: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "cloud::unquoted", skip_serializing_if = "Option::is_none")]
    cloud: Option<CloudDeclaration>,
    /// Fields that are merged into the body of every request. A null removes a field.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    extra_body: Map<String, Value>,
    /// The prices of the provider's models, by model name. In a name, `*` stands for any text.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    prices: BTreeMap<String, Prices>,
    /// Rows that override the model table, for this provider alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    models: BTreeMap<String, Profile>,
    /// How many calls each replica of the agent makes to it at once. The default is 2048.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_calls: Option<NonZeroU32>,
    /// The names of its sealed fields. In a declaration, one that is listed and not given keeps its stored
    /// value, if the address is the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    credentials: Vec<String>,
}

impl From<Provider> for ProviderDeclaration {
    fn from(provider: Provider) -> Self {
        let Provider { api, base_url, cloud, extra_body, prices, models, max_calls, credentials, .. } =
            provider;
        let (api_key, headers, cloud) = (None, BTreeMap::new(), cloud.map(Into::into));
        Self { api, base_url, api_key, headers, cloud, extra_body, prices, models, max_calls, credentials }
    }
}

impl ProviderDeclaration {
    /// Finds the mistakes that do not depend on what is stored.
    pub fn check(&self) -> Result<(), Invalid> {
        self.check_base_url()?;
        self.check_headers()?;
        self.cloud.as_ref().map_or(Ok(()), |cloud| cloud.check(&self.provider()))?;
        self.given().iter().try_for_each(|(field, value)| sealed::check(field, value.expose()))?;
        self.check_extra_body()?;
        if let Some((model, _)) = self.prices.iter().find(|(_, prices)| !prices.are_sound()) {
            let reason = "must be US dollars for a million tokens, from 0 to a million";
            return Err(Invalid::new(format!("prices.{model}"), reason));
        }
        self.models.iter().try_for_each(|(model, row)| row.check(&format!("models.{model}")))?;
        self.check_size()
    }

    /// Returns each field that holds a URL to which requests go, with that URL.
    pub(super) fn addresses(&self) -> Vec<(String, String)> {
        let of_tokens = self.cloud.as_ref().and_then(CloudDeclaration::token_address);
        [("base_url".to_owned(), self.base_url.clone())].into_iter().chain(of_tokens).collect()
    }

    /// Returns the revision that takes the place of `old`, and the credentials to seal with it.
    pub(super) fn replacing(
        &self,
        old: Option<&InForce<Provider>>,
    ) -> everturn_secrets::Result<(Provider, Option<Credentials>)> {
        let (provider, mut credentials) = (self.provider(), self.given());
        for field in &provider.credentials {
            if !credentials.contains_key(field) {
                credentials.insert(field.clone(), kept(field, &provider, old)?);
            }
        }
        Ok((provider, Some(credentials).filter(|credentials| !credentials.is_empty())))
    }

    fn provider(&self) -> Provider {
        Provider {
            api: self.api,
            base_url: self.base_url.trim().to_owned(),
            cloud: self.cloud.as_ref().map(CloudDeclaration::cloud),
            extra_body: self.extra_body.clone(),
            prices: self.prices.clone(),
            models: self.models.clone(),
            max_calls: self.max_calls,
            credentials: self.credential_names(),
            seal: None,
        }
    }

    /// Returns the credentials whose values are in the declaration.
    fn given(&self) -> Credentials {
        let key = self.api_key.iter().map(|key| (API_KEY.to_owned(), key));
        let headers = self.headers.iter().map(|(name, value)| (header_field(name), value));
        let cloud = self.cloud.iter().flat_map(CloudDeclaration::given);
        // A value that was read from a file often ends in a line break.
        key.chain(headers).chain(cloud).map(|(field, value)| (field, Plaintext::new(value.trim()))).collect()
    }

    /// Returns the names of the credentials that are given, and of the stored ones that are to be kept.
    fn credential_names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.given().into_keys().chain(self.credentials.iter().cloned()));
        names.sort();
        names.dedup();
        names
    }

    fn check_base_url(&self) -> Result<(), Invalid> {
        let url = provider::parse_address("base_url", &self.base_url)?;
        let is_credential = |name: &str| CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending));
        if url.query_pairs().any(|(name, _)| is_credential(&name.to_ascii_lowercase())) {
            return Err(Invalid::new(
                "base_url",
                "must not hold credentials: give them as `api_key` or in `headers`",
            ));
        }
        let path = url.path().trim_end_matches('/');
        match ["/chat/completions", "/responses", "/messages"].into_iter().find(|end| path.ends_with(end)) {
            Some(end) => Err(Invalid::new("base_url", format!("must not end in {end}, which Everturn adds"))),
            None => Ok(()),
        }
    }

    fn check_headers(&self) -> Result<(), Invalid> {
        for name in self.headers.keys() {
            // An invalid name may be a whole header with its credential, so an error must not quote it.
            let is_quotable = !name.contains([':', ' ']);
            let field = if is_quotable { header_field(name) } else { "headers".to_owned() };
            check_header(&field, name, "")?;
            if RESERVED_HEADERS.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
                return Err(Invalid::new(field, "is a header that Everturn sets"));
            }
            if self.headers.keys().any(|other| other != name && other.eq_ignore_ascii_case(name)) {
                return Err(Invalid::new(field, "is given twice"));
            }
        }
        let provider = self.provider();
        let has = |field: &str| provider.credentials.iter().any(|name| name == field);
        let carrier = header_field(provider.key_header());
        if has(API_KEY) && has(&carrier) {
            return Err(Invalid::new(carrier, "is the header that carries `api_key`; give only one of them"));
        }
        if provider.credentials.iter().filter(|name| name.starts_with(HEADER_PREFIX)).count()
            > limits::PROVIDER_HEADERS
        {
            return Err(Invalid::new(
                "headers",
                format!("may hold {} headers at most", limits::PROVIDER_HEADERS),
            ));
        }
        Ok(())
    }

    fn check_extra_body(&self) -> Result<(), Invalid> {
        for (name, value) in &self.extra_body {
            let reason = if RESERVED_FIELDS.contains(&name.as_str()) {
                "is a field that Everturn sets"
            } else if value.to_string().contains("{{secret:") {
                "cannot name a secret; a credential belongs in `api_key` or `headers`"
            } else {
                continue;
            };
            return Err(Invalid::new(format!("extra_body.{name}"), reason));
        }
        Ok(())
    }

    /// Checks the declaration's size. If it is too large, the error names its largest field.
    fn check_size(&self) -> Result<(), Invalid> {
        let Ok(Value::Object(fields)) = serde_json::to_value(self) else { return Ok(()) };
        let sizes = Vec::from_iter(fields.iter().map(|(field, value)| (value.to_string().len(), field)));
        let is_too_large = sizes.iter().map(|(bytes, _)| bytes).sum::<usize>() > limits::PROVIDER_BYTES;
        match sizes.into_iter().max().filter(|_| is_too_large) {
            Some((_, field)) => Err(Invalid::new(
                field,
                format!("makes the provider larger than {} bytes", limits::PROVIDER_BYTES),
            )),
            None => Ok(()),
        }
    }
}

fn header_field(name: &str) -> String {
    format!("{HEADER_PREFIX}{}", name.to_ascii_lowercase())
}

/// Returns a stored credential for the new revision. Whoever may declare a provider may not read its key,
/// so the key must not follow it to an address of their choice.
fn kept(field: &str, new: &Provider, old: Option<&InForce<Provider>>) -> everturn_secrets::Result<Plaintext> {
    let unstored =
        || Invalid::new("credentials", format!("lists {field}, which is not stored: give its value"));
    let old = old.ok_or_else(unstored)?;
    let value = old.credentials.clone()?.and_then(|mut stored| stored.remove(field)).ok_or_else(unstored)?;
    if (&old.definition.base_url, &old.definition.cloud) != (&new.base_url, &new.cloud) {
        let reason = "must be given again, or be taken out of `credentials`, because `base_url` or `cloud` has changed";
        return Err(Invalid::new(field, reason).into());
    }
    Ok(value)
}
