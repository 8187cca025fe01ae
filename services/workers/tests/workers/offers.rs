//! Which worker is offered what, and what waiting costs.

use everturn_contracts::{
    conversation,
    project::{self, Limits, Project},
    work::{Claimed, Signal, Unclaimed},
};
use everturn_sdk::{
    WorkerSettings,
    testkit::{Sim, crash_at_every_step, simulate},
};
use everturn_workers_contract::{limits, protocol::WaitStatus};
use serde_json::json;

use crate::world::{AGENT, MINUTE, SECOND, Worker, begin, begin_step, deploy, parse, run_of, surveyed};

#[test]
fn work_is_noted_as_unclaimed_once_and_goes_to_one_worker_whenever_the_domain_crashes() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        let stream = begin(sim, "c", run_of(AGENT)).await;
        // By then the stream has left memory.
        sim.advance(2 * MINUTE).await;
        assert_eq!(sim.events::<Unclaimed>(&stream).await.len(), 1);

        let workers = ["a", "b"].map(|id| Worker::new(sim.journal(), id));
        let _running = workers.each_ref().map(Worker::start);
        sim.advance(MINUTE).await;
        assert_eq!(sim.events::<Claimed>(&stream).await.len(), 1);
        assert_eq!(workers.map(|worker| worker.conversations()).concat(), ["c"]);
    });
}

#[test]
fn a_waiting_worker_has_its_lease_with_no_time_passing_and_nothing_noted() {
    simulate(async |sim| {
        deploy(sim).await;
        let worker = Worker::new(sim.journal(), "a");
        let _running = worker.start();
        sim.advance(10 * SECOND).await;
        let stream = begin(sim, "c", run_of(AGENT)).await;
        assert_eq!(worker.conversations(), ["c"]);
        sim.advance(MINUTE).await;
        let events = sim.events::<everturn_contracts::work::WorkEvent>(&stream).await;
        assert_eq!((events.len(), events[1].time), (2, events[0].time));
    });
}

#[test]
fn the_oldest_work_goes_first_and_a_full_worker_hears_when_a_slot_is_free() {
    simulate(async |sim| {
        deploy(sim).await;
        for id in ["z", "y", "x"] {
            begin(sim, id, run_of(AGENT)).await;
        }
        let worker = Worker::new(sim.journal(), "a").with_slots(2);
        let _running = worker.start();
        let first = worker.first_lease(sim).await;
        assert_eq!((worker.conversations(), worker.heard.lock().answers), (vec!["z".into(), "y".into()], 1));
        let waiting = surveyed(sim).await.unclaimed;
        assert_eq!((waiting[0].count, waiting[0].unserved), (1, 0));

        first.end(parse(json!({"text": "done"}))).await.unwrap();
        sim.advance(SECOND / 10).await;
        assert_eq!(worker.conversations(), ["z", "y", "x"]);
    });
}

#[test]
fn work_is_spread_over_the_workers_of_its_project_that_serve_it_and_are_not_draining() {
    simulate(async |sim| {
        deploy(sim).await;
        let mut workers =
            ["a", "b", "draining", "other-agent", "other-project"].map(|id| Worker::new(sim.journal(), id));
        workers[2].profile.draining = true;
        workers[3].profile.agents = ["support".to_owned()].into();
        workers[4].project = "shop".to_owned();
        let _running = workers.each_ref().map(Worker::start);
        sim.settle().await;
        for number in 0..6 {
            begin(sim, &number.to_string(), run_of(AGENT)).await;
        }
        assert_eq!(workers.each_ref().map(|worker| worker.conversations().len()), [3, 3, 0, 0, 0]);
        let listed = surveyed(sim).await.workers;
        assert_eq!(Vec::from_iter(listed.iter().map(|worker| worker.running)), [3, 3, 0, 0]);
    });
}

/// Has a worker of the build `old` park a turn until a signal.
async fn park(sim: &Sim, old: &Worker) {
    let lease = old.first_lease(sim).await;
    begin_step(&lease, json!({"key": "paid#1", "kind": "signal", "name": "paid"})).await;
    let waited = lease.wait(&parse(json!({"keys": ["paid#1"], "may_park": true}))).await.unwrap();
    assert_eq!(waited.status, WaitStatus::Parked);
    sim.settle().await;
}

fn paid() -> Signal {
    parse(json!({"name": "paid"}))
}

#[test]
fn a_turn_waits_for_its_build_while_a_worker_of_it_lives_even_across_a_restart_of_the_domain() {
    simulate(async |sim| {
        deploy(sim).await;
        let old = Worker::new(sim.journal(), "old").with_slots(1);
        let running = old.start();
        let stream = begin(sim, "parked", run_of(AGENT)).await;
        park(sim, &old).await;
        begin(sim, "busy", run_of(AGENT)).await;
        let new = Worker::new(sim.journal(), "new").of_build("new");
        let _running = new.start();
        sim.append(&stream, paid()).await;
        sim.advance(MINUTE).await;
        deploy(sim).await;
        sim.advance(MINUTE).await;
        assert_eq!(new.conversations(), [""; 0]);

        drop(running);
        sim.advance(2 * SECOND).await;
        assert!(new.conversations().contains(&"parked".to_owned()));
    });
}

