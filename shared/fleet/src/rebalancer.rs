//! Decides, from the view, which records to write: takeovers, handovers, releases and tidying.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{KeyRevision, StreamId};
use everturn_journal::{Epoch, Fence, Layout, Lease};
use tokio::time::Instant;

use crate::{
    Cursors, LEASE, PartitionOwner,
    hangups::Hangups,
    records::{Heartbeat, Mode, Partition, encode, partition_key, worker_key},
    view::{Presence, View},
};

/// A write that holds only if the key is still at `revision`. With no value, it deletes the key.
pub(crate) struct Change {
    pub key: String,
    pub revision: KeyRevision,
    pub value: Option<Vec<u8>>,
}

enum Holding {
    Working {
        epoch: KeyRevision,
    },
    /// The worker has stopped for good under this epoch, whether or not a handover has landed yet.
    Left {
        epoch: KeyRevision,
        cursors: Cursors,
        /// The next owner is told that this many earlier owners died in a row.
        deaths: u32,
    },
}

pub(crate) struct Rebalancer {
    pub domain: String,
    pub id: String,
    pub layout: Layout,
    pub lease: Lease,
    pub partition_owner: Arc<dyn PartitionOwner>,
    pub view: View,
    holdings: BTreeMap<u32, Holding>,
    /// These are the partitions whose last review asked to take them from a dead worker.
    taking_over: BTreeSet<u32>,
}

impl Rebalancer {
    pub fn new(
        domain: String,
        id: String,
        layout: Layout,
        lease: Lease,
        partition_owner: Arc<dyn PartitionOwner>,
    ) -> Self {
        Self {
            domain,
            id,
            layout,
            lease,
            partition_owner,
            view: View::default(),
            holdings: BTreeMap::new(),
            taking_over: BTreeSet::new(),
        }
    }

    /// Returns whether this worker has said that it is leaving, and no record names it any more.
    pub fn has_drained(&self) -> bool {
        self.view.heartbeat(&self.id).is_some_and(|own| own.mode == Mode::Draining)
            && !self.view.is_named(&self.id)
    }

    /// Marks dead the workers whose heartbeat stood still for a whole lease while ours was being renewed, and those
    /// that are gone. It deletes the dead workers that no record names, and returns when to look again.
    pub fn review_workers(
        &mut self,
        steady_since: Instant,
        hangups: &Hangups,
    ) -> (Vec<Change>, Option<Instant>) {
        let (mut changes, mut next, mut forgotten) = (Vec::new(), None::<Instant>, Vec::new());
        for (id, peer) in self.view.workers.iter().filter(|(id, _)| **id != self.id) {
            let change = |value| Change { key: worker_key(&self.domain, id), revision: peer.revision, value };
            let deadline = peer.seen_at.max(steady_since) + LEASE;
            if self.view.is_dead(id) {
                match (self.view.is_named(id), &peer.presence) {
                    (true, _) => {}
                    (false, Presence::Beating(_)) => changes.push(change(None)),
                    (false, _) => forgotten.push(id.clone()),
                }
            } else if Instant::now() >= deadline
                || hangups.is_gone(id, peer.revision)
                || self.view.heartbeat(id).is_some_and(Heartbeat::is_obsolete)
            {
                let last = self.view.heartbeat(id).cloned().unwrap_or_default();
                changes.push(change(Some(encode(&Heartbeat { mode: Mode::Dead, ..last }))));
            } else {
                next = Some(next.map_or(deadline, |next| next.min(deadline)));
            }
        }
        self.view.workers.retain(|id, _| !forgotten.contains(id));
        (changes, next)
    }

    pub fn review_partitions(&mut self) -> Vec<Change> {
        let rightful = self.view.rightful_owners(self.layout.partitions);
        let rightful = Vec::from_iter(rightful.into_iter().map(|owner| owner.map(str::to_owned)));
        (0..).zip(rightful).filter_map(|(partition, owner)| self.review_partition(partition, owner)).collect()
    }

