//! When a lease lapses, and what its worker is told.

use everturn_contracts::{
    conversation::CancelRequested,
    tool::{Kind, Tool},
    work::{Release, RunEnded, StepFinished},
};
use everturn_sdk::{
    Definition, Mode, Outcome, StreamId,
    testkit::{Sim, crash_at_every_step, simulate},
};
use everturn_workers_contract::limits;
use serde_json::{Value, json};

use crate::world::{
    AGENT, MINUTE, SECOND, TOOL, TURN, Worker, begin, begin_step, call_to_tool, deploy, outcomes, parse,
    releases, run_of,
};

fn charge() -> Value {
    json!({"key": "charge#1", "kind": "step", "name": "charge", "arguments": {"cents": 500}})
}

async fn with_a_turn(sim: &Sim) -> (StreamId, Worker) {
    deploy(sim).await;
    (begin(sim, "c", run_of(AGENT)).await, Worker::new(sim.journal(), "a"))
}

#[test]
fn a_killed_workers_step_is_uncertain_once_and_its_turn_goes_on_whenever_the_domain_crashes() {
    crash_at_every_step(async |sim| {
        let (stream, first) = with_a_turn(sim).await;
        let running = first.start();
        assert_eq!(begin_step(&first.first_lease(sim).await, charge()).await["status"], "run");
        drop(running);
        let second = Worker::new(sim.journal(), "b");
        let _running = second.start();
        sim.advance(MINUTE).await;

        assert_eq!(begin_step(&second.first_lease(sim).await, charge()).await["uncertain"], true);
        assert_eq!(releases(sim, &stream).await, [Release::Lapsed]);
        assert_eq!(outcomes(sim, &stream).await, ["uncertain"]);
    });
}

#[test]
fn a_lease_lapses_a_second_after_a_disconnect_unless_another_claim_follows() {
    simulate(async |sim| {
        let (stream, worker) = with_a_turn(sim).await;
        let running = worker.start();
        worker.first_lease(sim).await;
        drop(running);
        sim.advance(SECOND / 2).await;
        let running = worker.start();
        sim.advance(MINUTE).await;

        // The next claim may also arrive before the gateway has noticed the end of the last.
        let overlapping = worker.start();
        sim.settle().await;
        drop(running);
        sim.advance(MINUTE).await;

        drop(overlapping);
        sim.advance(SECOND * 8 / 10).await;
        assert_eq!(releases(sim, &stream).await, []);
        sim.advance(SECOND * 3 / 10).await;
        assert_eq!(releases(sim, &stream).await, [Release::Lapsed]);
    });
}

#[test]
fn a_frozen_workers_lease_lapses_counted_from_its_last_claims_arrival_and_it_hears_of_that_when_it_thaws() {
    // A replica forgets a worker that has been silent for long.
    for frozen_for in [SECOND, 10 * MINUTE] {
        simulate(async |sim| {
            let (stream, worker) = with_a_turn(sim).await;
            let _frozen = worker.claim_times(2);
            sim.advance(limits::LEASE - SECOND / 2).await;
            assert_eq!(releases(sim, &stream).await, []);
            sim.advance(SECOND).await;
            assert_eq!(releases(sim, &stream).await, [Release::Lapsed]);

            sim.advance(frozen_for).await;
            let _thawed = worker.clone().with_slots(0).start();
            sim.advance(limits::HOLDING_CLAIM + SECOND).await;
            let heard = worker.heard.lock();
            assert_eq!(heard.ended, [heard.leases[0].to_string()]);
        });
    }
}

#[test]
fn a_lease_that_its_worker_never_heard_of_lapses_while_that_worker_goes_on_claiming() {
    simulate(async |sim| {
        let (stream, worker) = with_a_turn(sim).await;
        assert_eq!(worker.request().await.unwrap().leases.len(), 1);
        let _running = worker.start();
        sim.advance(limits::LEASE + SECOND).await;
        assert_eq!((releases(sim, &stream).await, worker.conversations().len()), (vec![Release::Lapsed], 1));
    });
}

#[test]
fn no_crash_outage_or_move_of_the_domain_costs_a_lease() {
    simulate(async |sim| {
        let (stream, worker) = with_a_turn(sim).await;
        let _running = worker.start();
        let lease = worker.first_lease(sim).await;
        sim.crash().await;
        sim.crash_for(MINUTE).await;
        sim.set_mode(Mode::Standby).await;
        sim.advance(MINUTE).await;
        sim.set_mode(Mode::Active).await;
        deploy(sim).await;
        sim.advance(MINUTE).await;
        assert_eq!((releases(sim, &stream).await, worker.heard.lock().ended.len()), (vec![], 0));
        lease.end(parse(json!({"text": "done"}))).await.unwrap();
    });
}

