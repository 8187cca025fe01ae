//! A project's Ed25519 key, which signs requests to tools and the tokens of their callbacks.

use aws_lc_rs::{
    digest::{SHA256, digest},
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use everturn_base::{StreamId, Timestamp, check_id};
use everturn_broker::KeyEntry;
use everturn_journal::escape;
use serde_json::{Value, json};

use crate::{Error, Result, Vault, records::Label};

const WHAT: &str = "the project's signing key";
/// The prefix that a callback token is signed with. No JWT holds a space, so neither kind of signature can pass for the
/// other.
const CALLBACK_CONTEXT: &str = "everturn callback ";

pub struct Signer(Ed25519KeyPair);

/// The right to report one call's result.
#[derive(Clone, Debug, PartialEq)]
pub struct Callback {
    pub conversation: StreamId,
    pub call: u64,
    /// The era in which the call was requested. It is needed because, after a restore, another call may have the same
    /// offset.
    pub era: u64,
    pub expires_at: Timestamp,
}

impl Signer {
    /// Returns a compact JWT with these claims, signed with EdDSA.
    pub fn jwt(&self, claims: &Value) -> String {
        let header = json!({"alg": "EdDSA", "typ": "JWT", "kid": self.key_id()});
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        format!("{signed}.{}", BASE64.encode(self.0.sign(signed.as_bytes())))
    }

    /// Returns a signed token for a callback, which fits in one segment of a URL.
    pub fn callback_token(&self, callback: &Callback) -> String {
        let claims = json!([callback.conversation, callback.call, callback.era, callback.expires_at]);
        let claims = BASE64.encode(claims.to_string());
        format!("{claims}.{}", BASE64.encode(self.0.sign(format!("{CALLBACK_CONTEXT}{claims}").as_bytes())))
    }

    fn read_callback_token(&self, token: &str) -> Option<Callback> {
        let (claims, signature) = token.split_once('.')?;
        UnparsedPublicKey::new(&ED25519, self.0.public_key())
            .verify(format!("{CALLBACK_CONTEXT}{claims}").as_bytes(), &BASE64.decode(signature).ok()?)
            .ok()?;
        let (conversation, call, era, expires_at) =
            serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()?;
        Some(Callback { conversation, call, era, expires_at })
    }

    /// Returns the public key as a JWK, with the members that RFC 7638 hashes and in the order that it requires.
    fn public_key(&self) -> Value {
        json!({"crv": "Ed25519", "kty": "OKP", "x": BASE64.encode(self.0.public_key())})
    }

    fn key_id(&self) -> String {
        BASE64.encode(digest(&SHA256, self.public_key().to_string().as_bytes()))
    }
}

impl Vault {
    /// Returns the project's signer, and creates its key on first use.
    pub async fn signer(&self, project: &str) -> Result<Signer> {
        if !self.keyring.has_key() {
            return Err(Error::NoKey);
        }
        loop {
            let entry = self.signing_entry(project).await?;
            if entry.value.is_some() {
                return self.signer_in(&entry);
            }
            self.replace(&entry, Label::default(), &self.journal.host().random::<32>()).await?;
        }
    }

    /// Returns the JSON Web Key Set of a project, which the caller must know to exist. The set is empty if the keyring
    /// has no key.
    pub async fn jwks(&self, project: &str) -> Result<Value> {
        if !self.keyring.has_key() {
            return Ok(json!({"keys": []}));
        }
        let signer = self.signer(project).await?;
        let mut key = signer.public_key();
        key["kid"] = signer.key_id().into();
        key["alg"] = "EdDSA".into();
        key["use"] = "sig".into();
        Ok(json!({"keys": [key]}))
    }

    /// Checks a callback's token, and returns what it grants. It writes nothing, so anyone may be allowed to call it.
    pub async fn verify_callback(&self, project: &str, token: &str) -> Result<Callback> {
        let entry = self.signing_entry(project).await?;
        if entry.value.is_none() {
            return Err(Error::BadToken);
        }
        let now = self.journal.host().now();
        self.signer_in(&entry)?
            .read_callback_token(token)
            .filter(|callback| callback.conversation.project() == project && now < callback.expires_at)
            .ok_or(Error::BadToken)
    }

    async fn signing_entry(&self, project: &str) -> Result<KeyEntry> {
        check_id("project", project)?;
        Ok(self.journal.secrets().get(&format!("{}.signing", escape(project))).await?)
    }

    fn signer_in(&self, entry: &KeyEntry) -> Result<Signer> {
        let (_, seed) = self.unseal(WHAT, entry)?;
        Ed25519KeyPair::from_seed_unchecked(&seed).map(Signer).map_err(|_| Error::Damaged(WHAT.to_owned()))
    }
}
