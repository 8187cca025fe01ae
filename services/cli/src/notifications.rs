//! `everturn notifications`, `devices` and `webhooks`

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    access::{Within, delete, read_value},
    client::{Connection, segment},
    listing::{self, Column, cell},
};

#[derive(clap::Args)]
pub struct Notifications {
    /// How many, the latest activity first
    #[arg(long, default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
pub enum Devices {
    /// Enrol one, or give it a new token. Its Expo push token is read from standard input
    #[command(alias = "enroll")]
    Enrol {
        name: String,
        /// The notifications that it gets; repeat for several [default: all]
        #[arg(long = "kind", value_parser = ["approval", "uncertain", "message", "question"])]
        kinds: Option<Vec<String>>,
    },
    /// List them; no token can be read back
    List,
    /// Delete one
    Delete { name: String },
}

#[derive(clap::Subcommand)]
pub enum Webhooks {
    /// List them, with what stands in their way. `everturn apply` declares them
    List,
    /// Try one again now, from the event that it failed at
    Resume {
        name: String,
        /// Go on after that event, which is never delivered
        #[arg(long)]
        skip: bool,
    },
    /// Delete one
    Delete { name: String },
}

fn joined(items: &Value, show: impl Fn(&Value) -> String) -> String {
    items.as_array().into_iter().flatten().map(show).collect::<Vec<_>>().join(", ")
}

impl Notifications {
    pub async fn run(self, json: bool) -> Result<()> {
        let columns: [Column; 5] = [
            ("TIME", |it| cell(&it["created_at"])),
            ("KIND", |it| cell(&it["kind"])),
            ("CONVERSATION", |it| cell(&it["conversation"])),
            ("TITLE", |it| cell(&it["title"])),
            ("PUSHES", |it| {
                let outcome = |push: &Value| cell(push.pointer("/error/code").unwrap_or(&push["status"]));
                joined(&it["pushes"], |push| format!("{}: {}", cell(&push["device"]), outcome(push)))
            }),
        ];
        listing::print(&self.connection.client()?, "notifications", self.limit, columns, json).await
    }
}

impl Within<Devices> {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Devices::Enrol { name, kinds } => {
                let request = client.request(Method::PUT, &format!("devices/{}", segment(&name)?));
                let enrolment = json!({"token": read_value()?, "kinds": kinds});
                listing::confirm(&client, request.json(&enrolment), "enrolled", json).await
            }
            Devices::List => {
                let columns: [Column; 3] = [
                    ("NAME", |it| cell(&it["name"])),
                    ("STATUS", |it| cell(&it["status"])),
                    ("KINDS", |it| joined(&it["kinds"], cell)),
                ];
                listing::print(&client, "devices", usize::MAX, columns, json).await
            }
            Devices::Delete { name } => delete(&client, "devices", &name, json).await,
        }
    }
}

impl Within<Webhooks> {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Webhooks::List => {
                let columns: [Column; 6] = [
                    ("NAME", |it| cell(&it["name"])),
                    ("STREAM", |it| cell(&it["stream"])),
                    ("TYPES", |it| joined(&it["types"], cell)),
                    ("STATUS", |it| cell(&it["status"])),
                    ("DELIVERED", |it| cell(&it["delivered"])),
                    ("FAILURE", |it| cell(&it["failure"]["error"]["message"])),
                ];
                listing::print(&client, "webhooks", usize::MAX, columns, json).await
            }
            Webhooks::Resume { name, skip } => {
                let request = client.request(Method::POST, &format!("webhooks/{}/resume", segment(&name)?));
                listing::confirm(&client, request.query(&[("skip", skip)]), "resumed", json).await
            }
            Webhooks::Delete { name } => delete(&client, "webhooks", &name, json).await,
        }
    }
}
