//! `everturn fork`

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{Connection, Page, segment},
    listing::cell,
    terminal,
};

#[derive(clap::Args)]
pub struct Fork {
    /// The conversation to fork
    id: String,
    /// That conversation's channel, such as slack
    #[arg(long)]
    channel: Option<String>,
    /// The last turn to keep [default: the latest that succeeded]
    #[arg(long)]
    turn: Option<String>,
    /// The fork's id [default: a new one, which is printed]
    #[arg(long = "as", value_name = "ID")]
    name: Option<String>,
    /// In place of the agent's model
    #[arg(long)]
    model: Option<String>,
    /// In place of the agent's instructions
    #[arg(long)]
    instructions: Option<String>,
    /// Give its calls the results that the source got, so that none reaches a tool
    #[arg(long)]
    recorded_tools: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Fork {
    pub async fn run(self, json: bool) -> Result<()> {
        let (client, source) = (self.connection.client()?, format!("conversations/{}", segment(&self.id)?));
        let request = |method, route| {
            client.request(method, &format!("{source}/{route}")).query(&[("channel", &self.channel)])
        };
        let (mut turn, mut cursor) = (self.turn.clone().map(Value::from), None);
        while turn.is_none() {
            let latest =
                request(Method::GET, "turns?status=succeeded&limit=20").query(&[("cursor", &cursor)]);
            let page: Page<Value> = client.json(latest).await?;
            // A message that is only context succeeds at once, even in the middle of another's reply.
            turn = page.items.iter().find(|turn| turn["attempts"] != 0).map(|turn| turn["id"].clone());
            if turn.is_none() {
                cursor = Some(page.next.with_context(|| format!("{} has no turn that succeeded", self.id))?);
            }
        }
        let wanted = json!({"turn": turn, "conversation": self.name, "model": self.model, "instructions": self.instructions, "recorded_tools": self.recorded_tools});
        let fork: Value = client.json(request(Method::POST, "fork").json(&wanted)).await?;
        if json { terminal::json(&fork) } else { terminal::line(cell(&fork["id"])) }
    }
}
