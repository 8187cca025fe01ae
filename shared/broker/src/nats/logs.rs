//! Creates logs, updates their settings, and reads their state.

use everturn_base::{Sequence, retry::Backoff};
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
    pub config: Value,
    state: Usage,
    cluster: Option<Cluster>,
}

#[derive(Deserialize)]
struct Usage {
    messages: u64,
    bytes: u64,
    last_seq: Sequence,
}

#[derive(Deserialize)]
struct Cluster {
    leader: Option<String>,
    /// The server leaves the leader out of this list.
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
            messages: self.state.messages,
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
            Ok(info) => {
                let mut config = info.config.clone();
                if resize && info.state()?.max_bytes < log.max_bytes {
                    config["max_bytes"] = log.max_bytes.into();
                }
                if config["subjects"] != json!(log.subjects) {
                    set_subjects(&mut config, log);
                }
                // The logs of storage format 1 were made without this.
                if log.keeping == Keeping::Durable {
                    config["allow_atomic"] = true.into();
                }
                (config != info.config).then_some(("UPDATE", config))
            }
            Err(Failure::Api { code: api::NO_STREAM, .. }) => {
                Some(("CREATE", self.config(log, self.replicas_of_new_logs())))
            }
            Err(failure) => return Err(failure.into()),
        };
        if let Some((verb, config)) = change {
            let call = format!("STREAM.{verb}.{}", log.name);
            let mut answer = self.api::<IgnoredAny>(&call, config).await;
            // A lone leaf node gives itself a cluster's name, so only this refusal shows that it is none.
            if self.replicas.is_none() && matches!(answer, Err(Failure::Api { code: api::NOT_CLUSTERED, .. }))
            {
                answer = self.api(&call, self.config(log, 1)).await;
            }
            match answer {
                Err(Failure::Api { code: api::NOT_CLUSTERED, .. }) => {
                    return Err(Error::Refused(
                        "it is not a cluster, so EVERTURN_REPLICAS must be 1".to_owned(),
                    ));
                }
                Err(Failure::Api { code: api::NO_PEERS, description, .. }) => {
                    let replicas = self.replicas_of_new_logs();
                    return Err(unavailable(format!(
                        "{description}, for {replicas} replicas (EVERTURN_REPLICAS)"
                    )));
                }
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

    pub(super) fn replicas_of_new_logs(&self) -> usize {
        self.replicas.unwrap_or(if self.client.server_info().cluster.is_some() { 3 } else { 1 })
    }

    fn config(&self, log: &LogSpec, replicas: usize) -> Value {
        let mut config = json!({
            "name": log.name,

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
            Keeping::Durable => config["allow_atomic"] = true.into(),
            Keeping::Derived | Keeping::Cache => {}
        }
        if log.last_only {
            config["max_msgs_per_subject"] = 1.into();
            config["allow_msg_ttl"] = true.into();
        }
        set_subjects(&mut config, log);
        config
    }
}

fn set_subjects(config: &mut Value, log: &LogSpec) {
    config["subjects"] = json!(log.subjects);
    for (setting, prefixes) in [("subject_transform", &log.rename), ("republish", &log.republish)] {
        if let Some((from, to)) = prefixes {
            config[setting] = json!({"src": format!("{from}>"), "dest": format!("{to}>")});
        }
    }
}
