//! `everturn apply`

mod file;
mod included;
mod sections;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use everturn_contracts::{DEFAULT, model::Api, tool::possible_servers};
use everturn_descriptor::built_in;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use self::{file::Declared, sections::Section};
use crate::{
    client::{Client, Connection, Problem, segment},
    terminal,
};

/// How long a file with mistakes waits for the gateway to say which kinds of resource it has.
const SECTIONS_TIME: Duration = Duration::from_secs(10);
/// The fields of an agent or a tool that name other things, about which the gateway may warn.
const REFERENCES: [&str; 4] = ["tools", "capabilities", "knowledge", "skills"];

#[derive(clap::Args)]
pub struct Apply {
    file: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete what the file does not declare, except secrets, devices, retention, Rust functions and agents' own schedules
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    connection: Connection,
}

/// Returns one agent's declaration from a file. The file is either one for `apply`, or holds only that agent's fields.
pub fn agent_in(path: &std::path::Path, name: &str) -> Result<Value> {
    let place = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {place}"))?;
    let text = everturn_base::text::decode(&bytes, "").map_err(|cause| anyhow::anyhow!("{place} {cause}"))?;
    let table = text.parse::<toml::Table>().with_context(|| format!("{place} is not TOML"))?;
    // The rest of the file is left out, so that its secrets need not be set.
    let agent = match table.get("agents") {
        Some(agents) => agents.get(name).with_context(|| format!("{place} has no [agents.{name}]"))?.clone(),
        None => table.into(),
    };
    let alone = toml::to_string(&BTreeMap::from([("agents", BTreeMap::from([(name, agent)]))]))?;
    match file::parse(&alone, &Section::linked(), &included::directory_of(path), |name| {
        std::env::var(name).ok()
    }) {
        Ok(mut declared) => declared
            .remove("agents")
            .and_then(|mut agents| agents.remove(name))
            .context("the file declares no agent"),
        Err(mistakes) => bail!(
            "{}",
            Vec::from_iter(mistakes.iter().map(|mistake| format!("{place}: {}", mistake.message))).join("\n")
        ),
    }
}

