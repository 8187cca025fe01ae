//! `everturn eval`, `everturn datasets` and `everturn promote`

mod datasets;
mod junit;
mod report;
mod run;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

pub use self::{datasets::Datasets, run::Eval};
use crate::{
    client::{Connection, segment},
    terminal,
};

#[derive(clap::Args)]
pub struct Promote {
    agent: String,
    /// The draft's number, as `everturn eval` prints it
    revision: u64,
    #[command(flatten)]
    connection: Connection,
}

impl Promote {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let request = client.request(Method::POST, &format!("agents/{}/promote", segment(&self.agent)?));
        let agent: Value = client.json(request.json(&json!({"revision": self.revision}))).await?;
        if json {
            terminal::json(&agent)
        } else {
            terminal::line(format!("The draft is in force, as revision {}.", agent["revision"]))
        }
    }
}