#[test]
fn a_cancelled_turns_model_step_is_closed_with_its_text_whenever_the_domain_crashes() {
    crash_at_every_step(async |sim| {
        let (stream, worker) = with_a_turn(sim).await;
        let _running = worker.start();
        let lease = worker.first_lease(sim).await;
        begin_step(&lease, json!({"key": "model#1", "kind": "model"})).await;
        let live = lease.live("model#1").await.unwrap();
        live.append(live.end().await.unwrap(), "Let me").await.unwrap().unwrap();
        sim.append(&stream, CancelRequested { turn: TURN }).await;
        sim.advance(5 * SECOND).await;

        let finished = sim.events::<StepFinished>(&stream).await;
        let outcomes = Vec::from_iter(finished.into_iter().map(|it| it.event.outcome));
        assert_eq!(outcomes, [Outcome::Cancelled { output: "Let me".to_owned() }]);
        assert!(!worker.heard.lock().cancelled.is_empty());
    });
}

#[test]
fn a_worker_hears_of_a_cancellation_at_once_and_its_claims_do_not_spin_while_it_finishes_a_step() {
    simulate(async |sim| {
        let (stream, worker) = with_a_turn(sim).await;
        let _running = worker.start();
        begin_step(&worker.first_lease(sim).await, charge()).await;
        sim.append(&stream, CancelRequested { turn: TURN }).await;
        assert_eq!(worker.heard.lock().cancelled.len(), 1);
        sim.advance(MINUTE).await;
        let answers = worker.heard.lock().answers;
        assert!(answers <= 63, "{answers} claims were answered");
        assert_eq!((releases(sim, &stream).await, outcomes(sim, &stream).await), (vec![], vec![]));
    });
}

#[test]
fn a_turn_that_keeps_killing_its_workers_fails() {
    simulate(async |sim| {
        let (stream, _) = with_a_turn(sim).await;
        for number in 0..limits::FRUITLESS_LEASES {
            let worker = Worker::new(sim.journal(), &number.to_string());
            let _until_it_is_killed = worker.start();
            worker.first_lease(sim).await;
        }
        sim.advance(2 * SECOND).await;
        let ended = sim.events::<RunEnded>(&stream).await;
        assert_eq!(ended[0].event.error.as_ref().unwrap().code, "worker_lost");
    });
}

#[test]
fn a_call_that_times_out_is_uncertain_and_one_that_nobody_waits_for_is_cancelled_whenever_the_domain_crashes()
{
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        sim.append(&StreamId::new("default", [Tool::KIND, TOOL]).unwrap(), Tool::of_kind(Kind::Worker)).await;
        let abandoned = begin(sim, "abandoned", call_to_tool(30)).await;
        sim.advance(MINUTE).await;
        sim.append(&abandoned, CancelRequested { turn: TURN }).await;
        assert_eq!(outcomes(sim, &abandoned).await, ["cancelled"]);

        let (slow, worker) = (begin(sim, "slow", call_to_tool(30)).await, Worker::new(sim.journal(), "a"));
        let _running = worker.start();
        let begun = begin_step(&worker.first_lease(sim).await, json!({"key": "call", "kind": "tool"})).await;
        assert_eq!(begun["status"], "run");
        sim.advance(MINUTE).await;
        assert_eq!(outcomes(sim, &slow).await, ["uncertain"]);
        assert_eq!((worker.conversations().len(), worker.heard.lock().ended.len()), (1, 1));
    });
}

#[test]
fn a_call_that_a_task_left_uncertain_needs_approval_in_the_run_that_asked() {
    simulate(async |sim| {
        let (stream, worker) = with_a_turn(sim).await;
        let _running = worker.start();
        let lease = worker.first_lease(sim).await;
        let finished = json!({
            "call": 1, "outcome": {"succeeded": ""}, "steps": 1, "doubted": ["charge"],
            "usage": {"input_tokens": 0, "output_tokens": 0},
        });
        sim.append(&stream, parse::<everturn_contracts::task::Finished>(finished)).await;
        assert_eq!(begin_step(&lease, charge()).await["status"], "wait");
    });
}

#[test]
fn the_arguments_of_open_steps_and_the_results_in_one_answer_are_bounded() {
    simulate(async |sim| {
        let (_, worker) = with_a_turn(sim).await;
        let _running = worker.start();
        let lease = worker.first_lease(sim).await;
        let large = "x".repeat(limits::STEP_RESULT_BYTES - 100);
        let step =
            |key: &str| json!({"key": key, "kind": "step", "name": "save", "arguments": {"text": large}});
        let keys = ["a", "b", "c", "d"];
        for key in keys {
            assert_eq!(begin_step(&lease, step(key)).await["status"], "run");
        }
        assert_eq!(begin_step(&lease, step("e")).await["error"]["code"], "step_limit");

        let finish = keys.map(|key| json!({"key": key, "result": large}));
        lease.steps(parse(json!({"finish": finish})), None).await.unwrap();
        let replayed = lease.steps(parse(json!({"begin": keys.map(step)})), None).await.unwrap();
        let statuses = Vec::from_iter(replayed.iter().map(|answer| answer.status));
        assert_eq!(json!(statuses), json!(["done", "done", "done", "wait"]));
        assert_eq!(begin_step(&lease, step("d")).await["status"], "done");
    });
}
