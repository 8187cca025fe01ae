use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_base::{Signal, retry::Backoff};
use everturn_fleet::{Ended, Member, Mode, Profile, activate, register};
use everturn_journal::{Error, Journal, Lease, Result};
use parking_lot::Mutex;

use super::{
    feeds,
    roster::{Gauges, Roster, Tenancy},
};
use crate::{Domain, domain::Hosted};

#[derive(Clone, Debug)]
pub struct WorkerSettings {
    /// Where it runs, for operators.
    pub host: String,
    /// A stream that one build failed on is tried at once by any other.
    pub build: String,
    /// How long running attempts may take to finish once it drains.
    pub drain_time: Duration,
    pub max_attempts: usize,
    /// Streams in memory. Others wait their turn.
    pub max_streams: usize,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            host: String::new(),
            build: String::new(),
            drain_time: Duration::from_secs(25),
            max_attempts: 4096,
            max_streams: 16_384,
        }
    }
}

/// One replica of a domain.
pub struct Worker {
    domain: Domain,
    settings: WorkerSettings,
    mode: Signal<Mode>,
    lease: Mutex<Option<Lease>>,
    roster: Mutex<Weak<Roster>>,
}

impl Worker {
    pub fn new(domain: Domain, settings: WorkerSettings) -> Self {
        Self {
            domain,
            settings,
            mode: Signal::new(Mode::Active),
            lease: Mutex::default(),
            roster: Mutex::default(),
        }
    }

    /// Moves between active and standby, or begins to drain. A drain is not undone.
    pub fn set_mode(&self, mode: Mode) {
        self.mode.update(|current| if current == Mode::Draining { current } else { mode });
    }

    pub fn is_ready(&self) -> bool {
        self.mode.get() != Mode::Draining && self.lease.lock().as_ref().is_some_and(Lease::is_held)
    }

    /// Brings its metrics up to date, from memory alone.
    pub fn measure(&self) {
        let (domain, roster) = (&self.domain.name, self.roster.lock().upgrade());
        roster.map_or_else(Gauges::default, |roster| roster.gauges()).publish(domain);
        for name in ["everturn_attempts_total", "everturn_takeovers_total", "everturn_expulsions_total"] {
            metrics::counter!(name, "domain" => domain.clone()).increment(0);
        }
    }

    /// Works until it has drained. An error means that it must not work on this journal at all.
    pub async fn run(&self, journal: Journal) -> Result<()> {
        self.domain.check().map_err(Error::Misconfigured)?;
        let answer_for = |processor: &Arc<dyn Hosted>| {
            journal.host().spawn(processor.answer_for_states(journal.clone(), &self.domain.name))
        };
        let _answering: Vec<_> = self.domain.processors.iter().map(answer_for).collect();
        let activations = tokio::select! {
            biased;
            () = self.draining() => return Ok(()),
            activations = self.activations(&journal) => Arc::<[_]>::from(activations?),
        };
        while self.serve(&journal, activations.clone()).await? == Ended::Expelled
            && self.mode.get() != Mode::Draining
        {
            metrics::counter!("everturn_expulsions_total", "domain" => self.domain.name.clone()).increment(1);
            tracing::warn!("this worker was marked dead; it drops its work and joins again");
        }
        Ok(())
    }

    async fn activations(&self, journal: &Journal) -> Result<Vec<Vec<u64>>> {
        let mut retries = Backoff::BROKER.start();
        loop {
            let each = self.domain.processors.iter().map(|processor| self.activate(journal, &**processor));
            match futures::future::try_join_all(each).await {
                Err(Error::Unavailable(_)) => retries.pause().await,
                done => return done,
            }
        }
    }

    async fn activate(&self, journal: &Journal, processor: &dyn Hosted) -> Result<Vec<u64>> {
        let heads = activate(journal, &self.domain.name, processor.name(), processor.streams()).await?;
        register(journal, &processor.contract(&self.domain.name)).await?;
        Ok(heads)
    }

    /// One life in the fleet, under one id.
    async fn serve(&self, journal: &Journal, activations: Arc<[Vec<u64>]>) -> Result<Ended> {
        let WorkerSettings { host, build, drain_time, .. } = self.settings.clone();
        let member = Member::new(journal.clone(), Profile { domain: self.domain.name.clone(), host, build });
        *self.lease.lock() = Some(member.lease());
        tracing::info!(domain = self.domain.name, worker = member.id(), "joining the fleet");

        let roster = Roster::new(
            journal.clone(),
            self.domain.clone(),
            self.settings.clone(),
            activations,
            member.released(),
        );
        *self.roster.lock() = Arc::downgrade(&roster);
        let (fatal, mut fatal_errors) = tokio::sync::mpsc::unbounded_channel();
        let feed = |shard| {
            let (roster, fatal) = (roster.clone(), fatal.clone());
            journal.host().spawn(async move { drop(fatal.send(feeds::follow(roster, shard).await)) })
        };
        let _feeds: Vec<_> = (0..journal.layout().shards).map(feed).collect();
        let _timers = journal.host().spawn(roster.clone().ring_timers());

        let mut failure = None;
        let stop = async {
            let out_of_time = async {
                self.draining().await;
                tokio::time::sleep(drain_time).await;
                tracing::warn!("the drain time is over; attempts that still run are abandoned");
            };
            tokio::select! {
                biased;
                error = fatal_errors.recv() => failure = error,
                () = out_of_time => {}
            }
            // Before the others are told, so that nothing of ours runs beside a successor.
            roster.abort();
        };
        let _abort_at_the_end = AbortOnDrop(roster.clone());
        let ended = member.run(Arc::new(Tenancy(roster.clone())), &self.mode, stop).await;
        failure.map_or(Ok(ended), Err)
    }

    async fn draining(&self) {
        self.mode.wait_for(|mode| mode == Mode::Draining).await;
    }
}

/// Actors hold the roster that holds their tasks, so nothing else would end them.
struct AbortOnDrop(Arc<Roster>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
