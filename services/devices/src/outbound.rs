//! Every request that leaves this domain goes through this module.

use everturn_contracts::{
    egress::{self, Action, Address, Egress},
    tool::parse_url,
};
use everturn_devices_contract::Devices;
use everturn_devices_contract::limits;
use everturn_http::{Client, Collected, Limits, Peer, Request, Response, SendError, Url};
use everturn_sdk::{Failure, Store, addresses};
use everturn_secrets::Keyring;

const RECEIVER: Peer =
    Peer { name: "the receiver", not_sent: "unreachable", interrupted: "interrupted", timed_out: "timeout" };
const LIMITS: Limits = Limits { time: limits::NOTIFICATION_ANSWER_TIME, body_bytes: 1 << 20 };

#[derive(Clone)]
pub(crate) struct Outbound {
    pub keyring: Keyring,
    pub client: Client,
}

impl Outbound {
    pub fn devices(&self, store: &Store, project: &str) -> Result<Devices, Failure> {
        Devices::new(store.raw(), &self.keyring, project)
            .map_err(|invalid| Failure::permanent("invalid_project", invalid))
    }

    /// Returns the means to send to an address that a project has declared.
    pub fn of_project(&self, store: &Store, project: &str) -> Self {
        Self { keyring: self.keyring.clone(), client: addresses::guarded(&self.client, store.raw(), project) }
    }

    /// Sends a request. A response counts even if its body is cut off, because its status says what happened.
    pub async fn send(&self, request: Result<Request, SendError>) -> Result<Response<Collected>, Failure> {
        let sending = async { self.client.send_and_collect(request?, LIMITS).await };
        sending.await.map_err(|error| error.into_failure(&RECEIVER))
    }
}

/// Parses a URL that an operator declared, and checks that the project's egress rules allow it now. A rule
/// that requires approval counts as a refusal.
pub(crate) async fn permitted_url(store: &Store, project: &str, url: &str) -> Result<Url, Failure> {
    let url = parse_url("url", url).map_err(|invalid| Failure::permanent("invalid_url", invalid))?;
    // A new rule must hold at once, so this reads the stream and not the cache of definitions.
    let reading = async {
        store.open_definition::<Egress>(project, egress::NAME).await?.latest_revision::<Egress>().await
    };
    let rules =
        reading.await.map_err(Failure::before_effect)?.map(|rules| rules.definition).unwrap_or_default();
    if rules.judge("POST", &url, Address::Declared) == Action::Allow {
        return Ok(url);
    }
    let host = url.host_str().unwrap_or_default();
    Err(Failure::permanent(
        "egress_denied",
        format!("the project's egress rules do not allow a request to {host}"),
    ))
}

/// Makes the error transient, because the broker may come back and an operator may supply a missing key.
pub(crate) fn unavailable(error: everturn_secrets::Error) -> Failure {
    let is_journal = matches!(error, everturn_secrets::Error::Journal(_));
    Failure::transient(if is_journal { "journal_unavailable" } else { "secret_unavailable" }, error)
}
