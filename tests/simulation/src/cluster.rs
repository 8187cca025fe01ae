//! Workers, a client and a broker under virtual time, with a record of what happened.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_base::{Author, Host, Sequence, StreamId, Task, Timestamp, retry::Backoff};
use everturn_broker::{Broker, Connection, Fed, FeedSpec, MemoryBroker, Write};
use everturn_fleet::LEASE;
use everturn_journal::{Append, Config, Error, Journal, NewEvent, Outcome};
use everturn_processor::{Domain, Mode, Worker, WorkerSettings};
use everturn_testkit::{Fate, Interference, Link};
use futures::{StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Weather,
    workload::{Ask, Build, Call, NewAsk, Servant},
};

type Rule = (Box<dyn Fn(&Write) -> bool + Send>, Fate);

/// What the checkers judge. None of it comes from a worker's own belief.
#[derive(Default)]
pub struct History {
    pub calls: Arc<Mutex<Vec<Call>>>,
    /// What the client was told: the ask, its stream and its offset.
    pub acknowledged: Mutex<Vec<(Ask, StreamId, u64)>>,
    /// Each live frame's subject and the epochs in its text.
    pub frames: Mutex<Vec<(String, String, Instant)>>,
    /// When a worker was marked dead.
    pub deaths: Mutex<Vec<(String, Instant)>>,
    /// Workers that were marked dead while their own clock said that their lease held.
    pub unnoticed: Mutex<Vec<String>>,
    /// Each move of a partition: its epoch and its new owner.
    pub moves: Mutex<Vec<(u64, String)>>,
    /// Whether the broker has seen each process hang up. A [`Wire`] knows its place in this list.
    hangups: Mutex<Vec<bool>>,
}

pub struct Cluster {
    pub broker: MemoryBroker,
    pub weather: Arc<Weather>,
    pub history: Arc<History>,
    /// A connection with no faults, for the checkers.
    pub journal: Journal,
    pub nodes: Vec<Node>,
    /// A connection in the same weather as the workers'.
    pub client: Journal,
    partitions: u32,
    _recorder: Task,
}

pub struct Node {
    pub host: Host,
    pub worker: Arc<Worker>,
    pub wire: Arc<Wire>,
    _task: Task,
}

/// One process's link: the weather, unless a scripted rule applies.
pub struct Wire {
    weather: Arc<Weather>,
    history: Arc<History>,
    rules: Mutex<Vec<Rule>>,
    stale_reads: Mutex<usize>,
    feed_delay: Mutex<(&'static str, Duration)>,
    /// Until then it neither hears nor reaches the fleet's bucket.
    deaf_until: Mutex<Instant>,
    number: usize,
}

impl Wire {
    fn new(weather: &Arc<Weather>, history: &Arc<History>) -> Arc<Self> {
        let mut hangups = history.hangups.lock();
        hangups.push(false);
        Arc::new(Self {
            number: hangups.len() - 1,
            weather: weather.clone(),
            history: history.clone(),
            rules: Mutex::default(),
            stale_reads: 0.into(),
            feed_delay: Mutex::default(),
            deaf_until: Instant::now().into(),
        })
    }

    /// Decides the fate of the next write whose subject or event types hold `text`.
    pub fn next(&self, text: &'static str, fate: Fate) {
        let applies = move |write: &Write| {
            write.subject.contains(text) || write.label.as_ref().is_some_and(|label| label.contains(text))
        };
        self.rules.lock().push((Box::new(applies), fate));
    }

    /// Makes each new feed whose filters hold `text` bring nothing for this long.
    pub fn delay_feeds(&self, text: &'static str, delay: Duration) {
        *self.feed_delay.lock() = (text, delay);
    }

    /// Makes the broker tell others that this process has hung up, or that it is back. The process is not told.
    pub fn set_hung_up(&self, has_hung_up: bool) {
        self.history.hangups.lock()[self.number] = has_hung_up;
    }

    /// Makes its requests to the fleet's bucket go unanswered for this long. Its other requests still work, which
    /// is the worst case for a former owner.
    pub fn deafen(&self, span: Duration) {
        *self.deaf_until.lock() = Instant::now() + span;
    }

