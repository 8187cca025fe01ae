//! Creating logs.

use everturn_base::retry::Backoff;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    NatsBroker,
    api::{self, Failure},
    unavailable,
};
use crate::{Error, Keeping, LogSpec, LogState, Result};

#[derive(Deserialize)]
pub(super) struct Info {
    config: Value,
    state: Usage,
    cluster: Option<Cluster>,
}

#[derive(Deserialize)]
struct Usage {
    bytes: u64,
    last_seq: u64,
}

#[derive(Deserialize)]
struct Cluster {
    leader: Option<String>,
    /// All but the leader.
    #[serde(default)]
    replicas: Vec<Follower>,
}

#[derive(Deserialize)]
struct Follower {
    current: bool,
    #[serde(default)]
    offline: bool,
}

impl Info {
    pub(super) fn state(&self) -> Result<LogState> {
        if self.cluster.as_ref().is_some_and(|cluster| cluster.leader.is_none()) {
            return Err(unavailable("a log has no leader"));
        }
        let max_bytes = self.config["max_bytes"].as_u64().unwrap_or(u64::MAX);
        let followers = self.cluster.iter().flat_map(|cluster| &cluster.replicas);
        Ok(LogState {
            last_sequence: self.state.last_seq,
            bytes: self.state.bytes,
            max_bytes,
            replicas: self.config["num_replicas"].as_u64().unwrap_or(1) as usize,
            current_replicas: 1 + followers.filter(|follower| follower.current && !follower.offline).count(),
        })
    }
}

impl NatsBroker {
    pub(super) async fn info(&self, log: &str) -> std::result::Result<Info, Failure> {
        self.api(&format!("STREAM.INFO.{log}"), json!({})).await
    }

    pub(super) async fn ensure_log(&self, log: &LogSpec, resize: bool) -> Result<()> {
        let change = match self.info(&log.name).await {
            Ok(mut info) if resize && info.state()?.max_bytes < log.max_bytes => {
                info.config["max_bytes"] = log.max_bytes.into();
                Some(("UPDATE", info.config))
            }
            Ok(_) => None,
            Err(Failure::Api { code: api::NO_STREAM, .. }) => Some(("CREATE", self.config(log))),
            Err(failure) => return Err(failure.into()),
        };
        if let Some((verb, config)) = change {
            match self.api::<IgnoredAny>(&format!("STREAM.{verb}.{}", log.name), config).await {
                Ok(_) | Err(Failure::Api { code: api::NAME_IN_USE, .. }) => {}
                Err(Failure::Api { code: api::NO_STORAGE | api::NO_MEMORY, .. }) => return Err(Error::Full),
                Err(failure) => return Err(failure.into()),
            }
        }
        let mut fleeting = self.fleeting.lock();
        if matches!(log.keeping, Keeping::Fleeting(_)) && fleeting.iter().all(|known| known.name != log.name)
        {
            fleeting.push(log.clone());
        }
        Ok(())
    }

    pub(super) async fn restore_fleeting_logs(self) {
        let mut disruptions = self.disruptions.subscribe();
        while disruptions.changed().await.is_ok() {
            let logs = self.fleeting.lock().clone();
            for log in logs {
                let mut retries = Backoff::BROKER.start();
                while self.ensure_log(&log, false).await.is_err() {
                    retries.pause().await;
                }
            }
        }
    }

    fn config(&self, log: &LogSpec) -> Value {
        let replicas =
            self.replicas.unwrap_or(if self.client.server_info().cluster.is_some() { 3 } else { 1 });
        let mut config = json!({
            "name": log.name,
            "subjects": log.subjects,
            "num_replicas": replicas,
            "max_bytes": log.max_bytes,
            "storage": "file",
            "discard": if matches!(log.keeping, Keeping::Durable | Keeping::Derived) { "new" } else { "old" },
            "allow_direct": true,
        });
        match log.keeping {
            Keeping::Fleeting(age) => {
                config["storage"] = "memory".into();
                config["max_age"] = json!(age.as_nanos());
            }
            // The server offers this for one replica only.
            Keeping::Derived | Keeping::Cache if replicas == 1 => config["persist_mode"] = "async".into(),
            Keeping::Durable | Keeping::Derived | Keeping::Cache => {}
        }
        if log.last_only {
            config["max_msgs_per_subject"] = 1.into();
            config["allow_msg_ttl"] = true.into();
        }
        if let Some((from, to)) = &log.republish {
            config["republish"] = json!({"src": format!("{from}>"), "dest": format!("{to}>")});
        }
        config
    }
}
