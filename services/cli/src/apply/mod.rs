//! `everturn apply`

mod file;
mod sections;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use everturn_contracts::{DEFAULT, built_in};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use self::{
    file::Declared,
    sections::{SECTIONS, Section},
};
use crate::{
    client::{Client, Connection, Problem, segment},
    terminal,
};

#[derive(clap::Args)]
pub struct Apply {
    file: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete what the file does not declare, except secrets, devices, Rust functions and agents' own schedules
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Apply {
    pub async fn run(self, json: bool) -> Result<()> {
        let mut wanted = self.read()?;
        let (client, mut left_over) = (self.connection.client()?, Vec::new());
        for section in SECTIONS {
            let (mut existing, bodies) = (existing(&client, section).await?, wanted.remove(section.table));
            for (name, body) in bodies.unwrap_or_default() {
                let action = match existing.remove(&name).map(section.stored) {
                    Some(Some(current)) if current == body => "unchanged",
                    Some(Some(_)) => "updated",
                    Some(None) => "set",
                    None => "created",
                };
                if action != "unchanged" && !self.dry_run {
                    let request = client.request(Method::PUT, &path(section, &name)?).json(&body);
                    client
                        .send(request)
                        .await
                        .with_context(|| format!("{} was not applied", label(section, &name)))?;
                }
                self.report(section, &name, action, json)?;
            }
            let pruned = existing.into_iter().filter(|(_, item)| self.prune && (section.may_prune)(item));
            left_over.extend(pruned.map(|(name, _)| (section, name)));
        }
        for (section, name) in left_over.into_iter().rev() {
            if !self.dry_run {
                client.send(client.request(Method::DELETE, &path(section, &name)?)).await?;
            }
            let is_built_in = (section.table, name.as_str()) == ("agents", DEFAULT);
            self.report(section, &name, if is_built_in { "reset" } else { "deleted" }, json)?;
        }
        Ok(())
    }

    fn read(&self) -> Result<Declared> {
        let place = self.file.display();
        let text = std::fs::read_to_string(&self.file).with_context(|| format!("cannot read {place}"))?;
        let wanted = match file::parse(&text, |name| std::env::var(name).ok()) {
            Ok(declared) => declared,
            Err(mistakes) => {
                let lines: Vec<_> = mistakes.iter().map(|mistake| format!("{place}:{mistake}")).collect();
                bail!("nothing was applied, because of these mistakes:\n{}", lines.join("\n"))
            }
        };
        let is_empty = wanted.values().all(BTreeMap::is_empty);
        ensure!(!self.prune || !is_empty, "{place} declares nothing, so --prune would delete everything");
        warn_of_undeclared_tools(&wanted);
        Ok(wanted)
    }

    fn report(&self, section: &Section, name: &str, action: &str, json: bool) -> Result<()> {
        match json {
            true => terminal::json(
                &json!({"kind": section.noun, "name": name, "action": action, "dry_run": self.dry_run}),
            ),
            false => terminal::line(format!(
                "{}: {action}{}",
                label(section, name),
                if self.dry_run { " (dry run)" } else { "" }
            )),
        }
    }
}

/// A misspelt name would otherwise only leave the agent without its tool.
fn warn_of_undeclared_tools(wanted: &Declared) {
    for (agent, body) in wanted.get("agents").into_iter().flatten() {
        for tool in body["tools"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let is_built_in = built_in::tool(tool).is_some() || built_in::members(tool).next().is_some();
            if !is_built_in && !wanted.get("tools").is_some_and(|tools| tools.contains_key(tool)) {
                eprintln!(
                    "note: the agent {} names the tool {tool}, which this file does not declare",
                    terminal::harmless(agent)
                );
            }
        }
    }
}

async fn existing(client: &Client, section: &Section) -> Result<BTreeMap<String, Value>> {
    let mut items = BTreeMap::new();
    let mut note = |item: Value| {
        let name =
            item["name"].as_str().filter(|_| section.check_name.is_some()).unwrap_or_default().to_owned();
        items.extend((item["revision"] != 0).then_some((name, item)));
        Ok(())
    };
    match section.check_name {
        Some(_) => client.each(section.table, None, usize::MAX, note).await?,
        None => match client.json(client.request(Method::GET, section.table)).await {
            Err(error)
                if error.downcast_ref().is_some_and(|it: &Problem| it.status == StatusCode::NOT_FOUND) => {}
            item => note(item?)?,
        },
    }
    Ok(items)
}

fn path(section: &Section, name: &str) -> Result<String> {
    Ok(if name.is_empty() {
        section.table.to_owned()
    } else {
        format!("{}/{}", section.table, segment(name)?)
    })
}

fn label(section: &Section, name: &str) -> String {
    format!("{} {name}", section.noun).trim_end().to_owned()
}