impl Apply {
    pub async fn run(self, json: bool) -> Result<()> {
        let (sections, mut wanted) = self.read().await?;
        let (client, mut left_over) = (self.connection.client()?, Vec::new());
        self.check_providers(&client, &wanted).await?;
        if self.dry_run {
            warn_of_undeclared_tools(&wanted);
        }
        let mut to_check = Vec::new();
        for section in &sections {
            let (mut existing, bodies) = (existing(&client, section).await?, wanted.remove(&section.name));
            for (name, body) in bodies.unwrap_or_default() {
                let action = match existing.remove(&name).map(|shown| section.declaration_of(shown)) {
                    Some(Some(current)) if current == body => "unchanged",
                    Some(Some(_)) => "updated",
                    Some(None) => "set",
                    None => "created",
                };
                let mut may_warn = matches!(section.name.as_str(), "agents" | "tools")
                    && (body["kind"] == "mcp" || REFERENCES.iter().any(|field| body.get(field).is_some()));
                if action != "unchanged" && !self.dry_run {
                    let request = client.request(Method::PUT, &path(section, &name)?).json(&body);
                    let answer = client
                        .send(request)
                        .await
                        .with_context(|| format!("{} was not applied", label(section, &name)))?;
                    may_warn =
                        may_warn && (self.prune || answer.json::<Value>().await?.get("warnings").is_some());
                }
                self.report(section, &name, action, json)?;
                if may_warn && !self.dry_run {
                    to_check.push((section, name, body));
                }
            }
            let pruned = existing.into_iter().filter(|(_, item)| self.prune && section.may_prune(item));
            left_over.extend(pruned.map(|(name, _)| (section, name)));
        }
        for (section, name) in left_over.into_iter().rev() {
            if !self.dry_run {
                client.send(client.request(Method::DELETE, &path(section, &name)?)).await?;
            }
            let is_built_in = (section.name.as_str(), name.as_str()) == ("agents", DEFAULT);
            self.report(section, &name, if is_built_in { "reset" } else { "deleted" }, json)?;
        }
        // A warning may be about something that the file declared later, so only now is it final.
        for (section, name, body) in to_check {
            print_warnings(&client, section, &name, &body).await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<(Vec<Section>, Declared)> {
        let place = self.file.display();
        let text = std::fs::read_to_string(&self.file).with_context(|| format!("cannot read {place}"))?;
        let directory = included::directory_of(&self.file);
        let parse =
            |sections: &[Section]| file::parse(&text, sections, &directory, |name| std::env::var(name).ok());
        let mut sections = Section::linked();
        let mut parsed = parse(&sections);
        // What looks like a mistake may be a kind of resource that only the gateway knows. Real mistakes are reported
        // even if the gateway cannot be reached.
        if parsed.is_err()
            && let Ok(Ok(of_gateway)) = tokio::time::timeout(SECTIONS_TIME, self.gateway_sections()).await
        {
            parsed = parse(&of_gateway);
            sections = of_gateway;
        }
        let wanted = match parsed {
            Ok(declared) => declared,
            Err(mistakes) => {
                let lines: Vec<_> = mistakes.iter().map(|mistake| format!("{place}:{mistake}")).collect();
                bail!("nothing was applied, because of these mistakes:\n{}", lines.join("\n"))
            }
        };
        let is_empty = wanted.values().all(BTreeMap::is_empty);
        ensure!(!self.prune || !is_empty, "{place} declares nothing, so --prune would delete everything");
        Ok((sections, wanted))
    }

    async fn gateway_sections(&self) -> Result<Vec<Section>> {
        let mut kinds = Vec::new();
        let keep = |kind| {
            kinds.push(kind);
            Ok(())
        };
        self.connection.client()?.each("resources", None, usize::MAX, keep).await?;
        Ok(Section::of_gateway(kinds))
    }

    /// Checks that each agent's providers exist. The gateway would refuse such an agent too, but only after half of the
    /// file had been applied.
    async fn check_providers(&self, client: &Client, wanted: &Declared) -> Result<()> {
        let is_in_file =
            |name: &str| wanted.get("providers").is_some_and(|declared| declared.contains_key(name));
        for (agent, body) in wanted.get("agents").into_iter().flatten() {
            let models = body["fallback_models"].as_array().into_iter().flatten().chain([&body["model"]]);
            for (provider, _) in models.filter_map(|model| model.as_str()?.split_once('/')) {
                if Api::named(provider).is_some() || is_in_file(provider) {
                    continue;
                }
                let is_stored = match client
                    .send(client.request(Method::GET, &format!("providers/{}", segment(provider)?)))
                    .await
                {
                    Err(error) if is_not_found(&error) => false,
                    answer => answer.map(|_| true)?,
                };
                let (agent, lack) = (
                    terminal::harmless(agent),
                    if is_stored { "--prune would delete" } else { "is not declared" },
                );
                ensure!(
                    is_stored && !self.prune,
                    "nothing was applied, because the agent {agent} names the provider {provider}, which {lack}"
                );
            }
        }
        Ok(())
    }

    fn report(&self, section: &Section, name: &str, action: &str, json: bool) -> Result<()> {
        if json {
            terminal::json(
                &json!({"kind": section.noun, "name": name, "action": action, "dry_run": self.dry_run}),
            )
        } else {
            terminal::line(format!(
                "{}: {action}{}",
                label(section, name),
                if self.dry_run { " (dry run)" } else { "" }
            ))
        }
    }
}

/// Prints a definition's warnings. It puts the same definition again, which stores nothing but makes the gateway check
/// it.
async fn print_warnings(client: &Client, section: &Section, name: &str, body: &Value) -> Result<()> {
    let answer: Value = client.json(client.request(Method::PUT, &path(section, name)?).json(body)).await?;
    for warning in answer["warnings"].as_array().into_iter().flatten() {
        let message = warning["message"].as_str().unwrap_or_default();
        eprintln!("warning: {}", terminal::one_line(&format!("{}: {message}", label(section, name))));
    }
    Ok(())
}

/// Looks for misspelt names of tools in the file, because a dry run gets no warnings from the gateway.
fn warn_of_undeclared_tools(wanted: &Declared) {
    for (agent, body) in wanted.get("agents").into_iter().flatten() {
        for tool in body["tools"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let is_built_in = built_in::tool(tool).is_some() || built_in::members(tool).next().is_some();
            let is_declared = |name| wanted.get("tools").is_some_and(|tools| tools.contains_key(name));
            if !is_built_in && !is_declared(tool) && !possible_servers(tool).any(is_declared) {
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
        let name = item["name"].as_str().filter(|_| section.is_named).unwrap_or_default().to_owned();
        items.extend((item["revision"] != 0).then_some((name, item)));
        Ok(())
    };
    if section.is_named {
        client.each(&section.name, None, usize::MAX, note).await?;
    } else {
        match client.json(client.request(Method::GET, &section.name)).await {
            Err(error) if is_not_found(&error) => {}
            item => note(item?)?,
        }
    }
    Ok(items)
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|it: &Problem| it.status == StatusCode::NOT_FOUND)
}

fn path(section: &Section, name: &str) -> Result<String> {
    Ok(if name.is_empty() { section.name.clone() } else { format!("{}/{}", section.name, segment(name)?) })
}

fn label(section: &Section, name: &str) -> String {
    format!("{} {name}", section.noun).trim_end().to_owned()
}
