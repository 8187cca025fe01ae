//! `everturn storage`

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;

use crate::{client::Connection, terminal};

#[derive(clap::Args)]
pub struct Storage {
    #[command(flatten)]
    connection: Connection,
}

impl Storage {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let stored: Value = client.json(client.request(Method::GET, "storage")).await?;
        if json {
            return terminal::json(&stored);
        }
        let size = |field: &str| Some(format!("{:.1} MiB", stored[field].as_f64()? / f64::from(1 << 20)));
        let count = |field: &str| stored[field].as_u64().map(|count| count.to_string());
        let row = |name: &str, used: Option<String>, limit: Option<String>| {
            [
                name.to_owned(),
                used.unwrap_or_default(),
                limit.unwrap_or_else(|| "a share of what is free".to_owned()),
            ]
        };
        terminal::table(&[
            ["", "USED", "LIMIT"].map(str::to_owned),
            row("storage", size("bytes"), size("limit_bytes")),
            row("secrets", count("secrets"), count("secrets_limit")),
        ])
    }
}
