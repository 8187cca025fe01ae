//! A provider's `cloud`, as a client writes and reads it.

use everturn_base::Invalid;
use everturn_contracts::{
    cloud::{
        self, ACCESS_KEY_ID, Application, CLIENT_SECRET, Cloud, CloudKind, SECRET_ACCESS_KEY,
        SERVICE_ACCOUNT, SESSION_TOKEN,
    },
    model::Api,
    provider::{API_KEY, HEADER_PREFIX, Provider, parse_address},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::sealed;

const TENANT_ID: &str = "cloud.tenant_id";
const CLIENT_ID: &str = "cloud.client_id";
const AUTHORITY_URL: &str = "cloud.authority_url";
const REGION: &str = "cloud.region";
const OPERATOR_IDENTITY: &str = "cloud.operator_identity";

/// The cloud that hosts a provider, and the identity that is used there if the provider has no `api_key`.
#[derive(Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = ProviderCloud)]
pub(super) struct CloudDeclaration {
    kind: CloudKind,
    /// Uses the identity that the cloud gives to the agent's process, if the operator allows this project to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    operator_identity: bool,
    /// The Azure tenant's id. It is given together with `client_id` and `client_secret`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tenant_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    client_id: Option<String>,
    /// The Azure application's client secret. It is sealed, and never shown.
    #[serde(default, deserialize_with = "sealed::text", skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    client_secret: Option<String>,
    /// Where Azure's tokens come from. The default is `https://login.microsoftonline.com`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    authority_url: Option<String>,
    /// The AWS region, for Bedrock. The default is the region that `base_url` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    region: Option<String>,
    /// The AWS access key's id, for Bedrock. It needs `secret_access_key`. It is sealed, and never shown.
    #[serde(default, deserialize_with = "sealed::text", skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    access_key_id: Option<String>,
    /// The secret part of the AWS access key. It is sealed, and never shown.
    #[serde(default, deserialize_with = "sealed::text", skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    secret_access_key: Option<String>,
    /// The session token of a temporary AWS access key. It is sealed, and never shown.
    #[serde(default, deserialize_with = "sealed::text", skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    session_token: Option<String>,
    /// The text of a service account's key file, for Vertex. It is sealed, and never shown.
    #[serde(default, deserialize_with = "sealed::json", skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    service_account: Option<String>,
}

/// Deserializes the `cloud` object. Serde's own error would quote a text that was given in its place, and that text may
/// be a key file.
pub(super) fn unquoted<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Option<CloudDeclaration>, D::Error> {
    Option::deserialize(input).map_err(|error| {
        if error.to_string().starts_with("invalid type: string") {
            serde::de::Error::custom("must not be text")
        } else {
            error
        }
    })
}

impl From<Cloud> for CloudDeclaration {
    fn from(Cloud { kind, region, application, operator_identity }: Cloud) -> Self {
        Self {
            kind,
            operator_identity,
            tenant_id: application.as_ref().map(|application| application.tenant_id.clone()),
            client_id: application.as_ref().map(|application| application.client_id.clone()),
            client_secret: None,
            authority_url: application.and_then(|application| application.authority_url),
            region,
            access_key_id: None,
            secret_access_key: None,
            session_token: None,
            service_account: None,
        }
    }
}

impl CloudDeclaration {
    /// Returns the part that is stored in the clear.
    pub fn cloud(&self) -> Cloud {
        let application = self.tenant_id.clone().zip(self.client_id.clone()).map(|(tenant_id, client_id)| {
            Application { tenant_id, client_id, authority_url: self.authority_url.clone() }
        });
        Cloud {
            kind: self.kind,
            region: self.region.clone(),
            application,
            operator_identity: self.operator_identity,
        }
    }

    /// Returns the sealed fields whose values are in the declaration.
    pub fn given(&self) -> impl Iterator<Item = (String, &String)> {
        let fields = [
            (CLIENT_SECRET, &self.client_secret),
            (ACCESS_KEY_ID, &self.access_key_id),
            (SECRET_ACCESS_KEY, &self.secret_access_key),
            (SESSION_TOKEN, &self.session_token),
            (SERVICE_ACCOUNT, &self.service_account),
        ];
        fields.into_iter().filter_map(|(field, value)| Some((field.to_owned(), value.as_ref()?)))
    }

    /// Checks the declaration. `provider` is the revision that it belongs to.
    pub fn check(&self, provider: &Provider) -> Result<(), Invalid> {
        let signs = self.check_identity(provider)?;
        self.check_address(provider, signs)?;
        self.check_values()
    }

    /// Checks that exactly one complete way to authenticate is given. Returns true if that way is not the `api_key`.
    fn check_identity(&self, provider: &Provider) -> Result<bool, Invalid> {
        let (required, optional): (&[&str], &[&str]) = match self.kind {
            CloudKind::Azure => (&[TENANT_ID, CLIENT_ID, CLIENT_SECRET], &[AUTHORITY_URL]),
            CloudKind::Bedrock | CloudKind::BedrockMantle => {
                (&[ACCESS_KEY_ID, SECRET_ACCESS_KEY], &[SESSION_TOKEN])
            }
            CloudKind::Vertex => (&[SERVICE_ACCOUNT], &[]),
        };
        let plain = [
            (TENANT_ID, &self.tenant_id),
            (CLIENT_ID, &self.client_id),
            (AUTHORITY_URL, &self.authority_url),
        ];
        let plain = plain.into_iter().filter_map(|(field, value)| value.as_ref().map(|_| field));
        let credentials = Vec::from_iter(provider.credentials.iter().map(String::as_str));
        let own = Vec::from_iter(
            plain.chain(credentials.iter().copied().filter(|name| name.starts_with("cloud."))),
        );
        if let Some(field) = own.iter().find(|field| !required.contains(field) && !optional.contains(field)) {
            return Err(Invalid::new(*field, "is for another `cloud.kind`"));
        }
        let key = credentials.contains(&API_KEY).then_some(API_KEY);
        let mut ways = own
            .first()
            .copied()
            .into_iter()
            .chain(self.operator_identity.then_some(OPERATOR_IDENTITY))
            .chain(key);
        if let (Some(first), Some(second)) = (ways.next(), ways.next()) {
            return Err(Invalid::new(second, format!("cannot be given together with `{first}`")));
        }
        if let Some((given, missing)) = own.first().zip(required.iter().find(|field| !own.contains(field))) {
            return Err(Invalid::new(*missing, format!("is required with `{given}`")));
        }
        let signs = self.operator_identity || !own.is_empty();
        let is_signed = |header: &str| header == "authorization" || header.starts_with("x-amz-");
        match credentials.iter().find(|name| signs && name.strip_prefix(HEADER_PREFIX).is_some_and(is_signed))
        {
            Some(field) => Err(Invalid::new(*field, "is a header that Everturn sets")),
            None => Ok(signs),
        }
    }

    fn check_address(&self, provider: &Provider, signs: bool) -> Result<(), Invalid> {
        let base = parse_address("base_url", &provider.base_url)?;
        let is_aws = matches!(self.kind, CloudKind::Bedrock | CloudKind::BedrockMantle);
        let is_vertex = self.kind == CloudKind::Vertex;
        // With a key, Vertex's Gemini needs no project.
        let needs_location = is_vertex && (signs || provider.api != Api::Gemini);
        let (field, reason) = if provider.api == Api::Gemini && !is_vertex {
            ("api", "can be `gemini` only where `cloud.kind` is `vertex`")
        } else if self.region.is_some() && !is_aws {
            (REGION, "is for another `cloud.kind`")
        } else if is_aws && signs && self.cloud().region_at(&base).is_none() {
            (REGION, "is required, because `base_url` names no region")
        } else if needs_location
            && !(base.path().contains("/projects/") && base.path().contains("/locations/"))
        {
            ("base_url", "must hold `/v1/projects/PROJECT/locations/LOCATION`")
        } else if self.operator_identity && !self.kind.is_own_address(&base) {
            ("base_url", "must be the cloud's own address for models, since `cloud.operator_identity` is set")
        } else {
            return Ok(());
        };
        Err(Invalid::new(field, reason))
    }

    fn check_values(&self) -> Result<(), Invalid> {
        if self.region.as_ref().is_some_and(|region| !cloud::is_region(region)) {
            return Err(Invalid::new(REGION, "must be a region such as `us-east-1`"));
        }
        let is_id = |id: &str| {
            id.starts_with(char::is_alphanumeric)
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        for (field, id) in [(TENANT_ID, &self.tenant_id), (CLIENT_ID, &self.client_id)] {
            if id.as_ref().is_some_and(|id| !is_id(id)) {
                return Err(Invalid::new(field, "must be letters, digits, `-` and `.`"));
            }
        }
        if let Some(url) = &self.authority_url
            && parse_address(AUTHORITY_URL, url)?.query().is_some()
        {
            return Err(Invalid::new(AUTHORITY_URL, "must not hold a `?`"));
        }
        self.service_account.as_deref().map_or(Ok(()), check_service_account)
    }

    /// Returns the field that says where tokens come from, with that URL, if the declaration has one.
    pub(super) fn token_address(&self) -> Option<(String, String)> {
        if let Some(url) = &self.authority_url {
            return Some((AUTHORITY_URL.to_owned(), url.clone()));
        }
        let account: Value = serde_json::from_str(self.service_account.as_deref()?).ok()?;
        Some((format!("{SERVICE_ACCOUNT}.token_uri"), account["token_uri"].as_str()?.to_owned()))
    }
}

fn check_service_account(json: &str) -> Result<(), Invalid> {
    let account: Value = serde_json::from_str(json).unwrap_or_default();
    let has_key = account["private_key"].as_str().is_some_and(|key| key.contains("PRIVATE KEY-----"));
    if account["type"] != "service_account" || !account["client_email"].is_string() || !has_key {
        let reason =
            "must be a key file whose `type` is `service_account`, with its `client_email` and `private_key`";
        return Err(Invalid::new(SERVICE_ACCOUNT, reason));
    }
    let token_url = account["token_uri"].as_str();
    token_url.map_or(Ok(()), |url| parse_address(&format!("{SERVICE_ACCOUNT}.token_uri"), url).map(drop))
}
