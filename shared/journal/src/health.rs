//! Reports how the broker keeps the journal, for operators.

use everturn_base::Sequence;
use everturn_broker::{Keeping, Server};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::{Journal, Result, Streams, layout::ANY_AUDIENCE};

#[derive(Debug, Serialize, Deserialize)]
pub struct LogHealth {
    /// The name leaves out the namespace.
    pub name: String,
    pub bytes: u64,
    pub max_bytes: u64,
    pub replicas: usize,
    pub current_replicas: usize,
}

impl LogHealth {
    pub fn used_ratio(&self) -> f64 {
        self.bytes as f64 / self.max_bytes.max(1) as f64
    }
}

impl Journal {
    pub fn server(&self) -> Server {
        self.broker().server()
    }

    /// Returns the logs that refuse writes when they are full. A full cache just drops its oldest entries.
    pub async fn log_health(&self) -> Result<Vec<LogHealth>> {
        let logs = self.names().logs(self.layout(), 0).into_iter();
        let logs = logs.filter(|log| matches!(log.keeping, Keeping::Durable | Keeping::Derived));
        let buckets = [self.bucket(), self.secrets()].map(|bucket| bucket.log().to_owned());
        try_join_all(logs.map(|log| log.name).chain(buckets).map(|log| self.health_of(log))).await
    }

    async fn health_of(&self, log: String) -> Result<LogHealth> {
        let state = self.broker().state(&log).await?;
        let name = log.split_once(&format!("{}_", self.names().namespace)).map_or(&*log, |(_, name)| name);
        Ok(LogHealth {
            name: name.to_owned(),
            bytes: state.bytes,
            max_bytes: state.max_bytes,
            replicas: state.replicas,
            current_replicas: state.current_replicas,
        })
    }

    /// Returns whether any of these streams has been written to.
    pub async fn has_any(&self, streams: Streams) -> Result<bool> {
        let filter = self.names().commits(ANY_AUDIENCE, &format!("*.{}", streams.filter()));
        for shard in 0..self.layout().shards {
            if !self.broker().read(&self.names().shard(shard), &filter, Sequence::FIRST, 1).await?.is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
