//! When each processor was first deployed.

use everturn_broker::Error as BrokerError;
use everturn_journal::{Journal, Result, Streams};
use serde::{Deserialize, Serialize};

use crate::records::{decode, encode};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Activation {
    /// Each shard's last sequence at the time.
    pub heads: Vec<u64>,
    /// The streams that it processes, for measuring its lag.
    pub streams: String,
}

/// Records the activation unless there is one, and returns its shard heads.
pub async fn activate(
    journal: &Journal,
    domain: &str,
    processor: &str,
    streams: Streams,
) -> Result<Vec<u64>> {
    let (bucket, key) = (journal.bucket(), format!("activation.{domain}.{processor}"));
    loop {
        let entry = bucket.get(&key).await?;
        if let Some(Activation { heads, .. }) = decode(&entry) {
            return Ok(heads);
        }
        let heads = futures::future::try_join_all(
            (0..journal.layout().shards).map(|shard| journal.shard_head(shard)),
        );
        let activation = Activation { heads: heads.await?, streams: streams.filter() };
        match bucket.put(&key, encode(&activation), entry.revision).await {
            Ok(_) => return Ok(activation.heads),
            Err(BrokerError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
