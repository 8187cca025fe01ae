//! `everturn processors` and `everturn state`

use anyhow::Result;
use everturn_base::Payload;
use futures::TryStreamExt;
use reqwest::Method;
use serde_json::Value;

use crate::{
    client::{Connection, segment},
    listing::{self, Column, cell},
    stream, terminal,
};

#[derive(clap::Args)]
pub struct Processors {
    /// Stop listing this retired processor, and checking its events
    #[arg(long, value_name = "ID")]
    forget: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Processors {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        if let Some(id) = self.forget {
            let request = client.root(Method::DELETE, &format!("processors/{}", segment(&id)?));
            return listing::confirm(&client, request, "forgotten", json).await;
        }
        let columns: [Column; 3] = [
            ("ID", |it| cell(&it["id"])),
            ("STREAMS", |it| cell(&it["streams"]) + "*"),
            ("PUBLIC EVENTS", public_events),
        ];
        listing::print(&client, "processors", usize::MAX, columns, json).await
    }
}

fn public_events(processor: &Value) -> String {
    let events = processor["events"].as_array().into_iter().flatten();
    events
        .filter(|event| event["public"] == true)
        .map(|event| cell(&event["type"]))
        .collect::<Vec<_>>()
        .join(" ")
}

#[derive(clap::Args)]
pub struct State {
    /// Its name or id, as `everturn processors` lists it
    processor: String,
    /// Such as conversations/chat or app/orders/17
    path: String,
    /// The last event to fold [default: the stream's last]
    #[arg(long)]
    offset: Option<u64>,
    /// Print it again whenever it changes
    #[arg(long, conflicts_with = "offset")]
    follow: bool,
    #[command(flatten)]
    connection: Connection,
}

impl State {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let route = format!("state/{}/{}", segment(&self.processor)?, stream::encoded(&self.path)?);
        let print = |answer: Payload| {
            if json {
                terminal::json(&answer)
            } else {
                terminal::line(serde_json::to_string_pretty(&answer.decode::<Value>()?["state"])?)
            }
        };
        // Read the state once first. Following would wait for an absent gateway or worker, which at the start is more
        // likely a mistake.
        let answer =
            client.json(client.request(Method::GET, &route).query(&[("offset", self.offset)])).await?;
        if self.follow {
            client.events(route).try_for_each(async |event| print(Payload::from_json(event.data)?)).await
        } else {
            print(answer)
        }
    }
}
