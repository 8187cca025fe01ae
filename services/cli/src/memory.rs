//! `everturn memory`

use std::io::read_to_string;

use anyhow::{Context, Result};
use everturn_agent_contract::memory::NOTES;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{Connection, segment},
    listing::{self, cell},
    terminal,
};

const NOTHING: &str = "Nothing is remembered of this user. A user who has a tenant needs --tenant.";

#[derive(clap::Args)]
pub struct Memory {
    #[command(subcommand)]
    action: Action,
    /// The user whose memory is meant
    #[arg(long, global = true)]
    user: Option<String>,
    /// That user's tenant, if they have one
    #[arg(long, global = true)]
    tenant: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List each line, with the turn that wrote it
    Show,
    /// Replace a text in one file, or the whole file with standard input
    Edit {
        /// The text to replace. Without it, standard input replaces the file
        #[arg(requires = "new")]
        old: Option<String>,
        /// What takes its place; an empty text deletes it
        new: Option<String>,
        #[arg(long, default_value = NOTES)]
        file: String,
    },
    /// Delete all of the user's memory, or one file
    Delete {
        #[arg(long)]
        file: Option<String>,
    },
}

impl Memory {
    pub async fn run(self, json: bool) -> Result<()> {
        let whole = format!("users/{}/memory", segment(self.user.as_ref().context("give --user")?)?);
        let client = self.connection.client()?;
        let request = |method: Method, file: Option<&str>| {
            let path = match file {
                Some(file) => format!("{whole}/files/{}", segment(file)?),
                None => whole.clone(),
            };
            anyhow::Ok(client.request(method, &path).query(&[("tenant", &self.tenant)]))
        };
        let (request, done) = match &self.action {
            Action::Show => return print(&client.json(request(Method::GET, None)?).await?, json),
            Action::Edit { old: Some(old), new, file } => {
                (request(Method::PATCH, Some(file))?.json(&json!({"old": old, "new": new})), "edited")
            }
            Action::Edit { old: None, file, .. } => {
                let text = read_to_string(std::io::stdin()).context("cannot read standard input")?;
                (request(Method::PUT, Some(file))?.json(&json!({"text": text})), "replaced")
            }
            Action::Delete { file } => {
                let memory: Value = client.json(request(Method::GET, None)?).await?;
                let is_empty = listing::items(&memory["files"]).next().is_none();
                (request(Method::DELETE, file.as_deref())?, if is_empty { NOTHING } else { "deleted" })
            }
        };
        listing::confirm(&client, request, done, json).await
    }
}

fn print(memory: &Value, json: bool) -> Result<()> {
    if json {
        return terminal::json(memory);
    }
    let mut rows = vec![["FILE", "WRITTEN", "BY", "FROM", "TEXT"].map(str::to_owned)];
    for file in listing::items(&memory["files"]) {
        for line in listing::items(&file["lines"]) {
            let sources = Vec::from_iter(listing::items(&line["sources"]).map(source)).join(", ");
            let (written, by) = (cell(&line["written_at"]), cell(&line["by"]));
            rows.push([cell(&file["path"]), written, by, sources, cell(&line["text"])]);
        }
    }
    if rows.len() > 1 { terminal::table(&rows) } else { terminal::line(NOTHING) }
}

fn source(source: &Value) -> String {
    let channel = source["channel"].as_str().map(|channel| format!("{channel}/")).unwrap_or_default();
    format!("{channel}{} turn {}", cell(&source["conversation"]), cell(&source["turn"]))
}
