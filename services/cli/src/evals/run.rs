//! `everturn eval`

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use everturn_base::Host;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{junit, report};
use crate::{
    apply,
    client::{Client, Connection, segment},
    listing::{cell, items},
    terminal,
};

const POLL: Duration = Duration::from_millis(200);
/// After this long with no news, the command says that it is still waiting.
const QUIET: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Eval {
    dataset: String,
    /// The agent to try
    #[arg(long, default_value = everturn_contracts::DEFAULT)]
    agent: String,
    /// Store the agent in this TOML file as a draft, and try that
    #[arg(long, conflicts_with = "revision")]
    file: Option<PathBuf>,
    /// The revision or the draft to try [default: the revision in force]
    #[arg(long)]
    revision: Option<u64>,
    /// Do not try the revision in force beside it
    #[arg(long)]
    no_baseline: bool,
    /// How often to try each case [default: 1]
    #[arg(long)]
    repeats: Option<u32>,
    /// How many trials run at once [default: 8]
    #[arg(long)]
    concurrency: Option<u32>,
    /// The agent whose model judges rubrics [default: the one that is tried]
    #[arg(long)]
    judge: Option<String>,
    /// The result of any call to a tool that is not on record; repeat it for more
    #[arg(long, value_name = "TOOL=RESULT", value_parser = stub)]
    stub: Vec<(String, String)>,
    /// Make the calls that are not on record, if their tool is marked read_only
    #[arg(long)]
    run_read_only: bool,
    /// Stop once the run has cost this many US dollars [default: 10]
    #[arg(long)]
    max_cost_usd: Option<f64>,
    /// Stop once the run has used this many tokens [default: 10000000]
    #[arg(long)]
    max_tokens: Option<u64>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

fn stub(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(tool, result)| (tool.to_owned(), result.to_owned())).ok_or("write TOOL=RESULT")
}

impl Eval {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let path = format!("evaluations/{}", cell(&self.start(&client).await?["id"]));
        let run = tokio::select! {
            run = follow(&client, &path) => run?,
            _ = tokio::signal::ctrl_c() => {
                client.send(client.request(Method::POST, &format!("{path}/cancel"))).await?;
                bail!("the run was cancelled");
            }
        };
        let mut results = Vec::new();
        let keep = |result: Value| {
            results.push(result);
            Ok(())
        };
        client.each(&format!("{path}/results"), None, usize::MAX, keep).await?;
        if let Some(file) = &self.junit {
            std::fs::write(file, junit::document(&run, &results))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        if json {
            let mut whole = run.clone();
            whole["results"] = results.into();
            terminal::json(&whole)?;
        } else {
            report::print(&run, &results)?;
        }
        let (failed, tried) = (&run["candidate"]["failed_cases"], &run["candidate"]["cases"]);
        match run["status"].as_str() {
            Some("over_budget") => bail!("the run stopped at its cap; raise --max-cost-usd or --max-tokens"),
            Some("cancelled") => bail!("the run was cancelled"),
            _ if *failed != 0 => bail!("{failed} of {tried} cases failed"),
            _ if *tried == 0 => bail!("no case was tried, because all have been removed"),
            _ if self.file.is_some() && !json => terminal::line(format!(
                "\nTo put the draft in force: everturn promote {} {}",
                cell(&run["agent"]),
                run["candidate"]["revision"]
            )),
            _ => Ok(()),
        }
    }

    async fn start(&self, client: &Client) -> Result<Value> {
        let mut revision = self.revision;
        if let Some(file) = &self.file {
            let request = client.request(Method::POST, &format!("agents/{}/drafts", segment(&self.agent)?));
            let draft: Value = client.json(request.json(&apply::agent_in(file, &self.agent)?)).await?;
            for warning in items(&draft["warnings"]) {
                eprintln!("warning: {}", cell(&warning["message"]));
            }
            revision = draft["revision"].as_u64();
        }
        let wanted = json!({
            "dataset": self.dataset,
            "agent": self.agent,
            "revision": revision,
            "baseline": !self.no_baseline,
            "repeats": self.repeats,
            "concurrency": self.concurrency,
            "judge": self.judge,
            "stubs": BTreeMap::from_iter(self.stub.iter().cloned()),
            "run_read_only": self.run_read_only,
            "max_cost_usd": self.max_cost_usd,
            "max_tokens": self.max_tokens,
        });
        // The first request is sent once, so that a gateway which is not there is reported at once.
        client.send(client.request(Method::GET, &format!("datasets/{}", segment(&self.dataset)?))).await?;
        let key = hex::encode(Host::system().random::<16>());
        let request =
            || client.request(Method::POST, "evaluations").header("Idempotency-Key", &key).json(&wanted);
        Ok(client.persist(request).await?.json().await?)
    }
}

/// Shows a run's progress, and returns the run once it has ended.
async fn follow(client: &Client, path: &str) -> Result<Value> {
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:30} {pos} of {len} trials {elapsed:.dim}")?);
    let mut told_at = Instant::now();
    loop {
        let run: Value = client.persist(|| client.request(Method::GET, path)).await?.json().await?;
        if run["status"] != "running" {
            bar.finish_and_clear();
            return Ok(run);
        }
        let [ended, all] = ["ended_trials", "trials"].map(|count| run[count].as_u64().unwrap_or_default());
        bar.set_length(all);
        bar.set_position(ended);
        if told_at.elapsed() > QUIET && (bar.is_hidden() || ended == 0) {
            let hint = if ended == 0 {
                "; if none does, check with `everturn doctor` that the domain evals runs"
            } else {
                ""
            };
            bar.suspend(|| eprintln!("{ended} of {all} trials have ended{hint}"));
            told_at = Instant::now();
        }
        tokio::time::sleep(POLL).await;
    }
}
