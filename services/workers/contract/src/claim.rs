//! Holds a worker's claim open: tells the domain of it, takes the work that is offered, and gathers news of its leases.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use everturn_descriptor::{
    api::{Code, Problem, Result},
    suspension::is_suspended,
};
use everturn_journal::Journal;
use futures::{FutureExt, StreamExt, future::join_all, stream::BoxStream};
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use utoipa::ToSchema;

use crate::{
    LeaseId,
    dispatch::{
        ClaimState, Offered, Profile, REPEAT_EVERY, Report, TOPIC, ToClaim, ToDomain, Want, reply_topic,
    },
    grant, limits,
    protocol::Granted,
    upkeep::{Standing, standing},
};

/// The reads and writes that one message causes end within this time, so that the worker's other leases do not lapse.
const PATIENCE: Duration = Duration::from_secs(6);
/// Work that has waited this long is part of a backlog, which other replicas may have an older part of.
const BACKLOG_AGE: Duration = Duration::from_millis(100);
/// How long a claim waits for those replicas' offers. Otherwise the nearest replica would always win.
const GATHERING: Duration = Duration::from_millis(3);

/// What a worker asks for.
#[derive(Clone, Debug)]
pub struct Claim {
    pub project: String,
    pub worker: Profile,
    /// How many more leases it can take.
    pub slots: u32,
    /// The leases that it holds, by their nonces.
    pub holding: BTreeMap<String, LeaseId>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct ClaimAnswer {
    /// The new leases.
    pub leases: Vec<Granted>,
    /// The held leases whose turn was cancelled, or whose call has timed out.
    pub cancelled: Vec<String>,
    /// The held leases that are over.
    pub ended: Vec<String>,
    /// A lease lapses when no claim has named it for this long.
    pub lease_seconds: u64,
}

impl Claim {
    /// Waits until there is news, the time is up, or `leaving` ends. `confirm` checks that the caller may still be
    /// given work. Dropping the future tells the domain that the worker has hung up.
    pub async fn wait<F: Future<Output = Result<()>>>(
        self,
        journal: &Journal,
        leaving: impl Future<Output = ()>,
        confirm: impl Fn() -> F,
    ) -> Result<ClaimAnswer> {
        let id = hex::encode(journal.host().random::<12>());
        let inbox = journal.broadcasts(&reply_topic(&id)).await;
        let report = Report {
            project: self.project.clone(),
            claim: id,
            worker: self.worker.id.clone(),
            ..Report::default()
        };
        let mut open = OpenClaim {
            journal: journal.clone(),
            claim: self,
            arrived_at: Instant::now(),
            is_suspended: false,
            watched: BTreeSet::new(),
            report,
            answer: ClaimAnswer { lease_seconds: limits::LEASE.as_secs(), ..ClaimAnswer::default() },
        };
        let waited = open.wait(inbox, leaving, confirm).await;
        open.report.state = ClaimState::Answered;
        open.send_report().await;
        waited.map(|()| std::mem::take(&mut open.answer))
    }
}

struct OpenClaim {
    journal: Journal,
    claim: Claim,
    arrived_at: Instant,
    is_suspended: bool,
    /// Some replica has said that it watches these leases.
    watched: BTreeSet<String>,
    /// What the domain has not been told yet.
    report: Report,
    answer: ClaimAnswer,
}

impl OpenClaim {
    async fn wait<F: Future<Output = Result<()>>>(
        &mut self,
        mut inbox: BoxStream<'static, ToClaim>,
        leaving: impl Future<Output = ()>,
        confirm: impl Fn() -> F,
    ) -> Result<()> {
        let longest = if self.claim.holding.is_empty() { limits::IDLE_CLAIM } else { limits::HOLDING_CLAIM };
        let (deadline, mut repeat_at) = (self.arrived_at + longest, self.arrived_at + REPEAT_EVERY);
        let mut leaving = pin!(leaving);
        self.announce(Duration::ZERO).await?;
        while !self.has_news() {
            tokio::select! {
                biased;
                () = &mut leaving => break,
                () = sleep_until(deadline) => {
                    // No replica speaks of a lease that ended before it started, or while it had forgotten the worker.
                    let unwatched = self.claim.holding.keys().filter(|nonce| !self.watched.contains(*nonce));
                    let unwatched = unwatched.cloned().collect();
                    self.check(unwatched, Instant::now() + PATIENCE).await;
                    break;
                }
                () = sleep_until(repeat_at) => {
                    repeat_at = Instant::now() + REPEAT_EVERY;
                    self.announce(self.arrived_at.elapsed()).await?;
                }
                Some(message) = inbox.next() => self.follow(message, &mut inbox, &confirm).await?,
            }
        }
        Ok(())
    }

    fn has_news(&self) -> bool {
        !self.answer.leases.is_empty() || !self.report.told.is_empty()
    }

    /// Returns how many more leases this answer can hold.
    fn room(&self) -> usize {
        let slots = self.claim.slots.min(limits::LEASES_PER_ANSWER) as usize;
        if self.is_suspended { 0 } else { slots.saturating_sub(self.answer.leases.len()) }
    }

