//! Tests that the streams in memory stay within a worker's budget.

use std::cell::Cell;

use everturn_processor::{Domain, Nothing, Processor, Recorded, Reducer, Skip, StreamId, Streams, event};
use everturn_testkit::simulate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    HOUR, SECOND,
    jobs::{Kind::Dangerous, Vendor, job, outcomes},
};

/// This leaves 640 KiB for streams.
const BUDGET_BYTES: u64 = 34 << 20;

thread_local! {
    static LOADED: Cell<usize> = const { Cell::new(0) };
    static MOST_LOADED: Cell<usize> = const { Cell::new(0) };
    static FOLDED: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Said(String);
event!(Said = "test/said", public);

/// A state that counts how many of its kind hold a text.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Transcript(Option<String>);

impl Reducer for Transcript {
    type Consumes = Said;

    fn reduce(&mut self, recorded: &Recorded<Said>) -> Result<(), Skip> {
        self.0 = Some(recorded.event.0.clone());
        LOADED.set(LOADED.get() + 1);
        MOST_LOADED.set(MOST_LOADED.get().max(LOADED.get()));
        FOLDED.set(FOLDED.get() + 1);
        Ok(())
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        LOADED.set(LOADED.get() - usize::from(self.0.is_some()));
    }
}

struct Reader;

impl Processor for Reader {
    const NAME: &'static str = "reader";
    const STREAMS: Streams = Streams::Kind("app");
    const ALL_HISTORY: bool = true;

    type State = Transcript;
    type Emits = Nothing;
    type Performs = ();
}

#[test]
fn a_worker_that_reads_a_restored_journal_keeps_only_the_streams_that_fit() {
    simulate(async |sim| {
        for number in 0..60 {
            sim.append(&sim.stream(&format!("app/{number}")), Said("x".repeat(40_000))).await;
        }
        sim.limit_memory(BUDGET_BYTES);
        sim.deploy(|| Domain::new("readers").with(Reader)).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(FOLDED.get(), 60, "an idle stream leaves at once for one that waits");
        assert!(MOST_LOADED.get() <= 8, "{} were in memory at once", MOST_LOADED.get());
        sim.advance(HOUR).await;
        assert_eq!(sim.budget().streams().held(), 0);
    });
}

#[test]
fn streams_wait_for_memory_through_a_crash_and_keep_no_other_project_out() {
    simulate(async |sim| {
        sim.limit_memory(BUDGET_BYTES);
        let (vendor, _) = Vendor::deploy(sim).await;
        let stream = |project, number: usize| StreamId::parse(project, &format!("app/{number}")).unwrap();
        for number in 0..30 {
            sim.append(&stream("greedy", number), job(Dangerous, 20)).await;
        }
        assert!((4..=10).contains(&vendor.calls()), "{} began", vendor.calls());
        sim.append(&stream("modest", 0), job(Dangerous, 0)).await;
        assert_eq!(outcomes(sim, &stream("modest", 0)).await, ["succeeded 1"]);

        sim.crash().await;
        sim.advance(HOUR).await;
        assert_eq!(vendor.calls(), 31);
    });
}

#[test]
fn a_streams_further_attempts_wait_for_memory_and_keep_no_other_project_out() {
    simulate(async |sim| {
        sim.limit_memory(BUDGET_BYTES);
        let (vendor, _) = Vendor::deploy(sim).await;
        let stream = |project| StreamId::parse(project, "app/jobs").unwrap();
        for _ in 0..30 {
            sim.append(&stream("greedy"), job(Dangerous, 20)).await;
        }
        assert!((4..=10).contains(&vendor.calls()), "{} began", vendor.calls());
        sim.append(&stream("modest"), job(Dangerous, 0)).await;
        assert_eq!(outcomes(sim, &stream("modest")).await, ["succeeded 1"]);

        sim.advance(HOUR).await;
        assert_eq!(outcomes(sim, &stream("greedy")).await, ["succeeded 1"; 30]);
        assert_eq!(sim.budget().streams().held(), 0);
    });
}