    fn review_partition(&mut self, partition: u32, rightful: Option<String>) -> Option<Change> {
        let (revision, record) = self.view.partitions.get(&partition).cloned().unwrap_or_default();
        let epoch = record.epoch.unwrap_or(revision);
        let is_ours = record.owner.as_ref() == Some(&self.id);
        let should_be_ours = rightful.as_ref() == Some(&self.id);

        if self.taking_over.remove(&partition) && is_ours {
            metrics::counter!("everturn_takeovers_total", "domain" => self.domain.clone()).increment(1);
        }
        self.follow_record(partition, &record, is_ours.then_some(epoch), should_be_ours);

        let finishing = self.still_finishing(partition, &record);
        let next = match self.holdings.get(&partition) {
            Some(Holding::Left { cursors, deaths, .. }) => {
                let ours = self
                    .partition_owner
                    .finishing(partition)
                    .into_iter()
                    .map(|id| (self.layout.address(&id), self.id.clone()));
                let finishing = finishing.into_iter().chain(ours).collect();
                Partition {
                    owner: rightful,
                    epoch: None,
                    cursors: record.cursors.merge(Some(cursors)),
                    finishing,
                    deaths: *deaths,
                }
            }
            None if should_be_ours && record.owner.as_ref().is_none_or(|owner| self.view.is_dead(owner)) => {
                self.taking_over.extend(record.owner.is_some().then_some(partition));
                let last_beat = record.owner.as_ref().and_then(|owner| self.view.heartbeat(owner));
                let has_recovered = last_beat.is_some_and(|beat| beat.has_recovered(partition));
                let earlier_deaths = if has_recovered { 0 } else { record.deaths };
                Partition {
                    owner: rightful,
                    epoch: None,
                    cursors: record.cursors.merge(last_beat.and_then(|beat| beat.cursors.get(&partition))),
                    finishing,
                    deaths: earlier_deaths.saturating_add(record.owner.is_some().into()),
                }
            }
            // A release keeps the epoch. The owner also drops the names of dead workers.
            _ if finishing != record.finishing
                && (is_ours || record.finishing.values().any(|worker| *worker == self.id)) =>
            {
                Partition { epoch: Some(epoch), finishing, ..record }
            }
            _ => return None,
        };
        Some(Change { key: partition_key(&self.domain, partition), revision, value: Some(encode(&next)) })
    }

    /// Tells the [`PartitionOwner`] what the record means for it. `epoch` is set when the record names us as
    /// owner.
    fn follow_record(
        &mut self,
        partition: u32,
        record: &Partition,
        epoch: Option<KeyRevision>,
        should_be_ours: bool,
    ) {
        match self.holdings.get(&partition) {
            Some(Holding::Working { epoch: held }) if Some(*held) != epoch => {
                self.partition_owner.leave(partition);
            }
            Some(Holding::Left { epoch: held, .. }) if Some(*held) != epoch => {}
            Some(Holding::Left { .. }) => return,
            Some(Holding::Working { epoch }) => {
                if should_be_ours {
                    self.partition_owner.defer(partition, self.deferred(record));
                } else {
                    let deaths =
                        if self.partition_owner.is_recovering(partition) { record.deaths } else { 0 };
                    let left = Holding::Left {
                        epoch: *epoch,
                        cursors: self.partition_owner.leave(partition),
                        deaths,
                    };
                    self.holdings.insert(partition, left);
                }
                return;
            }
            None => {}
        }
        self.holdings.remove(&partition);
        let Some(epoch) = epoch else { return };
        if should_be_ours {
            let domain = self.domain.clone();
            let fence =
                Fence { domain, epoch: Epoch::new(self.layout.era, epoch), lease: self.lease.clone() };
            self.partition_owner.take(
                partition,
                fence,
                record.cursors.clone(),
                self.deferred(record),
                record.deaths,
            );
            self.holdings.insert(partition, Holding::Working { epoch });
        } else {
            self.holdings.insert(
                partition,
                Holding::Left { epoch, cursors: Cursors::default(), deaths: record.deaths },
            );
        }
    }

    fn deferred(&self, record: &Partition) -> BTreeSet<StreamId> {
        let unreleased = record.finishing.iter().filter(|(_, worker)| !self.view.is_dead(worker));
        unreleased.filter_map(|(address, _)| self.layout.stream_at(address)).collect()
    }

    /// Returns the streams that earlier owners are still finishing. Every write of the record carries them
    /// forward.
    fn still_finishing(&self, partition: u32, record: &Partition) -> BTreeMap<String, String> {
        if record.finishing.is_empty() {
            return BTreeMap::new();
        }
        let ours: BTreeSet<_> =
            self.partition_owner.finishing(partition).iter().map(|id| self.layout.address(id)).collect();
        let mut finishing = record.finishing.clone();
        finishing.retain(|address, worker| {
            if *worker == self.id { ours.contains(address) } else { !self.view.is_dead(worker) }
        });
        finishing
    }
}