#[test]
fn a_turn_whose_steps_changed_is_offered_only_to_another_build() {
    simulate(async |sim| {
        deploy(sim).await;
        let old = Worker::new(sim.journal(), "old");
        let _running = old.start();
        begin(sim, "c", run_of(AGENT)).await;
        let lease = old.first_lease(sim).await;
        begin_step(&lease, json!({"key": "k", "kind": "sleep", "seconds": 0})).await;
        let changed = parse(json!({"begin": [{"key": "k", "kind": "signal", "name": "paid"}]}));
        assert!(lease.steps(changed, None).await.is_err());
        sim.advance(MINUTE).await;
        assert_eq!((old.conversations().len(), surveyed(sim).await.unclaimed[0].unserved), (1, 1));

        let new = Worker::new(sim.journal(), "new").of_build("new");
        let _running = new.start();
        sim.advance(SECOND / 10).await;
        assert_eq!(new.conversations(), ["c"]);

        let changed = parse(json!({"begin": [{"key": "k", "kind": "signal", "name": "sent"}]}));
        assert!(new.first_lease(sim).await.steps(changed, None).await.is_err());
        sim.advance(MINUTE).await;
        assert_eq!([old.conversations().len(), new.conversations().len()], [1, 1]);
    });
}

#[test]
fn a_sleeping_turn_is_offered_when_its_time_comes_whenever_the_domain_crashes() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        let worker = Worker::new(sim.journal(), "a");
        let _running = worker.start();
        begin(sim, "c", run_of(AGENT)).await;
        let lease = worker.first_lease(sim).await;
        begin_step(&lease, json!({"key": "nap#1", "kind": "sleep", "seconds": 100})).await;
        lease.wait(&parse(json!({"keys": ["nap#1"], "may_park": true}))).await.unwrap();
        sim.advance(90 * SECOND).await;
        assert_eq!(worker.conversations(), ["c"]);
        sim.advance(20 * SECOND).await;
        assert_eq!(worker.conversations(), ["c", "c"]);
    });
}

#[test]
fn waiting_workers_parked_turns_and_unserved_work_cause_no_read_and_no_write() {
    simulate(async |sim| {
        deploy(sim).await;
        let worker = Worker::new(sim.journal(), "a");
        let _running = worker.start();
        let stream = begin(sim, "parked", run_of(AGENT)).await;
        park(sim, &worker).await;
        begin(sim, "unserved", run_of("nobody")).await;
        sim.advance(2 * MINUTE).await;
        let requests = sim.requests();
        sim.advance(20 * MINUTE).await;
        assert_eq!(sim.requests(), requests);

        sim.append(&stream, paid()).await;
        assert_eq!(worker.conversations(), ["parked", "parked"]);
    });
}

#[test]
fn a_backlog_keeps_no_stream_out_of_memory_and_is_offered_again_after_a_crash() {
    simulate(async |sim| {
        let settings = WorkerSettings { max_streams: 4, ..WorkerSettings::default() };
        sim.deploy_with(settings, everturn_workers::domain).await;
        for number in 0..40 {
            begin(sim, &number.to_string(), run_of("nobody")).await;
        }
        sim.advance(MINUTE).await;
        sim.crash().await;
        sim.advance(MINUTE).await;
        let backlog = surveyed(sim).await.unclaimed;
        assert_eq!((backlog.len(), backlog[0].count, backlog[0].unserved), (1, 40, 40));

        let worker = Worker::new(sim.journal(), "a");
        let _running = worker.start();
        begin(sim, "same-project", run_of(AGENT)).await;
        assert_eq!(worker.conversations(), ["same-project"]);

        sim.remove(&conversation::stream("default", "7").unwrap()).await;
        assert_eq!(surveyed(sim).await.unclaimed[0].count, 39);
    });
}

async fn set_suspended(sim: &Sim, suspended: bool) {
    let project = Project { limits: Limits { suspended, ..Limits::default() }, ..Project::default() };
    sim.append(&project::stream("default").unwrap(), project).await;
}

#[test]
fn a_suspended_project_is_given_no_work_whether_that_came_before_or_after() {
    simulate(async |sim| {
        deploy(sim).await;
        begin(sim, "before", run_of(AGENT)).await;
        sim.advance(2 * MINUTE).await;
        set_suspended(sim, true).await;
        begin(sim, "after", run_of(AGENT)).await;
        let worker = Worker::new(sim.journal(), "a");
        let _running = worker.start();
        sim.advance(2 * MINUTE).await;
        assert_eq!(worker.conversations(), [""; 0]);

        set_suspended(sim, false).await;
        sim.advance(3 * SECOND).await;
        assert_eq!(worker.conversations().len(), 2);
    });
}

#[test]
fn a_project_with_too_many_workers_is_refused_more_and_no_other_project_is() {
    simulate(async |sim| {
        deploy(sim).await;
        let names = (0..limits::CLAIM_NAMES - 1).map(|number| format!("{number:0250}"));
        let mut large = Worker::new(sim.journal(), "large");
        large.profile.tools = names.collect();
        let mut refusals = Vec::new();
        for number in 0..16 {
            large.profile.id = number.to_string();
            let answer = everturn_sdk::tokio::time::timeout(SECOND / 100, large.request()).await;
            refusals.push(answer.is_ok_and(|answer| answer.unwrap_err().code().status == 429));
        }
        assert_eq!((refusals[0], refusals[15]), (false, true));

        large.project = "shop".to_owned();
        assert!(large.request().await.is_ok());
    });
}
