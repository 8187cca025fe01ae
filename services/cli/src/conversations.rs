//! `everturn conversations`

use anyhow::Result;
use serde_json::Value;

use crate::{client::Connection, terminal};

#[derive(clap::Args)]
pub struct Conversations {
    /// How many to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    connection: Connection,
}

impl Conversations {
    pub async fn run(self, json: bool) -> Result<()> {
        let mut rows = vec![["ACTIVE".to_owned(), "ID".to_owned()]];
        let take = |conversation: Value| {
            rows.push(
                ["active_at", "id"].map(|field| conversation[field].as_str().unwrap_or_default().to_owned()),
            );
            if json { terminal::json(&conversation) } else { Ok(()) }
        };
        self.connection.client()?.each("conversations", None, self.limit, take).await?;
        if json { Ok(()) } else { terminal::table(&rows) }
    }
}
