//! `everturn upgrade` raises the journal's storage format.

use anyhow::Result;
use everturn_base::Host;
use everturn_journal::FORMAT;
use serde_json::json;

use super::Site;

#[derive(clap::Args)]
pub struct Upgrade {
    #[command(flatten)]
    site: Site,
}

impl Upgrade {
    pub async fn run(self, json: bool) -> Result<()> {
        let was_older = self.site.settings()?.upgrade(&Host::system()).await?;
        if json {
            println!("{}", json!({"format": FORMAT, "upgraded": was_older}));
        } else if was_older {
            println!("The journal is now in storage format {FORMAT}. Services of this release can start.");
        } else {
            println!("The journal is already in storage format {FORMAT}.");
        }
        Ok(())
    }
}
