//! Replicas of the domain and users' workers under seeded faults. One seed gives one run.
//!
//! The workers are careless: one that thaws goes on with its turns, however long ago its leases lapsed.

use std::{sync::Arc, time::Duration};

use everturn_contracts::{
    conversation::{self, CancelRequested},
    work::{Release, Released, RunEnded},
};
use everturn_descriptor::api::{Code, Result};
use everturn_journal::{Append, Journal, NewEvent, Outcome};
use everturn_sdk::{
    Author, Event, EventSet, Host, StoredEvent, StreamId, Task, WorkerSettings, testkit::with_virtual_time,
};
use everturn_simulation::{Weather, checkers::Tally, cluster::Cluster, crew::Crew, for_seeds};
use everturn_workers_contract::{Board, Holder, LeaseId};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use crate::world::{AGENT, MINUTE, SECOND, TURN, Worker, parse, run_of};

const STEPS: u64 = 40;
const WORKERS: usize = 3;

/// What the workers share.
#[derive(Clone)]
struct World {
    gateway: Journal,
    weather: Arc<Weather>,
    /// In percent of the gateway's answers.
    lost_answers: Arc<Mutex<u64>>,
    /// The conversation of each payment that was made.
    payments: Arc<Mutex<Vec<StreamId>>>,
}

struct Process {
    host: Host,
    _task: Task,
}

impl World {
    /// Runs a request in the gateway, which goes on while the worker is frozen. Returns `None` if the answer is lost.
    async fn send<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Option<Result<T>> {
        let answer = self.gateway.host().run(request).await?;
        sleep(self.weather.millis(5)).await;
        let is_lost = self.weather.below(100) < *self.lost_answers.lock();
        (!is_lost).then_some(answer)
    }

    /// Repeats a request under a lease until it has an answer. Returns `None` if the lease is over.
    async fn ask(&self, lease: &LeaseId, route: &'static str, body: Value) -> Option<Value> {
        loop {
            let (gateway, id, body) = (self.gateway.clone(), lease.to_string(), body.clone());
            let request = async move {
                let holder = Holder::open(&gateway, "default", &id).await?;
                match route {
                    "steps" => holder.steps(parse(body), None).await.map(|steps| json!(steps.first())),
                    "wait" => holder.wait(&parse(body)).await.map(|waited| json!(waited)),
                    _ => holder.end(parse(body)).await.map(|()| Value::Null),
                }
            };
            match self.send(request).await {
                Some(Ok(answer)) => return Some(answer),
                Some(Err(problem)) if problem.code() == Code::LEASE_LOST => return None,
                Some(Err(problem)) => assert!(problem.code() == Code::BROKER_UNAVAILABLE, "{problem:?}"),
                None => {}
            }
            sleep(SECOND / 10).await;
        }
    }

    /// Takes one step to its outcome. `effect` is what running it does.
    async fn step(&self, lease: &LeaseId, step: Value, effect: impl Fn() -> Duration) -> Option<Value> {
        let key = &step["key"];
        loop {
            let answer = self.ask(lease, "steps", json!({"begin": [step]})).await?;
            match answer["status"].as_str().unwrap() {
                "done" => return Some(answer),
                "run" => {
                    sleep(effect()).await;
                    self.ask(lease, "steps", json!({"finish": [{"key": key, "result": "ran"}]})).await?;
                    return Some(json!({"result": "ran"}));
                }
                _ => {
                    let waited = self.ask(lease, "wait", json!({"keys": [key], "may_park": true})).await?;
                    if waited["status"] == "parked" {
                        return None;
                    }
                }
            }
        }
    }

    /// The agent's code: it thinks, pays, sleeps, and says what became of the payment.
    async fn turn(&self, lease: &LeaseId) -> Option<Value> {
        let think = || self.weather.millis(2000);
        let pay = || {
            self.payments.lock().push(lease.stream.clone());
            self.weather.millis(3000)
        };
        self.step(lease, json!({"key": "model#1", "kind": "model"}), think).await?;
        let paid = self.step(lease, json!({"key": "pay#1", "kind": "step", "name": "pay"}), pay).await?;
        let seconds = [0, 1, 40][self.weather.below(3) as usize];
        self.step(lease, json!({"key": "nap#1", "kind": "sleep", "seconds": seconds}), think).await?;
        let text = match (&paid["result"], &paid["uncertain"]) {
            (Value::String(_), _) => "paid",
            (_, Value::Bool(true)) => "uncertain",
            _ => "not paid",
        };
        self.ask(lease, "end", json!({"text": text})).await
    }

    fn start_worker(&self) -> Process {
        let host = Host::simulated(self.weather.below(u64::MAX), self.gateway.host().now());
        let worker = Worker::new(&self.gateway, &self.weather.below(u64::MAX).to_string())
            .of_build(["old", "new"][self.weather.below(2) as usize])
            .with_slots([1, 2, 8][self.weather.below(3) as usize]);
        let (world, own_host) = (self.clone(), host.clone());
        let task = host.spawn(async move {
            let mut turns = Vec::new();
            loop {
                let Some(Ok(answer)) = world.send(worker.request()).await else { continue };
                turns.extend(worker.hear(answer).into_iter().map(|lease| {
                    let (world, worker) = (world.clone(), worker.clone());
                    own_host.spawn(async move {
                        world.turn(&lease).await;
                        worker.forget(&lease);
                    })
                }));
            }
        });
        Process { host, _task: task }
    }
}

