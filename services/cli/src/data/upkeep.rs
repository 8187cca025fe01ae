//! `everturn accept-loss` and `everturn scrub`

use anyhow::Result;
use everturn_base::Host;
use everturn_journal::Journal;
use everturn_secrets::{Keyring, Vault};
use serde_json::json;

use super::Site;
use crate::terminal;

#[derive(clap::Args)]
pub struct AcceptLoss {
    #[command(flatten)]
    site: Site,
}

impl AcceptLoss {
    pub async fn run(self, json: bool) -> Result<()> {
        let site = self.site.settings()?.site(&Host::system()).await?;
        let mend = async |journal: &Journal| {
            Vault::new(journal, &Keyring::default()).erase_values_of_lost_revisions().await
        };
        let losses = site.accept_loss(mend).await?;
        if json {
            return terminal::json(&json!({"accepted": losses}));
        }
        if losses.is_empty() {
            return terminal::line("No data is lost, so nothing was changed.");
        }
        losses.iter().try_for_each(|loss| terminal::line(format!("Accepted that {loss}.")))?;
        terminal::line("Restart every service, and go on as after a restore.")
    }
}

#[derive(clap::Args)]
pub struct Scrub {
    #[command(flatten)]
    site: Site,
}

impl Scrub {
    pub async fn run(self, json: bool) -> Result<()> {
        let site = self.site.settings()?.site(&Host::system()).await?;
        site.scrub(|log| eprintln!("[scrubbing {log}]")).await?;
        if json {
            return terminal::json(&json!({"scrubbed": true}));
        }
        terminal::line("The brokers' files no longer hold anything that was erased. The services can start.")
    }
}
