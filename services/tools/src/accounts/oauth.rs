//! Speaks OAuth through rmcp. Each step may run at another worker, so each builds rmcp's manager anew from what the
//! account's record holds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_contracts::{
    account::{Integration, OAuth},
    secret::Destination,
    tool::parse_url,
};
use everturn_sdk::{Failure, Timestamp};
use everturn_secrets::{Credential, Grant, Plaintext};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, CredentialStore, InMemoryCredentialStore,
    InMemoryStateStore, OAuthClientConfig, OAuthTokenResponse, StateStore, StoredAuthorizationState,
    StoredCredentials,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use url::Url;

use super::transport::{OAUTH_FAILED, Transport};
use crate::{access::Access, processor::Tools};

/// A token is renewed this long before it expires, or half-way through a shorter life.
const RENEWAL_MARGIN: Duration = Duration::from_secs(30);
/// A server may promise any life, and adding it to a time must not overflow.
const LONGEST_LIFE: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
/// The fields of a server's metadata that later steps need. The others would only fill every user's record.
const KEPT_FIELDS: [&str; 2] =
    ["token_endpoint_auth_methods_supported", "authorization_response_iss_parameter_supported"];
/// The code of a refresh token that will never work again.
pub(super) const GRANT_ENDED: &str = "grant_ended";

/// An OAuth client and its server. It is stored with each grant, so a refresh token returns only to its issuer.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    server: AuthorizationMetadata,
    id: String,
    /// The secret of a client that Everturn registered by itself. That of a declared client is the integration's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
}

/// A sign-in whose browser is at the authorization server.
#[derive(Serialize, Deserialize)]
pub(super) struct Pending {
    client: Client,
    state: StoredAuthorizationState,
    /// The integration that the user was shown.
    pub integration: Integration,
}

fn failed(reason: impl ToString) -> Failure {
    Failure::permanent(OAUTH_FAILED, reason)
}

/// Reads what this module has stored. A parser's error could quote a token, so it is left out.
pub(super) fn decode<T: DeserializeOwned>(stored: &Value) -> Result<T, Failure> {
    T::deserialize(stored).map_err(|_| failed("what is stored of the sign-in is unreadable"))
}

async fn manager(transport: &Arc<Transport>, base: &str) -> Result<AuthorizationManager, AuthError> {
    let mut manager = AuthorizationManager::new_with_oauth_http_client(base, transport.clone()).await?;
    // Each integration has a redirect address of its own, which tells servers apart as `iss` would.
    manager.set_allow_missing_response_issuer(true);
    Ok(manager)
}

/// Returns a manager that has not been given its server's metadata yet, that metadata, and whether the service
/// itself led to it.
async fn discover(
    transport: &Arc<Transport>,
    url: &str,
    oauth: &OAuth,
) -> Result<(AuthorizationManager, AuthorizationMetadata, bool), AuthError> {
    if let (Some(authorization_url), Some(token_url)) = (&oauth.authorization_url, &oauth.token_url) {
        let mut server = AuthorizationMetadata::default();
        (server.authorization_endpoint, server.token_endpoint) =
            (authorization_url.clone(), token_url.clone());
        server.issuer.clone_from(&oauth.issuer);
        return Ok((manager(transport, url).await?, server, false));
    }
    let mut error = AuthError::NoAuthorizationSupport;
    for base in Vec::from_iter([url].into_iter().chain(oauth.issuer.as_deref())) {
        let mut manager = manager(transport, base).await?;
        if let Some(issuer) = &oauth.issuer {
            manager.set_expected_issuer(issuer.clone())?;
        }
        match manager.resolve_metadata().await {
            Ok(found) if found.source.is_discovered() => return Ok((manager, found.metadata, base == url)),
            Ok(_) => {}
            Err(other) => error = other,
        }
    }
    Err(error)
}

