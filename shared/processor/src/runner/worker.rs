use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_base::{Signal, limits, retry::Backoff};
use everturn_fleet::{Ended, Interests, Member, Mode, Profile, RENEWAL, activate, admit, register};
use everturn_journal::{Error, Journal, Lease, Result};
use parking_lot::Mutex;

use super::{
    feeds,
    table::{Gauges, Ownership, StreamTable},
};
use crate::{Domain, Store, domain::AnyProcessor, retry_while_unavailable};

/// The settings of one replica.
#[derive(Clone, Debug)]
pub struct WorkerSettings {
    /// The name of the machine that the worker runs on, which operators are shown.
    pub host: String,
    /// The name of the worker's build. A stream that one build failed on is tried at once by any other.
    pub build: String,
    /// How long running attempts may take to finish once it drains.
    pub drain_time: Duration,
    /// How many attempts may run at once.
    pub max_attempts: usize,
    /// How many streams may be in memory at once. Others wait their turn.
    pub max_streams: usize,
    /// Whether each state is saved and loaded again after every event. The testkit sets this to find a state
    /// that does not survive its checkpoint.
    pub reloads_states: bool,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            host: String::new(),
            build: String::new(),
            drain_time: limits::DRAIN_TIME,
            max_attempts: 4096,
            max_streams: 16_384,
            reloads_states: false,
        }
    }
}

/// One replica of a domain.
pub struct Worker {
    domain: Domain,
    settings: WorkerSettings,
    mode: Signal<Mode>,
    lease: Mutex<Option<Lease>>,
    table: Mutex<Weak<StreamTable>>,
}

impl Worker {
    /// Makes a worker that does nothing until [`Worker::run`].
    pub fn new(domain: Domain, settings: WorkerSettings) -> Self {
        Self {
            domain,
            settings,
            mode: Signal::new(Mode::Active),
            lease: Mutex::default(),
            table: Mutex::default(),
        }
    }

    /// Moves between active and standby, or begins to drain. A drain is not undone.
    pub fn set_mode(&self, mode: Mode) {
        self.mode.update(|current| if current == Mode::Draining { current } else { mode });
    }

    /// Returns whether it holds its lease and is not draining.
    pub fn is_ready(&self) -> bool {
        self.mode.get() != Mode::Draining
            && self.lease.lock().as_ref().is_some_and(|lease| !lease.has_lapsed())
    }

    /// Brings its metrics up to date, from memory alone.
    pub fn measure(&self) {
        let (domain, table) = (&self.domain.name, self.table.lock().upgrade());
        table.map_or_else(Gauges::default, |table| table.gauges()).publish(domain);
        for name in ["everturn_attempts_total", "everturn_takeovers_total", "everturn_expulsions_total"] {
            metrics::counter!(name, "domain" => domain.clone()).increment(0);
        }
    }

    /// Works until it has drained. An error means that it must not work on this journal at all.
    pub async fn run(&self, journal: Journal) -> Result<()> {
        self.domain.check().map_err(Error::Misconfigured)?;
        let interests = tokio::select! {
            biased;
            () = self.draining() => return Ok(()),
            interests = self.join(&journal) => interests?,
        };
        let answer_for = |processor: &Arc<dyn AnyProcessor>| {
            journal.host().spawn(processor.answer_for_states(journal.clone(), &self.domain.name))
        };
        let _answering: Vec<_> = self.domain.processors.iter().map(answer_for).collect();
        let store = Store::unfenced(&journal, &self.domain.name);
        let _tasks: Vec<_> =
            self.domain.tasks.iter().map(|task| journal.host().spawn(task(store.clone()))).collect();
        while self.serve(&journal, interests.clone()).await? == Ended::Expelled
            && self.mode.get() != Mode::Draining
        {
            metrics::counter!("everturn_expulsions_total", "domain" => self.domain.name.clone()).increment(1);
            tracing::warn!("this worker was marked dead; it drops its work and joins again");
            // Its heartbeat may have gone with everything else in the bucket.
            journal.suspect_loss();
        }
        Ok(())
    }

