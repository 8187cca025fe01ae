//! Tests the jobs that a processor keeps running.

use std::sync::Arc;

use everturn_processor::{
    Domain, Failure, Keeper, Keeps, Nothing, Plan, Processor, Recorded, Reducer, Skip, StreamId, Streams,
    event,
};
use everturn_testkit::{Sim, simulate};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HOUR, MINUTE, SECOND};

/// Serves as the event, the state and the job at once. The station says how the job behaves.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Tuned {
    station: Option<String>,
}
event!(Tuned = "test/tuned", public);

impl Reducer for Tuned {
    type Consumes = Self;

    fn reduce(&mut self, recorded: &Recorded<Self>) -> Result<(), Skip> {
        *self = recorded.event.clone();
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Radio(Arc<Mutex<Vec<String>>>);

struct Playing(Radio);

impl Drop for Playing {
    fn drop(&mut self) {
        self.0.0.lock().push("off".to_owned());
    }
}

impl Processor for Radio {
    const NAME: &'static str = "radio";
    const STREAMS: Streams = Streams::Under("app", "radios");

    type State = Tuned;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, tuned: &Tuned, plan: &mut Plan<Self>) {
        tuned.station.iter().for_each(|station| plan.keep(station.clone()));
    }
}

impl Keeps<String> for Radio {
    async fn keep(&self, _: &Keeper<Self>, station: &String) -> Result<(), Failure> {
        self.0.lock().push(station.clone());
        match station.as_str() {
            "short" => Ok(()),
            "broken" => Err(Failure::transient("broken", "no signal")),
            "buggy" => panic!("the radio has a bug"),
            _ => {
                let _playing = Playing(self.clone());
                std::future::pending().await
            }
        }
    }
}

impl Radio {
    async fn deploy(&self, sim: &Sim) -> StreamId {
        let radio = self.clone();
        sim.deploy(move || Domain::new("test").with(radio.clone())).await;
        sim.stream("app/radios/1")
    }

    fn heard(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

fn tuned(station: &str) -> Tuned {
    Tuned { station: Some(station.to_owned()) }
}

#[test]
fn a_job_runs_while_it_is_asked_for_and_neither_writes_nor_looks_owed() {
    simulate(async |sim| {
        let radio = Radio::default();
        let stream = radio.deploy(sim).await;
        sim.append(&stream, tuned("one")).await;
        sim.append(&stream, tuned("one")).await;
        sim.advance(2 * MINUTE).await;
        let requests = sim.requests();
        sim.advance(HOUR).await;
        assert_eq!((radio.heard(), sim.requests(), sim.commits()), (vec!["one".to_owned()], requests, 0));
        let report = everturn_fleet::report(sim.journal()).await.unwrap().domains.remove(0);
        assert!(report.owed.is_empty() && report.partitions.iter().all(|partition| partition.lag == 0));

        sim.append(&stream, tuned("two")).await;
        sim.append(&stream, Tuned::default()).await;
        assert_eq!(radio.heard(), ["off", "two", "off"]);
    });
}

#[test]
fn a_job_stops_at_once_in_a_drain_and_every_successor_takes_it_up() {
    for age in [SECOND, 2 * MINUTE] {
        simulate(async |sim| {
            let radio = Radio::default();
            let stream = radio.deploy(sim).await;
            sim.append(&stream, tuned("one")).await;
            sim.advance(age).await;
            let before = sim.now();
            radio.deploy(sim).await;
            assert!(sim.now().since(before) < SECOND);
            assert_eq!(radio.heard(), ["one", "off", "one"]);

            sim.crash().await;
            sim.advance(SECOND).await;
            assert_eq!(radio.heard().iter().filter(|heard| *heard == "one").count(), 1);
        });
    }
}

#[test]
fn a_job_that_is_done_stays_done_and_one_that_fails_is_tried_with_growing_pauses() {
    for (station, runs) in [("short", 1..=1), ("broken", 10..=17), ("buggy", 10..=17)] {
        simulate(async |sim| {
            let radio = Radio::default();
            sim.append(&radio.deploy(sim).await, tuned(station)).await;
            sim.advance(10 * MINUTE).await;
            assert!(runs.contains(&radio.heard().len()), "{station}");
        });
    }
}
