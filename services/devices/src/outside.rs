//! What every request that leaves this domain goes through.

use std::sync::Arc;

use everturn_base::limits;
use everturn_contracts::{
    egress::{self, Action, Address, Egress},
    tool::parse_url,
};
use everturn_journal::Journal;
use everturn_notifications::Devices;
use everturn_processor::{Failure, patiently};
use everturn_secrets::Keyring;
use url::Url;

use crate::{Request, Response, SendError, Transport};

#[derive(Clone)]
pub(crate) struct Outside {
    pub keyring: Keyring,
    pub transport: Arc<dyn Transport>,
}

impl Outside {
    pub fn devices(&self, journal: &Journal, project: &str) -> Result<Devices, Failure> {
        Devices::new(journal, &self.keyring, project)
            .map_err(|invalid| Failure::permanent("invalid_project", invalid))
    }

    pub async fn post(&self, request: Request) -> Result<Response, Failure> {
        let limit = limits::NOTIFICATION_ANSWER_TIME;
        match tokio::time::timeout(limit, self.transport.post(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(SendError::NotSent(cause))) => {
                Err(Failure::transient("unreachable", format!("the receiver could not be reached: {cause}")))
            }
            Ok(Err(SendError::NoAnswer(cause))) => {
                Err(Failure::unknown("interrupted", format!("the connection ended with no answer: {cause}")))
            }
            Err(_) => Err(Failure::unknown("timeout", format!("no answer came in {} s", limit.as_secs()))),
        }
    }
}

/// An address that an operator declared, if the project's rules allow it now. Nobody is asked about one that they hold.
pub(crate) async fn permitted(journal: &Journal, project: &str, url: &str) -> Result<Url, Failure> {
    let url = parse_url("url", url).map_err(|invalid| Failure::permanent("invalid_url", invalid))?;
    let reading = || async {
        let stream = journal.definition::<Egress>(project, egress::NAME)?;
        stream.refresh().await?;
        stream.latest_revision::<Egress>().await
    };
    let rules = patiently(reading).await?.map(|rules| rules.definition).unwrap_or_default();
    if rules.judge("POST", &url, Address::Declared) == Action::Allow {
        return Ok(url);
    }
    let host = url.host_str().unwrap_or_default();
    Err(Failure::permanent(
        "egress_denied",
        format!("the project's egress rules do not allow a request to {host}"),
    ))
}

/// A broker that is away returns, and a key that is missing may be given.
pub(crate) fn unavailable(error: everturn_secrets::Error) -> Failure {
    let is_journal = matches!(error, everturn_secrets::Error::Journal(_));
    Failure::transient(if is_journal { "journal_unavailable" } else { "secret_unavailable" }, error)
}
