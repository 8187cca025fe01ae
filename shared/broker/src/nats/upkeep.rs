//! Implements [`Upkeep`] on JetStream.

use std::time::Duration;

use futures::{StreamExt, future::ready, stream::BoxStream};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    NatsBroker,
    api::{self, Failure},
    unavailable,
};
use crate::{Broker, EVERYTHING, LogSpec, LogState, Result, Upkeep};

/// No log holds this subject.
const NOTHING: &str = "everturn-nothing";
/// Others see a request to purge before the server has carried it out.
const PURGE_TIME: Duration = Duration::from_secs(1);

#[async_trait::async_trait]
impl Upkeep for NatsBroker {
    async fn find(&self, log: &str) -> Result<Option<LogState>> {
        self.existing_info(log).await?.map(|info| info.state()).transpose()
    }

    async fn reach_quorum(&self, log: &str) -> Result<()> {
        // A purge is answered only once it has gone through Raft, whatever it matches.
        self.purge(log, NOTHING, None).await
    }

    async fn upheavals(&self, logs: &[String]) -> Result<BoxStream<'static, ()>> {
        self.require_connection()?;
        let mut disruptions = self.disruptions.subscribe();
        let disrupted = async_stream::stream! {
            while disruptions.changed().await.is_ok() {
                yield ();
            }
        };
        let deletions = self.broadcasts("$JS.EVENT.ADVISORY.STREAM.DELETED.>".to_owned()).await?;
        let mut all = vec![disrupted.boxed(), deletions.map(drop).boxed()];
        for log in logs {
            // The server announces no purge, but a subscriber is sent a copy of the request.
            let requests = self.broadcasts(format!("$JS.API.STREAM.PURGE.{log}")).await?;
            let of_everything = requests.filter(|request| {
                let request: Value = serde_json::from_slice(request).unwrap_or_default();
                ready(matches!(request["filter"].as_str(), None | Some("" | EVERYTHING)))
            });
            all.push(of_everything.then(|_| tokio::time::sleep(PURGE_TIME)).boxed());
        }
        Ok(futures::stream::select_all(all).boxed())
    }

    async fn check_limits(&self, logs: &[LogSpec], are_new: bool) -> Result<()> {
        self.check_account(logs, are_new).await
    }

    async fn refusal_of_feed(&self, log: &str) -> Option<String> {
        let name = format!("probe-{:x}", u64::from_be_bytes(self.host.random()));
        let config = json!({"name": name, "deliver_policy": "new", "ack_policy": "none", "mem_storage": true, "num_replicas": 1});
        let request = json!({"stream_name": log, "config": config});
        match self.api::<IgnoredAny>(&format!("CONSUMER.CREATE.{log}.{name}"), request).await {
            Ok(_) => {
                let deletion = format!("CONSUMER.DELETE.{log}.{name}");
                let _lapses_by_itself = self.api::<IgnoredAny>(&deletion, json!({})).await;
                None
            }
            Err(failure @ Failure::Api { code: api::TOO_MANY_CONSUMERS, .. }) => {
                Some(crate::Error::from(failure).to_string())
            }
            Err(_) => None,
        }
    }

    async fn delete(&self, log: &str) -> Result<()> {
        match self.api::<IgnoredAny>(&format!("STREAM.DELETE.{log}"), json!({})).await {
            Ok(_) | Err(Failure::Api { code: api::NO_STREAM, .. }) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn rewrite(&self, log: &str) -> Result<()> {
        self.copy_aside(log).await?;
        self.copy_back(log).await
    }

    async fn finish_rewrite(&self, log: &str) -> Result<()> {
        self.copy_back(log).await
    }
}

impl NatsBroker {
    /// Returns what the server says of a log, or `None` if there is no such log.
    pub(super) async fn existing_info(&self, log: &str) -> Result<Option<super::logs::Info>> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            streams: Option<Vec<String>>,
        }
        match self.info(log).await {
            Err(Failure::Api { code: api::NO_STREAM, .. }) => {}
            found => return Ok(Some(found?)),
        }
        // A server that has not yet opened its replica says the same, so the cluster's own list decides.
        let mut offset = 0;
        loop {
            let page: Page = self.api("STREAM.NAMES", json!({"offset": offset})).await?;
            let names = page.streams.unwrap_or_default();
            if names.iter().any(|name| name == log) {
                return Err(unavailable(format!("{log} has no leader")));
            }
            offset += names.len();
            if names.is_empty() || offset >= page.total {
                return Ok(None);
            }
        }
    }
}
