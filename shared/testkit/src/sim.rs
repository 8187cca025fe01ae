use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use everturn_base::{
    Author, Budget, Event, EventSet, Host, Recorded, Reducer, StreamId, Task, Timestamp, limits,
};
use everturn_broker::MemoryBroker;
use everturn_fleet::{LEASE, OwedReport};
use everturn_journal::{Append, Config, Folded, Journal, NewEvent, Outcome};
use everturn_processor::{Domain, Mode, Worker, WorkerSettings};
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use crate::{Killer, Link, steps::Steps};

/// This is longer than the runner's first pauses before it repeats a write.
const QUIET: Duration = Duration::from_millis(12);
const START: i64 = 1_800_000_000_000_000;

/// A broker, a client and one worker, under virtual time.
///
/// Calls that change anything return once the worker has nothing more to do for the moment.
pub struct Sim {
    broker: MemoryBroker,
    journal: Journal,
    steps: Arc<Steps>,
    domain: RefCell<Option<Box<dyn Fn() -> Domain>>>,
    settings: RefCell<WorkerSettings>,
    process: RefCell<Option<Process>>,
    starts: Cell<u64>,
    memory_bytes: Cell<u64>,
    reloads_states: bool,
}

struct Process {
    host: Host,
    worker: Arc<Worker>,
    _task: Task,
}

fn config() -> Config {
    Config { partitions: Some(2), shards: Some(1), ..Config::new("sim") }
}

impl Sim {
    pub(crate) async fn new(steps: Arc<Steps>, reloads_states: bool) -> Self {
        let (broker, host) = (MemoryBroker::default(), Host::simulated(0, Timestamp::from_micros(START)));
        let journal =
            Journal::open(host, Arc::new(broker.clone()), &config()).await.expect("the journal opens");
        Self {
            broker,
            journal,
            steps,
            domain: None.into(),
            settings: Default::default(),
            process: None.into(),
            starts: 0.into(),
            memory_bytes: u64::MAX.into(),
            reloads_states,
        }
    }

    /// Names a stream of the project `default`, such as `app/orders/17`.
    pub fn stream(&self, path: &str) -> StreamId {
        StreamId::parse("default", path).expect("the path is valid")
    }

    /// Returns the virtual time.
    pub fn now(&self) -> Timestamp {
        self.journal.host().now()
    }

    /// Returns the client's side of the journal, for what the other calls do not cover. Follow a write with [`Sim::settle`].
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Starts a new build, in place of any earlier one. `domain` is called again after each crash,
    /// so only what it clones from outside, such as a fake vendor, survives one.
    pub async fn deploy(&self, domain: impl Fn() -> Domain + 'static) {
        self.deploy_with(WorkerSettings::default(), domain).await;
    }

    /// Works like [`Sim::deploy`], with settings for the worker.
    pub async fn deploy_with(&self, settings: WorkerSettings, domain: impl Fn() -> Domain + 'static) {
        self.stop().await;
        self.domain.replace(Some(Box::new(domain)));
        let build = format!("build-{}", self.starts.get());
        self.settings.replace(WorkerSettings { build, reloads_states: self.reloads_states, ..settings });
        self.start();
        self.settle().await;
    }

    /// Gives each worker that starts from now on a budget of memory. Without this call, it has no bound.
    pub fn limit_memory(&self, bytes: u64) {
        self.memory_bytes.set(bytes);
    }

    /// Returns the running worker's budget of memory.
    pub fn budget(&self) -> Budget {
        self.process.borrow().as_ref().expect("a domain is deployed").host.budget().clone()
    }

    /// Appends as a client would, or as a service for an event that is not public. Returns its offset.
    pub async fn append<E: Event>(&self, stream: &StreamId, event: E) -> u64 {
        let offset = self.write(stream, &event).await;
        self.settle().await;
        offset
    }

    /// Appends an event that the worker is not told of until the next call that lets it work.
    pub async fn append_undelivered<E: Event>(&self, stream: &StreamId, event: E) -> u64 {
        self.steps.is_delivering.set(false);
        self.write(stream, &event).await
    }

    async fn write<E: Event>(&self, stream: &StreamId, event: &E) -> u64 {
        self.steps.note(format!("the scenario appended {} to {stream}", E::TYPE));
        let author = if E::PUBLIC { Author::Client } else { Author::Service("test".to_owned()) };
        let event = NewEvent::new(author, event).expect("the event serialises");
        match self.journal.stream(stream).append(Append::of([event])).await {
            Ok(Outcome::Committed(offsets)) => offsets[0],
            other => panic!("the append failed: {other:?}"),
        }
    }

    /// Removes a stream, as a client's deletion would.
    pub async fn remove(&self, stream: &StreamId) {
        self.journal.stream(stream).remove("test", None).await.expect("the stream is removed");
        self.settle().await;
    }

    /// Makes the broker refuse the worker's next commit that holds an `E`. The scenario fails if none comes.
    pub fn refuse_next<E: Event>(&self) {
        self.steps.refuse_next(E::TYPE);
    }

    /// Lets the worker do all that it can without time passing, give or take a few milliseconds.
    pub async fn settle(&self) {
        self.steps.is_delivering.set(true);
        loop {
            let activity = self.steps.activity();
            sleep(QUIET).await;
            if self.has_crashed() {
                self.take_over().await;
            } else if self.steps.activity() == activity {
                return;
            }
        }
    }

    /// Lets virtual time pass, with the worker at work.
    pub async fn advance(&self, span: Duration) {
        self.steps.is_delivering.set(true);
        let end = Instant::now() + span;
        while tokio::time::timeout_at(end, self.steps.crashed.notified()).await.is_ok() {
            self.settle().await;
        }
        self.settle().await;
    }

