//! Acting as the user: the services in which users have accounts, and the calls that wait for one.

use std::collections::BTreeMap;

use everturn_base::{Definition, Invalid, Timestamp, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use crate::{
    is_false,
    secret::Secret,
    tool::{check_header, check_name, parse_url},
};

/// The code of an attempt that parked its call, and of a call whose account was not connected in time.
pub const NOT_CONNECTED: &str = "account_not_connected";
/// The one function that an MCP server is said to have until the user's account is connected.
pub const CONNECT_FUNCTION: &str = "everturn_connect";

/// The parameters of an authorization request that make it safe, and that nobody may therefore replace.
const OWN_PARAMETERS: [&str; 8] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "redirect_uri",
    "resource",
    "response_type",
    "scope",
    "state",
];

/// A service in which each user has an account of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Integration {
    /// The service's address, such as that of its MCP server. Users' credentials may be sent to its origin.
    pub url: String,
    /// The other origins to which users' credentials may be sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<String>,
    /// The header that carries the credential. The default is `Authorization`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// The word before the credential. The default is `Bearer` if no `header` is named, and otherwise none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheme: Option<String>,
    /// Users connect their accounts by signing in to the service. Without it, they enter a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    /// A page of your own app to which users are sent instead. Your backend then stores their credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect_url: Option<String>,
}
event!(Integration = "integration/revised");

impl Definition for Integration {
    const KIND: &'static str = "integrations";
}

/// How users sign in to a service. Whatever is left out is discovered from the integration's `url`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = IntegrationOAuth)]
pub struct OAuth {
    /// The authorization server, if the service does not name it, or if it is at a private address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// Where users sign in, for a server that publishes no metadata. It goes with `token_url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authorization_url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_url: Option<String>,
    /// The client that you registered with the service. Without it, Everturn registers one by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// That client's secret, written as `{{secret:NAME}}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<String>,
    /// The scopes to ask for. The default is those that the service says it needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// Further parameters of the authorization request, such as `access_type`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

/// Checks an integration's name, which appears in links and in messages to users.
pub fn check_integration_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_name(field, name)
}

impl Integration {
    pub fn check(&self) -> Result<(), Invalid> {
        self.allowed_origins()?;
        check_header("header", self.header_name(), "")?;
        if self.scheme.as_ref().is_some_and(|scheme| !is_word(scheme)) {
            return Err(Invalid::new("scheme", "must be one word, such as `Bearer`"));
        }
        if let Some(url) = &self.connect_url {
            parse_url("connect_url", url)?;
            if self.oauth.is_some() {
                return Err(Invalid::new("connect_url", "cannot be given together with `oauth`"));
            }
        }
        self.oauth.as_ref().map_or(Ok(()), OAuth::check)
    }

    /// Returns the origins to which a credential that is connected now may be sent.
    pub fn allowed_origins(&self) -> Result<Vec<String>, Invalid> {
        let own = parse_url("url", &self.url)?.origin().ascii_serialization();
        let others = Secret::new(&self.origins)?.origins.into_iter().filter(|other| *other != own);
        Ok([own.clone()].into_iter().chain(others).collect())
    }

    /// Returns each address that Everturn itself may request, with the name of its field.
    pub fn addresses(&self) -> Vec<(&'static str, &str)> {
        let mut addresses = vec![("url", self.url.as_str())];
        if let Some(OAuth { issuer, token_url, .. }) = &self.oauth {
            addresses.extend(issuer.as_deref().map(|url| ("oauth.issuer", url)));
            addresses.extend(token_url.as_deref().map(|url| ("oauth.token_url", url)));
        }
        addresses
    }

    /// Returns whether an address has the origin of one that the integration declares.
    pub fn declares(&self, url: &Url) -> bool {
        let is_same = |text: &str| Url::parse(text).is_ok_and(|declared| declared.origin() == url.origin());
        self.addresses().into_iter().any(|(_, text)| is_same(text))
    }

    pub fn header_name(&self) -> &str {
        self.header.as_deref().unwrap_or("authorization")
    }

    /// Returns the value of the header that carries this credential.
    pub fn header_value(&self, credential: &str) -> String {
        match self.scheme.as_deref().or(self.header.is_none().then_some("Bearer")) {
            Some(scheme) => format!("{scheme} {credential}"),
            None => credential.to_owned(),
        }
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

impl OAuth {
    fn check(&self) -> Result<(), Invalid> {
        for (field, url) in [
            ("oauth.issuer", &self.issuer),
            ("oauth.authorization_url", &self.authorization_url),
            ("oauth.token_url", &self.token_url),
        ] {
            url.as_deref().map_or(Ok(()), |url| parse_url(field, url).map(drop))?;
        }
        let is_named = |text: &String| {
            let name = text.strip_prefix("{{secret:").and_then(|rest| rest.strip_suffix("}}"));
            name.is_some_and(|name| crate::secret::check_name("", name).is_ok())
        };
        let (field, reason) = if self.authorization_url.is_some() != self.token_url.is_some() {
            ("oauth.token_url", "and `authorization_url` must be given together".to_owned())
        } else if self.client_id.is_none() && (self.token_url.is_some() || self.client_secret.is_some()) {
            ("oauth.client_id", "is required with `token_url` or `client_secret`".to_owned())
        } else if self.client_secret.as_ref().is_some_and(|text| !is_named(text)) {
            (
                "oauth.client_secret",
                "must be `{{secret:NAME}}`, so that the value is stored sealed".to_owned(),
            )
        } else if !self.scopes.iter().all(|scope| is_word(scope)) {
            ("oauth.scopes", "must be single words".to_owned())
        } else if let Some(name) = OWN_PARAMETERS.iter().find(|name| self.parameters.contains_key(**name)) {
            ("oauth.parameters", format!("must not hold `{name}`, which Everturn sets"))
        } else {
            return Ok(());
        };
        Err(Invalid::new(field, reason))
    }
}

/// A call is parked until its principal's account is connected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Needed {
    pub call: u64,
    pub request: Request,
}
event!(Needed = "account/needed");

/// A credential is being stored for the account that a call waits for, so the call tries again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Connected {
    pub call: u64,
}
event!(Connected = "account/connected");

/// A request that a user connect an account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = AccountRequest)]
#[schemars(rename = "AccountRequest")]
pub struct Request {
    /// Names the call that waits, within its project.
    pub id: String,
    pub integration: String,
    /// The link at which the user connects the account. Whoever holds it can connect one, so give it to nobody else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Other people may read the conversation, so turns and chat tokens are not shown the link.
    #[serde(default, skip_serializing_if = "is_false")]
    pub shared: bool,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

impl Request {
    /// Returns the request as everyone who can read the conversation may see it.
    #[must_use]
    pub fn for_readers(self) -> Self {
        Self { url: self.url.filter(|_| !self.shared), ..self }
    }
}
