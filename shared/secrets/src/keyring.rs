//! Holds the installation's keys, and encrypts and decrypts values with them.

use std::{ffi::OsStr, str::FromStr};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest::{SHA256, digest},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{Host, Invalid};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const KEY_FORM: &str = "must be 32 bytes in base64, such as `openssl rand -base64 32` prints";

/// A secret's value. It can be neither printed nor serialised.
#[derive(Clone, PartialEq, Eq)]
pub struct Plaintext(String);

impl Plaintext {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Secrets")]
pub struct Keyring {
    /// 32 bytes in base64, which seal secrets and signing keys
    #[arg(long, env = "EVERTURN_SECRET_KEY", hide_env_values = true, value_parser = KeyParser)]
    secret_key: Option<Given>,
    /// The key before that one, during a rotation
    #[arg(long, env = "EVERTURN_SECRET_KEY_PREVIOUS", hide_env_values = true, value_parser = KeyParser)]
    secret_key_previous: Option<Given>,
}

#[derive(clap::Args)]
pub struct WithKeyring<Settings: clap::Args> {
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub keyring: Keyring,
}

/// The value of a key's variable. It holds no key if the variable is empty.
#[derive(Clone, Copy)]
struct Given(Option<Key>);

#[derive(Clone, Copy)]
struct Key([u8; 32]);

/// Parses a key without showing it. Clap's own parsers repeat a bad value in their error.
#[derive(Clone)]
struct KeyParser;

impl clap::builder::TypedValueParser for KeyParser {
    type Value = Given;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> std::result::Result<Given, clap::Error> {
        if value.is_empty() {
            return Ok(Given(None));
        }
        let name = argument.and_then(clap::Arg::get_env).unwrap_or_default().to_string_lossy();
        let refusal =
            || command.clone().error(clap::error::ErrorKind::InvalidValue, format!("{name} {KEY_FORM}"));
        Key::decode(&value.to_string_lossy()).map(|key| Given(Some(key))).ok_or_else(refusal)
    }
}

impl Key {
    fn decode(text: &str) -> Option<Self> {
        BASE64_STANDARD.decode(text.trim()).ok()?.try_into().ok().map(Self)
    }

    fn id(&self) -> String {
        hex::encode(&digest(&SHA256, &[b"everturn key id".as_slice(), &self.0].concat()).as_ref()[..8])
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &self.0).ok().map(LessSafeKey::new)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sealed {
    pub key_id: String,
    nonce: String,
    ciphertext: String,
}

/// Reads one key in base64.
impl FromStr for Keyring {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        Key::decode(text).map(|key| Self::of(key.0)).ok_or_else(|| Invalid::new("secret_key", KEY_FORM))
    }
}

impl Keyring {
    pub fn of(key: [u8; 32]) -> Self {
        Self { secret_key: Some(Given(Some(Key(key)))), secret_key_previous: None }
    }

    /// Returns a keyring that seals with `key`, and still opens what this keyring sealed.
    pub fn rotated_to(self, key: [u8; 32]) -> Self {
        Self { secret_key_previous: self.secret_key, ..Self::of(key) }
    }

    /// Takes the key of `other` if this has none.
    pub fn or(self, other: Self) -> Self {
        if self.has_key() { self } else { Self { secret_key: other.secret_key, ..self } }
    }

    pub fn has_key(&self) -> bool {
        self.current().is_ok()
    }

    pub fn is_rotating(&self) -> bool {
        self.has_key() && self.secret_key_previous.is_some_and(|given| given.0.is_some())
    }

    fn current(&self) -> Result<Key> {
        self.secret_key.and_then(|given| given.0).ok_or(Error::NoKey)
    }

    pub(crate) fn current_id(&self) -> Result<String> {
        Ok(self.current()?.id())
    }

    /// Returns the ids of the current key and of the previous one. An id tells nothing of its key.
    pub fn ids(&self) -> Vec<String> {
        let previous = self.secret_key_previous.and_then(|given| given.0).filter(|_| self.has_key());
        self.current().ok().into_iter().chain(previous).map(|key| key.id()).collect()
    }

    /// Returns these keys in the order in which the one with this id seals, if it is among them.
    pub(crate) fn sealing_with(&self, id: &str) -> Option<Self> {
        let swapped = Self { secret_key: self.secret_key_previous, secret_key_previous: self.secret_key };
        [self.clone(), swapped].into_iter().find(|keyring| keyring.current_id().is_ok_and(|own| own == id))
    }

    pub(crate) fn seal(&self, host: &Host, binding: &[u8], value: &[u8]) -> Result<Sealed> {
        let (key, nonce, mut bytes) = (self.current()?, host.random::<NONCE_LEN>(), value.to_vec());
        let unique = Nonce::assume_unique_for_key(nonce);
        key.cipher()
            .and_then(|cipher| cipher.seal_in_place_append_tag(unique, Aad::from(binding), &mut bytes).ok())
            .ok_or_else(|| Invalid::new("value", "cannot be sealed"))?;
        Ok(Sealed {
            key_id: key.id(),
            nonce: BASE64_STANDARD.encode(nonce),
            ciphertext: BASE64_STANDARD.encode(bytes),
        })
    }

    /// Decrypts a sealed value. `what` names the value in an error.
    pub(crate) fn open(&self, what: &str, binding: &[u8], sealed: &Sealed) -> Result<Vec<u8>> {
        let keys = [Some(self.current()?), self.secret_key_previous.and_then(|given| given.0)];
        let key = keys.into_iter().flatten().find(|key| key.id() == sealed.key_id);
        let key = key.ok_or_else(|| Error::UnknownKey(what.to_owned()))?;
        let open = || {
            let nonce =
                Nonce::try_assume_unique_for_key(&BASE64_STANDARD.decode(&sealed.nonce).ok()?).ok()?;
            let mut bytes = BASE64_STANDARD.decode(&sealed.ciphertext).ok()?;
            Some(key.cipher()?.open_in_place(nonce, Aad::from(binding), &mut bytes).ok()?.to_vec())
        };
        open().ok_or_else(|| Error::Damaged(what.to_owned()))
    }
}
