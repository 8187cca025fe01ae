//! Reports on the whole fleet as its records show it, for operators.

use std::collections::BTreeMap;

use everturn_base::{KeyRevision, Sequence, StreamId, Timestamp};
use everturn_journal::{Journal, Result, Selection, escape};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::{
    Cursors, Due, Load, Mode, Waiting,
    activation::Activation,
    due::parse_key,
    records::{decode, worker_key},
    view::View,
};

/// Lag is counted up to this many commits a partition.
const LAG_COUNTED: usize = 1000;
const OWED_SHOWN: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
pub struct FleetReport {
    pub domains: Vec<DomainReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DomainReport {
    pub name: String,
    pub workers: Vec<WorkerReport>,
    pub partitions: Vec<PartitionReport>,
    /// How many streams have a `due` entry.
    pub owed_count: usize,
    /// This lists the first hundred of them. Stopped streams come first, and then those that are due soonest.
    pub owed: Vec<OwedReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerReport {
    pub id: String,
    pub mode: Mode,
    pub host: String,
    pub build: String,
    #[serde(flatten)]
    pub load: Load,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionReport {
    pub partition: u32,
    pub owner: Option<String>,
    /// It should have another owner, and soon will.
    pub is_moving: bool,
    pub epoch: KeyRevision,
    /// This counts the commits that the slowest processor's saved cursor has not passed.
    pub lag: usize,
    /// This counts the streams that an earlier owner is finishing.
    pub lingering: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OwedReport {
    pub project: String,
    pub path: String,
    pub processor: String,
    pub waiting_for: Waiting,
    /// When it is looked at again, unless that is at once or never.
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
}

impl OwedReport {
    fn of(stream: &StreamId, processor: &str, due: Due) -> Self {
        Self {
            project: stream.project().to_owned(),
            path: stream.path(),
            processor: processor.to_owned(),
            waiting_for: due.waiting,
            until: Some(due.at).filter(|at| ![Timestamp::default(), Timestamp::NEVER].contains(at)),
            reason: due.stopped.map(|stopped| stopped.reason),
        }
    }
}

/// Returns a project's streams that a processor has stopped on, by their entries' keys.
pub async fn stopped(journal: &Journal, project: &str) -> BTreeMap<String, OwedReport> {
    let mut watch = journal.bucket().watch(&[format!("due.*.*.*.*.*.{}.*", escape(project))]);
    let mut stopped = BTreeMap::new();
    while let Some(Some(entry)) = watch.next().await {
        stopped.remove(&entry.key);
        if let Some((_, processor, stream)) = parse_key(journal.layout(), &entry.key)
            && let Some(due) = decode(&entry).filter(|due: &Due| due.stopped.is_some())
        {
            stopped.insert(entry.key.clone(), OwedReport::of(&stream, processor, due));
        }
    }
    stopped
}

/// Returns how many of a domain's workers have a heartbeat. One that died in the last seconds still counts.
pub async fn count_workers(journal: &Journal, domain: &str) -> usize {
    let (mut watch, mut view) = (journal.bucket().watch(&[worker_key(domain, "*")]), View::default());
    while let Some(Some(entry)) = watch.next().await {
        view.apply(&entry);
    }
    view.workers.keys().filter(|id| view.heartbeat(id).is_some_and(|beat| beat.mode != Mode::Dead)).count()
}

#[derive(Default)]
struct Records {
    view: View,
    /// What each processor has most recently been activated for.
    selections: BTreeMap<String, Selection>,
    owed: BTreeMap<String, OwedReport>,
}

pub async fn report(journal: &Journal) -> Result<FleetReport> {
    let mut domains = BTreeMap::<String, Records>::new();
    let mut watch = journal.bucket().watch(&[">".to_owned()]);
    while let Some(Some(entry)) = watch.next().await {
        let [kind, domain, name, ..] = entry.key.split('.').collect::<Vec<_>>()[..] else { continue };
        // The bucket has other keys too, whose second part is no domain's name.
        if !["worker", "partition", "due", "activation"].contains(&kind) {
            continue;
        }
        let records = domains.entry(domain.to_owned()).or_default();
        if kind == "activation" {
            let latest = decode(&entry).map(|activation: Activation| (name.to_owned(), activation.selection));
            records.selections.extend(latest);
        } else if let Some((_, processor, stream)) = parse_key(journal.layout(), &entry.key) {
            records.owed.remove(&entry.key);
            let due = decode(&entry).filter(|due: &Due| due.waiting != Waiting::Kept);
            records.owed.extend(due.map(|due| (entry.key.clone(), OwedReport::of(&stream, processor, due))));
        } else {
            records.view.apply(&entry);
        }
    }
    let mut reports = Vec::new();
    for (name, records) in domains {
        reports.push(domain_report(journal, name, records).await?);
    }
    Ok(FleetReport { domains: reports })
}

async fn domain_report(journal: &Journal, name: String, records: Records) -> Result<DomainReport> {
    let rightful = records.view.rightful_owners(journal.layout().partitions);
    let partitions = futures::stream::iter(0..journal.layout().partitions);
    let report = |partition| partition_report(journal, &records, partition, rightful[partition as usize]);
    let partitions = partitions.map(report).buffered(16);
    let partitions = partitions.try_collect().await?;
    let Records { view, owed, .. } = records;
    let worker = |id: &String| {
        let beat = view.heartbeat(id).filter(|beat| beat.mode != Mode::Dead)?.clone();
        Some(WorkerReport {
            id: id.clone(),
            mode: beat.mode,
            host: beat.host,
            build: beat.build,
            load: beat.load,
        })
    };
    let workers = view.workers.keys().filter_map(worker).collect();
    let mut owed: Vec<_> = owed.into_values().collect();
    let owed_count = owed.len();
    owed.sort_by_key(|owed| (owed.reason.is_none(), owed.until));
    owed.truncate(OWED_SHOWN);
    Ok(DomainReport { name, workers, partitions, owed_count, owed })
}

async fn partition_report(
    journal: &Journal,
    records: &Records,
    partition: u32,
    rightful: Option<&str>,
) -> Result<PartitionReport> {
    let (revision, record) = records.view.partitions.get(&partition).cloned().unwrap_or_default();
    let beat = record.owner.as_ref().and_then(|owner| records.view.heartbeat(owner)?.cursors.get(&partition));
    let mut lag = 0;
    for (processor, selection) in &records.selections {
        let sequences = |cursors: &Cursors| cursors.of(processor).into_iter().map(|(_, sequence)| sequence);
        // The record may also hold the cursors of interests that no running build has.
        let cursor = beat.and_then(|own| sequences(own).min()).or(sequences(&record.cursors).max());
        lag = lag.max(
            journal.count_after(partition, selection, cursor.unwrap_or(Sequence::ZERO), LAG_COUNTED).await?,
        );
    }
    let owner = record.owner.filter(|owner| !records.view.is_dead(owner));
    Ok(PartitionReport {
        partition,
        is_moving: owner.as_deref() != rightful,
        owner,
        epoch: record.epoch.unwrap_or(revision),
        lag,
        lingering: record.finishing.len(),
    })
}
