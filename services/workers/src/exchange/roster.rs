//! Knows one project's workers, from their claims.

use std::{collections::BTreeMap, time::Duration};

use everturn_sdk::tokio::time::Instant;
use everturn_workers_contract::{
    dispatch::{ClaimState, Profile, REPEAT_EVERY, Want},
    limits,
    survey::WorkerInfo,
};

use super::{backlog::Need, news::News};

/// A claim that has not been repeated for this long has lost its gateway.
const CLAIM_SILENCE: Duration = REPEAT_EVERY.saturating_mul(3);
/// A worker that has had no claim open for this long is taken for dead.
const WORKER_SILENCE: Duration = Duration::from_secs(5);
/// What a worker's record takes beside its texts, and what each text takes beside its characters.
const WORKER_BYTES: usize = 1024;
const TEXT_BYTES: usize = 64;
/// A worker keeps one claim open. A few more are remembered, because two gateways' messages may cross.
const OPEN_CLAIMS: usize = 4;

#[derive(Default)]
pub(super) struct Roster {
    workers: BTreeMap<String, Worker>,
    bytes: usize,
}

pub(super) struct Worker {
    /// This is its newest claim, which may have closed.
    pub want: Want,
    pub news: News,
    arrived_at: Instant,
    /// Each open claim's id comes with the time when it was last repeated.
    open: BTreeMap<String, Instant>,
    heard_at: Instant,
    /// This is when it hung up, if no claim has followed.
    pub gone_at: Option<Instant>,
}

fn bytes_of(want: &Want) -> usize {
    let Profile { id, build, sdk, agents, tools, .. } = &want.worker;
    let texts = [id, build].into_iter().chain(sdk).chain(agents).chain(tools).chain(&want.holding);
    WORKER_BYTES + texts.map(|text| TEXT_BYTES + text.len()).sum::<usize>()
}

impl Worker {
    pub fn is_waiting(&self) -> bool {
        self.open.get(&self.want.claim).is_some_and(|repeated_at| repeated_at.elapsed() < CLAIM_SILENCE)
    }

    fn is_alive(&self) -> bool {
        self.heard_at.elapsed()
            < if self.gone_at.is_some() { limits::DISCONNECT_TIME } else { WORKER_SILENCE }
    }

    fn may_take(&self, need: &Need) -> bool {
        let profile = &self.want.worker;
        profile.serves(need.kind, &need.name) && !need.refused_builds.contains(&profile.build)
    }
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub fn get(&self, worker: &str) -> Option<&Worker> {
        self.workers.get(worker)
    }

    pub fn get_mut(&mut self, worker: &str) -> Option<&mut Worker> {
        self.workers.get_mut(worker)
    }

    /// Takes in a claim or its repetition. Returns false if the project has no room for it.
    pub fn note_want(&mut self, want: Want, arrived_at: Instant) -> bool {
        let (now, claim, id) = (Instant::now(), want.claim.clone(), want.worker.id.clone());
        let known = self.workers.get(&id);
        let is_newest = known.is_none_or(|worker| {
            let has_open_claim = worker.open.contains_key(&worker.want.claim);
            let is_new = !worker.open.contains_key(&claim) && arrived_at >= worker.arrived_at;
            worker.want.claim == claim || is_new || (!has_open_claim && worker.open.contains_key(&claim))
        });
        if is_newest {
            let bytes = self.bytes + bytes_of(&want) - known.map_or(0, |worker| bytes_of(&worker.want));
            if bytes > limits::ROSTER_BYTES {
                return false;
            }
            self.bytes = bytes;
            let (mut news, open) = self.workers.remove(&id).map(|it| (it.news, it.open)).unwrap_or_default();
            news.begin_round(&want.holding);
            self.workers
                .insert(id.clone(), Worker { want, news, arrived_at, open, heard_at: now, gone_at: None });
        }
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.open.retain(|_, repeated_at| repeated_at.elapsed() < CLAIM_SILENCE);
            if is_newest && worker.open.len() >= OPEN_CLAIMS {
                worker.open.pop_first();
            }
            if worker.open.len() < OPEN_CLAIMS {
                worker.open.insert(claim, now);
            }
        }
        true
    }

    pub fn note_state(&mut self, worker: &str, claim: &str, state: ClaimState) {
        let Some(worker) = self.workers.get_mut(worker).filter(|_| state != ClaimState::Open) else { return };
        worker.open.remove(claim);
        if worker.want.claim == claim {
            worker.heard_at = Instant::now();
            let has_other = worker.open.values().any(|repeated_at| repeated_at.elapsed() < CLAIM_SILENCE);
            worker.gone_at = (state == ClaimState::Gone && !has_other).then(Instant::now);
        }
    }

    /// Forgets the workers whose leases have all lapsed by now.
    pub fn forget_silent(&mut self) {
        self.workers.retain(|_, worker| {
            let is_kept = worker.heard_at.elapsed() < limits::LEASE;
            if !is_kept {
                self.bytes -= bytes_of(&worker.want);
            }
            is_kept
        });
    }

    /// Returns the claim that should have a piece of work: of those that may, the one whose worker has least to do.
    /// `sent` counts the offers that each claim has yet to try. Until `is_complete`, some worker may be unknown.
    pub fn choose(&self, need: &Need, sent: &BTreeMap<String, u32>, is_complete: bool) -> Option<String> {
        let able = || self.workers.values().filter(|worker| worker.is_alive() && worker.may_take(need));
        let required = need
            .preferred_build
            .as_ref()
            .filter(|build| !is_complete || able().any(|worker| worker.want.worker.build == **build));
        let sent_to = |want: &Want| sent.get(&want.claim).copied().unwrap_or(0);
        able()
            .filter(|worker| {
                worker.is_waiting()
                    && sent_to(&worker.want) < worker.want.slots.min(limits::LEASES_PER_ANSWER)
            })
            .filter(|worker| required.is_none_or(|build| worker.want.worker.build == *build))
            .min_by_key(|worker| {
                (worker.want.holding.len() + sent_to(&worker.want) as usize, worker.arrived_at)
            })
            .map(|worker| worker.want.claim.clone())
    }

    /// Returns whether some worker may take such work, now or when it has a free slot.
    pub fn serves(&self, need: &Need) -> bool {
        self.workers.values().any(|worker| worker.is_alive() && worker.may_take(need))
    }

    pub fn living(&self) -> impl Iterator<Item = WorkerInfo> {
        self.workers.values().filter(|worker| worker.is_alive()).map(|worker| WorkerInfo::from(&worker.want))
    }
}
