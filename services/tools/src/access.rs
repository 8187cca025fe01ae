//! Gathers what a request to a tool needs: its declaration, the project's rules, and the secrets that it
//! uses.

use everturn_contracts::{
    egress::{self, Action, Address, Egress},
    tool::{Tool, parse_url},
};
use everturn_http::Reach;
use everturn_sdk::{Failure, Store, addresses, host, retry_while_unavailable};
use everturn_secrets::{Keyring, Scrubber, Vault};
use url::Url;

use crate::{accounts::Acting, secrets::from_vault};

pub(crate) struct Access {
    pub store: Store,
    pub project: String,
    pub name: String,
    /// The declaration, with its sealed values in the clear. Keep it out of events and logs.
    pub tool: Tool,
    pub rules: Egress,
    /// The addresses that the project may declare.
    pub reach: Reach,
    pub vault: Vault,
    /// The scrubber knows each secret that has been filled in so far.
    pub scrubber: Scrubber,
    pub purpose: Purpose,
    /// The user's own credential, if the tool acts as the user.
    pub acting: Acting,
}

/// What a secret's audit trail says it was used for.
pub(crate) struct Purpose {
    /// The path of a conversation, or of the tool itself when its health is checked.
    pub stream: String,
    pub offset: u64,
    /// The idempotency key of the audit event, which is unique to this use.
    pub key: String,
}

impl Access {
    pub async fn new(
        store: &Store,
        keyring: &Keyring,
        project: &str,
        (name, tool): (&str, Tool),
        purpose: Purpose,
    ) -> Result<Self, Failure> {
        let rules = store.cached::<Egress>(project, egress::NAME).await.map_err(Failure::before_effect)?;
        let reach = retry_while_unavailable(|| addresses::reach_of(store.raw(), project)).await;
        let vault = Vault::new(store.raw(), keyring);
        let (tool, scrubber) = from_vault(|| vault.unseal_tool(project, name, &tool)).await?;
        Ok(Self {
            reach: reach.map_err(Failure::before_effect)?,
            rules: rules.map(|latest| latest.definition).unwrap_or_default(),
            store: store.clone(),
            project: project.to_owned(),
            name: name.to_owned(),
            tool,
            vault,
            scrubber,
            purpose,
            acting: Acting::default(),
        })
    }

    pub fn declared_url(&self) -> Result<Url, Failure> {
        parse_url("url", self.tool.url.as_deref().unwrap_or_default())
            .map_err(|invalid| Failure::permanent("tool_misconfigured", invalid))
    }

    /// Judges a request by the rules as they are now.
    pub fn check_egress(
        &self,
        method: &str,
        url: &Url,
        address: Address,
        is_approved: bool,
    ) -> Result<(), Failure> {
        let reason = match self.rules.judge(method, url, address) {
            Action::Allow => return Ok(()),
            Action::Hold if is_approved => return Ok(()),
            Action::Hold => "need a person's approval for",
            Action::Deny => "do not allow",
        };
        let host = url.host_str().unwrap_or_default();
        Err(Failure::permanent(
            "egress_denied",
            format!("the project's egress rules {reason} this request to {host}"),
        ))
    }

    /// Removes secrets from a failure and bounds its size, so that it may be recorded.
    pub fn scrub_failure(&self, mut failure: Failure) -> Failure {
        if let Some(fault) = failure.fault_mut() {
            fault.message = self.scrubber.scrub(&fault.message);
        }
        host::bounded(failure)
    }
}