/// Finds the server, registers a client if need be, and returns the address at which the user signs in. Its `state`
/// is the one given.
pub(super) async fn begin(
    tools: &Tools,
    access: Access,
    integration: Integration,
    (redirect_uri, state): (&str, &str),
) -> Result<(Url, Pending), Failure> {
    let oauth = integration.oauth.clone().ok_or_else(|| failed("this integration does not use OAuth"))?;
    let transport = Arc::new(Transport::new(&tools.http, access, &integration, None));
    let explain = |error: AuthError| transport.explain(&error);
    let (mut manager, mut server, has_resource) =
        discover(&transport, &integration.url, &oauth).await.map_err(explain)?;
    let states = InMemoryStateStore::new();
    manager.set_state_store(states.clone());
    manager.set_metadata(server.clone());
    let scopes =
        if oauth.scopes.is_empty() { manager.select_initial_scopes(&[]).await } else { oauth.scopes };
    let scopes = Vec::from_iter(scopes.iter().map(String::as_str));
    // Configuring a client is also the only way to have rmcp register a web application, and not a native one.
    let mut config = OAuthClientConfig::new(oauth.client_id.clone().unwrap_or_default(), redirect_uri)
        .with_application_type("web");
    manager.configure_client(config.clone()).map_err(explain)?;
    if oauth.client_id.is_none() {
        config = manager.register_client("Everturn", redirect_uri, &scopes).await.map_err(explain)?;
    }
    let address = manager.get_authorization_url(&scopes).await.map_err(explain)?;
    let mut url = parse_url("the address for signing in", &address).map_err(failed)?;
    let mut query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
    let own_state = query.insert("state".to_owned(), state.to_owned()).unwrap_or_default();
    let stored = states.load(&own_state).await.map_err(explain)?;
    let stored = stored.ok_or_else(|| failed("the sign-in has no state"))?;
    query.retain(|name, _| has_resource || name != "resource");
    query.extend(oauth.parameters);
    url.query_pairs_mut().clear().extend_pairs(&query);

    server.additional_fields.retain(|name, _| KEPT_FIELDS.contains(&name.as_str()));
    (server.scopes_supported, server.jwks_uri, server.registration_endpoint) = (None, None, None);
    let client = Client {
        server,
        id: config.client_id,
        secret: config.client_secret,
        resource: query.remove("resource"),
    };
    Ok((url, Pending { client, state: stored, integration }))
}

/// A client that is ready to ask for tokens.
pub(super) struct TokenEndpoint {
    client: Client,
    /// The integration names this client.
    is_declared: bool,
    manager: AuthorizationManager,
    transport: Arc<Transport>,
}

impl TokenEndpoint {
    /// Opens the client's secret, and sends nothing. `sent` is the code or the token that no error may quote.
    pub async fn new(
        tools: &Tools,
        mut access: Access,
        integration: &Integration,
        client: Client,
        sent: &str,
    ) -> Result<Self, Failure> {
        let mut secret = client.secret.clone().map(Plaintext::new);
        let declared =
            integration.oauth.as_ref().filter(|oauth| oauth.client_id.as_ref() == Some(&client.id));
        if let Some(template) = declared.and_then(|oauth| oauth.client_secret.clone()) {
            let url = parse_url("the token endpoint", &client.server.token_endpoint).map_err(failed)?;
            let templates = BTreeMap::from([(String::new(), template)]);
            secret = access.fill(&templates, Destination::Declared(&url)).await?.into_values().next();
        }
        for hidden in secret.iter().chain([&Plaintext::new(sent)]) {
            access.scrubber.add(hidden);
        }
        let transport = Arc::new(Transport::new(&tools.http, access, integration, client.resource.clone()));
        let mut manager = manager(&transport, &integration.url).await.map_err(failed)?;
        manager.set_metadata(client.server.clone());
        // The redirect address of a sign-in comes from its stored state, so this one is never sent.
        let mut config = OAuthClientConfig::new(&client.id, &integration.url);
        config.client_secret = secret.map(|secret| secret.expose().trim().to_owned());
        manager.configure_client(config).map_err(failed)?;
        Ok(Self { client, is_declared: declared.is_some(), manager, transport })
    }

