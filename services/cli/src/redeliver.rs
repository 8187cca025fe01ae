//! `everturn redeliver`

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;

use crate::{
    client::{Connection, segment},
    terminal,
};

#[derive(clap::Args)]
pub struct Redeliver {
    /// A GitHub connection
    name: String,
    #[command(flatten)]
    connection: Connection,
}

impl Redeliver {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let route = format!("connections/{}/redeliveries?wait=true", segment(&self.name)?);
        let done: Value = client.json(client.request(Method::POST, &route)).await?;
        if json {
            return terminal::json(&done);
        }
        terminal::line(format!("failed deliveries asked for: {}", done["deliveries"]))
    }
}
