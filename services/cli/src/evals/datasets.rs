//! `everturn datasets`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use everturn_contracts::limits;
use everturn_evals_contract::lines;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, Connection, segment},
    listing::{self, Column, cell},
    terminal,
};

#[derive(clap::Args)]
pub struct Datasets {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the datasets; this is the default
    List,
    /// List a dataset's cases
    Cases { dataset: String },
    /// Make a case of a turn that has ended
    Add(Box<Add>),
    /// Add the cases of a JSON Lines file
    Import { dataset: String, file: PathBuf },
    /// Delete a dataset, or one of its cases
    Delete {
        dataset: String,
        /// Delete only the case with this id
        #[arg(long)]
        case: Option<u64>,
    },
}

#[derive(clap::Args)]
struct Add {
    dataset: String,
    /// The conversation that has the turn
    #[arg(long)]
    conversation: String,
    /// That conversation's channel, such as slack
    #[arg(long)]
    channel: Option<String>,
    /// The turn's id
    #[arg(long)]
    turn: String,
    /// A name for the case
    #[arg(long)]
    name: Option<String>,
    /// A text that the reply must have; repeat it for more
    #[arg(long)]
    contains: Vec<String>,
    /// A tool that must be called; repeat it for more
    #[arg(long)]
    calls: Vec<String>,
    /// What a good reply is like, for a model to judge
    #[arg(long)]
    rubric: Option<String>,
}

const DATASETS: [Column; 3] = [
    ("DATASET", |it| cell(&it["name"])),
    ("CASES", |it| cell(&it["cases"])),
    ("CHANGED", |it| cell(&it["changed_at"])),
];
const CASES: [Column; 3] =
    [("CASE", |it| cell(&it["id"])), ("INPUT", super::report::label), ("EXPECT", |it| cell(&it["expect"]))];

fn path(dataset: &str) -> Result<String> {
    Ok(format!("datasets/{}", segment(dataset)?))
}

impl Datasets {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match self.command.unwrap_or(Command::List) {
            Command::List => listing::print(&client, "datasets", usize::MAX, DATASETS, json).await,
            Command::Cases { dataset } => {
                listing::print(&client, &format!("{}/cases", path(&dataset)?), usize::MAX, CASES, json).await
            }
            Command::Add(add) => add.run(&client, json).await,
            Command::Import { dataset, file } => {
                let imported = import(&client, &dataset, &file).await?;
                if json {
                    terminal::json(&imported)
                } else {
                    terminal::line(format!("The dataset has {} cases.", imported["cases"]))
                }
            }
            Command::Delete { dataset, case } => {
                let path = format!(
                    "{}{}",
                    path(&dataset)?,
                    case.map(|case| format!("/cases/{case}")).unwrap_or_default()
                );
                listing::confirm(&client, client.request(Method::DELETE, &path), "Deleted.", json).await
            }
        }
    }
}

impl Add {
    async fn run(self, client: &Client, json: bool) -> Result<()> {
        let given = |texts: Vec<String>| Some(texts).filter(|texts| !texts.is_empty());
        let expect =
            json!({"contains": given(self.contains), "calls": given(self.calls), "rubric": self.rubric});
        let wanted = json!({"conversation": self.conversation, "channel": self.channel, "turn": self.turn, "name": self.name, "expect": expect});
        let case: Value = client
            .json(client.request(Method::POST, &format!("{}/cases", path(&self.dataset)?)).json(&wanted))
            .await?;
        if json {
            terminal::json(&case)
        } else {
            terminal::line(format!("Added as case {}.", cell(&case["id"])))
        }
    }
}

/// Checks the whole file before it sends any of it, because a large one takes several requests.
async fn import(client: &Client, dataset: &str, file: &Path) -> Result<Value> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let cases = lines::parse(&bytes)
        .map_err(|invalid| anyhow!("nothing was added: {}: {invalid}", file.display()))?;
    let mut parts = vec![String::new()];
    for case in &cases {
        let line = serde_json::to_string(case)? + "\n";
        match parts.last_mut().filter(|part| part.len() + line.len() <= limits::REQUEST_BYTES) {
            Some(part) => part.push_str(&line),
            None => parts.push(line),
        }
    }
    let (path, mut imported) = (format!("{}/import", path(dataset)?), Value::Null);
    for part in parts {
        imported = client.json(client.request(Method::POST, &path).body(part)).await?;
    }
    Ok(imported)
}
