//! The runner obeys what a processor declares, and follows a declaration that changes between builds.

use everturn_fleet::Contracts;
use std::marker::PhantomData;

use everturn_processor::{
    Attempt, Domain, Effects, EventSet, Failure, Mode, Performs, Processor, Recorded, Reducer, Settled, Skip,
    StreamId, Streams, Worker, WorkerSettings, event, events, obligation,
};
use everturn_testkit::{Sim, crash_at_every_step, simulate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MINUTE, SECOND, waking::flood};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Old {}
event!(Old = "test/old", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct New {}
event!(New = "test/new", public);

/// The hook ran for the event at `offset`, which was the `count`th that its reducer took.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Seen {
    offset: u64,
    count: u64,
}
event!(Seen = "test/seen");

events! {
    enum Both { Old(Old), New(New) }
}

#[derive(Clone, Serialize, Deserialize)]
struct Count<E>(u64, PhantomData<E>);

impl<E> Default for Count<E> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

impl<E: EventSet + Clone> Reducer for Count<E> {
    type Consumes = E;

    fn reduce(&mut self, _: &Recorded<E>) -> Result<(), Skip> {
        self.0 += 1;
        Ok(())
    }
}

struct Watcher<E, const EVERYWHERE: bool>(PhantomData<E>);

impl<E: EventSet + Clone, const EVERYWHERE: bool> Processor for Watcher<E, EVERYWHERE> {
    const NAME: &'static str = "watcher";
    const STREAMS: Streams = if EVERYWHERE { Streams::All } else { Streams::Kind("app") };

    type State = Count<E>;
    type Emits = Seen;
    type Performs = ();

    fn on_event(&self, state: &Count<E>, event: &Recorded<E>, effects: &mut Effects<Self>) {
        effects.emit(Seen { offset: event.offset, count: state.0 });
    }
}

async fn deploy<E: EventSet + Clone, const EVERYWHERE: bool>(sim: &Sim) {
    sim.deploy(|| Domain::new("test").with(Watcher::<E, EVERYWHERE>(PhantomData))).await;
    sim.advance(5 * SECOND).await;
}

async fn seen(sim: &Sim, stream: &StreamId) -> Vec<u64> {
    let mut offsets = Vec::from_iter(sim.events::<Seen>(stream).await.iter().map(|seen| seen.event.offset));
    offsets.sort_unstable();
    offsets
}

#[test]
fn a_wider_build_handles_each_new_event_since_its_first_start_and_none_from_before() {
    crash_at_every_step(async |sim| {
        let stream = sim.stream("app/a");
        deploy::<Old, false>(sim).await;
        let first = sim.append(&stream, Old {}).await;
        sim.append(&stream, New {}).await;
        deploy::<Both, false>(sim).await;
        deploy::<Old, false>(sim).await;
        let passed = [sim.append(&stream, New {}).await, sim.append(&stream, Old {}).await];
        sim.advance(MINUTE).await;
        deploy::<Both, false>(sim).await;
        assert_eq!(seen(sim, &stream).await, [first, passed[0], passed[1]]);
        sim.replay(&[&stream]).await;
    });
}

#[test]
fn a_narrower_builds_checkpoint_hides_no_event_from_a_wider_builds_reducer() {
    simulate(async |sim| {
        let stream = sim.stream("app/a");
        deploy::<Old, false>(sim).await;
        sim.append(&stream, New {}).await;
        flood(sim, &stream, &Old {}, 30).await;
        sim.advance(2 * MINUTE).await;
        deploy::<Both, false>(sim).await;
        sim.append(&stream, Old {}).await;
        assert_eq!(sim.events::<Seen>(&stream).await.last().unwrap().event.count, 32);
    });
}

