//! Holds one project's work that waits for a worker.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use everturn_sdk::{Timestamp, tokio::time::Instant};
use everturn_workers_contract::{
    dispatch::{Offered, Work},
    protocol::WorkKind,
    survey::Unclaimed,
};

/// An offer that was sent or tried is left alone this long. Its stream withdraws it sooner if it was granted.
const REST: Duration = Duration::from_secs(2);

/// Says which workers may take a piece of work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub kind: WorkKind,
    pub name: String,
    pub preferred_build: Option<String>,
    pub refused_builds: BTreeSet<String>,
}

/// Each offer is either free, in the queue of its need, or out.
#[derive(Default)]
pub(super) struct Backlog {
    offers: BTreeMap<u64, (Arc<Need>, Offered)>,
    /// A need that no worker meets is passed over in one step, however long its queue is.
    free: BTreeMap<Arc<Need>, BTreeSet<(Timestamp, u64)>>,
    out: BTreeMap<u64, Out>,
}

struct Out {
    /// This is the claim that was sent the offer, until it has tried it.
    claim: Option<String>,
    until: Instant,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.offers.is_empty()
    }

    pub fn add(&mut self, id: u64, need: Need, offered: Offered) {
        let shared = self.free.get_key_value(&need).map(|(known, _)| known.clone());
        let need = shared.unwrap_or_else(|| Arc::new(need));
        self.offers.insert(id, (need, offered));
        self.set_free(id);
    }

    pub fn withdraw(&mut self, id: u64) {
        self.leave_queue(id);
        self.out.remove(&id);
        self.offers.remove(&id);
    }

    /// Sends out the free offers, oldest first. `choose` returns the claim that is to have one, if any can.
    pub fn assign(
        &mut self,
        mut choose: impl FnMut(&Need) -> Option<String>,
    ) -> BTreeMap<String, Vec<Offered>> {
        let mut heads = BTreeSet::from_iter(self.free.values().filter_map(BTreeSet::first).copied());
        let mut assigned = BTreeMap::<_, Vec<_>>::new();
        while let Some((_, id)) = heads.pop_first() {
            let Some((need, offered)) = self.offers.get(&id) else { continue };
            let Some(claim) = choose(need) else { continue };
            assigned.entry(claim.clone()).or_default().push(offered.clone());
            self.out.insert(id, Out { claim: Some(claim), until: Instant::now() + REST });
            heads.extend(self.leave_queue(id));
        }
        assigned
    }

    /// Counts the offers that each claim has been sent, and has not tried yet.
    pub fn untried(&self) -> BTreeMap<String, u32> {
        let mut counts = BTreeMap::new();
        for claim in self.out.values().filter_map(|out| out.claim.clone()) {
            *counts.entry(claim).or_default() += 1;
        }
        counts
    }

    pub fn note_tried(&mut self, claim: &str, tried: &[Work]) {
        for (id, out) in self.out.iter_mut().filter(|(_, out)| out.claim.as_deref() == Some(claim)) {
            if self.offers.get(id).is_some_and(|(_, offered)| tried.contains(&offered.work)) {
                *out = Out { claim: None, until: Instant::now() + REST };
            }
        }
    }

    /// Frees the offers that a claim has closed without trying.
    pub fn take_back(&mut self, claim: &str) {
        self.free_those(|out| out.claim.as_deref() == Some(claim));
    }

    pub fn free_rested(&mut self) {
        self.free_those(|out| out.until <= Instant::now());
    }

    /// Sums the offers up by their agent or tool. `is_served` says whether any worker meets a need.
    pub fn unclaimed(&self, is_served: impl Fn(&Need) -> bool) -> Vec<Unclaimed> {
        let (mut sums, mut served) = (BTreeMap::new(), BTreeMap::<&Need, bool>::new());
        for (need, Offered { since, .. }) in self.offers.values() {
            let sum = sums.entry((need.kind, &need.name)).or_insert_with(|| Unclaimed {
                kind: need.kind,
                name: need.name.clone(),
                count: 0,
                unserved: 0,
                oldest_at: *since,
            });
            sum.count += 1;
            sum.unserved += usize::from(!*served.entry(&**need).or_insert_with(|| is_served(need)));
            sum.oldest_at = sum.oldest_at.min(*since);
        }
        sums.into_values().collect()
    }

    fn free_those(&mut self, is_freed: impl Fn(&Out) -> bool) {
        let freed = Vec::from_iter(self.out.iter().filter(|(_, out)| is_freed(out)).map(|(id, _)| *id));
        for id in freed {
            self.out.remove(&id);
            self.set_free(id);
        }
    }

    fn set_free(&mut self, id: u64) {
        if let Some((need, offered)) = self.offers.get(&id) {
            self.free.entry(need.clone()).or_default().insert((offered.since, id));
        }
    }

    /// Takes an offer out of its queue, and returns the oldest that is left there.
    fn leave_queue(&mut self, id: u64) -> Option<(Timestamp, u64)> {
        let (need, offered) = self.offers.get(&id)?;
        let queue = self.free.get_mut(need)?;
        queue.remove(&(offered.since, id));
        let oldest = queue.first().copied();
        if oldest.is_none() {
            self.free.remove(need);
        }
        oldest
    }
}
