//! `everturn secrets`, `tokens` and `projects`

use std::io::{BufRead, IsTerminal};

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, Connection, segment},
    listing::{self, Column, cell},
    terminal,
};

#[derive(clap::Args)]
pub struct Within<A: clap::Subcommand> {
    #[command(subcommand)]
    pub action: A,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(clap::Subcommand)]
pub enum Secrets {
    /// Set or replace a secret. Its value is read from standard input
    Set {
        name: String,
        /// Where it may be sent; repeat for several [default: only where a tool that names it is declared to be]
        #[arg(long = "origin")]
        origins: Vec<String>,
    },
    /// List their names; no value can be read back
    List,
    /// Delete one
    Delete { name: String },
}

#[derive(clap::Subcommand)]
pub enum Tokens {
    /// Print a new token, which is never shown again
    Issue {
        #[arg(value_parser = ["admin", "operate", "chat"])]
        scope: String,
        /// Recorded with what the token decides
        #[arg(long)]
        name: Option<String>,
        /// [default: an hour for a chat token, else never]
        #[arg(long)]
        expires_in_seconds: Option<u32>,
        /// The one conversation of a chat token
        #[arg(long)]
        conversation: Option<String>,
        /// The one agent of a chat token
        #[arg(long)]
        agent: Option<String>,
    },
    /// List those that hold
    List,
    /// Revoke one, by the id that the list shows
    Revoke { id: String },
}

#[derive(clap::Subcommand)]
pub enum Projects {
    /// Create one; other commands reach it with --project
    Create { name: String },
    /// List them
    List,
    /// Delete one with all that it holds
    Delete { name: String },
}

pub async fn delete(client: &Client, collection: &str, name: &str, json: bool) -> Result<()> {
    listing::confirm(
        client,
        client.request(Method::DELETE, &format!("{collection}/{}", segment(name)?)),
        "done",
        json,
    )
    .await
}

impl Within<Secrets> {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Secrets::Set { name, origins } => {
                let request = client.request(Method::PUT, &format!("secrets/{}", segment(&name)?));
                listing::confirm(
                    &client,
                    request.json(&json!({"value": read_value()?, "origins": origins})),
                    "set",
                    json,
                )
                .await
            }
            Secrets::List => {
                let columns: [Column; 2] =
                    [("NAME", |it| cell(&it["name"])), ("ORIGINS", |it| cell(&it["origins"]))];
                listing::print(&client, "secrets", usize::MAX, columns, json).await
            }
            Secrets::Delete { name } => delete(&client, "secrets", &name, json).await,
        }
    }
}

/// An argument would stay in the shell's history, and show in the list of processes.
pub fn read_value() -> Result<String> {
    let input = std::io::stdin().lock();
    let text = if input.is_terminal() {
        eprint!("Value: ");
        input.lines().next().transpose()?.unwrap_or_default()
    } else {
        std::io::read_to_string(input).context("cannot read the value from standard input")?
    };
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

impl Within<Tokens> {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Tokens::Issue { scope, name, expires_in_seconds, conversation, agent } => {
                let wanted = json!({"scope": scope, "name": name, "expires_in_seconds": expires_in_seconds, "conversation": conversation, "agent": agent});
                let issued: Value = client.json(client.request(Method::POST, "tokens").json(&wanted)).await?;
                if json { terminal::json(&issued) } else { terminal::line(cell(&issued["token"])) }
            }
            Tokens::List => {
                let columns: [Column; 4] = [
                    ("ID", |it| cell(&it["id"])),
                    ("SCOPE", |it| cell(&it["scope"])),
                    ("EXPIRES", |it| cell(&it["expires_at"])),
                    ("NAME", |it| cell(&it["name"])),
                ];
                listing::print(&client, "tokens", usize::MAX, columns, json).await
            }
            Tokens::Revoke { id } => delete(&client, "tokens", &id, json).await,
        }
    }
}

impl Within<Projects> {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Projects::Create { name } => {
                let request = client.request(Method::PUT, &format!("/projects/{}", segment(&name)?));
                listing::confirm(&client, request.json(&json!({})), "created", json).await
            }
            Projects::List => {
                listing::print(&client, "/projects", usize::MAX, [("NAME", |it| cell(&it["name"]))], json)
                    .await
            }
            Projects::Delete { name } => delete(&client, "/projects", &name, json).await,
        }
    }
}