    /// Gains admission to the domain, and returns each processor's interests.
    async fn join(&self, journal: &Journal) -> Result<Vec<Arc<Interests>>> {
        let mut retries = Backoff::BROKER.start();
        loop {
            let joining = async {
                admit(journal, &self.profile()).await?;
                let each =
                    self.domain.processors.iter().map(|processor| self.activate(journal, &**processor));
                futures::future::try_join_all(each).await
            };
            match joining.await {
                Err(Error::Unavailable(_)) => retries.pause().await,
                done => return done,
            }
        }
    }

    async fn activate(&self, journal: &Journal, processor: &dyn AnyProcessor) -> Result<Arc<Interests>> {
        let (domain, types) = (&self.domain.name, processor.waking_types());
        let interests =
            activate(journal, domain, processor.name(), &processor.selection(domain), &types).await?;
        register(journal, &self.domain.contract(processor)).await?;
        Ok(Arc::new(interests))
    }

    fn profile(&self) -> Profile {
        Profile {
            domain: self.domain.name.clone(),
            is_built_in: self.domain.is_built_in,
            processors: self.domain.features(),
            host: self.settings.host.clone(),
            build: self.settings.build.clone(),
        }
    }

    /// Serves in the fleet under one worker id, until the worker leaves or is expelled.
    async fn serve(&self, journal: &Journal, interests: Vec<Arc<Interests>>) -> Result<Ended> {
        let member = Member::new(journal.clone(), self.profile());
        *self.lease.lock() = Some(member.lease());
        tracing::info!(domain = self.domain.name, worker = member.id(), "joining the fleet");

        let table = StreamTable::new(
            journal.clone(),
            self.domain.clone(),
            self.settings.clone(),
            interests,
            member.released(),
        );
        *self.table.lock() = Arc::downgrade(&table);
        let (fatal, mut fatal_errors) = tokio::sync::mpsc::unbounded_channel();
        let feed = |shard| {
            let (table, fatal) = (table.clone(), fatal.clone());
            journal.host().spawn(async move {
                let _worker_has_ended = fatal.send(feeds::follow(table, shard).await);
            })
        };
        let _feeds: Vec<_> = (0..journal.layout().shards).map(feed).collect();
        let _timers = journal.host().spawn(table.clone().run_timers());
        let _following = journal.host().spawn(table.clone().run_followers());

        let _registering = journal.host().spawn(keep_registered(table.clone()));

        let (mut failure, lease) = (None, member.lease());
        let stop = async {
            let out_of_time = async {
                self.draining().await;
                tokio::time::sleep(self.settings.drain_time).await;
                tracing::warn!("the drain time is over; attempts that still run are abandoned");
            };
            // Without the broker it cannot hand anything over, so only an attempt is worth waiting for.
            let stranded = async {
                self.draining().await;
                tokio::time::sleep(RENEWAL).await;
                while !lease.has_lapsed() || table.has_attempts() {
                    tokio::time::sleep(RENEWAL).await;
                }
                tracing::warn!(
                    "the broker cannot be reached and no attempt runs; stopping without a handover"
                );
            };
            tokio::select! {
                biased;
                error = fatal_errors.recv() => failure = error,
                () = out_of_time => {}
                () = stranded => {}
            }
            // The work is aborted before the others are told, so that nothing of ours runs beside a successor.
            table.abort();
        };
        let _abort_at_the_end = AbortOnDrop(table.clone());
        let ended = member.run(Arc::new(Ownership(table.clone())), &self.mode, stop).await;
        failure.map_or(Ok(ended), Err)
    }

    async fn draining(&self) {
        self.mode.wait_for(|mode| mode == Mode::Draining).await;
    }
}

/// Actors hold the table that holds their tasks, so nothing else would end them.
struct AbortOnDrop(Arc<StreamTable>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The build that started last has its contracts in force. When any build leaves, as after a rollback, those that
/// stay register theirs again.
async fn keep_registered(table: Arc<StreamTable>) {
    loop {
        table.build_left.notified().await;
        for processor in &table.domain.processors {
            let contract = table.domain.contract(&**processor);
            if let Err(error) = retry_while_unavailable(|| register(&table.journal, &contract)).await {
                tracing::warn!(processor = processor.name(), %error, "a contract was not registered again");
            }
        }
    }
}
