//! `everturn projects`

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    access::{Within, delete},
    client::{Client, is_missing, segment},
    listing::{self, Column, cell},
    terminal,
};

#[derive(clap::Subcommand)]
pub enum Projects {
    /// Create one, unless it exists; other commands reach it with --project
    Create { name: String },
    /// List them
    List,
    /// Show a project's limits, or change some of them and keep the rest
    Limits {
        name: String,
        /// Such as storage_mib=500 or models=openai/*,gemini/*; with no value, a limit goes back to its default
        #[arg(value_name = "LIMIT=VALUE", value_parser = parse_limit)]
        changes: Vec<(String, Value)>,
    },
    /// Let a project start no new work; nothing of it is lost
    Suspend { name: String },
    /// Lift a project's suspension
    Resume { name: String },
    /// Delete one with all that it holds
    Delete { name: String },
}

/// Parses one change. The gateway checks the name and the value.
fn parse_limit(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("write it as LIMIT=VALUE, such as storage_mib=500")?;
    let value = match serde_json::from_str(value) {
        Ok(json) => json,
        Err(_) if value.is_empty() && name == "suspended" => false.into(),
        Err(_) if value.is_empty() => Value::Null,
        Err(_) if name == "models" => value.split(',').map(str::trim).collect(),
        Err(_) => return Err(format!("{name} takes a plain number, or true or false")),
    };
    Ok((name.to_owned(), value))
}

impl Within<Projects> {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Projects::Create { name } => create(&client, &name, json).await,
            Projects::List => {
                let status = |it: &Value| {
                    if it["limits"]["suspended"] == true { "suspended" } else { "active" }.to_owned()
                };
                let columns: [Column; 2] = [("NAME", |it| cell(&it["name"])), ("STATUS", status)];
                listing::print(&client, "/projects", usize::MAX, columns, json).await
            }
            Projects::Limits { name, changes } => {
                if !changes.is_empty() {
                    client.send(changing(&client, &name, changes).await?).await?;
                }
                show_limits(&client, &name, json).await
            }
            Projects::Suspend { name } => suspend(&client, &name, true, json).await,
            Projects::Resume { name } => suspend(&client, &name, false, json).await,
            Projects::Delete { name } => delete(&client, "/projects", &name, json).await,
        }
    }
}

fn path(name: &str) -> Result<String> {
    Ok(format!("/projects/{}", segment(name)?))
}

/// Creates a project. One that exists is left alone, because declaring it again would drop its title.
async fn create(client: &Client, name: &str, json: bool) -> Result<()> {
    let path = path(name)?;
    match listing::confirm(client, client.request(Method::GET, &path), "it exists already", json).await {
        Err(error) if is_missing(&error) => {
            listing::confirm(client, client.request(Method::PUT, &path).json(&json!({})), "created", json)
                .await
        }
        shown => shown,
    }
}

async fn suspend(client: &Client, name: &str, is_suspended: bool, json: bool) -> Result<()> {
    let request = changing(client, name, vec![("suspended".to_owned(), is_suspended.into())]).await?;
    listing::confirm(client, request, if is_suspended { "suspended" } else { "resumed" }, json).await
}

/// Returns the request that declares the project as it is now, but for these limits.
async fn changing(
    client: &Client,
    name: &str,
    changes: Vec<(String, Value)>,
) -> Result<reqwest::RequestBuilder> {
    let path = path(name)?;
    let mut project: serde_json::Map<String, Value> = client.json(client.request(Method::GET, &path)).await?;
    let mut limits = project.get("limits").and_then(Value::as_object).cloned().unwrap_or_default();
    limits.extend(changes);
    project.insert("limits".to_owned(), limits.into());
    Ok(client.request(Method::PUT, &path).json(&project))
}

async fn show_limits(client: &Client, name: &str, json: bool) -> Result<()> {
    let limits: Value = client.json(client.request(Method::GET, &format!("{}/limits", path(name)?))).await?;
    if json {
        return terminal::json(&limits);
    }
    let mut rows = vec![["LIMIT".to_owned(), "VALUE".to_owned()]];
    rows.extend(
        limits.as_object().into_iter().flatten().map(|(name, value)| [terminal::one_line(name), cell(value)]),
    );
    terminal::table(&rows)
}