    /// Spends a refresh token. The failure is unknown if the server may have taken it all the same.
    pub async fn refresh(mut self, old: &Credential, refresh_token: &str) -> Result<Credential, Failure> {
        let tokens =
            json!({"access_token": old.value, "token_type": "bearer", "refresh_token": refresh_token});
        let server = &self.client.server;
        let stored = StoredCredentials::new(self.client.id.clone(), Some(decode(&tokens)?), Vec::new(), None)
            .with_issuer(Some(server.issuer.clone().unwrap_or_else(|| server.token_endpoint.clone())));
        let credentials = InMemoryCredentialStore::new();
        credentials.save(stored).await.map_err(failed)?;
        self.manager.set_credential_store(credentials);
        match self.manager.refresh_token().await {
            Ok(tokens) => self.credential(&tokens, old).map_err(Failure::after_effect),
            Err(error) => Err(match self.transport.explain(&error) {
                // An operator can mend the secret of a declared client. Any other refusal needs a new sign-in.
                Failure::Permanent(fault)
                    if fault.code == OAUTH_FAILED
                        && (!self.is_declared || matches!(error, AuthError::TokenRefreshRejected(_))) =>
                {
                    Failure::permanent(GRANT_ENDED, fault.message)
                }
                other => other,
            }),
        }
    }

    /// Makes a credential of a server's answer, with the origins and the age of `like`.
    fn credential(&self, tokens: &OAuthTokenResponse, like: &Credential) -> Result<Credential, Failure> {
        let (tokens, now) = (json!(tokens), self.transport.access.store.host().now());
        let fits = |token: &&str| {
            (1..=everturn_contracts::limits::SECRET_BYTES).contains(&token.len())
                && !token.contains(char::is_control)
        };
        let value = tokens["access_token"].as_str().filter(fits);
        let grant = |refresh_token: &str| Grant {
            client: json!(self.client),
            refresh_token: refresh_token.to_owned(),
            claim: None,
        };
        Ok(Credential {
            value: value.ok_or_else(|| failed("the server's access token is unusable"))?.to_owned(),
            renew_at: tokens["expires_in"]
                .as_u64()
                .filter(|life| *life > 0)
                .map(|life| renewal_time(now, life)),
            grant: tokens["refresh_token"].as_str().filter(fits).map(grant),
            ..like.clone()
        })
    }
}

fn renewal_time(now: Timestamp, life_seconds: u64) -> Timestamp {
    let life = Duration::from_secs(life_seconds).min(LONGEST_LIFE);
    now + (life - RENEWAL_MARGIN.min(life / 2))
}

impl Pending {
    /// Trades the code that the browser has brought back for a credential.
    pub async fn finish(
        self,
        tools: &Tools,
        access: Access,
        code: &str,
        issuer: Option<&str>,
    ) -> Result<Credential, Failure> {
        let Self { client, state, integration } = self;
        let blank = Credential::new("none", &integration, access.store.host().now()).map_err(failed)?;
        // A server that was declared by its endpoints alone has no issuer to compare with.
        let issuer = issuer.filter(|_| client.server.issuer.is_some());
        let mut endpoint = TokenEndpoint::new(tools, access, &integration, client, code).await?;
        let (states, key) = (InMemoryStateStore::new(), state.csrf_token.clone());
        states.save(&key, state).await.map_err(failed)?;
        endpoint.manager.set_state_store(states);
        let tokens = endpoint.manager.exchange_code_for_token_with_issuer(code, &key, issuer).await;
        endpoint.credential(&tokens.map_err(|error| endpoint.transport.explain(&error))?, &blank)
    }
}
