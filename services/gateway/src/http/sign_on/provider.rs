//! Talks to the OpenID Connect provider, and checks the tokens that it signs.

use std::{pin::Pin, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use everturn_base::{Invalid, Timestamp};
use everturn_http::{Client, Limits, Request, SendError};
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClaimsVerificationError, ClientId,
    ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse,
    IdToken, IssuerUrl, JsonWebTokenType, Nonce, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RequestTokenError, Scope, SignatureVerificationError, TokenResponse,
    core::{
        CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreIdTokenVerifier,
        CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata,
    },
    url::Host,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tokio::{sync::Mutex, time::Instant};

use crate::http::problem::{Code, Problem, Result};

const LIMITS: Limits = Limits { time: Duration::from_secs(10), body_bytes: 1 << 20 };
/// The provider's keys are read again after this long, so that one which it has withdrawn stops working.
const KEYS_TRUSTED_FOR: Duration = Duration::from_secs(10 * 60);
/// A token with an unknown key has them read again sooner, but strangers must not make us flood the provider.
const LEAST_BETWEEN_READS: Duration = Duration::from_secs(5);

/// What the provider knows Everturn as.
pub(super) struct Registration {
    pub id: String,
    pub secret: Option<String>,
    pub audience: Option<String>,
    pub scopes: String,
}

pub(super) struct Provider {
    issuer: IssuerUrl,
    registration: Registration,
    http: Http,
    /// The provider's addresses and keys, as they were last read.
    known: parking_lot::Mutex<Option<(Instant, Arc<CoreProviderMetadata>)>>,
    /// When they were last asked for. Whoever asks holds this lock.
    asked_at: Mutex<Option<Instant>>,
}

/// The content of a token that the provider has signed for Everturn.
pub(super) struct Verified {
    pub subject: String,
    pub name: String,
    pub expires_at: Timestamp,
    pub claims: Value,
}

/// Where a browser goes to sign on. It keeps the other two fields until it is back.
#[derive(Serialize)]
pub(crate) struct Departure {
    url: String,
    state: String,
    verifier: String,
}

/// What a browser brings back.
#[derive(Deserialize)]
pub(crate) struct Return {
    code: String,
    verifier: String,
    redirect_uri: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

type Token =
    IdToken<OtherClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;
type DiscoveredClient = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

fn refused(reason: impl std::fmt::Display) -> Problem {
    Problem::new(Code::UNAUTHORIZED, format!("single sign-on failed: {reason}"))
}

/// Logs the cause and keeps it from the caller, who may be a stranger.
fn unavailable(cause: impl std::error::Error + Send + Sync + 'static) -> Problem {
    tracing::warn!(
        error = format!("{:#}", anyhow::Error::new(cause)),
        "the identity provider cannot be used"
    );
    away()
}

fn away() -> Problem {
    Problem::new(
        Code::SIGN_ON_UNAVAILABLE,
        "the identity provider cannot be used; the gateway's log says why",
    )
}

/// Ties the provider's token to the browser that began, even if the provider does not check PKCE.
fn nonce_of(verifier: &str) -> Nonce {
    Nonce::new(hex::encode(Sha256::digest(verifier)))
}

impl Provider {
    pub fn new(issuer: String, registration: Registration) -> anyhow::Result<Self> {
        let issuer = IssuerUrl::new(issuer).context("EVERTURN_OIDC_ISSUER is not a URL")?;
        let is_loopback = match issuer.url().host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        ensure!(
            issuer.url().scheme() == "https" || is_loopback,
            "EVERTURN_OIDC_ISSUER must begin with https://, or anybody on the way could sign on as anybody"
        );
        let http = Http(Client::network()?);
        Ok(Self {
            issuer,
            registration,
            http,
            known: parking_lot::Mutex::default(),
            asked_at: Mutex::default(),
        })
    }

    pub async fn begin(&self, redirect_uri: String) -> Result<Departure> {
        let client = self.client(redirect_uri).await?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = nonce_of(verifier.secret());
        let scopes =
            self.registration.scopes.split([' ', ',']).filter(|scope| !["", "openid"].contains(scope));
        let (url, state, _) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, || nonce)
            .add_scopes(scopes.map(|scope| Scope::new(scope.to_owned())))
            .set_pkce_challenge(challenge)
            .url();
        Ok(Departure { url: url.into(), state: state.into_secret(), verifier: verifier.into_secret() })
    }

    pub async fn finish(&self, Return { code, verifier, redirect_uri }: Return) -> Result<Verified> {
        let (client, nonce) = (self.client(redirect_uri).await?, nonce_of(&verifier));
        let exchange = client.exchange_code(AuthorizationCode::new(code)).map_err(unavailable)?;
        let tokens =
            match exchange.set_pkce_verifier(PkceCodeVerifier::new(verifier)).request_async(&self.http).await
            {
                Err(RequestTokenError::ServerResponse(refusal)) => return Err(refused(refusal)),
                answered => answered.map_err(unavailable)?,
            };
        let token = tokens.id_token().ok_or_else(|| refused("the provider gave no ID token"))?;
        self.check(&token.to_string().parse().map_err(refused)?, Some(&nonce)).await
    }

    /// Checks an ID token or an access token. Returns `None` for a text that is no JSON Web Token.
    pub async fn verify(&self, token: &str) -> Result<Option<Verified>> {
        match token.parse() {
            Ok(token) => self.check(&token, None).await.map(Some),
            Err(_) => Ok(None),
        }
    }

    async fn check(&self, token: &Token, nonce: Option<&Nonce>) -> Result<Verified> {
        let checked = match self.check_with(&*self.metadata(KEYS_TRUSTED_FOR).await?, token, nonce) {
            // The provider may have a new key, perhaps under the old one's id.
            Err(ClaimsVerificationError::SignatureVerification(
                SignatureVerificationError::NoMatchingKey | SignatureVerificationError::CryptoError(_),
            )) => self.check_with(&*self.metadata(Duration::ZERO).await?, token, nonce),
            checked => checked,
        };
        checked.map_err(refused)
    }

    fn check_with(
        &self,
        metadata: &CoreProviderMetadata,
        token: &Token,
        nonce: Option<&Nonce>,
    ) -> std::result::Result<Verified, ClaimsVerificationError> {
        let claims_for = |audience: &String| {
            let types = ["JWT", "JOSE", "at+jwt"].map(|name| JsonWebTokenType::new(name.to_owned()));
            // A public client's verifier refuses shared secrets, so any algorithm needs one of the provider's keys.
            let (audience, keys) = (ClientId::new(audience.clone()), metadata.jwks().clone());
            let verifier = CoreIdTokenVerifier::new_public_client(audience, self.issuer.clone(), keys)
                .allow_any_alg()
                .set_allowed_jose_types(types.iter().filter_map(|name| name.normalize().ok()))
                .set_other_audience_verifier_fn(|_| true);
            match nonce {
                Some(nonce) => token.claims(&verifier, nonce),
                None => token.claims(&verifier, |_: Option<&Nonce>| Ok(())),
            }
        };
        let claims = match (claims_for(&self.registration.id), &self.registration.audience) {
            (Err(ClaimsVerificationError::InvalidAudience(_)), Some(audience)) => claims_for(audience)?,
            (checked, _) => checked?,
        };
        let (subject, all) = (claims.subject().to_string(), json!(claims));
        let email = all["email"].as_str().filter(|_| all["email_verified"] != false);
        let name = email.or(all["preferred_username"].as_str());
        Ok(Verified {
            name: name.unwrap_or(&subject).to_owned(),
            subject,
            expires_at: Timestamp::from_micros(claims.expiration().timestamp_micros()),
            claims: all,
        })
    }

    async fn client(&self, redirect_uri: String) -> Result<DiscoveredClient> {
        let redirect = RedirectUrl::new(redirect_uri)
            .map_err(|error| Invalid::new("redirect_uri", error.to_string()))?;
        let (metadata, Registration { id, secret, .. }) =
            (self.metadata(KEYS_TRUSTED_FOR).await?, &self.registration);
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_header =
            methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let (id, secret) = (ClientId::new(id.clone()), secret.clone().map(ClientSecret::new));
        Ok(CoreClient::from_provider_metadata((*metadata).clone(), id, secret)
            .set_auth_type(if takes_header { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(redirect))
    }

    /// Returns the provider's addresses and keys, and reads them first if they are older than `age`. While the provider
    /// is away, the last ones stand.
    async fn metadata(&self, age: Duration) -> Result<Arc<CoreProviderMetadata>> {
        let known = self.known.lock().clone();
        let mut asked_at = match (known, self.asked_at.try_lock()) {
            (Some((read_at, metadata)), _) if read_at.elapsed() < age => return Ok(metadata),
            (_, Ok(asked_at)) => asked_at,
            (Some((_, metadata)), Err(_)) if !age.is_zero() => return Ok(metadata),
            (_, Err(_)) => self.asked_at.lock().await,
        };
        if asked_at.is_none_or(|at| at.elapsed() >= LEAST_BETWEEN_READS) {
            let read = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.http).await;
            *asked_at = Some(Instant::now());
            if let Ok(metadata) = read.map_err(unavailable) {
                *self.known.lock() = Some((Instant::now(), Arc::new(metadata)));
            }
        }
        self.known.lock().as_ref().map(|(_, metadata)| metadata.clone()).ok_or_else(away)
    }
}

/// Lets the `openidconnect` crate use Everturn's HTTP transport.
struct Http(Client);

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = SendError;
    type Future = Pin<Box<dyn Future<Output = std::result::Result<HttpResponse, SendError>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let mut request = Request::get(&head.uri.to_string())?;
            (request.method, request.headers, request.body) = (head.method, head.headers, body.into());
            let answer = self.0.send(request, LIMITS).await?;
            let mut response = HttpResponse::new(answer.body.into());
            (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
            Ok(response)
        })
    }
}
