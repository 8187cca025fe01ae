//! `everturn audit`

use anyhow::Result;

use crate::{
    client::{Connection, encode},
    listing::{self, Column, cell},
};

#[derive(clap::Args)]
pub struct Audit {
    /// Only the acts of the token or person with this id or name
    #[arg(long)]
    by: Option<String>,
    /// Only the acts with this action, such as put_tool
    #[arg(long)]
    action: Option<String>,
    /// Only the acts whose target begins with this, such as tools/
    #[arg(long)]
    target: Option<String>,
    /// List the acts on the installation and on whole projects; this needs the root token
    #[arg(long)]
    installation: bool,
    /// How many, newest first
    #[arg(long, default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    connection: Connection,
}

impl Audit {
    pub async fn run(self, json: bool) -> Result<()> {
        let columns: [Column; 8] = [
            ("TIME", |it| cell(&it["time"])),
            ("BY", |it| cell(&it["by"]["name"])),
            ("KIND", |it| cell(&it["by"]["kind"])),
            ("ID", |it| cell(&it["by"]["id"])),
            ("ACTION", |it| cell(&it["action"])),
            ("TARGET", |it| cell(&it["target"])),
            ("FAILED", |it| cell(&it["failed_with"])),
            ("LIMITS", |it| cell(&it["limits"])),
        ];
        let filters = [("by", self.by), ("action", self.action), ("target", self.target)];
        let query: Vec<_> = filters
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", encode(&value?))))
            .collect();
        let path = format!("{}audit?{}", if self.installation { "/" } else { "" }, query.join("&"));
        listing::print(&self.connection.client()?, &path, self.limit, columns, json).await
    }
}
