//! Signs requests with a cloud identity. reqsign keeps each token, and renews it before it expires.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context as _, anyhow, bail, ensure};
use everturn_contracts::{
    cloud::{self, Application, Cloud, CloudKind},
    model::Api,
};
use everturn_http::{
    Reach, Request, Url,
    header::{AUTHORIZATION, HeaderValue},
};
use everturn_secrets::{Credentials, Plaintext};
use parking_lot::Mutex;
use reqsign_aws_v4 as aws;
use reqsign_azure_storage as azure;
use reqsign_core::{Context, Error, SignRequest, Signer};
use reqsign_google as google;
use sha2::{Digest, Sha256};

use super::context::projects_context;
use crate::model::ModelError;

const AZURE_AUTHORITY: &str = "https://login.microsoftonline.com";
const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const AWS_TOKEN_HEADER: &str = "x-amz-security-token";
/// Several tokens are remembered, because a call that began with an earlier one may still be running.
const REMEMBERED_TOKENS: usize = 4;

pub struct Identity {
    signer: Signing,
    /// Where a project's credentials are exchanged for a token.
    pub token_url: Option<Url>,
    is_operators: bool,
    /// The latest tokens that were sent, so that an error which quotes one can hide it.
    sent: Mutex<VecDeque<String>>,
}

enum Signing {
    Aws(Signer<aws::Credential>),
    Azure(Signer<azure::Credential>),
    Google(Signer<google::Credential>),
}

impl Identity {
    /// Returns the identity that a project's credentials prove, unless it has only a key or none.
    pub fn for_project(
        cloud: &Cloud,
        api: Api,
        base: &Url,
        credentials: &Credentials,
        reach: Reach,
    ) -> anyhow::Result<Option<Self>> {
        let given = |field: &str| credentials.get(field).map(Plaintext::expose);
        let (signer, token_url) = if let Some((id, secret)) =
            given(cloud::ACCESS_KEY_ID).zip(given(cloud::SECRET_ACCESS_KEY))
        {
            let mut key = aws::StaticCredentialProvider::new(id, secret);
            if let Some(token) = given(cloud::SESSION_TOKEN) {
                key = key.with_session_token(token);
            }
            (Signing::Aws(Signer::new(projects_context(false, reach)?, key, aws_signer(cloud, base)?)), None)
        } else if let Some((application, secret)) =
            cloud.application.as_ref().zip(given(cloud::CLIENT_SECRET))
        {
            azure_application(application, secret, api, reach)?
        } else if let Some(json) = given(cloud::SERVICE_ACCOUNT) {
            google_service_account(json, reach)?
        } else {
            return Ok(None);
        };
        Ok(Some(Self { signer, token_url, is_operators: false, sent: Mutex::default() }))
    }

    /// Returns the identity that the cloud gives to this process. It asks for nothing until the first request.
    pub fn for_operator(cloud: &Cloud, api: Api, base: &Url, context: Context) -> anyhow::Result<Self> {
        ensure!(
            cloud.kind.is_own_address(base),
            "the operator's identity is used only at the cloud's own addresses"
        );
        let signer = match cloud.kind {
            CloudKind::Bedrock | CloudKind::BedrockMantle => Signing::Aws(Signer::new(
                context,
                aws::DefaultCredentialProvider::new(),
                aws_signer(cloud, base)?,
            )),
            CloudKind::Azure => {
                // Without `no_env`, a storage account's key in the environment would come first.
                let sources =
                    azure::DefaultCredentialProvider::builder().with_scope(azure_scope(api))?.no_env();
                Signing::Azure(Signer::new(context, sources.build(), AzureBearer))
            }
            CloudKind::Vertex => Signing::Google(Signer::new(
                context,
                google::DefaultCredentialProvider::new(),
                google_signer(),
            )),
        };
        Ok(Self { signer, token_url: None, is_operators: true, sent: Mutex::default() })
    }

    /// Adds the headers that prove who sends a request. Nothing of the request may change afterwards.
    pub async fn sign(&self, request: &mut Request) -> Result<(), Error> {
        let unsigned = http::Request::builder().method(&request.method).uri(request.url.as_str());
        let (mut parts, ()) = unsigned.body(())?.into_parts();
        parts.headers = request.headers.clone();
        match &self.signer {
            Signing::Aws(signer) => {
                parts.extensions.insert(aws::PayloadHash::new(hex::encode(Sha256::digest(&request.body)))?);
                signer.sign(&mut parts, None).await?;
            }
            Signing::Google(signer) => signer.sign(&mut parts, None).await?,
            Signing::Azure(signer) => signer.sign(&mut parts, None).await?,
        }
        let header = |name: &str| parts.headers.get(name)?.to_str().ok();
        if let Some(token) =
            header(AWS_TOKEN_HEADER).or_else(|| header("authorization")?.strip_prefix("Bearer "))
        {
            self.remember(token);
        }
        request.headers = parts.headers;
        Ok(())
    }

