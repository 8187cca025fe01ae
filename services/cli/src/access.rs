//! `everturn secrets` and `tokens`

use std::{
    io::{BufRead, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result};
use everturn_base::retry::Backoff;
use everturn_descriptor::api::Code;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, Connection, Problem, is_missing, segment},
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
        #[arg(value_parser = ["admin", "operate", "work", "run", "chat"])]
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
        /// The one tenant whose conversations it reaches
        #[arg(long)]
        tenant: Option<String>,
        /// The user of a chat token. Without --conversation, the token reaches all of that user's conversations
        #[arg(long)]
        user: Option<String>,
    },
    /// List those that hold
    List,
    /// Revoke one, by the id that the list shows, and with it every token that it issued
    Revoke { id: String },
    /// After a restore, accept the earlier tokens of every project again. It needs the root token
    Resume,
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

/// Reads a secret value from standard input. As an argument it would stay in the shell's history, and show in the list
/// of processes.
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
            Tokens::Issue { scope, name, expires_in_seconds, conversation, agent, tenant, user } => {
                let principal = user.map(|user| json!({"user": user}));
                let wanted = json!({"scope": scope, "name": name, "expires_in_seconds": expires_in_seconds, "conversation": conversation, "agent": agent, "tenant": tenant, "principal": principal});
                let issued: Value = client.json(client.request(Method::POST, "tokens").json(&wanted)).await?;
                if json { terminal::json(&issued) } else { terminal::line(cell(&issued["token"])) }
            }
            Tokens::List => {
                let columns: [Column; 8] = [
                    ("ID", |it| cell(&it["id"])),
                    ("SCOPE", |it| cell(&it["scope"])),
                    ("TENANT", |it| cell(&it["tenant"])),
                    ("CONVERSATION", |it| cell(&it["conversation"])),
                    ("USER", |it| cell(&it["principal"]["user"])),
                    ("ISSUED BY", |it| cell(&it["issued_by"]["id"])),
                    ("EXPIRES", |it| cell(&it["expires_at"])),
                    ("NAME", |it| cell(&it["name"])),
                ];
                listing::print(&client, "tokens", usize::MAX, columns, json).await
            }
            Tokens::Resume => resume(&client, json).await,
            Tokens::Revoke { id } => {
                let path = format!("tokens/{}", segment(&id)?);
                match client.send(client.request(Method::GET, &path)).await {
                    Err(error) if is_missing(&error) => {
                        // An expired token is not shown, but revoking it still ends the tokens that it issued.
                        client.send(client.request(Method::DELETE, &path)).await?;
                        anyhow::bail!(
                            "no valid token of this project has that id; check --project and `everturn tokens list`"
                        )
                    }
                    _ => delete(&client, "tokens", &id, json).await,
                }
            }
        }
    }
}

/// Resumes the tokens, once the erasures that were applied again have ended.
async fn resume(client: &Client, json: bool) -> Result<()> {
    let mut looks = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) }.start();
    loop {
        let resumed =
            listing::confirm(client, client.root(Method::POST, "tokens/resume"), "resumed", json).await;
        let problem = resumed.as_ref().err().and_then(|error| error.downcast_ref::<Problem>());
        match problem.filter(|problem| problem.code == Code::ERASURES_RUNNING.name) {
            None => return resumed,
            Some(problem) if looks.failures() == 0 => eprintln!("[waiting, because {problem}]"),
            Some(_) => {}
        }
        looks.pause().await;
    }
}
