//! Tests the `on_event` hook: its ordered and background effects, cross-posts, and which events it first runs for.

use std::sync::Arc;

use everturn_processor::{
    Background, Domain, Effects, Event, Processor, Recorded, Reducer, Skip, StreamId, Streams,
    WorkerSettings, event, events, system::CrossPostRefused,
};
use everturn_testkit::{Sim, crash_at_every_step, simulate};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    MINUTE, SECOND,
    jobs::{Kind, Vendor, job},
    waking::flood,
};

/// An event that is cross-posted along its route, and noted in each stream that it reaches.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Parcel {
    route: Vec<String>,
}
event!(Parcel = "test/parcel", public);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Noted {
    parcel: u64,
}
event!(Noted = "test/noted");

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Opened {}
event!(Opened = "test/opened");

events! {
    enum Sent { Parcel(Parcel), Noted(Noted), Opened(Opened) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Nothing;

impl Reducer for Nothing {
    type Consumes = Parcel;

    fn reduce(&mut self, _: &Recorded<Parcel>) -> Result<(), Skip> {
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Depot<const ALL_HISTORY: bool>(Arc<Mutex<Vec<u64>>>);

impl<const ALL_HISTORY: bool> Processor for Depot<ALL_HISTORY> {
    const NAME: &'static str = "depot";
    const STREAMS: Streams = Streams::Kind("app");
    const BIRTH: Option<&'static str> = Some(Opened::TYPE);
    const ALL_HISTORY: bool = ALL_HISTORY;

    type State = Nothing;
    type Emits = Sent;
    type Performs = ();

    fn on_event(&self, _: &Nothing, parcel: &Recorded<Parcel>, effects: &mut Effects<Self>) {
        effects.emit(Noted { parcel: parcel.offset });
        effects.background(parcel.offset);
        if let [next, rest @ ..] = &parcel.event.route[..] {
            let next = StreamId::new(effects.stream().project(), ["app", next]).unwrap();
            effects.post_birth(&next, Opened {});
            effects.post(&next, Parcel { route: rest.to_vec() });
        }
    }
}

impl<const ALL_HISTORY: bool> Background<u64> for Depot<ALL_HISTORY> {
    async fn run(&self, _: &StreamId, parcel: u64) {
        self.0.lock().push(parcel);
        tokio::time::sleep(10 * SECOND).await;
    }
}

fn parcel(route: &str) -> Parcel {
    Parcel { route: route.split_whitespace().map(str::to_owned).collect() }
}

async fn deploy<const ALL_HISTORY: bool>(sim: &Sim) -> (Depot<ALL_HISTORY>, StreamId) {
    let (depot, stream) = (Depot::default(), sim.stream("app/a"));
    let kept = depot.clone();
    sim.deploy(move || Domain::new("test").with(kept.clone())).await;
    sim.append(&stream, Opened {}).await;
    (depot, stream)
}

async fn noted(sim: &Sim, stream: &StreamId) -> Vec<u64> {
    sim.events::<Noted>(stream).await.iter().map(|noted| noted.event.parcel).collect()
}

#[test]
fn a_cross_post_arrives_once_and_in_order_with_its_source_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let (_, a) = deploy::<false>(sim).await;
        let offsets = [sim.append_undelivered(&a, parcel("b")).await, sim.append(&a, parcel("b")).await];
        sim.advance(MINUTE).await;
        let b = sim.stream("app/b");
        let sources: Vec<_> =
            sim.events::<Parcel>(&b).await.into_iter().map(|parcel| parcel.source.unwrap()).collect();
        assert_eq!(sources.iter().map(|hop| hop.offset).collect::<Vec<_>>(), offsets);
        assert!(sources.iter().all(|hop| hop.stream == a && hop.processor == "depot"));
        assert_eq!((noted(sim, &a).await, sim.events::<Opened>(&b).await.len()), (offsets.to_vec(), 1));
        assert_eq!(noted(sim, &b).await.len(), 2);
    });
}

#[test]
fn a_cycle_and_a_sixth_hop_are_refused_and_reported() {
    for (route, refused_at, reason) in [("b a b", "app/a", "cycle"), ("b c d e f g", "app/f", "5 hops")] {
        simulate(async |sim| {
            let (_, a) = deploy::<false>(sim).await;
            sim.append(&a, parcel(route)).await;
            let refusals = sim.events::<CrossPostRefused>(&sim.stream(refused_at)).await;
            assert!(
                !refusals.is_empty() && refusals.iter().all(|refusal| refusal.event.reason.contains(reason))
            );
            assert_eq!(sim.events::<Parcel>(&sim.stream("app/b")).await.len(), 1);
            assert!(sim.events::<Parcel>(&sim.stream("app/g")).await.is_empty());
        });
    }
}

#[test]
fn a_slow_background_job_holds_nothing_and_the_latest_wins() {
    simulate(async |sim| {
        let (depot, a) = deploy::<false>(sim).await;
        let mut offsets = Vec::new();
        for _ in 0..3 {
            offsets.push(sim.append(&a, parcel("")).await);
        }
        assert_eq!(noted(sim, &a).await, offsets);
        sim.advance(MINUTE).await;
        assert_eq!(*depot.0.lock(), [offsets[0], offsets[2]]);
    });
}

#[test]
fn a_replay_posts_nothing_and_runs_no_background_job() {
    simulate(async |sim| {
        let (depot, a) = deploy::<false>(sim).await;
        sim.append(&a, parcel("b")).await;
        let jobs = depot.0.lock().len();
        sim.replay(&[&a, &sim.stream("app/b")]).await;
        assert_eq!((jobs, depot.0.lock().len()), (2, 2));
    });
}

#[test]
fn no_hook_runs_before_a_streams_birth() {
    simulate(async |sim| {
        deploy::<false>(sim).await;
        let unborn = sim.stream("app/unborn");
        sim.append(&unborn, parcel("")).await;
        sim.append(&unborn, Opened {}).await;
        let later = sim.append(&unborn, parcel("")).await;
        assert_eq!(noted(sim, &unborn).await, [later]);
    });
}

#[test]
fn a_new_processor_hooks_earlier_events_only_if_it_asks_for_all_history() {
    async fn hooked<const ALL_HISTORY: bool>(sim: &Sim) -> usize {
        let a = sim.stream("app/a");
        // Its domain has run before, so the other processor's cursor is past these events.
        Vendor::deploy(sim).await;
        sim.append(&a, Opened {}).await;
        sim.append(&a, parcel("")).await;
        deploy::<ALL_HISTORY>(sim).await;
        sim.append(&a, parcel("")).await;
        sim.replay(&[&a]).await;
        noted(sim, &a).await.len()
    }
    simulate(async |sim| assert_eq!(hooked::<false>(sim).await, 1));
    simulate(async |sim| assert_eq!(hooked::<true>(sim).await, 2));
}

#[test]
fn a_replayed_post_does_not_bring_back_a_removed_stream() {
    simulate(async |sim| {
        let ((_, a), b) = (deploy::<false>(sim).await, sim.stream("app/b"));
        sim.append(&a, parcel("b")).await;
        sim.remove(&b).await;
        sim.replay(&[&a, &b]).await;
        assert!(sim.events::<Parcel>(&b).await.is_empty());
        sim.append(&a, parcel("b")).await;
        assert_eq!(sim.events::<Parcel>(&b).await.len(), 1);
    });
}

#[test]
fn a_new_processor_that_has_a_long_history_to_read_delays_no_other() {
    simulate(async |sim| {
        let (vendor, jobs) = Vendor::deploy(sim).await;
        for number in 0..4500 {
            let stream = sim.stream(&format!("app/{}", number % 300));
            flood(sim, &stream, &Opened {}, 1).await;
            flood(sim, &stream, &crate::waking::Noise {}, 1).await;
        }
        let last = sim.stream("app/last");
        sim.append(&last, Opened {}).await;
        sim.append(&last, parcel("")).await;

        let settings = WorkerSettings { max_streams: 1, ..Default::default() };
        let deploying = sim.deploy_with(settings, move || {
            Domain::new("test").with(vendor.clone()).with(Depot::<true>::default())
        });
        let asking = async {
            // The old build has drained by now, and the new one has not started.
            tokio::time::sleep(SECOND / 200).await;
            sim.append_undelivered(&jobs, job(Kind::Dangerous, 0)).await;
        };
        tokio::join!(deploying, asking);
        let order = sim.story();
        let position = |what: &str| order.iter().position(|line| line.contains(what)).unwrap();
        assert!(position("test/job-settled") < position("wrote test/noted"));
    });
}
