//! `everturn doctor`

mod backup;
mod connections;
mod installation;
mod model;
mod recovery;
mod sync;
mod tools;
mod user_workers;

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use everturn_agent::provider::ProviderSettings;
use everturn_contracts::model::ModelName;
use everturn_descriptor::Descriptor;
use everturn_fleet::checkup;
use everturn_journal::Journal;
use everturn_secrets::Keyring;
use futures::future::maybe_done;
use reqwest::{Method, Url};
use serde::Serialize;

use crate::{fleet::Source, terminal};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Doctor {
    /// Each broker's monitoring address, comma-separated: only there can its sync setting be read
    #[arg(long, env = "EVERTURN_NATS_MONITOR_URL", value_delimiter = ',', hide_env_values = true)]
    monitor_url: Vec<Url>,
    /// The model whose provider to try, from this machine and with its variables
    #[arg(long, env = "EVERTURN_MODEL")]
    model: Option<ModelName>,
    #[command(flatten)]
    providers: ProviderSettings,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    keyring: Keyring,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// It could not be checked from here.
    Unknown,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    status: Status,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<String>,
}

impl Finding {
    fn ok(check: &str, detail: impl Into<String>) -> Self {
        Self { check: check.to_owned(), status: Status::Ok, detail: detail.into(), action: None }
    }

    /// Makes a finding for a check that did not pass. Every such finding says what to do about it.
    fn new(check: &str, status: Status, detail: impl Into<String>, action: impl Into<String>) -> Self {
        Self { status, action: Some(action.into()), ..Self::ok(check, detail) }
    }
}

impl Doctor {
    pub async fn run(self, json: bool) -> Result<()> {
        let (mut findings, sync, model) = tokio::join!(
            self.examine_all_that_is_stored(),
            sync::examine(&self.monitor_url),
            model::examine(self.model.as_ref(), &self.providers),
        );
        findings.extend(sync?.into_iter().chain([model]));
        if json {
            findings.iter().try_for_each(terminal::json)?;
        } else {
            print(&findings)?;
        }
        let failed = findings.iter().filter(|finding| finding.status == Status::Failed).count();
        ensure!(failed == 0, "checks that failed: {failed}");
        Ok(())
    }

    async fn examine_all_that_is_stored(&self) -> Vec<Finding> {
        let mut rest = pin!(maybe_done(async {
            tokio::join!(
                recovery::examine(&self.source, &self.keyring),
                tools::examine(&self.source),
                user_workers::examine(&self.source),
                connections::examine(&self.source),
            )
        }));
        let mut installation = pin!(self.examine_installation());
        let mut findings = tokio::select! {
            findings = &mut installation => findings,
            () = &mut rest => installation.await,
        };
        // Without a sound broker the rest cannot be read either, and one finding says so already.
        let is_fundamental =
            |finding: &&Finding| ["broker", installation::DATA].contains(&finding.check.as_str());
        if findings.iter().filter(is_fundamental).all(|finding| finding.status == Status::Ok) {
            rest.as_mut().await;
            if let Some((recovery, tools, user_workers, connections)) = rest.take_output() {
                findings.extend(recovery.into_iter().chain(tools).chain(user_workers).chain(connections));
            }
        }
        findings
    }

    async fn examine_installation(&self) -> Vec<Finding> {
        let direct = async |journal: &Journal| Ok(checkup(journal, &Descriptor::needs()).await?);
        let asked = tokio::time::timeout(PATIENCE, self.source.ask(Method::GET, "checkup", direct)).await;
        match asked.context("no answer came").flatten() {
            Ok(checkup) => installation::judge(&checkup),
            Err(error) => vec![Finding::new(
                "broker",
                Status::Failed,
                format!("{error:#}"),
                "check the address, the credentials, and that most brokers are up; with only EVERTURN_NATS_URL set, doctor asks the broker itself",
            )],
        }
    }
}

fn print(findings: &[Finding]) -> Result<()> {
    let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or(0);
    for Finding { check, status, detail, action } in findings {
        let status = match status {
            Status::Ok => "ok",
            Status::Unknown => "unknown",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        terminal::line(format!("{status:7}  {check:width$}  {detail}"))?;
        if let Some(action) = action {
            terminal::line(format!("{:7}  {:width$}  -> {action}", "", ""))?;
        }
    }
    Ok(())
}
