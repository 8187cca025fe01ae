//! `everturn calls`

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use crate::{
    client::{Connection, segment},
    listing::{self, Column, cell},
};

#[derive(clap::Args)]
pub struct Calls {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the uncertain calls (the default)
    List,
    /// Record what really became of an uncertain call
    Resolve {
        conversation: String,
        call: u64,
        finding: Finding,
        /// The conversation's channel, such as slack, if it has one
        #[arg(long)]
        channel: Option<String>,
        /// Its result, or whatever else the model should know
        #[arg(long)]
        result: Option<String>,
        /// The person who found out
        #[arg(long, env = "USER")]
        by: Option<String>,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Finding {
    Happened,
    DidNotHappen,
}

impl Calls {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let Some(Action::Resolve { conversation, call, finding, channel, result, by }) = self.action else {
            let columns: [Column; 6] = [
                ("CONVERSATION", |it| cell(&it["conversation"])),
                ("CHANNEL", |it| cell(&it["channel"])),
                ("CALL", |it| cell(&it["id"])),
                ("TOOL", |it| cell(&it["tool"])),
                ("CAUSE", |it| cell(&it["error"]["code"])),
                ("ARGUMENTS", |it| cell(&it["arguments"])),
            ];
            return listing::print(&client, "calls?status=uncertain", usize::MAX, columns, json).await;
        };
        let request = client.request(
            Method::POST,
            &format!("conversations/{}/calls/{call}/resolve", segment(&conversation)?),
        );
        let resolution = json!({"happened": finding == Finding::Happened, "result": result, "by": by});
        listing::confirm(&client, request.query(&[("channel", channel)]).json(&resolution), "recorded", json)
            .await
    }
}