    fn remember(&self, token: &str) {
        let mut sent = self.sent.lock();
        if !sent.iter().any(|known| known == token) {
            sent.push_front(token.to_owned());
            sent.truncate(REMEMBERED_TOKENS);
        }
    }

    pub fn tokens(&self) -> Vec<String> {
        self.sent.lock().iter().cloned().collect()
    }

    pub fn explain(&self, error: &Error) -> ModelError {
        let transient =
            |message| ModelError::Transient { code: "model_unavailable", message, retry_after: None };
        let cause = [error.to_string()].into_iter().chain(error.context().iter().cloned());
        let cause = cause.collect::<Vec<_>>().join("; ");
        if self.is_operators {
            // The cause may describe the operator's machine, which is none of a project's business. A search
            // through several sources also cannot tell one that is missing from one that is down.
            tracing::warn!(cause, "the cloud gave the agent no identity");
            return transient(
                "the cloud gave the agent no identity; the agent's log has the cause".to_owned(),
            );
        }
        let server = self.token_url.as_ref().map(|url| url.origin().ascii_serialization());
        let message = match server {
            Some(server) => format!("no token came from {server}: {cause}"),
            None => format!("the request cannot be signed: {cause}"),
        };
        if error.is_retryable() {
            return transient(message);
        }
        ModelError::permanent("model_unauthorized", message)
    }
}

/// Signs with a bearer token alone, because reqsign's own signer for Azure adds headers that are for Azure
/// Storage.
#[derive(Debug)]
struct AzureBearer;

impl SignRequest for AzureBearer {
    type Credential = azure::Credential;

    async fn sign_request(
        &self,
        _: &Context,
        request: &mut http::request::Parts,
        credential: Option<&azure::Credential>,
        _: Option<Duration>,
    ) -> Result<(), Error> {
        let Some(azure::Credential::BearerToken { token, .. }) = credential else {
            return Err(Error::credential_invalid("the credential is not a token"));
        };
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
        value.set_sensitive(true);
        request.headers.insert(AUTHORIZATION, value);
        Ok(())
    }
}

pub(super) fn aws_signer(cloud: &Cloud, base: &Url) -> anyhow::Result<aws::RequestSigner> {
    let service = match cloud.kind {
        CloudKind::Bedrock => "bedrock",
        CloudKind::BedrockMantle => "bedrock-mantle",
        CloudKind::Azure | CloudKind::Vertex => bail!("an access key is for Bedrock"),
    };
    // The defaults are those of S3, which encodes a path once, and Bedrock's model ids hold colons.
    Ok(aws::RequestSigner::new(service, cloud.region_at(base).context("it has no `cloud.region`")?)
        .with_percent_encoding_mode(aws::PercentEncodingMode::Double)
        .with_uri_path_normalization_mode(aws::UriPathNormalizationMode::Enabled))
}

fn azure_scope(api: Api) -> &'static str {
    match api {
        Api::Anthropic => "https://ai.azure.com/.default",
        _ => "https://cognitiveservices.azure.com/.default",
    }
}

fn azure_application(
    application: &Application,
    secret: &str,
    api: Api,
    reach: Reach,
) -> anyhow::Result<(Signing, Option<Url>)> {
    let Application { tenant_id, client_id, authority_url } = application;
    // The parsed form is handed on, so that the address which is judged is the one which is called.
    let authority = Url::parse(authority_url.as_deref().unwrap_or(AZURE_AUTHORITY))?;
    let authority = authority.as_str().trim_end_matches('/');
    let source = azure::ClientSecretCredentialProvider::new()
        .with_authority_host(authority)
        .with_tenant_id(tenant_id)
        .with_client_id(client_id)
        .with_client_secret(secret)
        .with_scope(azure_scope(api));
    let signer = Signer::new(projects_context(true, reach)?, source, AzureBearer);
    Ok((Signing::Azure(signer), Some(format!("{authority}/{tenant_id}/oauth2/v2.0/token").parse()?)))
}

/// Reads a service account's key. Google's other kinds of credential file name files and programs of the
/// machine, so they are refused.
fn google_service_account(json: &str, reach: Reach) -> anyhow::Result<(Signing, Option<Url>)> {
    let account: google::ServiceAccount = serde_json::from_str(json)
        .map_err(|_| anyhow!("`cloud.service_account` is not a service account's key"))?;
    let url = Url::parse(account.token_uri().unwrap_or(GOOGLE_TOKEN_URL))?;
    let source = google::ServiceAccountTokenCredentialProvider::new(account).with_token_uri(url.as_str())?;
    Ok((Signing::Google(Signer::new(projects_context(false, reach)?, source, google_signer())), Some(url)))
}

fn google_signer() -> google::RequestSigner {
    google::RequestSigner::new("aiplatform")
}