async fn append(journal: &Journal, stream: &StreamId, event: &impl Event) {
    let event = NewEvent::new(Author::Service("agent".to_owned()), event).unwrap();
    let outcome = journal.stream(stream).append(Append::of([event])).await;
    assert!(matches!(outcome, Ok(Outcome::Committed(_))));
}

fn run(seed: u64) -> (Tally, String) {
    with_virtual_time(async {
        let mut cluster = Cluster::new(seed, 4).await;
        let weather = cluster.weather.clone();
        // A quarter of the runs have only planned moves of the domain, which must cost no lease.
        let is_gentle = seed.is_multiple_of(4);
        let start = |cluster: &mut Cluster| {
            cluster.start_domain(weather.millis(10_000), WorkerSettings::default(), |_| {
                everturn_workers::domain()
            })
        };
        let mut crew = Crew::new(&mut cluster, is_gentle, start);
        let storm = if is_gentle { 0 } else { [0, 2, 10][weather.below(3) as usize] };
        weather.set_storm(storm);
        let world = World {
            gateway: cluster.client.clone(),
            weather: weather.clone(),
            lost_answers: Arc::new(Mutex::new(storm.into())),
            payments: Arc::default(),
        };
        let mut workers = Vec::from_iter((0..WORKERS).map(|_| world.start_worker()));

        let (mut chores, mut streams) = (JoinSet::new(), Vec::<StreamId>::new());
        for number in 0..STEPS {
            let chosen = &mut workers[weather.below(WORKERS as u64) as usize];
            match weather.below(16) {
                0..=5 => {
                    let stream = conversation::stream("default", &number.to_string()).unwrap();
                    append(&cluster.journal, &stream, &run_of(AGENT)).await;
                    streams.push(stream);
                }
                6 if !streams.is_empty() => {
                    append(&cluster.journal, &streams[streams.len() - 1], &CancelRequested { turn: TURN })
                        .await;
                }
                7 | 8 if !is_gentle && !chosen.host.is_frozen() => *chosen = world.start_worker(),
                9 if !is_gentle && !chosen.host.is_frozen() => {
                    let (host, pause) = (chosen.host.clone(), weather.millis(20_000));
                    host.freeze();
                    chores.spawn(async move {
                        sleep(pause).await;
                        host.thaw();
                    });
                }
                _ => {}
            }
            crew.disturb(&mut cluster, &mut chores).await;
            sleep(weather.millis(800)).await;
        }

        weather.set_storm(0);
        *world.lost_answers.lock() = 0;
        chores.join_all().await;
        crew.calm(&mut cluster);
        judge(&cluster, &world, &streams, is_gentle).await
    })
}

async fn is_done(journal: &Journal, stream: &StreamId) -> bool {
    let stream = journal.stream(stream);
    stream.refresh().await.unwrap();
    let board = stream.view::<Board>("judged").await.unwrap().state;
    board.leases().is_empty() && board.due_times().is_empty() && board.offers(journal.host().now()).is_empty()
}

async fn judge(cluster: &Cluster, world: &World, streams: &[StreamId], is_gentle: bool) -> (Tally, String) {
    let (journal, deadline) = (&cluster.journal, cluster.journal.host().now() + 5 * MINUTE);
    for stream in streams {
        while !is_done(journal, stream).await {
            assert!(journal.host().now() < deadline, "{stream} has work that never ends");
            sleep(SECOND).await;
        }
    }
    let (mut uncertain, mut lapses, mut digest) = (0, 0, String::new());
    for stream in streams {
        let events = journal.stream(stream).read(0, 1000).await.unwrap();
        let ends = Vec::from_iter(events.iter().filter_map(|event| RunEnded::decode(event)?.ok()));
        let payments = world.payments.lock().iter().filter(|paid| *paid == stream).count();
        let is_cancelled = events.iter().any(|event| event.event_type == CancelRequested::TYPE);
        let said = Vec::from_iter(ends.iter().map(|ended| ended.text.as_str()));
        let is_true = match said[..] {
            ["paid"] => payments == 1,
            ["uncertain"] => payments <= 1 && !is_gentle,
            ["not paid"] => payments == 0 && is_cancelled,
            [] | [""] => payments <= 1 && is_cancelled,
            _ => false,
        };
        let line = |event: &Arc<StoredEvent>| {
            format!("{} {} {}\n", event.time, event.event_type, event.payload.json())
        };
        let story = String::from_iter(events.iter().map(line));
        assert!(is_true, "{stream} says {said:?} of {payments} payments:\n{story}");
        uncertain += usize::from(said == ["uncertain"]);
        let releases = events.iter().filter_map(|event| Released::decode(event)?.ok());
        lapses += releases.filter(|released| released.reason == Release::Lapsed).count();
        digest += &story;
    }
    assert!(lapses == 0 || !is_gentle, "a planned move of the domain cost a lease");
    let verification = journal.verify().await.unwrap();
    assert!(verification.flaws.is_empty() && verification.open_obligations == 0, "{:?}", verification.flaws);
    (Tally::of(cluster, streams.len(), uncertain, lapses), digest)
}

#[test]
fn no_step_runs_twice_and_every_turn_ends_for_every_seed() {
    for_seeds("0..24", run);
}

#[test]
fn one_seed_gives_one_run() {
    for seed in 1..4 {
        assert!(run(seed).1 == run(seed).1, "seed {seed} gave two runs");
    }
}
