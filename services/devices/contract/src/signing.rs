//! Signs webhook requests as the Standard Webhooks specification describes.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::Invalid;
use everturn_secrets::Credentials;

/// The keys that sign a webhook's requests: its secret and, during a rotation, the previous one.
pub struct SigningKeys(Vec<hmac::Key>);

impl SigningKeys {
    pub(crate) fn of(secrets: &Credentials) -> Result<Self, Invalid> {
        let key = |field: &str, secret: &str| {
            let bytes = secret.strip_prefix("whsec_").and_then(|text| BASE64_STANDARD.decode(text).ok());
            let bytes = bytes.filter(|bytes| (24..=64).contains(&bytes.len())).ok_or_else(|| {
                let reason = "must be whsec_ and then 24 to 64 bytes in base64, such as `openssl rand -base64 32` prints";
                Invalid::new(field, reason)
            })?;
            Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        secrets.iter().map(|(field, secret)| key(field, secret.expose())).collect::<Result<_, _>>().map(Self)
    }

    /// Returns the value of the header `webhook-signature`.
    pub fn sign(&self, id: &str, unix_seconds: i64, body: &str) -> String {
        let signed = format!("{id}.{unix_seconds}.{body}");
        let signature = |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, signed.as_bytes())));
        self.0.iter().map(signature).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use everturn_secrets::Plaintext;

    use super::*;

    #[test]
    fn a_signature_matches_the_standards_published_vector() {
        let secret = Plaintext::new(["whsec_", "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"].concat());
        let keys = SigningKeys::of(&Credentials::from([("secret".to_owned(), secret)])).unwrap();
        assert_eq!(
            keys.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }
}
