//! `everturn kubernetes-secret` makes an installation's credentials once, from a Job of the Helm chart.
//!
//! A chart cannot do that itself: where it is only rendered, as by Argo CD, it cannot see what it made before.

mod api;
mod credentials;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use everturn_base::Host;
use everturn_service::BrokerSettings;

use self::api::{Cluster, Data};
use crate::terminal;

const JOURNAL_EXISTS_IN: &str = "EVERTURN_JOURNAL_EXISTS_IN";

#[derive(clap::Args)]
pub struct KubernetesSecret {
    /// The Secret, in this pod's namespace
    secret: String,
    /// The credentials that it must hold. Each is this process's variable of that name, else what it holds, else new
    #[arg(required_unless_present = "note_journal", conflicts_with = "note_journal")]
    names: Vec<String>,
    /// Wait until the broker has the journal, and then store its namespace as EVERTURN_JOURNAL_EXISTS_IN
    #[arg(long)]
    note_journal: bool,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    broker: BrokerSettings,
}

impl KubernetesSecret {
    pub async fn run(self) -> Result<()> {
        let written =
            if self.note_journal { self.store_namespace().await? } else { self.store_credentials().await? };
        terminal::line(if written.is_empty() {
            format!("The Secret {} already has every credential.", self.secret)
        } else {
            format!("Wrote {} to the Secret {}.", written.join(", "), self.secret)
        })
    }

    async fn store_credentials(&self) -> Result<Vec<String>> {
        let changes =
            |stored: &Data| credentials::changes(stored, &self.names, |name| std::env::var(name).ok());
        self.cluster.api(&self.secret)?.update(changes).await
    }

    async fn store_namespace(&self) -> Result<Vec<String>> {
        self.broker.wait_for_journal(&Host::system()).await?;
        let namespace = BASE64_STANDARD.encode(&self.broker.namespace);
        let changes = |stored: &Data| {
            let is_new = stored.get(JOURNAL_EXISTS_IN) != Some(&namespace);
            Ok(Data::from_iter(is_new.then(|| (JOURNAL_EXISTS_IN.to_owned(), namespace.clone()))))
        };
        // The wait may outlast the account's token, so that is read only now.
        self.cluster.api(&self.secret)?.update(changes).await
    }
}
