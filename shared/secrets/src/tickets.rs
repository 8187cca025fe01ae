//! Seals a small value into a text that a client keeps, so that any gateway can read it and nothing is stored.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use everturn_base::Host;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{Keyring, Result};

impl Keyring {
    /// Seals a value into a ticket, which its holder can neither read nor change. It opens only for the same purpose.
    pub fn ticket(&self, host: &Host, purpose: &str, value: &impl Serialize) -> Result<String> {
        let sealed = self.seal(host, purpose.as_bytes(), json!(value).to_string().as_bytes())?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode(json!(sealed).to_string()))
    }

    /// Returns the value in a ticket, or `None` if this keyring did not seal it for this purpose.
    pub fn open_ticket<T: DeserializeOwned>(&self, purpose: &str, ticket: &str) -> Option<T> {
        let sealed = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(ticket).ok()?).ok()?;
        serde_json::from_slice(&self.open("a ticket", purpose.as_bytes(), &sealed).ok()?).ok()
    }
}
