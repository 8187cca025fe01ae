//! Signs a call, so that its receiver can check that it comes from Everturn, and on whose behalf.

use std::time::Duration;

use everturn_contracts::calls::ToolCall;
use everturn_sdk::{Failure, Timestamp};
use everturn_secrets::Signer;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{dispatch::Dispatch, secrets::from_vault};

const LIFE: Duration = Duration::from_secs(5 * 60);

impl Dispatch<'_, ToolCall> {
    /// Returns the project's signer, or `None` in an installation with no key.
    pub async fn signer(&self) -> Result<Option<Signer>, Failure> {
        if !self.tools.keyring.has_key() {
            return Ok(None);
        }
        from_vault(|| self.access.vault.signer(self.attempt.stream().project())).await.map(Some)
    }

    pub fn signature(
        &self,
        signer: &Signer,
        (method, audience): (&str, &str),
        idempotency_key: &str,
        body: &[u8],
    ) -> String {
        let (attempt, now) = (self.attempt, self.attempt.now());
        let seconds = |time: Timestamp| time.as_micros() / 1_000_000;
        let path = attempt.stream().path();
        let mut claims = json!({
            "iss": "everturn",
            "aud": audience,
            "iat": seconds(now),
            "exp": seconds(now + LIFE),
            "project": attempt.stream().project(),
            "conversation": path.split_once('/').unwrap_or_default().1,
            "tool": attempt.request.tool,
            "idempotency_key": idempotency_key,
            "epoch": [attempt.epoch().era, attempt.epoch().revision],
            "principal": attempt.request.principal,
            "body_sha256": hex::encode(Sha256::digest(body)),
        });
        if method != "POST" {
            claims["method"] = method.into();
        }
        signer.jwt(&claims)
    }
}
