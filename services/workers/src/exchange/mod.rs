//! Holds, in one replica's memory, the offers and the leases of its streams, and the claims of all workers.
//!
//! Nothing here is stored, and no guarantee rests on it. A lost or stale message costs time at most, because the
//! gateway grants a lease by a conditional append.

mod backlog;
mod news;
mod project;
mod roster;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use everturn_sdk::{
    Store,
    futures::StreamExt,
    tokio::{
        self,
        sync::Notify,
        time::{Instant, sleep_until},
    },
};
use everturn_workers_contract::{
    dispatch::{Offered, REPEAT_EVERY, TOPIC, ToClaim, ToDomain, reply_topic},
    limits,
    survey::Part,
};
use parking_lot::Mutex;

use self::project::Project;
pub use self::{backlog::Need, project::Held};

/// While there are workers, what has timed out is noticed this often.
const SWEEP_EVERY: Duration = Duration::from_millis(250);
/// By this time after it began to listen, a replica has heard of every waiting claim.
const WARM_UP: Duration = REPEAT_EVERY.saturating_mul(2);

#[derive(Clone, Default)]
pub struct Exchange(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    projects: BTreeMap<String, Project>,
    /// These projects may have messages to send.
    changed: BTreeSet<String>,
    last_id: u64,
}

/// How much work there is for one agent or tool.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub unclaimed: usize,
    pub leased: usize,
}

impl Exchange {
    /// Offers work until the guard is dropped.
    pub fn offer(&self, need: Need, offered: Offered) -> OfferGuard {
        let (project, id) = (offered.work.stream.project().to_owned(), self.next_id());
        self.change(&project, |project| project.backlog.add(id, need, offered));
        OfferGuard { exchange: self.clone(), project, id }
    }

    /// Watches a lease, and returns when its worker has not been heard from in time.
    pub async fn until_lapsed(&self, project: &str, lease: &Held) {
        let guard = WatchGuard { exchange: self, project, nonce: &lease.nonce, id: self.next_id() };
        self.change(project, |project| project.watch(guard.id, lease.clone()));
        let deadline = || self.0.state.lock().projects.get(project)?.deadline(&lease.nonce);
        while let Some(deadline) = deadline().filter(|deadline| *deadline > Instant::now()) {
            // A disconnect brings the deadline forward, but never to before this.
            sleep_until(deadline.min(Instant::now() + limits::DISCONNECT_TIME)).await;
        }
    }

    /// Returns the load by project and name.
    pub fn loads(&self) -> BTreeMap<(String, String), Load> {
        let mut loads = BTreeMap::<_, Load>::new();
        for (project, state) in &self.0.state.lock().projects {
            for unclaimed in state.unclaimed() {
                loads.entry((project.clone(), unclaimed.name)).or_default().unclaimed += unclaimed.count;
            }
            for name in state.leased() {
                loads.entry((project.clone(), name.to_owned())).or_default().leased += 1;
            }
        }
        loads
    }

    /// Listens to the gateways and answers them, for as long as the replica runs.
    pub async fn run(self, store: Store) {
        let mut messages = store.broadcasts::<ToDomain>(TOPIC).await;
        let (began_at, mut swept_at) = (Instant::now(), Instant::now());
        loop {
            let has_workers = self.0.state.lock().projects.values().any(|project| !project.roster.is_empty());
            tokio::select! {
                biased;
                () = sleep_until(swept_at + SWEEP_EVERY), if has_workers => {
                    swept_at = Instant::now();
                    self.sweep();
                }
                message = messages.next() => match message {
                    Some(ToDomain::Want(want)) => self.change(&want.project.clone(), |it| it.note_want(want)),
                    Some(ToDomain::Report(report)) => self.change(&report.project.clone(), |it| it.note_report(report)),
                    Some(ToDomain::Survey { project, id }) => {
                        for part in self.survey(project.as_deref()) {
                            store.broadcast(&reply_topic(&id), &part).await;
                        }
                    }
                    None => return,
                },
                () = self.0.changed.notified() => {}
            }
            for (claim, message) in self.messages(began_at.elapsed() >= WARM_UP) {
                store.broadcast(&reply_topic(&claim), &message).await;
            }
        }
    }

    fn next_id(&self) -> u64 {
        let state = &mut *self.0.state.lock();
        state.last_id += 1;
        state.last_id
    }

    fn change(&self, project: &str, change: impl FnOnce(&mut Project)) {
        let state = &mut *self.0.state.lock();
        change(state.projects.entry(project.to_owned()).or_default());
        state.changed.insert(project.to_owned());
        self.0.changed.notify_one();
    }

    fn sweep(&self) {
        let state = &mut *self.0.state.lock();
        for (name, project) in state.projects.iter_mut().filter(|(_, project)| !project.roster.is_empty()) {
            project.roster.forget_silent();
            project.backlog.free_rested();
            state.changed.insert(name.clone());
        }
    }

    fn messages(&self, is_complete: bool) -> Vec<(String, ToClaim)> {
        let (state, mut messages) = (&mut *self.0.state.lock(), Vec::new());
        for name in std::mem::take(&mut state.changed) {
            let Some(project) = state.projects.get_mut(&name) else { continue };
            messages.extend(project.messages(is_complete));
            if project.is_empty() {
                state.projects.remove(&name);
            }
        }
        messages
    }

    fn survey(&self, only: Option<&str>) -> Vec<Part> {
        let (state, mut parts) = (self.0.state.lock(), Vec::new());
        for (name, project) in state.projects.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
        {
            parts.extend(project.roster.living().map(|worker| Part::Worker(name.clone(), worker)));
            parts.extend(project.unclaimed().into_iter().map(|work| Part::Unclaimed(name.clone(), work)));
        }
        parts.push(Part::End);
        parts
    }
}

pub struct OfferGuard {
    exchange: Exchange,
    project: String,
    id: u64,
}

impl Drop for OfferGuard {
    fn drop(&mut self) {
        self.exchange.change(&self.project, |project| project.backlog.withdraw(self.id));
    }
}

struct WatchGuard<'a> {
    exchange: &'a Exchange,
    project: &'a str,
    nonce: &'a str,
    id: u64,
}

impl Drop for WatchGuard<'_> {
    fn drop(&mut self) {
        self.exchange.change(self.project, |project| project.unwatch(self.id, self.nonce));
    }
}