    pub fn answer_stale(&self, reads: usize) {
        *self.stale_reads.lock() = reads;
    }

    pub fn has_unused_rules(&self) -> bool {
        !self.rules.lock().is_empty()
    }
}

impl Interference for Wire {
    fn write(&self, write: &Write) -> Fate {
        if write.subject.starts_with("$KV") && Instant::now() < *self.deaf_until.lock() {
            return Fate::Unconfirmed { time_out: LEASE, lands_after: None };
        }
        let mut rules = self.rules.lock();
        match rules.iter().position(|(applies, _)| applies(write)) {
            Some(index) => rules.remove(index).1,
            None => self.weather.write(write),
        }
    }

    fn is_read_stale(&self) -> bool {
        let mut left = self.stale_reads.lock();
        let is_scripted = *left > 0;
        *left = left.saturating_sub(1);
        is_scripted || self.weather.is_read_stale()
    }

    fn delay(&self, log: &str, is_feed: bool) -> BoxFuture<'static, ()> {
        match *self.deaf_until.lock() {
            until if log.starts_with("KV_") && Instant::now() < until => {
                Box::pin(tokio::time::sleep_until(until))
            }
            _ => self.weather.delay(log, is_feed),
        }
    }

    fn delay_of_feed(&self, spec: &FeedSpec) -> Duration {
        let (text, delay) = *self.feed_delay.lock();
        if spec.filters.iter().any(|filter| filter.contains(text)) { delay } else { Duration::ZERO }
    }

    fn loses_broadcast(&self) -> bool {
        self.weather.loses_broadcast()
    }

    fn connection(&self) -> Option<Connection> {
        Some(Connection { client: self.number as u64, ..Connection::default() })
    }

    fn has_hung_up(&self, connection: &Connection) -> bool {
        self.history.hangups.lock()[connection.client as usize] || self.weather.has_hung_up(connection)
    }

    fn has_replicas(&self) -> bool {
        true
    }

    fn published(&self, subject: &str, payload: &Bytes) {
        let text = String::from_utf8_lossy(&payload[8..]).into_owned();
        self.history.frames.lock().push((subject.to_owned(), text, Instant::now()));
    }
}

fn config(partitions: u32) -> Config {
    Config { partitions: Some(partitions), shards: Some(partitions.min(2)), ..Config::new("sim") }
}

async fn open(host: &Host, broker: Arc<dyn Broker>, partitions: u32) -> Journal {
    let mut retries = Backoff::BROKER.start();
    loop {
        match Journal::open(host.clone(), broker.clone(), &config(partitions)).await {
            Err(Error::Unavailable(_)) => retries.pause().await,
            opened => return opened.unwrap(),
        }
    }
}

impl Cluster {
    pub async fn new(seed: u64, partitions: u32) -> Self {
        let (broker, weather, history) =
            (MemoryBroker::default(), Weather::new(seed), Arc::new(History::default()));
        let host = Host::simulated(seed, Timestamp::default() + Duration::from_secs(1_800_000_000));
        let journal = open(&host, Arc::new(broker.clone()), partitions).await;
        let link = Link::new(Arc::new(broker.clone()), host.clone(), Wire::new(&weather, &history));
        let client = open(&host, Arc::new(link), partitions).await;
        let recorder = host.spawn(record(broker.clone(), history.clone()));
        Self { broker, weather, history, journal, nodes: Vec::new(), client, partitions, _recorder: recorder }
    }

    pub fn start<B: Build>(&mut self, skew: Duration, settings: WorkerSettings) -> usize {
        let calls = self.history.calls.clone();
        self.start_domain(skew, settings, |host| {
            Domain::new("sim").with(Servant::<B> { calls, host, build: PhantomData })
        })
    }

