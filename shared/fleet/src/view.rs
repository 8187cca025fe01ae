//! Holds one worker's picture of its domain's records. It may be stale, so every write names the revision that it
//! replaces.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::KeyRevision;
use everturn_broker::KeyEntry;
use tokio::time::Instant;

use crate::{
    records::{Features, Heartbeat, Mode, Partition, decode},
    spread::spread,
};

#[derive(Default)]
pub(crate) struct View {
    pub workers: BTreeMap<String, Peer>,
    pub partitions: BTreeMap<u32, (KeyRevision, Partition)>,
}

pub(crate) struct Peer {
    pub revision: KeyRevision,
    pub seen_at: Instant,
    pub presence: Presence,
}

pub(crate) enum Presence {
    Beating(Box<Heartbeat>),
    Deleted,
    /// A record names it, but no heartbeat has been seen. Only a write can prove that there is none.
    Unseen,
}

impl View {
    pub fn apply(&mut self, entry: &KeyEntry) {
        match entry.key.split('.').collect::<Vec<_>>()[..] {
            ["worker", _, id] => {
                let known = self.workers.get(id).map(|peer| peer.revision);
                // An absent revision comes from a look-up that found nothing, not even a marker.
                if known.is_some_and(|known| entry.revision != KeyRevision::ABSENT && entry.revision <= known)
                {
                    return;
                }
                let absent =
                    if entry.revision == KeyRevision::ABSENT { Presence::Unseen } else { Presence::Deleted };
                let presence = Heartbeat::read(entry).map(Box::new).map_or(absent, Presence::Beating);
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
                for worker in record.owner.iter().chain(record.finishing.values()) {
                    let unseen = || Peer {
                        revision: KeyRevision::ABSENT,
                        seen_at: Instant::now(),
                        presence: Presence::Unseen,
                    };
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
            record.owner.iter().chain(record.finishing.values()).any(|named| named == worker)
        };
        self.partitions.values().any(|(_, record)| names(record))
    }

    /// Returns the builds of the workers that are not known to be dead.
    pub fn builds(&self) -> BTreeSet<String> {
        let heartbeats = self.workers.keys().filter_map(|id| self.heartbeat(id));
        heartbeats.filter(|beat| beat.mode != Mode::Dead).map(|beat| beat.build.clone()).collect()
    }

    /// Returns the features of the workers that own partitions, or may come to.
    pub fn features(&self) -> Features {
        let heartbeats = self.workers.keys().filter_map(|id| self.heartbeat(id));
        let mut all = Features::new();
        for heartbeat in heartbeats.filter(|beat| matches!(beat.mode, Mode::Active | Mode::Standby)) {
            for (processor, features) in heartbeat.processors.iter().filter(|(_, it)| !it.is_empty()) {
                all.entry(processor.clone()).or_default().extend(features.iter().cloned());
            }
        }
        all
    }

    /// Returns the worker that should own each partition.
    pub fn rightful_owners(&self, partitions: u32) -> Vec<Option<&str>> {
        let is_active = |id: &&str| {
            self.heartbeat(id).is_some_and(|beat| beat.mode == Mode::Active && !beat.is_obsolete())
        };
        let active = Vec::from_iter(self.workers.keys().map(String::as_str).filter(is_active));
        let owner = |partition| self.partitions.get(&partition)?.1.owner.as_deref();
        spread(&active, &Vec::from_iter((0..partitions).map(owner)))
    }
}
