use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use everturn_base::{Author, Payload, limits};
use everturn_fleet::Waiting;
use everturn_journal::{Append, NewEvent};
use everturn_processor::{
    Domain, Effects, Plan, Processor, Recorded, Reducer, Skip, StreamId, Streams, event,
    system::{ErrorOccurred, Paused, Resumed},
};
use everturn_testkit::{Sim, simulate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HOUR, MINUTE, SECOND};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Input {
    #[default]
    Plain,
    Poison,
    RunAway,
}
event!(Input = "test/input", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Echo(u64);
event!(Echo = "test/echo");

impl Reducer for Input {
    type Consumes = Self;

    fn reduce(&mut self, recorded: &Recorded<Self>) -> Result<(), Skip> {
        *self = recorded.event;
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Fragile {
    is_fixed: Arc<AtomicBool>,
    panics: Arc<AtomicU32>,
}

impl Processor for Fragile {
    const NAME: &'static str = "fragile";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Input;
    type Emits = Echo;
    type Performs = ();

    fn on_event(&self, input: &Input, recorded: &Recorded<Input>, effects: &mut Effects<Self>) {
        if *input == Input::Poison && !self.is_fixed.load(Relaxed) {
            self.panics.fetch_add(1, Relaxed);
            panic!("poison");
        }
        effects.emit(Echo(recorded.offset));
    }

    fn reconcile(&self, input: &Input, plan: &mut Plan<Self>) {
        if *input == Input::RunAway {
            plan.emit(Echo(0));
        }
    }
}

impl Fragile {
    async fn deploy(self, sim: &Sim) -> (Self, StreamId) {
        let kept = self.clone();
        sim.deploy(move || Domain::new("test").with(kept.clone())).await;
        (self, sim.stream("app/fragile"))
    }
}

async fn echoes(sim: &Sim, stream: &StreamId) -> Vec<u64> {
    sim.events::<Echo>(stream).await.iter().map(|echo| echo.event.0).collect()
}

#[test]
fn a_panic_stops_one_stream_backs_off_across_crashes_and_is_reported_once() {
    simulate(async |sim| {
        let (fragile, stream) = Fragile::default().deploy(sim).await;
        sim.append(&stream, Input::Poison).await;
        let later = sim.append(&stream, Input::Plain).await;
        let neighbour = sim.stream("app/neighbour");
        sim.append(&neighbour, Input::Plain).await;
        assert_eq!((echoes(sim, &neighbour).await, fragile.panics.load(Relaxed)), (vec![1], 1));

        sim.advance(15 * SECOND).await;
        sim.crash().await;
        sim.advance(HOUR).await;
        assert_eq!(fragile.panics.load(Relaxed), 9, "at 0, 10, 30, 70, 150, 310, 630, 1270 and 2550 seconds");
        let [error] = &sim.events::<ErrorOccurred>(&stream).await[..] else { panic!("not reported once") };
        assert_eq!(error.event.message, "panic: poison");
        assert_eq!(sim.owed().await[0].waiting_for, Waiting::Failure);

        fragile.is_fixed.store(true, Relaxed);
        fragile.deploy(sim).await;
        assert_eq!(echoes(sim, &stream).await, [1, later], "a new build tries at once, and skips nothing");
        assert!(sim.owed().await.is_empty());
    });
}

#[test]
fn an_operator_or_a_removal_makes_a_stopped_stream_go_on() {
    simulate(async |sim| {
        let (fragile, stream) = Fragile::default().deploy(sim).await;
        sim.append(&stream, Input::Poison).await;
        sim.advance(10 * MINUTE).await;
        sim.remove(&stream).await;
        assert!(sim.owed().await.is_empty());

        let poison = sim.append(&stream, Input::Poison).await;
        sim.advance(10 * MINUTE).await;
        fragile.is_fixed.store(true, Relaxed);
        sim.append(&stream, Resumed {}).await;
        assert_eq!(echoes(sim, &stream).await, [poison]);
    });
}

#[test]
fn a_malformed_event_is_skipped() {
    simulate(async |sim| {
        let (_, stream) = Fragile::default().deploy(sim).await;
        let malformed = NewEvent {
            payload: Payload::new(&[1]).unwrap(),
            ..NewEvent::new(Author::Client, &Input::Plain).unwrap()
        };
        let _committed = sim.journal().stream(&stream).append(Append::of([malformed])).await.unwrap();
        sim.append(&stream, Input::Plain).await;
        assert_eq!(echoes(sim, &stream).await, [2]);
    });
}

#[test]
fn a_runaway_stream_pauses_until_it_is_resumed_and_loses_no_event() {
    simulate(async |sim| {
        let (fragile, stream) = Fragile::default().deploy(sim).await;
        sim.append(&stream, Input::RunAway).await;
        let burst = (limits::RUNAWAY_BURST + limits::RUNAWAY_REFILL) as usize;
        assert_eq!((echoes(sim, &stream).await.len(), sim.events::<Paused>(&stream).await.len()), (burst, 1));

        let calm = sim.append(&stream, Input::Plain).await;
        fragile.deploy(sim).await;
        sim.advance(HOUR).await;
        assert_eq!(
            (echoes(sim, &stream).await.len(), sim.owed().await[0].waiting_for),
            (burst, Waiting::Resume)
        );
        sim.append(&stream, Resumed {}).await;
        assert_eq!(echoes(sim, &stream).await[burst..], [calm]);
    });
}

#[test]
fn much_input_at_once_is_no_runaway() {
    simulate(async |sim| {
        let (_, stream) = Fragile::default().deploy(sim).await;
        for _ in 0..2 {
            let events = vec![NewEvent::new(Author::Client, &Input::Plain).unwrap(); 1000];
            let _committed = sim.journal().stream(&stream).append(Append::of(events)).await.unwrap();
        }
        sim.settle().await;
        assert_eq!(echoes(sim, &stream).await.len(), 2000);
    });
}
