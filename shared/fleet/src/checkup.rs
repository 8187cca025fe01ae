//! Gathers the facts that `everturn doctor` judges.

use std::collections::BTreeSet;

use everturn_journal::{Journal, LogHealth, Loss, Result, Streams};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    DomainReport, LEASE, Mode,
    records::{Heartbeat, worker_key},
    report,
};

/// With a loss or a refused feed, the logs and the domains are left out, since they may not be readable.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkup {
    pub broker_version: String,
    pub is_clustered: bool,
    #[serde(default)]
    pub losses: Vec<Loss>,
    /// This says why the broker refuses another feed, for each log of which it does.
    #[serde(default)]
    pub refused_feeds: Vec<String>,
    pub logs: Vec<LogHealth>,
    pub domains: Vec<DomainHealth>,
    /// This is how long ago the last whole backup began, if there has been one.
    pub backup_age_seconds: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DomainHealth {
    pub name: String,
    pub has_run: bool,
    /// This counts the active workers that were seen to renew their heartbeat.
    pub workers: usize,
    pub has_work: bool,
    /// This count stops at a hundred.
    pub stopped_streams: usize,
}

/// Reports on the broker and on each domain. A domain that has never run has no record, so `expected` names each
/// with the kind and the channel of the streams that need it.
pub async fn checkup(
    journal: &Journal,
    expected: &[(&str, &'static str, Option<&'static str>)],
) -> Result<Checkup> {
    let (server, losses) = (journal.server(), journal.look_for_losses().await?);
    let refused_feeds = if losses.is_empty() { journal.refusals_of_feeds().await } else { Vec::new() };
    let (broker_version, is_clustered) = (server.version, server.is_clustered);
    let found = Checkup { broker_version, is_clustered, losses, refused_feeds, ..Checkup::default() };
    if !found.losses.is_empty() || !found.refused_feeds.is_empty() {
        return Ok(found);
    }
    let logs = journal.log_health().await?;
    let (fleet, alive) = futures::join!(report(journal), alive(journal));
    let mut domains: Vec<_> = fleet?.domains.into_iter().map(|domain| health(domain, &alive)).collect();
    for (name, kind, channel) in expected {
        if domains.iter().all(|domain| domain.name != *name) {
            domains.push(DomainHealth { name: (*name).to_owned(), ..DomainHealth::default() });
        }
        // A domain may appear in `expected` more than once.
        if let Some(domain) = domains.iter_mut().find(|domain| domain.name == *name && !domain.has_run) {
            let streams = channel.map_or(Streams::Kind(kind), |channel| Streams::Under(kind, channel));
            domain.has_work |= journal.has_any(streams).await?;
        }
    }
    let last_backup = journal.backup_history().await?.last_at;
    let backup_age_seconds = last_backup.map(|at| journal.host().now().since(at).as_secs());
    Ok(Checkup { logs, domains, backup_age_seconds, ..found })
}

fn health(domain: DomainReport, alive: &BTreeSet<String>) -> DomainHealth {
    let is_alive = |id: &String| alive.contains(&worker_key(&domain.name, id));
    DomainHealth {
        has_run: true,
        workers: domain.workers.iter().filter(|it| it.mode == Mode::Active && is_alive(&it.id)).count(),
        has_work: domain.owed_count > 0 || domain.partitions.iter().any(|partition| partition.lag > 0),
        stopped_streams: domain.owed.iter().filter(|owed| owed.reason.is_some()).count(),
        name: domain.name,
    }
}

/// Returns the keys of the active workers that renew within a lease. When a domain's last worker is killed, nobody
/// is left to mark it dead, so its record alone proves nothing.
async fn alive(journal: &Journal) -> BTreeSet<String> {
    let mut watch = journal.bucket().watch(&[worker_key("*", "*")]);
    let (mut silent, mut alive) = (BTreeSet::new(), BTreeSet::new());
    while let Some(Some(entry)) = watch.next().await {
        if Heartbeat::read(&entry).is_some_and(|beat| beat.mode == Mode::Active) {
            silent.insert(entry.key);
        }
    }
    let listening = async {
        while !silent.is_empty()
            && let Some(news) = watch.next().await
        {
            alive.extend(news.and_then(|entry| silent.take(&entry.key)));
        }
    };
    let _some_stayed_silent = tokio::time::timeout(LEASE, listening).await;
    alive
}