    /// Puts the worker on standby, or makes it active again.
    pub async fn set_mode(&self, mode: Mode) {
        self.process.borrow().as_ref().expect("a domain is deployed").worker.set_mode(mode);
        self.settle().await;
    }

    /// Kills the worker with all its memory. A new one takes over once the lease has run out.
    pub async fn crash(&self) {
        self.crash_for(Duration::ZERO).await;
    }

    /// Returns a way for a hook to kill its worker. A new one takes over by itself, as after [`Sim::crash`].
    pub fn killer(&self) -> Killer {
        Killer(self.steps.clone())
    }

    /// Works like [`Sim::crash`], with no worker at all for `outage`.
    pub async fn crash_for(&self, outage: Duration) {
        self.steps.note("the scenario killed the worker".to_owned());
        self.process.take().expect("a domain is deployed").host.freeze();
        sleep(outage).await;
        self.take_over().await;
        self.settle().await;
    }

    /// Makes a new worker read every stream from its start, an hour later, with no cursor, `due` entry
    /// or checkpoint. The scenario fails if it appends anything.
    pub async fn replay(&self, streams: &[&StreamId]) {
        self.stop().await;
        let bucket = self.journal.bucket();
        let mut records =
            bucket.watch(&["partition.>".to_owned(), "worker.>".to_owned(), "due.>".to_owned()]);
        let mut entries = Vec::new();
        while let Some(Some(entry)) = records.next().await {
            entries.push(entry);
        }
        for entry in entries {
            bucket.delete(&entry.key, entry.revision).await.expect("a record is deleted");
        }
        for stream in streams {
            self.journal.stream(stream).purge_checkpoints().await.expect("checkpoints are purged");
        }
        sleep(Duration::from_secs(60 * 60)).await;
        let (commits, activity) = (self.steps.commits(), self.steps.activity());
        self.start();
        self.settle().await;
        assert!(self.steps.activity() > activity, "the replay read nothing");
        assert_eq!(self.steps.commits(), commits, "the replay appended");
    }

    /// Returns the stream's events that are in the set `E`.
    pub async fn events<E: EventSet>(&self, stream: &StreamId) -> Vec<Recorded<E>> {
        let events = self.stored(stream).await;
        events
            .iter()
            .filter_map(|event| Recorded::decode(event))
            .map(|event| event.expect("the event is well-formed"))
            .collect()
    }

    /// Folds a stream with a reducer, and returns its state.
    pub async fn state<R: Reducer>(&self, stream: &StreamId) -> R {
        let mut folded = Folded::<R>::default();
        for event in self.stored(stream).await {
            folded.apply(stream, &event);
            if self.reloads_states {
                let json = serde_json::to_vec(&folded).expect("the state can be saved");
                folded = serde_json::from_slice(&json).expect("the state can be loaded");
            }
        }
        Arc::unwrap_or_clone(folded.state)
    }

    /// Returns the streams that have a `due` entry, as an operator would see them.
    pub async fn owed(&self) -> Vec<OwedReport> {
        let report = everturn_fleet::report(&self.journal).await.expect("the fleet is readable");
        report.domains.into_iter().flat_map(|domain| domain.owed).collect()
    }

    /// Returns what the scenario and the worker wrote, in order, a line each.
    pub fn story(&self) -> Vec<String> {
        self.steps.story()
    }

    /// Returns how many commits the worker has sent.
    pub fn commits(&self) -> usize {
        self.steps.commits()
    }

    /// Returns how many reads and writes the worker has made, apart from heartbeats and ownership.
    pub fn requests(&self) -> usize {
        self.steps.requests()
    }

    async fn stored(&self, stream: &StreamId) -> everturn_journal::Events {
        let (stream, mut events) = (self.journal.stream(stream), everturn_journal::Events::new());
        let head = stream.refresh().await.expect("the stream is readable");
        while events.last().map_or(0, |last| last.offset) < head.offset {
            let after = events.last().map_or(0, |last| last.offset);
            events.extend(stream.read(after, limits::PAGE_ITEMS).await.expect("the stream is readable"));
        }
        events
    }

    pub(crate) async fn verify(&self) {
        let flaws = self.journal.verify().await.expect("the journal is readable").flaws;
        assert!(flaws.is_empty(), "the journal has flaws: {flaws:?}");
        assert_eq!(self.steps.unused_refusals(), [""; 0], "the worker never sent these events");
    }

    fn has_crashed(&self) -> bool {
        self.process.borrow().as_ref().is_some_and(|process| process.host.is_frozen())
    }

    async fn take_over(&self) {
        self.start();
        sleep(LEASE).await;
    }

    fn start(&self) {
        self.starts.set(self.starts.get() + 1);
        let domain = self.domain.borrow().as_ref().expect("a domain is deployed")();
        let host = Host::simulated(self.starts.get(), self.now());
        host.budget().set_total(self.memory_bytes.get());
        *self.steps.host.lock() = Some(host.clone());
        let worker = Arc::new(Worker::new(domain, self.settings.borrow().clone()));
        let link = Arc::new(Link::new(Arc::new(self.broker.clone()), host.clone(), self.steps.clone()));
        let (own_host, running) = (host.clone(), worker.clone());
        let task = host.spawn(async move {
            let journal = Journal::open(own_host, link, &config()).await.expect("the journal opens");
            running.run(journal).await.expect("the worker runs");
        });
        self.process.replace(Some(Process { host, worker, _task: task }));
    }

    async fn stop(&self) {
        let Some(process) = self.process.take() else { return };
        process.worker.set_mode(Mode::Draining);
        // The task holds the other reference.
        while Arc::strong_count(&process.worker) > 1 && !process.host.is_frozen() {
            sleep(QUIET).await;
        }
        process.host.freeze();
    }
}
