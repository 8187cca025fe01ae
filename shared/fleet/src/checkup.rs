//! The facts that `everturn doctor` judges.

use std::collections::BTreeSet;

use everturn_journal::{Journal, LogHealth, Result, Streams};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    DomainReport, LEASE, Mode,
    records::{Heartbeat, decode, worker_key},
    report,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Checkup {
    pub broker_version: String,
    pub is_clustered: bool,
    pub logs: Vec<LogHealth>,
    pub domains: Vec<DomainHealth>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DomainHealth {
    pub name: String,
    pub has_run: bool,
    /// Active ones that were seen to renew their heartbeat.
    pub workers: usize,
    pub has_work: bool,
    /// Counted up to a hundred.
    pub stopped_streams: usize,
}

/// A domain that has never run has no record, so `expected` names each with the kind and the channel of the streams that need it.
pub async fn checkup(
    journal: &Journal,
    expected: &[(&str, &'static str, Option<&'static str>)],
) -> Result<Checkup> {
    let logs = journal.log_health().await?;
    let (fleet, alive) = futures::join!(report(journal), alive(journal));
    let mut domains: Vec<_> = fleet?.domains.into_iter().map(|domain| health(domain, &alive)).collect();
    for (name, kind, channel) in expected {
        if domains.iter().all(|domain| domain.name != *name) {
            domains.push(DomainHealth { name: (*name).to_owned(), ..DomainHealth::default() });
        }
        // It may be named more than once.
        if let Some(domain) = domains.iter_mut().find(|domain| domain.name == *name && !domain.has_run) {
            let streams = channel.map_or(Streams::Kind(kind), |channel| Streams::Under(kind, channel));
            domain.has_work |= journal.has_any(streams).await?;
        }
    }
    let server = journal.server();
    Ok(Checkup { broker_version: server.version, is_clustered: server.is_clustered, logs, domains })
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

/// The keys of the active workers that renew within a lease. When a domain's last worker is killed,
/// nobody is left to mark it dead, so its record alone proves nothing.
async fn alive(journal: &Journal) -> BTreeSet<String> {
    let mut watch = journal.bucket().watch(&[worker_key("*", "*")]);
    let (mut silent, mut alive) = (BTreeSet::new(), BTreeSet::new());
    while let Some(Some(entry)) = watch.next().await {
        if decode(&entry).is_some_and(|beat: Heartbeat| beat.mode == Mode::Active) {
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
