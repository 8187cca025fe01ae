//! Removes deleted documents from OpenSearch's disks.
//!
//! A deleted document stays in the translog until a flush, and in its segment until that is merged. A merge keeps it
//! too, until every *retention lease* of its shard has moved past the deletion. OpenSearch moves those each 30 seconds.

use std::time::Duration;

use anyhow::{Context, Result};
use everturn_sdk::http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::OpenSearch;

const POLL: Duration = Duration::from_secs(1);
/// This outlasts the lease of a replica that is down.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// One copy of a shard, as OpenSearch reports it.
#[derive(Deserialize)]
struct ShardCopy {
    #[serde(skip)]
    shard: String,
    seq_no: Operations,
    retention_leases: Leases,
    merges: Merges,
}

#[derive(Deserialize)]
struct Operations {
    max_seq_no: i64,
}

#[derive(Deserialize)]
struct Leases {
    leases: Vec<Lease>,
}

#[derive(Deserialize)]
struct Lease {
    /// Everything that an operation from this one on has deleted is kept.
    retaining_seq_no: i64,
}

#[derive(Deserialize)]
struct Merges {
    current: u64,
}

impl ShardCopy {
    /// Returns whether no lease keeps what another copy had deleted when it was looked at.
    fn has_released(&self, earlier: &Self) -> bool {
        let mut leases = self.retention_leases.leases.iter();
        self.shard != earlier.shard || leases.all(|lease| lease.retaining_seq_no > earlier.seq_no.max_seq_no)
    }
}

impl OpenSearch {
    /// Waits until a merge would drop all that has been deleted so far.
    pub(super) async fn await_release(&self) -> Result<()> {
        let before = self.copies().await?;
        let is_released = |copy: &ShardCopy| before.iter().all(|earlier| copy.has_released(earlier));
        self.await_copies(is_released).await.context("OpenSearch still keeps deleted documents for a replica")
    }

    pub(super) async fn expunge(&self) -> Result<()> {
        // A merge also keeps whatever was deleted after the last flush.
        self.flush().await?;
        // A merge that began earlier would carry the documents into its new segment.
        self.await_merges().await?;
        self.server.work(&self.path("_forcemerge?only_expunge_deletes=true"), Value::Null).await?;
        // That has passed over the segments which another merge was rewriting.
        self.await_merges().await?;
        // The old files go once neither searches nor the last flush use them.
        self.refresh().await?;
        self.flush().await?;
        // All of the above passes over a shard that is down, which a search does not.
        self.search(json!({"size": 0})).await.map(drop)
    }

    async fn flush(&self) -> Result<()> {
        self.server.work(&self.path("_flush?force=true"), Value::Null).await.map(drop)
    }

    async fn await_merges(&self) -> Result<()> {
        self.await_copies(|copy| copy.merges.current == 0).await.context("OpenSearch is still merging")
    }

    async fn await_copies(&self, condition: impl Fn(&ShardCopy) -> bool + Send + Sync) -> Result<()> {
        let waiting = async {
            while !self.copies().await?.iter().all(&condition) {
                sleep(POLL).await;
            }
            anyhow::Ok(())
        };
        timeout(PATIENCE, waiting).await?
    }

    async fn copies(&self) -> Result<Vec<ShardCopy>> {
        let answer =
            self.server.ask(Method::GET, &self.path("_stats/merge?level=shards"), Value::Null).await?;
        let index = answer["indices"].as_object().and_then(|indexes| indexes.values().next());
        let shards = index.and_then(|index| index["shards"].as_object()).context("the index has no shard")?;
        let mut all = Vec::new();
        for (shard, copies) in shards {
            let copies =
                Vec::<ShardCopy>::deserialize(copies).context("a shard's statistics cannot be read")?;
            all.extend(copies.into_iter().map(|copy| ShardCopy { shard: shard.clone(), ..copy }));
        }
        Ok(all)
    }
}
