//! Refuses an account whose limits would let the services start, and then keep them from working.

use std::collections::BTreeMap;

use everturn_base::limits::MIB;
use serde::Deserialize;
use serde_json::json;

use super::NatsBroker;
use crate::{Error, Keeping, LogSpec, Result};

/// This is the server's default. The largest commit is half of it, and its leader sends it in base64.
const LEAST_PAYLOAD_BYTES: usize = MIB;
/// The limit holds for each log. A worker has a feed or two of each, and those that it replaces last a few seconds more.
const LEAST_CONSUMERS: u64 = 256;

#[derive(Deserialize)]
struct Account {
    limits: Limits,
    /// An account may have other limits for each number of replicas, under names such as `R3`.
    #[serde(default)]
    tiers: BTreeMap<String, Tier>,
}

#[derive(Deserialize)]
struct Tier {
    limits: Limits,
}

/// A number below one means that there is no limit.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    max_memory: i64,
    max_storage: i64,
    max_streams: i64,
    max_consumers: i64,
    memory_max_stream_bytes: i64,
    storage_max_stream_bytes: i64,
}

impl NatsBroker {
    pub(super) async fn check_account(&self, logs: &[LogSpec], are_new: bool) -> Result<()> {
        let account: Account = self.api("INFO", json!({})).await?;
        // The server names an account's own `max_payload` only after the login, so this is read after a round trip.
        let payload_bytes = i64::try_from(self.client.server_info().max_payload).unwrap_or(i64::MAX);
        let replicas = self.replicas_of_new_logs();
        let (limits, copies) = match account.tiers.get(&format!("R{replicas}")) {
            Some(tier) => (&tier.limits, 1),
            None => (&account.limits, replicas as u64),
        };
        let mut needs = vec![
            ("max_payload", payload_bytes, LEAST_PAYLOAD_BYTES as u64),
            ("max_consumers", limits.max_consumers, LEAST_CONSUMERS),
            ("max_streams", limits.max_streams, logs.len() as u64),
        ];
        // A feed has one replica, so it counts in that tier.
        needs.extend(
            account
                .tiers
                .get("R1")
                .map(|tier| ("max_consumers of the tier R1", tier.limits.max_consumers, LEAST_CONSUMERS)),
        );
        if are_new {
            let sizes = |is_in_memory: bool| {
                let logs = logs
                    .iter()
                    .filter(move |log| matches!(log.keeping, Keeping::Fleeting(_)) == is_in_memory);
                logs.map(|log| log.max_bytes)
            };
            needs.extend([
                ("max_file", limits.max_storage, sizes(false).sum::<u64>() * copies),
                ("max_mem", limits.max_memory, sizes(true).sum::<u64>() * copies),
                ("disk_max_stream_bytes", limits.storage_max_stream_bytes, sizes(false).max().unwrap_or(0)),
                ("mem_max_stream_bytes", limits.memory_max_stream_bytes, sizes(true).max().unwrap_or(0)),
            ]);
        }
        let unmet =
            needs.into_iter().filter(|(_, limit, needed)| *limit > 0 && limit.unsigned_abs() < *needed);
        let unmet = Vec::from_iter(unmet.map(|(setting, limit, needed)| {
            format!("its {setting} is {limit}, and must be at least {needed}")
        }));
        if unmet.is_empty() { Ok(()) } else { Err(Error::Refused(unmet.join("; "))) }
    }
}