    /// `skew` is added to its wall clock, less five seconds.
    pub fn start_domain(
        &mut self,
        skew: Duration,
        settings: WorkerSettings,
        domain: impl FnOnce(Host) -> Domain,
    ) -> usize {
        let now = Timestamp::from_micros(self.journal.host().now().as_micros() - 5_000_000) + skew;
        let host = Host::simulated(self.weather.below(u64::MAX), now);
        let worker = Arc::new(Worker::new(
            domain(host.clone()),
            WorkerSettings { host: self.nodes.len().to_string(), ..settings },
        ));
        let wire = Wire::new(&self.weather, &self.history);
        let link = Arc::new(Link::new(Arc::new(self.broker.clone()), host.clone(), wire.clone()));
        let (own_host, running, partitions) = (host.clone(), worker.clone(), self.partitions);
        let task = host.spawn(async move {
            running.run(open(&own_host, link, partitions).await).await.unwrap();
            own_host.freeze();
        });
        self.nodes.push(Node { host, worker, wire, _task: task });
        self.nodes.len() - 1
    }

    pub fn start_plain<B: Build>(&mut self, mode: Mode) -> usize {
        let node = self.start::<B>(Duration::from_secs(5), WorkerSettings::default());
        self.nodes[node].worker.set_mode(mode);
        node
    }

    /// As if the worker's clock had stopped with it: it is dead, and trusts the rest of its lease.
    pub async fn mark_dead_unnoticed(&self, node: usize) {
        let report = everturn_fleet::report(&self.journal).await.unwrap();
        let workers =
            report.domains.iter().flat_map(|domain| domain.workers.iter().map(|it| (&domain.name, it)));
        for (domain, worker) in workers.filter(|(_, worker)| worker.host == node.to_string()) {
            self.nodes[node].wire.deafen(LEASE);
            self.history.unnoticed.lock().push(worker.id.clone());
            let entry = self.journal.bucket().get(&format!("worker.{domain}.{}", worker.id)).await.unwrap();
            let Some(heartbeat) = &entry.value else { continue };
            let mut heartbeat: Value = serde_json::from_slice(heartbeat).unwrap();
            heartbeat["mode"] = "dead".into();
            let _or_it_renewed_first =
                self.journal.bucket().put(&entry.key, heartbeat.to_string().into(), entry.revision).await;
        }
    }

    /// Like a client: with a key it tries until it is told; without one it tries once.
    pub fn ask(&self, stream: StreamId, ask: Ask, has_key: bool) -> impl Future<Output = ()> + use<> {
        let (client, history) = (self.client.clone(), self.history.clone());
        async move {
            let event = if ask.is_new {
                NewEvent::new(Author::Client, &NewAsk(ask.clone()))
            } else {
                NewEvent::new(Author::Client, &ask)
            };
            let event = NewEvent { key: has_key.then(|| ask.id.to_string()), ..event.unwrap() };
            loop {
                match client.stream(&stream).append(Append::of([event.clone()])).await {
                    Ok(Outcome::Committed(offsets) | Outcome::Duplicate(offsets)) => {
                        return history.acknowledged.lock().push((ask, stream, offsets[0]));
                    }
                    Err(Error::Unavailable(_)) if has_key => {
                        tokio::time::sleep(Duration::from_millis(100)).await
                    }
                    Err(Error::Unavailable(_)) => return,
                    other => panic!("{other:?}"),
                }
            }
        }
    }
}

async fn record(broker: MemoryBroker, history: Arc<History>) {
    let mut records = broker.feed(FeedSpec::new(
        "KV_sim_fleet",
        vec!["$KV.sim_fleet.worker.>".to_owned(), "$KV.sim_fleet.partition.>".to_owned()],
        Sequence::ZERO,
    ));
    while let Some(fed) = records.next().await {
        let Fed::Message(message) = fed else { continue };
        if message.subject.contains(".partition.") {
            let record: Value = serde_json::from_slice(&message.payload).unwrap();
            if let (Some(owner), true) = (record["owner"].as_str(), record["epoch"].is_null()) {
                history.moves.lock().push((message.sequence.get(), owner.to_owned()));
            }
        } else if message.payload.starts_with(br#"{"mode":"dead""#) {
            history
                .deaths
                .lock()
                .push((message.subject.rsplit('.').next().unwrap().to_owned(), Instant::now()));
        }
    }
}
