//! GitHub: a connection's fields, and the webhooks of an App or a repository.

mod event;
pub mod limits;
mod payload;
pub mod repository;

use aws_lc_rs::{hmac, rsa::KeyPair};
use everturn_base::{Definition, Invalid};
use everturn_contracts::connection;
use everturn_descriptor::{
    Descriptor,
    hooks::{Connected, Credentials, Delivery, Kind, Refusal, Request, Verified, parse_settings},
    register,
    resource::ResourceKind,
};
use everturn_workspace_contract::workspace::{Contents, FilePath, Mount, MountMode, MountsPatched};
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::event::{
    Deletion, Event, Push, Remark, Repository, ReviewThread, Topic, User, is_repository_name,
};

pub const KIND: &str = "github";
pub const TOKEN: &str = "token";
/// The name of the credential that holds a GitHub App's private key, in PEM.
pub const PRIVATE_KEY: &str = "private_key";
const WEBHOOK_SECRET: &str = "webhook_secret";
/// Each of the bot's comments begins with this.
pub const MARKER: &str = "<!-- everturn ";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub app_id: Option<AppId>,
    /// The lowest permission that somebody needs in a repository to address the agent there.
    pub permission: Permission,
    /// The logins that may address the agent whatever their permission.
    pub guests: Vec<String>,
    /// If this lists any repositories, as `owner/name`, the agent ignores all others.
    pub allowed_repositories: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "must be the App's id or its client id")]
pub enum AppId {
    Number(u64),
    Client(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Read,
    #[default]
    Write,
    Admin,
}

impl Settings {
    pub fn allows(&self, repository: &str) -> bool {
        let allowed = &self.allowed_repositories;
        allowed.is_empty() || allowed.iter().any(|name| name.eq_ignore_ascii_case(repository))
    }
}

pub(crate) struct GitHub;

impl Kind for GitHub {
    fn name(&self) -> &'static str {
        KIND
    }

    fn credentials(&self) -> &'static [&'static str] {
        &[TOKEN, PRIVATE_KEY, WEBHOOK_SECRET]
    }

    fn settings(&self) -> &'static [&'static str] {
        &["app_id", "permission", "guests", "allowed_repositories"]
    }

    fn check(&self, settings: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid> {
        let settings: Settings = parse_settings(settings)?;
        match (credentials.get(TOKEN), &settings.app_id, credentials.get(PRIVATE_KEY)) {
            (Some(token), None, None) if token.expose().bytes().all(|byte| byte.is_ascii_graphic()) => Ok(()),
            (Some(_), None, None) => Err(Invalid::new(TOKEN, "must be ASCII with no spaces")),
            (Some(_), ..) => Err(Invalid::new(TOKEN, "cannot go with an App's `app_id` or `private_key`")),
            (None, Some(_), Some(key)) => private_key(key.expose()).map(drop),
            (None, Some(_), None) => Err(Invalid::new(PRIVATE_KEY, "is required with `app_id`")),
            (None, None, Some(_)) => Err(Invalid::new("app_id", "is required with `private_key`")),
            (None, None, None) => Err(Invalid::new(TOKEN, "is required, or `app_id` and `private_key`")),
        }?;
        if !credentials.contains_key(WEBHOOK_SECRET) {
            return Err(Invalid::new(WEBHOOK_SECRET, "is required"));
        }
        if let Some(index) = settings.guests.iter().position(|login| !event::is_login(login)) {
            return Err(Invalid::new(format!("guests[{index}]"), "must be a login, with no `@`"));
        }
        match settings.allowed_repositories.iter().position(|name| !is_repository_name(name)) {
            Some(index) => Err(Invalid::new(format!("allowed_repositories[{index}]"), "must be OWNER/NAME")),
            None => Ok(()),
        }
    }

    fn verify(&self, connected: &Connected, request: &Request) -> Result<Verified, Refusal> {
        let secret = connected.credential(WEBHOOK_SECRET);
        let secret = secret.ok_or(Refusal::Unproven("this connection has no webhook secret"))?;
        check_signature(secret, request.header("x-hub-signature-256").unwrap_or_default(), request.body)?;
        let delivery = sort(connected, request).map_err(Refusal::Malformed)?;
        Ok(delivery.map_or(Verified::Ignore, Verified::Deliver))
    }

    fn redelivers(&self) -> bool {
        true
    }

    fn largest_body(&self) -> usize {
        limits::GITHUB_BODY_BYTES
    }
}

