//! Keeps unrelated programs out of a domain.
//!
//! Workers with one domain name share its partitions. If two unrelated programs used the same name, each would own
//! half of the streams and leave the other's work undone there.

use everturn_broker::KeyEntry;
use std::collections::BTreeSet;

use everturn_base::KeyRevision;
use everturn_broker::Error as BrokerError;
use everturn_journal::{Error, Journal, Result};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    LEASE, Mode, Profile,
    records::{Heartbeat, decode, encode, worker_key},
};

/// Records which program a domain's name belongs to.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Claim {
    is_built_in: bool,
    /// These are the processors of every build that has run under this claim.
    processors: BTreeSet<String>,
}

fn claim_key(domain: &str) -> String {
    format!("domain.{domain}")
}

/// Fails unless a worker may join its domain. It may if it shares a processor with the domain's earlier builds.
/// Otherwise it takes the name over, if that is not a built-in domain's and no worker is using it.
pub async fn admit(journal: &Journal, profile: &Profile) -> Result<()> {
    let (bucket, domain) = (journal.bucket(), &profile.domain);
    let own =
        Claim { is_built_in: profile.is_built_in, processors: profile.processors.keys().cloned().collect() };
    loop {
        let entry = bucket.get(&claim_key(domain)).await?;
        let claim = match decode::<Claim>(&entry) {
            None => own.clone(),
            Some(found) if found.is_built_in && !own.is_built_in => {
                return Err(Error::Misconfigured(format!(
                    "{domain} is the name of one of Everturn's own domains: give this domain another name"
                )));
            }
            Some(found)
                if found.is_built_in
                    || (!own.is_built_in && !found.processors.is_disjoint(&own.processors)) =>
            {
                let joined = Claim { processors: &found.processors | &own.processors, ..own.clone() };
                if joined == found {
                    return Ok(());
                }
                joined
            }
            Some(found) if live_worker(journal, domain).await.is_some() => {
                return Err(Error::Misconfigured(format!(
                    "another program is running as the domain {domain}, with the processors {}: stop it first, \
                     or give one of the two another name",
                    Vec::from_iter(found.processors).join(", ")
                )));
            }
            Some(_) => own.clone(),
        };
        match bucket.put(&entry.key, encode(&claim), entry.revision).await {
            Err(BrokerError::Conflict) => {}
            written => return Ok(written.map(drop)?),
        }
    }
}

/// Reserves the names of the built-in domains, so that no other program can take one whose domain is not deployed.
pub async fn reserve_domains(journal: &Journal, names: Vec<&str>) -> Result<()> {
    let (bucket, claim) = (journal.bucket(), Claim { is_built_in: true, ..Claim::default() });
    for name in names {
        let key = claim_key(name);
        if bucket.get(&key).await?.revision == KeyRevision::ABSENT {
            match bucket.put(&key, encode(&claim), KeyRevision::ABSENT).await {
                Ok(_) | Err(BrokerError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}

/// Returns the domain and the host of a worker that renews its heartbeat within a lease. `domain` may be `*`.
pub(crate) async fn live_worker(journal: &Journal, domain: &str) -> Option<String> {
    let mut watch = journal.bucket().watch(&[worker_key(domain, "*")]);
    let describe = |entry: KeyEntry| {
        let heartbeat = Heartbeat::read(&entry).filter(|beat| beat.mode != Mode::Dead)?;
        Some(format!("{} on {}", entry.key.split('.').nth(1)?, heartbeat.host))
    };
    let mut found = Vec::new();
    while let Some(Some(entry)) = watch.next().await {
        found.push(describe(entry));
    }
    // With no heartbeat at all, a first worker may be starting at this moment.
    if !found.is_empty() && found.iter().all(Option::is_none) {
        return None;
    }
    let mut renewals = watch.filter_map(|news| std::future::ready(news.and_then(describe)));
    tokio::time::timeout(LEASE, renewals.next()).await.ok()?
}
