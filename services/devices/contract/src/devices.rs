//! Enrolling devices, and keeping their push tokens sealed.

use std::collections::BTreeMap;

use crate::limits;
use everturn_base::{Invalid, Recorded, Reducer, Skip, Timestamp, check_id};
use everturn_journal::{Folded, Journal, Outcome, Stream};
use everturn_secrets::{Credentials, Keyring, Plaintext, Result, Vault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    decision,
    device::{self, Deleted, DeviceEvent, Enrolled, Unregistered},
    notification::Kind,
};

const TOKEN: &str = "token";

#[derive(Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Enrolment {
    /// Its Expo push token. It is sealed, and can never be read back.
    #[serde(deserialize_with = "crate::unquoted")]
    #[schemars(with = "String")]
    #[schema(write_only)]
    pub token: String,
    /// The kinds of notification that the device gets. The default is all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kinds: Option<Vec<Kind>>,
}

impl Enrolment {
    pub fn check(&self) -> std::result::Result<(), Invalid> {
        let token = self.token.trim();
        if !is_expo_token(token) {
            return Err(Invalid::new("token", "must be an Expo push token: ExponentPushToken[…], or a UUID"));
        }
        if self.kinds.as_ref().is_some_and(Vec::is_empty) {
            return Err(Invalid::new("kinds", "must not be empty; leave it out for all"));
        }
        check_id("token", token)
    }

    fn kinds(&self) -> Vec<Kind> {
        let is_wanted = |kind: &Kind| self.kinds.as_ref().is_none_or(|kinds| kinds.contains(kind));
        Kind::ALL.into_iter().filter(is_wanted).collect()
    }
}

/// Accepts the forms that Expo's own server SDK does.
fn is_expo_token(token: &str) -> bool {
    let is_uuid = token.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let inner = ["ExponentPushToken[", "ExpoPushToken["]
        .iter()
        .find_map(|prefix| token.strip_prefix(prefix)?.strip_suffix(']'));
    is_uuid
        || inner.is_some_and(|inner| !inner.is_empty() && inner.bytes().all(|byte| byte.is_ascii_graphic()))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub revision: u64,
    pub enrolled_at: Timestamp,
    pub kinds: Vec<Kind>,
    pub is_registered: bool,
    seal: String,
}

/// A project's devices, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registry(pub BTreeMap<String, Device>);

impl Registry {
    pub fn recipients(&self, kind: Kind) -> Vec<String> {
        let wanting =
            self.0.iter().filter(|(_, device)| device.is_registered && device.kinds.contains(&kind));
        wanting.map(|(name, _)| name.clone()).collect()
    }
}

impl Reducer for Registry {
    type Consumes = DeviceEvent;

    fn reduce(&mut self, recorded: &Recorded<DeviceEvent>) -> std::result::Result<(), Skip> {
        match recorded.event.clone() {
            DeviceEvent::Enrolled(Enrolled { name, kinds, seal }) => {
                let (revision, enrolled_at) = (recorded.offset, recorded.time);
                self.0.insert(name, Device { revision, enrolled_at, kinds, is_registered: true, seal });
            }
            DeviceEvent::Unregistered(Unregistered { name, revision }) => {
                if let Some(device) = self.0.get_mut(&name).filter(|device| device.revision == revision) {
                    device.is_registered = false;
                }
            }
            DeviceEvent::Deleted(Deleted { name }) => {
                self.0.remove(&name);
            }
        }
        Ok(())
    }
}

/// Reads and changes the devices of one project. It is cheap to create.
pub struct Devices {
    stream: Stream,
    vault: Vault,
}

fn holder(name: &str) -> String {
    format!("device:{name}")
}

impl Devices {
    pub fn new(journal: &Journal, keyring: &Keyring, project: &str) -> std::result::Result<Self, Invalid> {
        Ok(Self { stream: journal.stream(&device::stream(project)?), vault: Vault::new(journal, keyring) })
    }

    fn project(&self) -> &str {
        self.stream.id().project()
    }

    pub async fn registry(&self) -> Result<Folded<Registry>> {
        self.stream.refresh().await?;
        Ok(self.stream.view("registry").await?)
    }

    /// Enrols a device. This always makes a new revision, because a reinstalled app may get its old token back, and a
    /// late report that the old installation is gone must not clear that token.
    pub async fn enrol(&self, name: &str, enrolment: &Enrolment) -> Result<Device> {
        check_id("name", name)?;
        enrolment.check()?;
        let token = Credentials::from([(TOKEN.to_owned(), Plaintext::new(enrolment.token.trim()))]);
        loop {
            let Folded { offset: head, state, .. } = self.registry().await?;
            if state.0.len() >= limits::DEVICES && !state.0.contains_key(name) {
                let reason = format!("is new, and the project has {} devices already", limits::DEVICES);
                return Err(Invalid::new("name", reason).into());
            }
            self.stream.check_room(0).await?;
            let seal = self.vault.seal_credentials(self.project(), &holder(name), &token).await?;
            let enrolled = Enrolled { name: name.to_owned(), kinds: enrolment.kinds(), seal };
            let (decision, seal) = (decision(head, &enrolled)?, &enrolled.seal);
            if !self.vault.supersede(&self.stream, &holder(name), decision, Some(seal)).await? {
                self.vault.erase_credentials(self.project(), &holder(name), seal).await?;
            } else if let Some(device) = self.registry().await?.state.0.get(name) {
                return Ok(device.clone());
            }
        }
    }

    /// Deletes a device. This needs no secret key, and is safe to repeat.
    pub async fn delete(&self, name: &str) -> Result<()> {
        check_id("name", name)?;
        loop {
            let Folded { offset: head, state, .. } = self.registry().await?;
            let is_gone = !state.0.contains_key(name)
                && self.vault.credential_seals(self.project(), &holder(name)).await.is_empty();
            let deletion = decision(head, &Deleted { name: name.to_owned() })?;
            if is_gone || self.vault.supersede(&self.stream, &holder(name), deletion, None).await? {
                return Ok(());
            }
        }
    }

    /// Returns the device's current revision and its token, unless the device is deleted or unregistered.
    pub async fn token(&self, name: &str) -> Result<Option<(u64, Plaintext)>> {
        let registry = self.registry().await?;
        let Some(device) = registry.state.0.get(name).filter(|device| device.is_registered) else {
            return Ok(None);
        };
        let sealed = self.vault.open_credentials(self.project(), &holder(name), &device.seal).await?;
        let changing = || everturn_journal::Error::Unavailable("the device is being enrolled".to_owned());
        let token = sealed.and_then(|mut sealed| sealed.remove(TOKEN)).ok_or_else(changing)?;
        Ok(Some((device.revision, token)))
    }

    /// Clears the token of the given revision, and leaves a later revision alone. It is safe to repeat.
    pub async fn unregister(&self, name: &str, revision: u64) -> Result<()> {
        loop {
            let Folded { offset: head, state, .. } = self.registry().await?;
            let Some(device) = state.0.get(name).filter(|device| device.revision == revision) else {
                return Ok(());
            };
            let clearing = decision(head, &Unregistered { name: name.to_owned(), revision })?;
            let clearing = everturn_journal::Append { is_cleanup: true, ..clearing };
            if !device.is_registered || matches!(self.stream.append(clearing).await?, Outcome::Committed(_)) {
                return self.vault.erase_credentials(self.project(), &holder(name), &device.seal).await;
            }
        }
    }
}