    async fn announce(&mut self, waited: Duration) -> Result<()> {
        // An answer tells the worker that its heartbeat was passed on.
        if !self.journal.is_connected() {
            return Err(Problem::new(Code::BROKER_UNAVAILABLE, "the broker is away"));
        }
        if self.is_suspended {
            self.look_for_suspension(Instant::now() + REPEAT_EVERY).await;
        }
        let want = Want {
            project: self.claim.project.clone(),
            claim: self.report.claim.clone(),
            waited_ms: u64::try_from(waited.as_millis()).unwrap_or(u64::MAX),
            worker: self.claim.worker.clone(),
            slots: if self.is_suspended { 0 } else { self.claim.slots },
            holding: self.claim.holding.keys().cloned().collect(),
        };
        self.journal.broadcast(TOPIC, &ToDomain::Want(want)).await;
        Ok(())
    }

    /// The domain learns of a suspension only when a stream next wakes, so its offers may outlast one's beginning.
    async fn look_for_suspension(&mut self, deadline: Instant) {
        let found = timeout_at(deadline, is_suspended(&self.journal, &self.claim.project)).await;
        self.is_suspended = !matches!(found, Ok(Ok(false)));
    }

    /// Acts on a message, and on those that arrive meanwhile.
    async fn follow<F: Future<Output = Result<()>>>(
        &mut self,
        first: ToClaim,
        inbox: &mut BoxStream<'static, ToClaim>,
        confirm: &impl Fn() -> F,
    ) -> Result<()> {
        let (deadline, now) = (Instant::now() + PATIENCE, self.journal.host().now());
        let is_old = |offer: &Offered| now.since(offer.since) > BACKLOG_AGE;
        if matches!(&first, ToClaim::Offers(offers) if offers.iter().any(is_old)) {
            sleep(GATHERING).await;
        }
        let (mut messages, mut is_confirmed) = (vec![first], false);
        // The second round takes what a slower replica has sent during the first.
        for _ in 0..2 {
            messages.extend(std::iter::from_fn(|| inbox.next().now_or_never().flatten()));
            let (mut offers, mut doubted) = (Vec::new(), BTreeSet::new());
            for message in std::mem::take(&mut messages) {
                match message {
                    ToClaim::Offers(more) => offers.extend(more),
                    ToClaim::Check(leases) => doubted.extend(leases),
                    ToClaim::Watched(leases) => self.watched.extend(leases),
                    ToClaim::Refused if self.has_news() => {}
                    ToClaim::Refused => return Err(too_many_workers()),
                }
            }
            if !offers.is_empty() && !std::mem::replace(&mut is_confirmed, true) {
                confirm().await?;
            }
            self.take(offers, deadline).await;
            self.check(doubted, deadline).await;
        }
        if !self.has_news() && (!self.report.tried.is_empty() || !self.report.live.is_empty()) {
            self.send_report().await;
        }
        Ok(())
    }

    async fn take(&mut self, mut offers: Vec<Offered>, deadline: Instant) {
        offers.retain(|offer| offer.work.stream.project() == self.claim.project);
        if offers.is_empty() || Instant::now() >= deadline {
            return;
        }
        self.look_for_suspension(deadline).await;
        offers.sort_by_key(|offer| offer.since);
        offers.truncate(self.room());
        let (journal, worker) = (&self.journal, &self.claim.worker);
        let mut grants = Vec::new();
        for Offered { work, .. } in &offers {
            grants.push(timeout_at(deadline, async move {
                let granted =
                    grant(&journal.stream(&work.stream), work.offset, &worker.id, &worker.build).await;
                granted.unwrap_or_else(|problem| {
                    tracing::warn!(stream = %work.stream, ?problem, "no lease was granted");
                    None
                })
            }));
        }
        self.answer.leases.extend(join_all(grants).await.into_iter().flatten().flatten());
        self.report.tried.extend(offers.into_iter().map(|offer| offer.work));
    }

    /// Reads whether these leases hold. One that cannot be read is left for the next claim.
    async fn check(&mut self, nonces: BTreeSet<String>, deadline: Instant) {
        let is_untold = |nonce: &&String| !self.report.told.contains(nonce);
        let ids = Vec::from_iter(nonces.iter().filter(is_untold).filter_map(|it| self.claim.holding.get(it)));
        let mut reads = Vec::new();
        for id in &ids {
            reads.push(timeout_at(deadline, standing(&self.journal, id)));
        }
        for (id, found) in ids.iter().zip(join_all(reads).await) {
            let list = match found {
                Ok(Ok(Standing::Cancelled)) => &mut self.answer.cancelled,
                Ok(Ok(Standing::Ended)) => &mut self.answer.ended,
                Ok(Ok(Standing::Live)) => {
                    self.report.live.push(id.nonce.clone());
                    continue;
                }
                _ => continue,
            };
            list.push(id.to_string());
            self.report.told.push(id.nonce.clone());
        }
    }

    async fn send_report(&mut self) {
        self.journal.broadcast(TOPIC, &ToDomain::Report(self.report.clone())).await;
        self.report.tried.clear();
        self.report.live.clear();
    }
}

impl Drop for OpenClaim {
    fn drop(&mut self) {
        if self.report.state == ClaimState::Open {
            let gone = ToDomain::Report(Report { state: ClaimState::Gone, ..self.report.clone() });
            let journal = self.journal.clone();
            self.journal.host().spawn(async move { journal.broadcast(TOPIC, &gone).await }).detach();
        }
    }
}

fn too_many_workers() -> Problem {
    let detail = "the project has more workers than Everturn keeps track of; run fewer, with more slots each";
    Problem::new(Code::RATE_LIMITED, detail).retry_after(limits::LEASE)
}
