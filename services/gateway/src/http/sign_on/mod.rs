//! Single sign-on: identifies a person by what the operator's OpenID Connect provider says of them.
//!
//! A program sends the provider's own token. A provider's tokens often last only minutes, so the console exchanges
//! one for a *session*, which is sealed with the installation's key and stored nowhere.

mod provider;
mod roles;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use everturn_base::{Host, Timestamp};
use everturn_descriptor::api::Level;
use everturn_secrets::Keyring;
use serde::{Deserialize, Serialize};

pub(crate) use self::provider::{Departure, Return};
use self::{
    provider::{Provider, Verified},
    roles::{Claim, Roles},
};
use crate::http::problem::{Result, forbidden};

const SESSION_PREFIX: &str = "everturn-session.";

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Single sign-on")]
pub struct SignOnSettings {
    /// The OpenID Connect provider that people sign on with, such as https://login.example
    #[arg(long, env = "EVERTURN_OIDC_ISSUER")]
    oidc_issuer: Option<String>,
    /// Everturn's client id at that provider
    #[arg(long, env = "EVERTURN_OIDC_CLIENT_ID")]
    oidc_client_id: Option<String>,
    /// The client's secret, unless it is a public client
    #[arg(long, env = "EVERTURN_OIDC_CLIENT_SECRET", hide_env_values = true)]
    oidc_client_secret: Option<String>,
    /// Which claims give which scope in which project, as a JSON list
    #[arg(long, env = "EVERTURN_OIDC_ROLES")]
    oidc_roles: Option<String>,
    /// The scopes that the console asks the provider for, beside openid
    #[arg(long, env = "EVERTURN_OIDC_SCOPES", default_value = "profile email")]
    oidc_scopes: String,
    /// The audience of the provider's access tokens for the API, if that is not the client id
    #[arg(long, env = "EVERTURN_OIDC_AUDIENCE")]
    oidc_audience: Option<String>,
    /// How long a person stays signed on to the console
    #[arg(long, env = "EVERTURN_OIDC_SESSION_MINUTES", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=43_200))]
    oidc_session_minutes: u32,
}

pub(crate) struct SignOn {
    host: Host,
    keyring: Keyring,
    provider: Provider,
    roles: Roles,
    session_life: Duration,
}

/// A person who has signed on.
pub(crate) struct Person {
    pub subject: String,
    pub name: String,
    pub expires_at: Timestamp,
    /// The era in which the session began. The provider's own tokens have none, since no restore affects them.
    pub session_era: Option<u64>,
    /// The person's level in each project. The key `None` holds the root's.
    levels: BTreeMap<Option<String>, Level>,
}

/// What is known of a person. It holds claims and not levels, so that a role which is withdrawn ends at once.
#[derive(Serialize, Deserialize)]
struct Session {
    subject: String,
    name: String,
    expires_at: Timestamp,
    claims: Vec<Claim>,
    #[serde(default)]
    era: Option<u64>,
}

impl Person {
    fn is_root(&self) -> bool {
        self.levels.contains_key(&None)
    }

    pub fn may_enter(&self, project: &str) -> bool {
        self.is_root() || self.projects().any(|own| own == project)
    }

    /// Returns the projects in which the person has a role by name.
    pub fn projects(&self) -> impl Iterator<Item = &str> {
        self.levels.keys().flatten().map(String::as_str)
    }

    /// Returns the person's level in a project. Outside their projects they have the least, which opens no route.
    pub fn level_in(&self, project: Option<&str>) -> Level {
        let key = project.filter(|_| !self.is_root()).map(str::to_owned);
        self.levels.get(&key).copied().unwrap_or(Level::Chat)
    }
}

/// Treats a variable that is set to nothing, as Compose sets them, as one that is not set.
fn given(setting: Option<String>) -> Option<String> {
    setting.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl SignOn {
    /// Returns `None` if no provider is set.
    pub fn new(settings: SignOnSettings, host: &Host, keyring: &Keyring) -> anyhow::Result<Option<Self>> {
        let Some(issuer) = given(settings.oidc_issuer) else { return Ok(None) };
        let needed = |name| format!("single sign-on needs {name}, beside EVERTURN_OIDC_ISSUER");
        ensure!(keyring.has_key(), needed("EVERTURN_SECRET_KEY"));
        let client = provider::Registration {
            id: given(settings.oidc_client_id).context(needed("EVERTURN_OIDC_CLIENT_ID"))?,
            secret: given(settings.oidc_client_secret),
            audience: given(settings.oidc_audience),
            scopes: settings.oidc_scopes,
        };
        let roles = given(settings.oidc_roles).context(needed("EVERTURN_OIDC_ROLES"))?;
        Ok(Some(Self {
            host: host.clone(),
            keyring: keyring.clone(),
            provider: Provider::new(issuer, client)?,
            roles: roles.parse().context("EVERTURN_OIDC_ROLES is not a list of roles")?,
            session_life: Duration::from_secs(u64::from(settings.oidc_session_minutes) * 60),
        }))
    }

    /// Returns where the console sends a person to sign on, and what it must keep until they are back.
    pub async fn begin(&self, redirect_uri: String) -> Result<Departure> {
        self.provider.begin(redirect_uri).await
    }

    /// Exchanges what a person has brought back from the provider for a session's token. `keyring` must seal
    /// with the key in force, so that every gateway can open the session.
    pub async fn finish(&self, returned: Return, keyring: &Keyring, era: u64) -> Result<String> {
        let (host, verified) = (&self.host, self.provider.finish(returned).await?);
        let session =
            Session { expires_at: host.now() + self.session_life, era: Some(era), ..self.session(verified) };
        let token = [SESSION_PREFIX, &keyring.ticket(host, SESSION_PREFIX, &session)?].concat();
        let Person { subject, name, .. } = self.person(session)?;
        tracing::info!(subject, name, "a person signed on");
        Ok(token)
    }

    /// Returns the person whom a bearer token stands for, or `None` if it is neither a session nor the provider's.
    pub async fn identify(&self, token: &str) -> Result<Option<Person>> {
        let session: Option<Session> = match token.strip_prefix(SESSION_PREFIX) {
            Some(ticket) => self.keyring.open_ticket(SESSION_PREFIX, ticket),
            None => self.provider.verify(token).await?.map(|verified| self.session(verified)),
        };
        let current = session.filter(|session| self.host.now() < session.expires_at);
        current.map(|session| self.person(session)).transpose()
    }

    fn session(&self, Verified { subject, name, expires_at, claims }: Verified) -> Session {
        Session { subject, name, expires_at, claims: self.roles.held_in(&claims), era: None }
    }

    fn person(&self, Session { subject, name, expires_at, claims, era }: Session) -> Result<Person> {
        let levels = self.roles.levels(&claims);
        if levels.is_empty() {
            return Err(forbidden(format!(
                "{name} has no role here; the operator gives roles with EVERTURN_OIDC_ROLES"
            )));
        }
        Ok(Person { subject, name, expires_at, session_era: era, levels })
    }
}
