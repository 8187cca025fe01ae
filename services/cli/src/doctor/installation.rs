//! Checks the broker, its logs and the domains.

use everturn_base::limits;
use everturn_fleet::{Checkup, DomainHealth};
use everturn_journal::LogHealth;

use super::{Finding, Status};

pub(super) const DATA: &str = "data";
const STORAGE_WARNING_PERCENT: u64 = 75;

pub(super) fn judge(checkup: &Checkup) -> Vec<Finding> {
    let lost = checkup.losses.iter().map(|loss| {
        let action =
            "restore a backup, or run `everturn accept-loss` and then restart every service; the runbook's \"Data is lost\" has the steps";
        Finding::new(DATA, Status::Failed, loss.to_string(), action)
    });
    let refused = checkup.refused_feeds.iter().map(|refusal| {
        Finding::new("broker", Status::Failed, refusal.clone(), "raise max_consumers, or run fewer workers")
    });
    let failures = Vec::from_iter(lost.chain(refused));
    if !failures.is_empty() {
        return failures;
    }
    let data = Finding::ok(DATA, "no log has lost any");
    // A server that is too old is refused when connecting, with its version.
    let broker = Finding::ok("broker", format!("nats-server {}", checkup.broker_version));
    let backup = super::backup::judge(checkup.backup_age_seconds);
    let logs = [replicas(checkup), storage(&checkup.logs), Some(backup)].into_iter().flatten();
    [broker, data].into_iter().chain(logs).chain(checkup.domains.iter().map(domain)).collect()
}

fn replicas(checkup: &Checkup) -> Option<Finding> {
    let weakest = checkup.logs.iter().min_by_key(|log| log.current_replicas)?;
    let LogHealth { name, replicas, current_replicas: current, .. } = weakest;
    let warning = |detail: String, action| Finding::new("replicas", Status::Warning, detail, action);
    Some(if current < replicas {
        warning(
            format!("{current} of {name}'s {replicas} replicas are up to date"),
            "bring the missing broker back before you stop another",
        )
    } else if *replicas >= 3 {
        Finding::ok("replicas", format!("{replicas} of each log, all up to date"))
    } else if checkup.is_clustered {
        warning(
            format!("{name} has {replicas} on a cluster, so it stops when one broker does"),
            "unless this is a lone leaf node, raise each of Everturn's streams to 3 with `nats stream edit --replicas 3`",
        )
    } else {
        warning(
            "one broker holds the only copy".to_owned(),
            "for production, run three brokers, and keep backups",
        )
    })
}

fn storage(logs: &[LogHealth]) -> Option<Finding> {
    let fullest = logs.iter().max_by(|one, other| one.used_ratio().total_cmp(&other.used_ratio()))?;
    let percent = (fullest.used_ratio() * 100.0).round() as u64;
    let mebibytes = fullest.max_bytes as f64 / f64::from(1 << 20);
    let detail = format!("the fullest log, {}, is at {percent}% of {mebibytes:.1} MiB", fullest.name);
    let action = "start any service with a larger EVERTURN_STORAGE_MIB, or remove old conversations";
    Some(if percent >= limits::STORAGE_PERCENT {
        Finding::new("storage", Status::Failed, format!("{detail}, and new work is refused"), action)
    } else if percent >= STORAGE_WARNING_PERCENT {
        Finding::new("storage", Status::Warning, detail, action)
    } else {
        Finding::ok("storage", detail)
    })
}

fn domain(health: &DomainHealth) -> Finding {
    let DomainHealth { name, has_run, workers, has_work, stopped_streams } = health;
    let check = &format!("domain {name}");
    let start = format!("start a worker of {name}, or activate one that stands by");
    match (workers, has_run, has_work) {
        (0, true, true) => Finding::new(check, Status::Failed, "it has work and no worker", start),
        (0, false, true) => Finding::new(check, Status::Failed, "it is needed, and has never run", start),
        (0, true, false) => Finding::new(check, Status::Warning, "it has no worker, and no work yet", start),
        (0, false, false) => Finding::ok(check, "it has never run, and nothing needs it yet"),
        _ if *stopped_streams > 0 => Finding::new(
            check,
            Status::Failed,
            format!("stopped streams: {stopped_streams}"),
            "`everturn fleet` lists them, each with its reason",
        ),
        _ => Finding::ok(check, format!("active workers: {workers}")),
    }
}
