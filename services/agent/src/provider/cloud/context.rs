//! Gives reqsign what it needs to get a token. It has no network, files, variables or cryptography of its
//! own.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::{digest, hmac, rand::SystemRandom, signature};
use bytes::Bytes;
use everturn_http::{Client, Connections, Limits, Network, Reach, Request, SendError, StatusCode};
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Result, crypto::CryptoProvider};
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};

const LIMITS: Limits = Limits { time: Duration::from_secs(20), body_bytes: 256 * 1024 };
const CONNECT_TIME: Duration = Duration::from_secs(5);

/// Returns a context that reads no variable and no file, so a project's credentials can never turn into the
/// operator's.
pub(super) fn projects_context(quotes_refusals: bool, reach: Reach) -> anyhow::Result<Context> {
    Ok(Context::new().with_crypto(AwsLc).with_http_send(TokenClient::new(quotes_refusals, reach)?))
}

pub fn operators_context() -> anyhow::Result<Context> {
    Ok(projects_context(false, Reach::Any)?.with_env(OsEnv).with_file_read(Files))
}

#[derive(Debug)]
struct TokenClient {
    http: Client,
    /// For Azure, reqsign keeps only the status of a refusal, and the cause is in its body.
    quotes_refusals: bool,
    reach: Reach,
}

impl TokenClient {
    fn new(quotes_refusals: bool, reach: Reach) -> anyhow::Result<Self> {
        let network = Network::with(Connections { connect_time: CONNECT_TIME, ..Connections::default() })?;
        Ok(Self { http: Client::new(Arc::new(network)), quotes_refusals, reach })
    }
}

impl HttpSend for TokenClient {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let transient = |why: String| Error::unexpected(why).set_retryable(true);
        let failed = |error: SendError| match error {
            SendError::TooLarge(_) => Error::unexpected("the answer is too long to be a token"),
            SendError::Forbidden => Error::unexpected(error.to_string()),
            _ => transient(error.to_string()),
        };
        let (parts, body) = request.into_parts();
        let request = Request::get(&parts.uri.to_string()).map_err(failed)?;
        let request =
            Request { method: parts.method, headers: parts.headers, body, reach: self.reach, ..request };
        let response = self.http.send(request, LIMITS).await.map_err(failed)?;
        let status = response.status;
        if status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
        {
            return Err(transient(format!("the answer was {status}")));
        }
        if self.quotes_refusals && !status.is_success() {
            let refusal = response.json();
            let why = refusal["error_description"].as_str().unwrap_or("no reason given");
            return Err(Error::credential_invalid(format!("the answer was {status}: {why}")));
        }
        let mut answer = http::Response::new(response.body);
        (*answer.status_mut(), *answer.headers_mut()) = (status, response.headers);
        Ok(answer)
    }
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        tokio::fs::read(path)
            .await
            .map_err(|error| Error::unexpected("a file cannot be read").with_source(error))
    }
}

/// Gives reqsign the cryptography library that TLS already uses.
#[derive(Debug)]
pub(super) struct AwsLc;

impl CryptoProvider for AwsLc {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let key = match PrivateKeyDer::from_pem_slice(private_key_pem) {
            Ok(PrivateKeyDer::Pkcs8(key)) => signature::RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            Ok(PrivateKeyDer::Pkcs1(key)) => signature::RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            _ => None,
        };
        let key = key.ok_or_else(|| Error::credential_invalid("the private key is not an RSA key in PEM"))?;
        let mut signed = vec![0; key.public_modulus_len()];
        key.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signed)
            .map_err(|_| Error::credential_invalid("the private key cannot sign"))?;
        Ok(signed)
    }
}

fn array<const BYTES: usize>(digest: impl AsRef<[u8]>) -> Result<[u8; BYTES]> {
    digest.as_ref().try_into().map_err(|_| Error::unexpected("a digest has the wrong length"))
}
