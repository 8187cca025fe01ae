//! Matches one project's offers with its workers' claims, and knows when each lease was last named.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use everturn_sdk::tokio::time::Instant;
use everturn_workers_contract::{
    dispatch::{ClaimState, Report, ToClaim, Want},
    limits,
    survey::Unclaimed,
};

use super::{backlog::Backlog, roster::Roster};

/// A lease, as far as watching it goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub nonce: String,
    pub worker: String,
    /// The agent or the tool.
    pub name: String,
    pub is_cancelled: bool,
}

struct Watch {
    /// This tells a watch from the one that replaces it, which may begin before it has been dropped.
    id: u64,
    lease: Held,
    began_at: Instant,
    named_at: Instant,
}

#[derive(Default)]
pub(super) struct Project {
    pub backlog: Backlog,
    pub roster: Roster,
    watches: BTreeMap<String, Watch>,
    /// There may be news for these workers.
    changed: BTreeSet<String>,
    /// Each message comes with the id of the claim that it is for.
    outbox: Vec<(String, ToClaim)>,
}

impl Project {
    pub fn is_empty(&self) -> bool {
        self.backlog.is_empty() && self.roster.is_empty() && self.watches.is_empty()
    }

    pub fn note_want(&mut self, want: Want) {
        // Only a claim's arrival is a heartbeat. Its gateway goes on repeating it even if the worker is frozen.
        let waited = Duration::from_millis(want.waited_ms);
        let Some(arrived_at) = Instant::now().checked_sub(waited) else { return };
        let mut watched = Vec::new();
        for nonce in &want.holding {
            if let Some(watch) = self.watches.get_mut(nonce).filter(|it| it.lease.worker == want.worker.id) {
                watch.named_at = watch.named_at.max(arrived_at);
                if !waited.is_zero() && !watch.lease.is_cancelled {
                    watched.push(nonce.clone());
                }
            }
        }
        let claim = want.claim.clone();
        if !watched.is_empty() {
            self.outbox.push((claim.clone(), ToClaim::Watched(watched)));
        }
        self.changed.insert(want.worker.id.clone());
        if !self.roster.note_want(want, arrived_at) {
            self.outbox.push((claim, ToClaim::Refused));
        }
    }

    pub fn note_report(&mut self, report: Report) {
        self.backlog.note_tried(&report.claim, &report.tried);
        if report.state != ClaimState::Open {
            self.backlog.take_back(&report.claim);
        }
        self.roster.note_state(&report.worker, &report.claim, report.state);
        if let Some(worker) = self.roster.get_mut(&report.worker) {
            report.live.iter().for_each(|lease| worker.news.note_live(lease));
            report.told.into_iter().for_each(|lease| worker.news.note_told(lease));
        }
    }

    pub fn watch(&mut self, id: u64, lease: Held) {
        let now = Instant::now();
        if let Some(worker) = self.roster.get_mut(&lease.worker) {
            worker.news.note_live(&lease.nonce);
        }
        self.changed.insert(lease.worker.clone());
        self.watches.insert(lease.nonce.clone(), Watch { id, lease, began_at: now, named_at: now });
    }

    pub fn unwatch(&mut self, id: u64, nonce: &str) {
        if self.watches.get(nonce).is_some_and(|watch| watch.id == id)
            && let Some(Watch { lease, .. }) = self.watches.remove(nonce)
            && let Some(worker) = self.roster.get_mut(&lease.worker)
        {
            worker.news.note_unwatched(nonce);
            self.changed.insert(lease.worker);
        }
    }

    /// Returns when a lease lapses, unless a claim names it first. Time before the watch began does not count.
    pub fn deadline(&self, nonce: &str) -> Option<Instant> {
        let watch = self.watches.get(nonce)?;
        let gone_at = self.roster.get(&watch.lease.worker).and_then(|worker| worker.gone_at);
        let early = gone_at.map(|at| at + limits::DISCONNECT_TIME).filter(|end| *end > watch.began_at);
        early.into_iter().chain([watch.named_at + limits::LEASE]).min()
    }

    pub fn unclaimed(&self) -> Vec<Unclaimed> {
        self.backlog.unclaimed(|need| self.roster.serves(need))
    }

    /// Returns the agent or the tool of each lease.
    pub fn leased(&self) -> impl Iterator<Item = &str> {
        self.watches.values().map(|watch| watch.lease.name.as_str())
    }

    /// Returns what the claims are to be told now. Until `is_complete`, some worker may be unknown.
    pub fn messages(&mut self, is_complete: bool) -> Vec<(String, ToClaim)> {
        let mut messages = std::mem::take(&mut self.outbox);
        let mut sent = self.backlog.untried();
        let assigned = self.backlog.assign(|need| {
            let claim = self.roster.choose(need, &sent, is_complete)?;
            *sent.entry(claim.clone()).or_default() += 1;
            Some(claim)
        });
        messages.extend(assigned.into_iter().map(|(claim, offers)| (claim, ToClaim::Offers(offers))));
        for id in std::mem::take(&mut self.changed) {
            let Some(worker) = self.roster.get_mut(&id).filter(|worker| worker.is_waiting()) else {
                continue;
            };
            let is_cancelled = |nonce: &str| self.watches.get(nonce).is_some_and(|it| it.lease.is_cancelled);
            let leases = worker.news.take(&worker.want.holding, is_cancelled);
            if !leases.is_empty() {
                messages.push((worker.want.claim.clone(), ToClaim::Check(leases)));
            }
        }
        messages
    }
}
