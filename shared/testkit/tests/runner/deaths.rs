//! Tests hooks that kill their worker, and workers that die for other reasons.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use everturn_base::limits;
use everturn_fleet::Waiting;
use everturn_processor::{
    Domain, Effects, Plan, Processor, Recorded, Reducer, Skip, StreamId, Streams, event,
    system::{ErrorOccurred, Resumed},
};
use everturn_testkit::{Killer, Sim, simulate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HOUR, MINUTE};

/// How often the worker dies in all. After two deaths the partition's streams are suspected, and the other deaths
/// happen while those streams are tried one by one.
const DEATHS: usize = 2 + limits::HOOK_DEATHS as usize;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Input {
    #[default]
    Plain,
    KillsOnEvent,
    KillsInReconcile,
}
event!(Input = "deaths/input", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Echo(u64);
event!(Echo = "deaths/echo");

impl Reducer for Input {
    type Consumes = Self;

    fn reduce(&mut self, recorded: &Recorded<Self>) -> Result<(), Skip> {
        *self = recorded.event;
        Ok(())
    }
}

#[derive(Clone)]
struct Deadly {
    killer: Killer,
    is_fixed: Arc<AtomicBool>,
}

impl Processor for Deadly {
    const NAME: &'static str = "deadly";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Input;
    type Emits = Echo;
    type Performs = ();

    fn on_event(&self, input: &Input, recorded: &Recorded<Input>, effects: &mut Effects<Self>) {
        self.kill_if(*input == Input::KillsOnEvent);
        effects.emit(Echo(recorded.offset));
    }

    fn reconcile(&self, input: &Input, _: &mut Plan<Self>) {
        self.kill_if(*input == Input::KillsInReconcile);
    }
}

impl Deadly {
    fn new(sim: &Sim) -> Self {
        Self { killer: sim.killer(), is_fixed: Arc::default() }
    }

    fn kill_if(&self, is_poison: bool) {
        if is_poison && !self.is_fixed.load(Relaxed) {
            self.killer.kill();
        }
    }

    async fn deploy(&self, sim: &Sim) {
        let own = self.clone();
        sim.deploy(move || Domain::new("test").with(own.clone())).await;
    }
}

fn count(sim: &Sim, words: &str) -> usize {
    sim.story().iter().filter(|line| line.contains(words)).count()
}

fn deaths(sim: &Sim) -> usize {
    count(sim, "a hook killed")
}

async fn echoes(sim: &Sim, stream: &StreamId) -> Vec<u64> {
    sim.events::<Echo>(stream).await.iter().map(|echo| echo.event.0).collect()
}

/// Returns streams across the partitions, each with an event that the worker has not seen yet.
async fn neighbours(sim: &Sim, name: &str) -> Vec<StreamId> {
    let streams = Vec::from_iter((0..8).map(|number| sim.stream(&format!("app/{name}{number}"))));
    for stream in &streams {
        sim.append_undelivered(stream, Input::Plain).await;
    }
    streams
}

#[test]
fn a_stream_that_kills_workers_is_stopped_alone_and_goes_on_under_a_fixed_build() {
    for poison in [Input::KillsOnEvent, Input::KillsInReconcile] {
        simulate(async |sim| {
            let (deadly, stream) = (Deadly::new(sim), sim.stream("app/poisoned"));
            deadly.deploy(sim).await;
            let mut others = neighbours(sim, "before").await;
            sim.append_undelivered(&stream, poison).await;
            others.extend(neighbours(sim, "after").await);
            sim.advance(HOUR).await;
            sim.crash().await;
            others.extend(neighbours(sim, "later").await);
            sim.advance(24 * HOUR).await;

            assert_eq!(deaths(sim), DEATHS);
            for other in &others {
                assert_eq!(echoes(sim, other).await, [1], "{other}");
            }
            let [stopped] = &sim.owed().await[..] else { panic!("{:?}", sim.owed().await) };
            assert_eq!((stopped.path.as_str(), stopped.waiting_for), ("app/poisoned", Waiting::Failure));
            let [error] = &sim.events::<ErrorOccurred>(&stream).await[..] else {
                panic!("not reported once")
            };
            assert_eq!(Some(&error.event.message), stopped.reason.as_ref());

            deadly.is_fixed.store(true, Relaxed);
            deadly.deploy(sim).await;
            sim.advance(MINUTE).await;
            assert_eq!(echoes(sim, &stream).await, [1]);
            assert!(sim.owed().await.is_empty());
        });
    }
}

#[test]
fn resuming_a_deadly_stream_costs_one_worker_and_removing_it_costs_none() {
    simulate(async |sim| {
        let stream = sim.stream("app/poisoned");
        Deadly::new(sim).deploy(sim).await;
        sim.append(&stream, Input::KillsOnEvent).await;
        sim.advance(HOUR).await;
        sim.append(&stream, Resumed {}).await;
        sim.advance(HOUR).await;
        assert_eq!((deaths(sim), sim.owed().await.len()), (DEATHS + 1, 1));
        sim.remove(&stream).await;
        sim.advance(HOUR).await;
        assert_eq!((deaths(sim), sim.owed().await.len()), (DEATHS + 1, 0));
    });
}

#[test]
fn workers_that_are_killed_again_and_again_get_no_stream_stopped() {
    simulate(async |sim| {
        Deadly::new(sim).deploy(sim).await;
        let mut streams = Vec::new();
        for round in 0..3 * DEATHS {
            streams.extend(neighbours(sim, &format!("round{round}-")).await);
            sim.crash().await;
        }
        sim.advance(MINUTE).await;
        for stream in &streams {
            assert_eq!(echoes(sim, stream).await, [1], "{stream}");
        }
        assert!(count(sim, ".due.") > 0, "no stream had a trial");
        assert!(sim.owed().await.is_empty());
    });
}

#[test]
fn crashes_that_are_far_apart_cost_no_write() {
    simulate(async |sim| {
        Deadly::new(sim).deploy(sim).await;
        for round in 0..DEATHS {
            let streams = neighbours(sim, &format!("round{round}-")).await;
            sim.crash().await;
            sim.advance(MINUTE).await;
            assert_eq!(echoes(sim, &streams[0]).await, [1]);
        }
        assert_eq!(count(sim, ".due."), 0);
    });
}
