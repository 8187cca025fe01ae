//! Lets a tool act as the user: finds the principal's credential, renews it, or parks the call until there is one.
//! `docs/guides/accounts.md` is the manual.

mod oauth;
mod park;
mod refresh;
mod sign_in;
mod transport;

use std::{collections::BTreeMap, time::Duration};

use everturn_contracts::{account::Integration, conversation::Principal, secret::Destination};
use everturn_sdk::{Backoff, Failure, Store, Timestamp};
use everturn_secrets::{Account, AccountRecord, Credential, Plaintext};
use percent_encoding::utf8_percent_encode;

pub(crate) use self::{
    park::{attach_or_park, is_users_own},
    sign_in::serve_sign_ins,
};
use crate::{access::Access, http::SEGMENT, processor::Tools, secrets::from_vault};

/// The pauses between looks at an account while somebody else stores or refreshes its credential.
const LOOKS: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(1) };
/// After this many refusals in one attempt, each of another credential, the refusal is the call's outcome.
const MOST_REFUSALS: usize = 2;

/// The credential that the requests of one attempt carry.
#[derive(Default)]
pub(crate) struct Acting {
    header: Option<Header>,
    /// The credentials that the service has refused in this attempt.
    refused: Vec<Plaintext>,
    has_refreshed: bool,
}

struct Header {
    name: String,
    value: Plaintext,
    credential: Plaintext,
    origins: Vec<String>,
}

/// What an attempt must do about an account.
enum Next<'a> {
    Use(&'a Credential),
    Refresh(&'a Credential),
    /// Somebody else is about to store a credential.
    Wait,
    AskUser,
}

impl Acting {
    /// Adds the user's credential to the headers of a request, if it may go there.
    pub fn add_to(&self, headers: &mut BTreeMap<String, Plaintext>, destination: Destination) {
        if let Some(header) =
            self.header.as_ref().filter(|header| header.origins.contains(&destination.origin()))
        {
            headers.retain(|name, _| !name.eq_ignore_ascii_case(&header.name));
            headers.insert(header.name.clone(), header.value.clone());
        }
    }

    /// Returns whether the service has refused the user's credential, and the request is worth making with another.
    pub fn note_refusal<T>(&mut self, ended: &Result<T, Failure>) -> bool {
        if !ended.as_ref().is_err_and(is_unauthorized) || self.refused.len() == MOST_REFUSALS {
            return false;
        }
        self.header.take().map(|header| self.refused.push(header.credential)).is_some()
    }

    fn next<'a>(&self, account: &'a Account, origin: &String, now: Timestamp) -> Next<'a> {
        if account.storing_until.is_some() {
            return Next::Wait;
        }
        let Some(credential) = account.credential.as_ref().filter(|it| it.origins.contains(origin)) else {
            return Next::AskUser;
        };
        let is_refused = self.refused.iter().any(|refused| refused.expose() == credential.value);
        // A token that has just been issued is tried however short its life is.
        let is_fresh = self.has_refreshed || credential.renew_at.is_none_or(|renew_at| now < renew_at);
        match credential.grant.as_ref().map(|grant| &grant.claim) {
            _ if is_fresh && !is_refused => Next::Use(credential),
            Some(Some(claim)) if now < claim.until => Next::Wait,
            Some(None) if !self.has_refreshed => Next::Refresh(credential),
            _ => Next::AskUser,
        }
    }
}

/// Returns whether the service answered 401, which also means that it did nothing.
pub(crate) fn is_unauthorized(failure: &Failure) -> bool {
    matches!(failure, Failure::Permanent(fault)
        if fault.code == "tool_refused" && fault.message.starts_with("the tool answered 401"))
}

/// The account that one attempt needs.
struct Wanted {
    principal: Principal,
    name: String,
    integration: Integration,
    record: AccountRecord,
    /// The origin of the tool's address.
    origin: String,
}

async fn integration(store: &Store, project: &str, name: &str) -> Result<Integration, Failure> {
    let found = store.latest::<Integration>(project, name).await.map_err(Failure::before_effect)?;
    let missing =
        || Failure::permanent("integration_not_found", format!("there is no integration named {name}"));
    Ok(found.ok_or_else(missing)?.definition)
}

impl Wanted {
    /// Returns `None` if the tool needs no account.
    async fn of(access: &Access, principal: Option<&Principal>) -> Result<Option<Self>, Failure> {
        let Some(name) = access.tool.account.clone() else { return Ok(None) };
        let Some(principal) = principal else {
            let reason = format!("this needs a user's {name} account, and the message has no principal");
            return Err(Failure::permanent("principal_required", reason));
        };
        let integration = integration(&access.store, &access.project, &name).await?;
        let origin = access.declared_url()?.origin().ascii_serialization();
        if !integration.allowed_origins().is_ok_and(|origins| origins.contains(&origin)) {
            let reason =
                format!("the integration {name} does not let users' credentials be sent to {origin}");
            return Err(Failure::permanent("account_not_allowed", reason));
        }
        let record = access.vault.account(&access.project, principal, &name);
        Ok(Some(Self { principal: principal.clone(), name, integration, record, origin }))
    }

    /// Has the attempt's requests carry the credential. Returns `false` if only the user can provide one.
    async fn attach(&self, tools: &Tools, access: &mut Access) -> Result<bool, Failure> {
        let mut looks = LOOKS.start();
        loop {
            let account = from_vault(|| self.record.read()).await?;
            match access.acting.next(&account, &self.origin, access.store.host().now()) {
                Next::Use(credential) => {
                    let mut origins = self.integration.allowed_origins().unwrap_or_default();
                    origins.retain(|origin| credential.origins.contains(origin));
                    let header = Header {
                        name: self.integration.header_name().to_owned(),
                        value: Plaintext::new(self.integration.header_value(&credential.value)),
                        credential: Plaintext::new(&credential.value),
                        origins,
                    };
                    access.scrubber.add(&header.credential);
                    access.acting.header = Some(header);
                    return Ok(true);
                }
                Next::Refresh(credential) => {
                    let has_refreshed = Box::pin(refresh::refresh(tools, access, self, credential)).await?;
                    access.acting.has_refreshed = has_refreshed;
                }
                Next::Wait => looks.pause().await,
                Next::AskUser => return Ok(false),
            }
        }
    }
}

/// Has the requests of `access` carry the principal's credential, if its tool needs one. Returns `false` if the user
/// must connect the account first.
pub(crate) async fn attach(
    tools: &Tools,
    access: &mut Access,
    principal: Option<&Principal>,
) -> Result<bool, Failure> {
    match Wanted::of(access, principal).await? {
        Some(wanted) => wanted.attach(tools, access).await,
        None => Ok(true),
    }
}

/// Returns the address of one of the gateway's pages for connecting accounts.
fn page(tools: &Tools, project: &str, rest: &str) -> String {
    format!("{}/connect/{}/{rest}", tools.pages, utf8_percent_encode(project, SEGMENT))
}

fn new_secret(store: &Store) -> String {
    hex::encode(store.host().random::<16>())
}
