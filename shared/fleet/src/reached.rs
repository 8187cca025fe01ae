//! Reads how far the workers have got, which shows how long each shard must be.

use everturn_base::Sequence;
use everturn_broker::Bucket;
use everturn_journal::Result;
use futures::future::BoxFuture;

use crate::records::{Heartbeat, Partition, decode, partition_key, worker_key};

/// Returns the highest cursor of each partition in each record. It opens no feed, since the broker may refuse one.
pub fn read_cursors(bucket: Bucket) -> BoxFuture<'static, Result<Vec<(u32, Sequence)>>> {
    Box::pin(async move {
        let mut reached = Vec::new();
        for entry in bucket.glance(&worker_key("*", "*")).await? {
            let cursors = Heartbeat::read(&entry).unwrap_or_default().cursors;
            reached.extend(cursors.into_iter().map(|(partition, cursors)| (partition, cursors.highest())));
        }
        for entry in bucket.glance(&partition_key("*", "*")).await? {
            let partition = entry.key.rsplit('.').next().and_then(|number| number.parse::<u32>().ok());
            reached.extend(partition.zip(decode::<Partition>(&entry).map(|record| record.cursors.highest())));
        }
        Ok(reached)
    })
}
