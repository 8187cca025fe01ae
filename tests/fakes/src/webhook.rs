//! What a receiver of Standard Webhooks checks.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};

const TOLERANCE_SECONDS: u64 = 5 * 60;

/// Returns a well-formed secret. Each number gives another.
pub fn secret(number: u8) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode([number; 32]))
}

/// Returns whether a request is recent, and signed with this secret.
pub fn is_genuine<'a>(
    secret: &str,
    header: impl Fn(&str) -> Option<&'a str>,
    body: &str,
    unix_seconds: i64,
) -> bool {
    let check = || {
        let key =
            hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?);
        let (id, timestamp) = (header("webhook-id")?, header("webhook-timestamp")?);
        let signed = [id, timestamp, body].join(".");
        let is_right = header("webhook-signature")?
            .split(' ')
            .filter_map(|signature| BASE64_STANDARD.decode(signature.strip_prefix("v1,")?).ok())
            .any(|tag| hmac::verify(&key, signed.as_bytes(), &tag).is_ok());
        Some(
            is_right
                && !id.contains('.')
                && unix_seconds.abs_diff(timestamp.parse().ok()?) <= TOLERANCE_SECONDS,
        )
    };
    check().unwrap_or(false)
}
