//! `everturn apply`

mod file;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use everturn_contracts::{DEFAULT, agent::Agent};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use crate::{
    client::{Connection, segment},
    terminal,
};

#[derive(clap::Args)]
pub struct Apply {
    file: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete the agents that the file does not declare
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Declared {
    name: String,
    revision: u64,
    #[serde(flatten)]
    agent: Agent,
}

impl Apply {
    pub async fn run(self, json: bool) -> Result<()> {
        let place = self.file.display();
        let text = std::fs::read_to_string(&self.file).with_context(|| format!("cannot read {place}"))?;
        let wanted = match file::parse(&text, |name| std::env::var(name).ok()) {
            Ok(agents) => agents,
            Err(mistakes) => {
                let lines: Vec<_> = mistakes.iter().map(|mistake| format!("{place}:{mistake}")).collect();
                bail!("nothing was applied, because of these mistakes:\n{}", lines.join("\n"))
            }
        };
        ensure!(
            !self.prune || !wanted.is_empty(),
            "{place} declares nothing, so --prune would delete every agent"
        );
        let client = self.connection.client()?;
        let mut existing = BTreeMap::new();
        let note = |declared: Declared| {
            existing.extend((declared.revision > 0).then_some((declared.name, declared.agent)));
            Ok(())
        };
        client.each("agents", None, usize::MAX, note).await?;

        let report = |name: &str, action: &str| match json {
            true => terminal::json(
                &json!({"kind": "agent", "name": name, "action": action, "dry_run": self.dry_run}),
            ),
            false => terminal::line(format!(
                "agent {name}: {action}{}",
                if self.dry_run { " (dry run)" } else { "" }
            )),
        };
        for (name, agent) in &wanted {
            let action = match existing.remove(name) {
                Some(current) if current == *agent => "unchanged",
                Some(_) => "updated",
                None => "created",
            };
            if action != "unchanged" && !self.dry_run {
                let request = client.request(Method::PUT, &format!("agents/{}", segment(name)?)).json(agent);
                client.send(request).await.with_context(|| format!("the agent {name} was not applied"))?;
            }
            report(name, action)?;
        }
        for name in existing.keys().filter(|_| self.prune) {
            if !self.dry_run {
                client.send(client.request(Method::DELETE, &format!("agents/{}", segment(name)?))).await?;
            }
            report(name, if name == DEFAULT { "reset" } else { "deleted" })?;
        }
        Ok(())
    }
}
