//! `everturn stream`

use anyhow::{Context, Result};
use everturn_base::{Payload, StreamId};
use futures::TryStreamExt;
use reqwest::Method;
use serde::{Deserialize, Serialize};

use crate::{
    client::{Connection, Page, segment},
    data, terminal,
};

#[derive(clap::Subcommand)]
pub enum StreamCommand {
    /// Print a stream's events
    Read {
        #[command(flatten)]
        range: Range,
        /// Stop after this many
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Print a stream's events, and then those still to come
    Tail(Range),
    /// Write a stream, with its files, as JSON Lines
    Export(data::Export),
    /// Store an exported stream. That causes no model call, tool call or other effect
    Import(data::Import),
    /// Append one event
    Append {
        /// Such as app/orders/17
        path: String,
        #[arg(value_name = "TYPE")]
        event_type: String,
        /// JSON, or - to read it from standard input
        #[arg(default_value = "{}")]
        payload: String,
        /// An idempotency key
        #[arg(long)]
        key: Option<String>,
        /// Append only if this is the stream's last offset
        #[arg(long)]
        expect_offset: Option<u64>,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct Range {
    /// Such as conversations/chat or app/orders/17
    path: String,
    /// Begin after this offset
    #[arg(long, default_value_t = 0)]
    after: u64,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Submission {
    events: [Submitted; 1],
    expect_offset: Option<u64>,
}

#[derive(Serialize)]
struct Submitted {
    r#type: String,
    payload: Payload,
    idempotency_key: Option<String>,
}

impl StreamCommand {
    pub async fn run(self, json: bool) -> Result<()> {
        match self {
            Self::Read { range: Range { path, after, connection }, limit } => {
                let (cursor, most) = (Some(after.to_string()), limit.unwrap_or(usize::MAX));
                connection.client()?.each(&route(&path)?, cursor, most, |event| print(&event, json)).await
            }
            Self::Export(export) => export.run().await,
            Self::Import(import) => import.run(json).await,
            Self::Tail(Range { path, after, connection }) => {
                let (client, route) = (connection.client()?, format!("{}?after={after}", route(&path)?));
                // Make one plain request first. Following would wait for an absent gateway, which at the start is more
                // likely a mistake.
                client.send(client.request(Method::GET, &format!("{route}&limit=1"))).await?;
                client
                    .events(route)
                    .try_for_each(async |event| print(&Payload::from_json(event.data)?, json))
                    .await
            }
            Self::Append { path, event_type, payload, key, expect_offset, connection } => {
                let payload =
                    if payload == "-" { std::io::read_to_string(std::io::stdin())? } else { payload };
                let payload = Payload::from_json(payload.trim_start_matches('\u{feff}').to_owned())
                    .context("the payload is not JSON")?;
                let body = Submission {
                    events: [Submitted { r#type: event_type, payload, idempotency_key: key }],
                    expect_offset,
                };
                let client = connection.client()?;
                let stored: Page<Payload> =
                    client.json(client.request(Method::POST, &route(&path)?).json(&body)).await?;
                stored.items.iter().try_for_each(|event| print(event, json))
            }
        }
    }
}

/// Encodes a stream's path as a single URL segment, so that a part such as `..` stays plain text.
pub fn encoded(path: &str) -> Result<String> {
    segment(&StreamId::parse(everturn_contracts::DEFAULT, path)?.path())
}

fn route(path: &str) -> Result<String> {
    Ok(format!("streams/{}", encoded(path)?))
}

fn print(event: &Payload, json: bool) -> Result<()> {
    #[derive(Deserialize)]
    struct Event {
        offset: u64,
        time: String,
        r#type: String,
        payload: Payload,
    }
    if json {
        return terminal::json(event);
    }
    let Event { offset, time, r#type, payload } = event.decode()?;
    terminal::line(format!("{offset:>6}  {time}  {type}  {}", payload.json().replace(['\n', '\r'], " ")))
}
