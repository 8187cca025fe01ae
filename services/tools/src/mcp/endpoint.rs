//! Describes where a server is, with everything that is needed to start a session there.

use std::collections::{BTreeMap, HashMap};

use everturn_contracts::{
    egress::{Action, Address, Egress},
    secret::Destination,
};
use everturn_http::Reach;
use everturn_sdk::{Failure, Store};
use everturn_secrets::{Plaintext, Scrubber};
use everturn_tools_contract::limits;
use parking_lot::Mutex;
use reqwest::{Client, StatusCode, header::HeaderMap, redirect};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::{Servers, allowed};
use crate::{access::Access, http};

/// How many different sets of egress rules have an HTTP client ready.
const CLIENTS: usize = 64;

pub(super) type Key = [u8; 32];

/// A server's address and credentials. It owns them, so that the server can be probed after the attempt that
/// found it has ended.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub store: Store,
    pub project: String,
    pub name: String,
    pub route: Route,
    /// The audience that a signature for this server names.
    pub audience: String,
    pub scrubber: Scrubber,
    /// This digest identifies one declaration in one project, with the secrets' present values.
    pub key: Key,
}

#[derive(Clone)]
pub(super) enum Route {
    Http { client: Client, url: Url, headers: HeaderMap },
    Program { command: Vec<String>, variables: BTreeMap<String, Plaintext> },
}

impl Endpoint {
    /// Builds the endpoint. The rules and the secrets are checked on every use, even if a session is already
    /// open.
    pub async fn of(servers: &Servers, access: &mut Access, is_approved: bool) -> Result<Self, Failure> {
        let tool = access.tool.clone();
        let (route, audience, filled) = match tool.command.first() {
            Some(name) => {
                allowed::check(&servers.commands, &access.project, &tool)?;
                let destination = Destination::Program(name);
                let filled = access.fill(&tool.env, destination).await?;
                let route = Route::Program { command: tool.command.clone(), variables: filled.clone() };
                (route, destination.origin(), filled)
            }
            None => {
                let url = access.declared_url()?;
                access.check_egress("POST", &url, Address::Declared, is_approved)?;
                access.reach.check_url(&url).map_err(http::send_failure)?;
                let filled = access.fill(&tool.headers, Destination::Declared(&url)).await?;
                let (client, headers) =
                    (servers.clients.for_rules(&access.rules, access.reach)?, http::header_map(&filled)?);
                (Route::Http { client, url: url.clone(), headers }, url.to_string(), filled)
            }
        };
        let filled: Vec<_> = filled.iter().map(|(name, value)| (name, value.expose())).collect();
        // A session's client judges redirects and addresses by the rules that it began with.
        let rules = tool.url.as_ref().map(|_| (&access.rules, access.reach == Reach::Any));
        let identity = json!([access.project, access.name, tool.url, tool.command, filled, rules]);
        Ok(Self {
            store: access.store.detached(),
            project: access.project.clone(),
            name: access.name.clone(),
            route,
            audience,
            scrubber: access.scrubber.clone(),
            key: Sha256::digest(identity.to_string()).into(),
        })
    }

    /// Returns the key of one owner's session.
    pub fn key_for(&self, owner: &Value) -> Key {
        Sha256::new_with_prefix(self.key).chain_update(owner.to_string()).finalize().into()
    }

    pub fn is_program(&self) -> bool {
        matches!(self.route, Route::Program { .. })
    }
}

/// A cache of HTTP clients, by their reach and the egress rules that their redirects obey. Making one reads the system's
/// certificates.
#[derive(Default)]
pub(super) struct Clients(Mutex<HashMap<String, Client>>);

impl Clients {
    fn for_rules(&self, rules: &Egress, reach: Reach) -> Result<Client, Failure> {
        let key = json!([rules, reach == Reach::Any]).to_string();
        if let Some(client) = self.0.lock().get(&key) {
            return Ok(client.clone());
        }
        let client =
            reach.restrict(http::CONNECTIONS.client_builder()).redirect(within_origin(rules.clone())).build();
        let client = client.map_err(|error| Failure::permanent("tool_unreachable", error))?;
        let mut clients = self.0.lock();
        if clients.len() == CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }
}

/// Follows a redirect that keeps the method and the origin, unless the rules are stricter about its target.
fn within_origin(rules: Egress) -> redirect::Policy {
    redirect::Policy::custom(move |hop| {
        let judge = |url| rules.judge("POST", url, Address::Declared);
        let is_allowed = hop.previous().first().is_some_and(|declared| {
            declared.origin() == hop.url().origin()
                && [Action::Allow, judge(declared)].contains(&judge(hop.url()))
        });
        let keeps_method =
            matches!(hop.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        if is_allowed && keeps_method && hop.previous().len() <= limits::REDIRECTS {
            hop.follow()
        } else {
            hop.stop()
        }
    })
}
