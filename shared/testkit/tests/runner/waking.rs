//! Tests how streams are woken: timers, cursors, `due` entries and checkpoints.

use std::sync::atomic::{AtomicUsize, Ordering};

use everturn_base::Author;
use everturn_fleet::Waiting;
use everturn_journal::{Append, NewEvent};
use everturn_processor::{
    Domain, Plan, Processor, Recorded, Reducer, Skip, StreamId, Streams, Timestamp, event, events,
};
use everturn_testkit::{Sim, crash_at_every_step, simulate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    HOUR, MINUTE, SECOND,
    jobs::{Kind::Harmless, Vendor, job, outcomes},
};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Set {
    at: Timestamp,
}
event!(Set = "test/alarm-set", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Rang {}
event!(Rang = "test/alarm-rang");

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Noise {}
event!(Noise = "test/noise", public);

events! {
    enum AlarmEvent { Set(Set), Rang(Rang) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Alarm<const VERSION: u32>(Option<Timestamp>);

/// Counts the events reduced by versions above 1, which only the test of checkpoints uses.
static REDUCED: AtomicUsize = AtomicUsize::new(0);

impl<const VERSION: u32> Reducer for Alarm<VERSION> {
    const VERSION: u32 = VERSION;
    type Consumes = AlarmEvent;

    fn reduce(&mut self, recorded: &Recorded<AlarmEvent>) -> Result<(), Skip> {
        REDUCED.fetch_add(usize::from(VERSION > 1), Ordering::Relaxed);
        self.0 = if let AlarmEvent::Set(Set { at }) = recorded.event { Some(at) } else { None };
        Ok(())
    }
}

struct Clock<const VERSION: u32>;

impl<const VERSION: u32> Processor for Clock<VERSION> {
    const NAME: &'static str = "clock";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Alarm<VERSION>;
    type Emits = Rang;
    type Performs = ();

    fn reconcile(&self, alarm: &Self::State, plan: &mut Plan<Self>) {
        if alarm.0.is_some_and(|at| plan.is_due(at)) {
            plan.emit(Rang {});
        }
    }
}

async fn deploy<const VERSION: u32>(sim: &Sim) -> StreamId {
    sim.deploy(|| Domain::new("test").with(Clock::<VERSION>)).await;
    sim.stream("app/alarm")
}

/// Appends the event this many times, each in its own commit, with no pause for the worker between them.
pub async fn flood(sim: &Sim, stream: &StreamId, event: &impl everturn_processor::Event, commits: usize) {
    for _ in 0..commits {
        let append = Append::of([NewEvent::new(Author::Client, event).unwrap()]);
        let _committed = sim.journal().stream(stream).append(append).await.unwrap();
    }
}

#[test]
fn a_timer_fires_once_and_on_time_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let (stream, at) = (deploy::<1>(sim).await, sim.now() + 5 * MINUTE);
        sim.append(&stream, Set { at }).await;
        sim.advance(6 * MINUTE).await;
        let [rang] = &sim.events::<Rang>(&stream).await[..] else { panic!("it did not ring exactly once") };
        assert!(at <= rang.time && rang.time < at + 4 * SECOND);
    });
}

#[test]
fn a_domain_works_only_in_the_projects_that_it_names() {
    simulate(async |sim| {
        let streams =
            ["default", "acme", "other"].map(|project| StreamId::parse(project, "app/alarm").unwrap());
        let rings = async || {
            let mut counts = Vec::new();
            for stream in &streams {
                counts.push(sim.events::<Rang>(stream).await.len());
            }
            counts
        };
        let set_all = async |wait| {
            for stream in &streams {
                sim.append(stream, Set { at: sim.now() + wait }).await;
            }
            sim.advance(MINUTE).await;
        };
        deploy::<1>(sim).await;
        set_all(SECOND).await;
        assert_eq!(rings().await, [1, 0, 0]);

        sim.deploy(|| Domain::new("test").with(Clock::<1>).in_projects(["*"])).await;
        set_all(HOUR).await;
        // The timers of the projects that are no longer named must not fire either.
        sim.deploy(|| Domain::new("test").with(Clock::<1>).in_projects(["acme"])).await;
        sim.advance(HOUR).await;
        assert_eq!(rings().await, [1, 1, 0]);
    });
}

#[test]
fn a_sleeping_timer_costs_nothing_and_survives_a_crash() {
    simulate(async |sim| {
        let (stream, at) = (deploy::<1>(sim).await, sim.now() + HOUR);
        sim.append(&stream, Set { at }).await;
        sim.advance(2 * MINUTE).await;
        let [owed] = &sim.owed().await[..] else { panic!("not one due entry") };
        assert_eq!((owed.waiting_for, owed.until), (Waiting::Timer, Some(at)));
        let requests = sim.requests();
        sim.advance(30 * MINUTE).await;
        assert_eq!(sim.requests(), requests);

        sim.crash().await;
        sim.advance(30 * MINUTE).await;
        assert_eq!(sim.events::<Rang>(&stream).await.len(), 1);
        assert!(sim.owed().await.is_empty());
    });
}

#[test]
fn an_entry_covers_no_commit_after_the_head_that_it_was_decided_at() {
    simulate(async |sim| {
        let stream = deploy::<1>(sim).await;
        sim.append(&stream, Set { at: sim.now() + HOUR }).await;
        sim.advance(2 * MINUTE).await;
        sim.append(&stream, Set { at: sim.now() + 20 * SECOND }).await;
        sim.advance(5 * SECOND).await;
        sim.crash().await;
        sim.advance(20 * SECOND).await;
        assert_eq!(sim.events::<Rang>(&stream).await.len(), 1);
    });
}

#[test]
fn a_long_attempt_on_a_busy_shard_frees_the_cursor_and_is_still_recovered() {
    simulate(async |sim| {
        let (_, stream) = Vendor::deploy(sim).await;
        sim.append(&stream, job(Harmless, 100)).await;
        flood(sim, &sim.stream("app/other"), &Noise {}, 3200).await;
        sim.advance(2 * SECOND).await;
        assert_eq!(
            sim.owed().await.iter().map(|owed| owed.waiting_for).collect::<Vec<_>>(),
            [Waiting::Attempt]
        );
        sim.crash().await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await, ["succeeded 2"]);
        assert!(sim.owed().await.is_empty());
    });
}

#[test]
fn commits_that_a_processor_does_not_consume_cost_it_no_read() {
    simulate(async |sim| {
        let stream = deploy::<1>(sim).await;
        let requests = sim.requests();
        flood(sim, &stream, &Noise {}, 100).await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(sim.requests(), requests);
    });
}

#[test]
fn a_checkpoint_spares_the_fold_until_the_reducer_changes() {
    simulate(async |sim| {
        let stream = deploy::<2>(sim).await;
        flood(sim, &stream, &Set { at: Timestamp::NEVER }, 100).await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(REDUCED.swap(0, Ordering::Relaxed), 100);
        sim.append(&deploy::<2>(sim).await, Set { at: Timestamp::NEVER }).await;
        assert_eq!(REDUCED.swap(0, Ordering::Relaxed), 1);
        sim.append(&deploy::<3>(sim).await, Set { at: Timestamp::NEVER }).await;
        assert_eq!(REDUCED.swap(0, Ordering::Relaxed), 102);
        assert_eq!(sim.commits(), 0);
    });
}
