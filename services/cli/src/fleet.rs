//! `everturn fleet` and `everturn verify`

use anyhow::{Context, Result, ensure};
use everturn_base::Host;
use everturn_fleet::{DomainReport, FleetReport};
use everturn_journal::{Journal, Verification};
use everturn_service::BrokerSettings;
use everturn_workers_contract::survey::{self, Surveys};
use reqwest::Method;
use serde::{Serialize, de::DeserializeOwned};

use crate::{client::Connection, terminal};

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

/// With a broker's address and no way into a gateway, these commands ask the broker itself.
#[derive(clap::Args)]
pub struct Source {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    broker: BrokerSettings,
}

impl Source {
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        direct: impl AsyncFnOnce(&Journal) -> Result<T>,
    ) -> Result<T> {
        // A domain's container knows the gateway's address, but has no token for it.
        let has_gateway = self.connection.url.is_some() && self.connection.token.is_some();
        if self.broker.nats_url.is_some() && !has_gateway && self.connection.data_dir.is_none() {
            return direct(&self.broker.open_existing(&Host::system()).await?).await;
        }
        let client = self.connection.client()?;
        client.json(client.root(method, route)).await
    }

    pub async fn fleet(self, json: bool) -> Result<()> {
        let direct = async |journal: &Journal| {
            let report = tokio::time::timeout(PATIENCE, everturn_fleet::report(journal));
            Ok(report.await.context("the broker did not answer")??)
        };
        let (report, user_workers): (FleetReport, _) =
            tokio::try_join!(self.ask(Method::GET, "fleet", direct), self.user_workers())?;
        if json {
            return terminal::json(
                &serde_json::json!({"domains": report.domains, "user_workers": user_workers}),
            );
        }
        if report.domains.is_empty() {
            return terminal::line("No domain has ever run here.");
        }
        report.domains.iter().try_for_each(print_domain)?;
        print_user_workers(&user_workers)
    }

    pub async fn user_workers(&self) -> Result<Surveys> {
        let direct = async |journal: &Journal| {
            let surveys = tokio::time::timeout(PATIENCE, survey::of_installation(journal));
            surveys.await.context("the broker did not answer")
        };
        self.ask(Method::GET, "fleet/workers", direct).await
    }

    pub async fn verify(self, json: bool) -> Result<()> {
        let report: Verification =
            self.ask(Method::POST, "verify", async |journal| Ok(journal.verify().await?)).await?;
        if json {
            terminal::json(&report)?;
        } else if !report.losses.is_empty() {
            report.losses.iter().try_for_each(|loss| terminal::line(loss.to_string()))?;
        } else {
            let Verification {
                streams,
                commits,
                events,
                settled_obligations: settled,
                open_obligations: open,
                ..
            } = report;
            terminal::line(format!(
                "{streams} streams, {commits} commits, {events} events; obligations: {settled} settled, {open} open"
            ))?;
            for flaw in &report.flaws {
                terminal::line(format!("{} at offset {}: {}", flaw.stream, flaw.offset, flaw.problem))?;
            }
            if report.flaws.is_empty() {
                terminal::line("No flaw found.")?;
            }
        }
        ensure!(report.flaw_count == 0, "flaws in the journal: {}", report.flaw_count);
        Ok(())
    }
}

fn print_domain(domain: &DomainReport) -> Result<()> {
    let owned_by = |owner: Option<&String>| {
        domain.partitions.iter().filter(|it| it.owner.as_ref() == owner).collect::<Vec<_>>()
    };
    let (unowned, lag) =
        (owned_by(None).len(), domain.partitions.iter().map(|partition| partition.lag).sum::<usize>());
    terminal::line(format!(
        "{}: {} partitions, {unowned} with no owner; lag {lag}\n",
        domain.name,
        domain.partitions.len()
    ))?;
    let mut rows = vec![
        ["WORKER", "MODE", "HOST", "BUILD", "PARTITIONS", "LAG", "STREAMS", "RUNNING", "QUEUED"]
            .map(str::to_owned),
    ];
    for worker in &domain.workers {
        let owned = owned_by(Some(&worker.id));
        let counts = [
            owned.len(),
            owned.iter().map(|it| it.lag).sum(),
            worker.load.streams,
            worker.load.running,
            worker.load.queued,
        ];
        let [partitions, lag, streams, running, queued] = counts.map(|count| count.to_string());
        rows.push([
            worker.id.clone(),
            name(&worker.mode),
            worker.host.clone(),
            worker.build.clone(),
            partitions,
            lag,
            streams,
            running,
            queued,
        ]);
    }
    terminal::table(&rows)?;
    if domain.owed_count > 0 {
        terminal::line(format!("\nStreams that wait: {}", domain.owed_count))?;
        let mut rows = vec![["STREAM", "PROCESSOR", "WAITING FOR", "UNTIL", "REASON"].map(str::to_owned)];
        rows.extend(domain.owed.iter().map(|owed| {
            let until = owed.until.map(|time| time.to_string()).unwrap_or_default();
            let reason = owed.reason.as_deref().unwrap_or_default().replace('\n', " ");
            [
                format!("{}:{}", owed.project, owed.path),
                owed.processor.clone(),
                name(&owed.waiting_for),
                until,
                reason,
            ]
        }));
        terminal::table(&rows)?;
    }
    terminal::line("")
}

fn print_user_workers(surveys: &Surveys) -> Result<()> {
    let mut workers =
        vec![["PROJECT", "WORKER", "BUILD", "SDK", "SERVES", "RUNNING", "FREE"].map(str::to_owned)];
    let mut unclaimed = vec![["PROJECT", "KIND", "NAME", "WAITING", "UNSERVED", "SINCE"].map(str::to_owned)];
    for (project, survey) in &surveys.projects {
        workers.extend(survey.workers.iter().map(|worker| {
            let profile = &worker.profile;
            [
                project.clone(),
                profile.id.clone(),
                profile.build.clone(),
                profile.sdk.clone().unwrap_or_default(),
                Vec::from_iter(profile.agents.iter().chain(&profile.tools).map(String::as_str)).join(", "),
                worker.running.to_string(),
                if profile.draining { "draining".to_owned() } else { worker.slots.to_string() },
            ]
        }));
        unclaimed.extend(survey.unclaimed.iter().map(|work| {
            let (count, unserved) = (work.count.to_string(), work.unserved.to_string());
            [
                project.clone(),
                name(&work.kind),
                work.name.clone(),
                count,
                unserved,
                work.oldest_at.to_string(),
            ]
        }));
    }
    if workers.len() > 1 {
        terminal::line("Users' workers\n")?;
        terminal::table(&workers)?;
        terminal::line("")?;
    }
    if unclaimed.len() > 1 {
        terminal::line("Work that waits for a user's worker\n")?;
        terminal::table(&unclaimed)?;
    }
    Ok(())
}

/// Returns a variant's name as the JSON spells it.
fn name(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}
