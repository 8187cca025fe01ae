//! `everturn search`

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;

use crate::{
    client::{Connection, Page},
    listing::cell,
    terminal,
};

#[derive(clap::Args)]
pub struct Search {
    /// A question, or some words
    query: String,
    /// Search this folder's files, in place of the conversations
    #[arg(long, conflicts_with_all = ["memory", "user", "tenant", "channel", "since", "until"])]
    folder: Option<String>,
    /// Search the memory of --user, in place of the conversations
    #[arg(long, requires = "user", conflicts_with = "channel")]
    memory: bool,
    /// Search only what is this user's
    #[arg(long)]
    user: Option<String>,
    /// Search only what is this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Search only the conversations of this channel, such as slack
    #[arg(long)]
    channel: Option<String>,
    /// Find only what was said from this date or time on, such as 2027-01-31
    #[arg(long)]
    since: Option<String>,
    /// Find only what was said before this date or time
    #[arg(long)]
    until: Option<String>,
    /// The most results [default: 10]
    #[arg(long)]
    limit: Option<usize>,
    #[command(flatten)]
    connection: Connection,
}

impl Search {
    pub async fn run(self, json: bool) -> Result<()> {
        let Self { query, folder, memory, user, tenant, channel, since, until, limit, connection } = self;
        let parameters = [
            ("query", Some(query)),
            ("folder", folder),
            ("memory", memory.then(|| true.to_string())),
            ("user", user),
            ("tenant", tenant),
            ("channel", channel),
            ("since", since),
            ("until", until),
            ("limit", limit.map(|limit| limit.to_string())),
        ];
        let client = connection.client()?;
        let found: Page<Value> =
            client.json(client.request(Method::GET, "search").query(&parameters)).await?;
        if json {
            return found.items.iter().try_for_each(terminal::json);
        }
        if found.items.is_empty() {
            eprintln!("Nothing was found.");
        }
        for (index, result) in found.items.iter().enumerate() {
            terminal::line(format!("{}{}", if index == 0 { "" } else { "\n" }, source(result)))?;
            // The indent keeps a passage from passing for another result.
            let lines = result["excerpt"].as_str().unwrap_or_default().lines();
            for line in lines.filter(|line| !line.trim().is_empty()) {
                terminal::line(format!("    {}", terminal::harmless(line)))?;
            }
        }
        Ok(())
    }
}

/// Says where a result stands.
fn source(result: &Value) -> String {
    let labels = [
        ("path", ""),
        ("heading", ""),
        ("page", "page "),
        ("conversation", ""),
        ("channel", "in "),
        ("turn", "turn "),
        ("role", ""),
        ("time", ""),
    ];
    let given = labels.into_iter().filter(|(field, _)| !result[*field].is_null());
    Vec::from_iter(given.map(|(field, label)| format!("{label}{}", cell(&result[field])))).join(", ")
}
