//! One worker's picture of its domain's records. It may be stale, so every write is by revision.

use std::collections::BTreeMap;

use everturn_broker::Entry;
use tokio::time::Instant;

use crate::{
    records::{Heartbeat, Mode, Partition, decode},
    spread::spread,
};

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

    /// By partition.
    pub fn rightful_owners(&self, partitions: u32) -> Vec<Option<&str>> {
        let is_active =
            |id: &&str| self.heartbeat(id).is_some_and(|heartbeat| heartbeat.mode == Mode::Active);
        let active = Vec::from_iter(self.workers.keys().map(String::as_str).filter(is_active));
        let owner = |partition| self.partitions.get(&partition)?.1.owner.as_deref();
        spread(&active, &Vec::from_iter((0..partitions).map(owner)))
    }
}