/// Checks a repository's declaration without looking at anything that is stored.
pub fn check_repository(declared: &repository::Repository) -> Result<(), Invalid> {
    connection::check_name("connection", &declared.connection)?;
    if !is_repository_name(&declared.remote) || declared.remote.len() > limits::ID_BYTES {
        return Err(Invalid::new("remote", "must be OWNER/NAME"));
    }
    let fits = |point| Contents::default().patched(&mounting("any", point)?).map(drop);
    declared.mount.as_deref().map_or(Ok(()), fits).map_err(|invalid| Invalid::new("mount", invalid.reason))
}

/// Gives a conversation the files of the repository that is declared as `name`.
pub fn mounting(name: &str, point: &str) -> Result<MountsPatched, Invalid> {
    let mount = Mount { folder: repository::folder_name(name), mode: MountMode::CopyOnWrite };
    Ok(MountsPatched { mounts: [(FilePath::parse(point)?, Some(mount))].into() })
}

pub fn private_key(pem: &str) -> Result<KeyPair, Invalid> {
    let key = match PrivateKeyDer::from_pem_slice(pem.trim_start_matches('\u{feff}').trim().as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => KeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => KeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    key.ok_or_else(|| Invalid::new(PRIVATE_KEY, "must be the whole text of the App's .pem file"))
}

fn check_signature(secret: &str, signature: &str, body: &[u8]) -> Result<(), Refusal> {
    let tag = signature.strip_prefix("sha256=").and_then(|tag| hex::decode(tag).ok()).unwrap_or_default();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body, &tag)
        .map_err(|_| Refusal::Unproven("X-Hub-Signature-256 is missing or wrong"))
}

/// Turns a webhook into a delivery, if it is worth storing. No header is signed, so the key comes from the body and not
/// from `X-GitHub-Delivery`.
fn sort(connected: &Connected, request: &Request) -> Result<Option<Delivery>, Invalid> {
    let name =
        request.header("x-github-event").ok_or_else(|| Invalid::new("X-GitHub-Event", "is missing"))?;
    // A repository's webhook sends a form unless it is told otherwise.
    let form = request.body.starts_with(b"payload=").then(|| form_urlencoded::parse(request.body).next());
    let json = form.as_ref().and_then(Option::as_ref).map_or(&request.body[..], |(_, json)| json.as_bytes());
    let settings: Settings = connected.settings()?;
    let Some(event) =
        payload::read(name, json)?.filter(|event| settings.allows(&event.repository().full_name))
    else {
        return Ok(None);
    };
    let (thread, key) = match &event {
        Event::Remark(remark) => (remark.topic.number.to_string(), remark.reference.clone()),
        Event::Deletion(deletion) => {
            (deletion.number.to_string(), format!("deletion-{}", deletion.reference))
        }
        Event::Push(push) => ("push".to_owned(), push.reference.clone()),
    };
    let content = serde_json::to_vec(&event).map_err(|error| Invalid::new("body", error.to_string()))?;
    let place = event.repository().id.to_string();
    Ok(Some(Delivery { place, thread, key, alias: None, content: content.into() }))
}

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    resources: &[ResourceKind::of::<repository::api::Repositories>()],
    tool_sets: &[repository::TOOLS],
    channels: &[&GitHub],
    needed_by: &[repository::Repository::KIND],
    bookkeeping: &["github/", "repository/"],
    ..Descriptor::new("github")
};
register!(DESCRIPTOR);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_in_githubs_manual_is_accepted_for_its_body_alone() {
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let check = |body| check_signature("It's a Secret to Everybody", signature, body);
        assert_eq!(check(b"Hello, World!"), Ok(()));
        assert!(check(b"Hello, World?").is_err());
    }
}