#[test]
fn a_build_with_more_streams_misses_none_of_their_events_and_none_of_the_old_streams() {
    simulate(async |sim| {
        let (old, new) = (sim.stream("app/a"), sim.stream("other/a"));
        deploy::<Old, false>(sim).await;
        sim.append(&new, Old {}).await;
        sim.set_mode(Mode::Standby).await;
        let waiting = sim.append(&old, Old {}).await;
        deploy::<Old, true>(sim).await;
        deploy::<Old, false>(sim).await;
        let passed = sim.append(&new, Old {}).await;
        sim.append(&old, New {}).await;
        deploy::<Old, true>(sim).await;
        assert_eq!((seen(sim, &old).await, seen(sim, &new).await), (vec![waiting], vec![passed]));
    });
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Call {
    host: String,
    function: String,
}
obligation!(Call = "test/call" => bool, public);

fn call(host: &str, function: &str) -> Call {
    Call { host: host.to_owned(), function: function.to_owned() }
}

/// A processor that hosts these functions, and answers whether it has the one that is called.
struct Bank(&'static [&'static str]);

impl Processor for Bank {
    const NAME: &'static str = "bank";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Count<Call>;
    type Emits = Seen;
    type Performs = (Call,);

    fn wakes_for(&self, _: &Call) -> bool {
        false
    }

    fn features(&self) -> Vec<String> {
        self.0.iter().map(|name| (*name).to_owned()).collect()
    }
}

impl Performs<Call> for Bank {
    fn claims(&self, call: &Call) -> bool {
        call.host == "bank"
    }

    fn needs(&self, call: &Call) -> Option<String> {
        Some(call.function.clone())
    }

    async fn perform(&self, attempt: &Attempt<Self, Call>) -> Result<bool, Failure> {
        Ok(self.0.contains(&&*attempt.request.function))
    }
}

async fn answers(sim: &Sim, stream: &StreamId) -> Vec<String> {
    let settled = sim.events::<Settled<Call>>(stream).await;
    settled.iter().map(|settled| format!("{:?}", settled.event.outcome)).collect()
}

#[test]
fn only_a_requests_host_loads_the_stream_for_it() {
    simulate(async |sim| {
        let stream = sim.stream("app/a");
        sim.append(&stream, Old {}).await;
        sim.deploy(|| Domain::new("test").with(Bank(&["pay"]))).await;
        let requests = sim.requests();
        sim.append(&stream, call("shop", "pay")).await;
        assert_eq!(sim.requests(), requests);
        sim.append(&stream, call("bank", "pay")).await;
        assert_eq!(answers(sim, &stream).await, ["Succeeded(true)"]);
    });
}

#[test]
fn a_request_waits_for_the_build_that_has_its_feature_and_not_for_one_that_nobody_has() {
    simulate(async |sim| {
        let (stream, unknown) = (sim.stream("app/a"), sim.stream("app/b"));
        sim.deploy(|| Domain::new("test").with(Bank(&["pay"]))).await;
        let newer =
            Worker::new(Domain::new("test").with(Bank(&["pay", "refund"])), WorkerSettings::default());
        newer.set_mode(Mode::Standby);
        let deploying = async {
            sim.append(&stream, call("bank", "refund")).await;
            sim.append(&unknown, call("bank", "steal")).await;
            sim.advance(2 * MINUTE).await;
            assert_eq!(answers(sim, &stream).await, [""; 0]);
            assert_eq!(answers(sim, &unknown).await, ["Succeeded(false)"]);
            newer.set_mode(Mode::Active);
            sim.set_mode(Mode::Standby).await;
            sim.advance(2 * SECOND).await;
            assert_eq!(answers(sim, &stream).await, ["Succeeded(true)"]);
            newer.set_mode(Mode::Draining);
        };
        tokio::join!(deploying, newer.run(sim.journal().clone())).1.unwrap();
    });
}

#[test]
fn the_contract_of_a_build_that_has_left_gives_way_to_that_of_one_that_runs() {
    simulate(async |sim| {
        deploy::<Old, false>(sim).await;
        let contracts = Contracts::watch(sim.journal());
        let knows_new = async || contracts.all().await[0].events.contains_key("test/new");
        let newer =
            Worker::new(Domain::new("test").with(Watcher::<Both, false>(PhantomData)), Default::default());
        let rolling_back = async {
            sim.advance(SECOND).await;
            assert!(knows_new().await);
            newer.set_mode(Mode::Draining);
            sim.advance(SECOND).await;
            assert!(!knows_new().await);
        };
        tokio::join!(rolling_back, newer.run(sim.journal().clone())).1.unwrap();
    });
}
