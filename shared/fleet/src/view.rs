//! One worker's picture of its domain's records. It may be stale, so every write is by revision.

use std::collections::BTreeMap;

use everturn_broker::Entry;
use tokio::time::Instant;

use crate::records::{Heartbeat, Mode, Partition, decode};

#[derive(Default)]
pub(crate) struct View {
    pub workers: BTreeMap<String, Peer>,
    pub partitions: BTreeMap<u32, (u64, Partition)>,
}

pub(crate) struct Peer {
    pub revision: u64,
    pub seen_at: Instant,
    pub presence: Presence,
}

pub(crate) enum Presence {
    Beating(Heartbeat),
    Deleted,
    /// A record names it, but no heartbeat has been seen. Only a write can prove that there is none.
    Unseen,
}

impl View {
    pub fn apply(&mut self, entry: &Entry) {
        match entry.key.split('.').collect::<Vec<_>>()[..] {
            ["worker", _, id] => {
                let known = self.workers.get(id).map(|peer| peer.revision);
                // Revision 0 is a look-up that found nothing, not even a marker.
                if known.is_some_and(|known| entry.revision > 0 && entry.revision <= known) {
                    return;
                }
                let absent = if entry.revision == 0 { Presence::Unseen } else { Presence::Deleted };
                let presence = decode(entry).map_or(absent, Presence::Beating);
                self.workers.insert(
                    id.to_owned(),
                    Peer { revision: entry.revision, seen_at: Instant::now(), presence },
                );
            }
            ["partition", _, partition] => {
                let Ok(partition) = partition.parse() else { return };
                if self.partitions.get(&partition).is_some_and(|(known, _)| entry.revision <= *known) {
                    return;
                }
                let record: Partition = decode(entry).unwrap_or_default();
                for worker in record.owner.iter().chain(record.lingering.values()) {
                    let unseen = || Peer { revision: 0, seen_at: Instant::now(), presence: Presence::Unseen };
                    self.workers.entry(worker.clone()).or_insert_with(unseen);
                }
                self.partitions.insert(partition, (entry.revision, record));
            }
            _ => {}
        }
    }

    pub fn heartbeat(&self, worker: &str) -> Option<&Heartbeat> {
        match &self.workers.get(worker)?.presence {
            Presence::Beating(heartbeat) => Some(heartbeat),
            Presence::Deleted | Presence::Unseen => None,
        }
    }

    pub fn is_dead(&self, worker: &str) -> bool {
        self.workers.get(worker).is_some_and(|peer| match &peer.presence {
            Presence::Beating(heartbeat) => heartbeat.mode == Mode::Dead,
            Presence::Deleted => true,
            Presence::Unseen => false,
        })
    }

    pub fn is_named(&self, worker: &str) -> bool {
        let names = |record: &Partition| {
            record.owner.iter().chain(record.lingering.values()).any(|named| named == worker)
        };
        self.partitions.values().any(|(_, record)| names(record))
    }

    /// Rendezvous hashing: when a worker comes or goes, only the partitions that it wins move.
    pub fn rightful_owner(&self, partition: u32) -> Option<&str> {
        let is_active =
            |id: &&String| self.heartbeat(id).is_some_and(|heartbeat| heartbeat.mode == Mode::Active);
        self.workers.keys().filter(is_active).max_by_key(|id| score(id, partition)).map(String::as_str)
    }
}

/// Workers of different builds must agree on this, so it is no library's hash.
fn score(worker: &str, partition: u32) -> u64 {
    let mix = |value: u64| {
        let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        value ^ (value >> 31)
    };
    mix(mix(u64::from_str_radix(worker, 16).unwrap_or(0)) ^ u64::from(partition))
}
