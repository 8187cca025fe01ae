//! Deciding, from the view, which records to write: takeovers, handovers, releases and tidying.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::StreamId;
use everturn_journal::{Epoch, Fence, Layout, Lease};
use tokio::time::Instant;

use crate::{
    Cursors, LEASE, Tenant,
    records::{Heartbeat, Mode, Partition, encode, merge, partition_key, worker_key},
    view::{Presence, View},
};

/// A write by revision. With no value, it deletes.
pub(crate) struct Change {
    pub key: String,
    pub revision: u64,
    pub value: Option<Vec<u8>>,
}

enum Tenure {
    Working {
        epoch: u64,
    },
    /// Stopped for good under this epoch, whether or not a handover has landed yet.
    Left {
        epoch: u64,
        cursors: Cursors,
    },
}

pub(crate) struct Steward {
    pub domain: String,
    pub id: String,
    pub layout: Layout,
    pub lease: Lease,
    pub tenant: Arc<dyn Tenant>,
    pub view: View,
    tenures: BTreeMap<u32, Tenure>,
    /// Partitions whose last review asked to take them from a dead worker.
    taking_over: BTreeSet<u32>,
}

impl Steward {
    pub fn new(domain: String, id: String, layout: Layout, lease: Lease, tenant: Arc<dyn Tenant>) -> Self {
        Self {
            domain,
            id,
            layout,
            lease,
            tenant,
            view: View::default(),
            tenures: BTreeMap::new(),
            taking_over: BTreeSet::new(),
        }
    }

    /// Nothing names this worker any more, and it has said that it is leaving.
    pub fn has_drained(&self) -> bool {
        self.view.heartbeat(&self.id).is_some_and(|own| own.mode == Mode::Draining)
            && !self.view.is_named(&self.id)
    }

    /// Marks those whose heartbeat stood still for a whole lease while ours was being renewed, and
    /// deletes the dead that no record names. Also returns when to look again.
    pub fn review_workers(&mut self, steady_since: Instant) -> (Vec<Change>, Option<Instant>) {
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
            } else if Instant::now() >= deadline {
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

        let lingering = self.still_lingering(partition, &record);
        let next = match self.tenures.get(&partition) {
            Some(Tenure::Left { cursors, .. }) => {
                let ours = self
                    .tenant
                    .lingering(partition)
                    .into_iter()
                    .map(|id| (self.layout.address(&id), self.id.clone()));
                let lingering = lingering.into_iter().chain(ours).collect();
                Partition {
                    owner: rightful,
                    epoch: None,
                    cursors: merge(record.cursors, Some(cursors)),
                    lingering,
                }
            }
            None if should_be_ours && record.owner.as_ref().is_none_or(|owner| self.view.is_dead(owner)) => {
                self.taking_over.extend(record.owner.is_some().then_some(partition));
                let last_beat = record
                    .owner
                    .as_ref()
                    .and_then(|owner| self.view.heartbeat(owner)?.cursors.get(&partition));
                Partition {
                    owner: rightful,
                    epoch: None,
                    cursors: merge(record.cursors, last_beat),
                    lingering,
                }
            }
            // A release keeps the epoch. The owner also drops the names of dead workers.
            _ if lingering != record.lingering
                && (is_ours || record.lingering.values().any(|worker| *worker == self.id)) =>
            {
                Partition { epoch: Some(epoch), lingering, ..record }
            }
            _ => return None,
        };
        Some(Change { key: partition_key(&self.domain, partition), revision, value: Some(encode(&next)) })
    }

    /// Tells the tenant what the record means for it. `epoch` is set when the record names us as owner.
    fn follow_record(
        &mut self,
        partition: u32,
        record: &Partition,
        epoch: Option<u64>,
        should_be_ours: bool,
    ) {
        match self.tenures.get(&partition) {
            Some(Tenure::Working { epoch: held }) if Some(*held) != epoch => {
                drop(self.tenant.leave(partition))
            }
            Some(Tenure::Left { epoch: held, .. }) if Some(*held) != epoch => {}
            Some(Tenure::Left { .. }) => return,
            Some(Tenure::Working { epoch }) => {
                if should_be_ours {
                    self.tenant.defer(partition, self.deferred(record));
                } else {
                    let left = Tenure::Left { epoch: *epoch, cursors: self.tenant.leave(partition) };
                    self.tenures.insert(partition, left);
                }
                return;
            }
            None => {}
        }
        self.tenures.remove(&partition);
        let Some(epoch) = epoch else { return };
        if should_be_ours {
            let domain = self.domain.clone();
            let fence = Fence {
                domain,
                epoch: Epoch { era: self.layout.era, revision: epoch },
                lease: self.lease.clone(),
            };
            self.tenant.take(partition, fence, record.cursors.clone(), self.deferred(record));
            self.tenures.insert(partition, Tenure::Working { epoch });
        } else {
            self.tenures.insert(partition, Tenure::Left { epoch, cursors: Cursors::new() });
        }
    }

    fn deferred(&self, record: &Partition) -> BTreeSet<StreamId> {
        let unreleased = record.lingering.iter().filter(|(_, worker)| !self.view.is_dead(worker));
        unreleased.filter_map(|(address, _)| self.layout.stream_at(address)).collect()
    }

    /// The names that every write of the record carries forward.
    fn still_lingering(&self, partition: u32, record: &Partition) -> BTreeMap<String, String> {
        if record.lingering.is_empty() {
            return BTreeMap::new();
        }
        let ours: BTreeSet<_> =
            self.tenant.lingering(partition).iter().map(|id| self.layout.address(id)).collect();
        let mut lingering = record.lingering.clone();
        lingering.retain(|address, worker| {
            if *worker == self.id { ours.contains(address) } else { !self.view.is_dead(worker) }
        });
        lingering
    }
}
