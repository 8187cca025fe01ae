//! These tests cover crashes, deploys and start-up.

use std::sync::atomic::Ordering;

use everturn_fakes::{Gate, github::Fault};
use everturn_github::Write;
use everturn_sdk::{
    Mode, Started,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{CREATE, DAY, EDIT, LIST, MINUTE, SECOND, WORKING, World};

#[test]
fn no_crash_loses_or_doubles_an_answer() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.store(&world.github.say(1, "ann", "@helper why?")).await;
        sim.advance(20 * SECOND).await;
        let turn = world.last_turn(1).await;
        world.pause(&turn).await;
        world.answer(&turn, "Because.").await;
        sim.advance(20 * SECOND).await;

        assert_eq!((world.heard(1).await.len(), world.posted()), (1, vec!["Because.".to_owned()]));
        assert!(!world.github.posts()[0].history.concat().contains("Because."));
        assert_eq!(world.responses(1).await, ["reply"]);
    });
}

#[test]
fn a_response_that_is_owed_at_start_up_is_found_with_no_new_event() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.answer_unheard(&world.ask(1).await, "Because.").await;
        sim.crash_for(10 * MINUTE).await;
        assert_eq!(world.posted(), ["Because."]);
    });
}

#[test]
fn a_hundred_and_one_unrelated_requests_do_not_hide_an_owed_one() {
    // The requests are either all on the same issue, or each on its own.
    for spread in [0, 1] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            for other in 0..101 {
                world.pause(&world.ask(1 + spread * (other + 1)).await).await;
                sim.advance(SECOND).await;
            }
            world.answer_unheard(&world.ask(1).await, "Because.").await;
            let calls = world.github.calls("/comments").len();
            sim.crash().await;
            assert_eq!(world.posted()[101..], ["Because."]);
            assert_eq!(world.github.calls("/comments").len(), calls + 1);
        });
    }
}

#[test]
fn a_restart_a_drain_and_a_standby_each_keep_the_work() {
    for interruption in ["restart", "drain", "standby"] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let turn = world.ask(1).await;
            world.github.fail_next(EDIT, Fault::Limited(Some(30)));
            world.answer(&turn, "Because.").await;
            match interruption {
                "restart" => sim.crash().await,
                "drain" => world.deploy().await,
                _ => {
                    sim.set_mode(Mode::Standby).await;
                    sim.advance(2 * MINUTE).await;
                    assert_eq!(world.posted(), [WORKING]);
                    sim.set_mode(Mode::Active).await;
                }
            }
            sim.advance(2 * MINUTE).await;
            assert_eq!((world.posted(), world.github.calls(EDIT).len()), (vec!["Because.".to_owned()], 2));
        });
    }
}

#[test]
fn a_drain_lets_a_request_finish_and_starts_no_further_one_and_costs_no_attempt() {
    simulate(async |sim| {
        let (world, gate) = (World::new(sim).await, Gate::new());
        for _ in 0..6 {
            world.github.fail_next(CREATE, Fault::Refuse);
        }
        world.github.fail_next(CREATE, Fault::Status(500));
        world.ask(1).await;
        world.github.fail_next(LIST, Fault::ActThenHold(gate.clone()));
        while world.github.calls(LIST).len() < 2 {
            sim.advance(SECOND).await;
        }
        sim.set_mode(Mode::Draining).await;
        sim.advance(2 * SECOND).await;
        gate.open();
        sim.advance(MINUTE).await;
        assert_eq!(world.github.calls(CREATE).len(), 7);

        world.deploy().await;
        sim.advance(MINUTE).await;
        assert_eq!(world.posted(), [WORKING]);
    });
}

#[test]
fn a_crash_during_a_write_is_followed_by_reading_back() {
    for (fault, edits) in [(Fault::ActThenHold(Gate::new()), 1), (Fault::Hang, 2)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.github.fail_next(EDIT, fault);
            world.answer(&world.ask(1).await, "Because.").await;
            sim.crash().await;
            sim.advance(MINUTE).await;
            assert_eq!(
                (world.posted(), world.github.calls(EDIT).len()),
                (vec!["Because.".to_owned()], edits)
            );
        });
    }
}

#[test]
fn a_week_old_answer_expires_with_no_call() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turns = [world.ask(1).await, world.ask(1).await];
        world.github.fail_next(EDIT, Fault::Refuse);
        world.answer(&turns[0], "Begun.").await;
        world.answer_unheard(&turns[1], "Not begun.").await;
        let calls = world.github.calls("/comments");
        sim.crash_for(7 * DAY).await;
        assert_eq!(world.github.calls("/comments"), calls);
        assert_eq!(world.responses(1).await, ["expired"; 2]);
    });
}

#[test]
fn a_refused_start_writes_once_and_a_crash_loop_blocks_no_other_request() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.refuse_next::<Started<Write>>();
        let turn = world.ask(1).await;
        assert_eq!(world.github.calls(CREATE).len(), 1);

        world.has_bug.store(true, Ordering::Relaxed);
        world.answer(&turn, "First.").await;
        sim.advance(5 * MINUTE).await;
        assert_eq!(
            world.outcomes::<Write>(&turn.0, |_| "written".to_owned()).await,
            ["written", "crash_loop"]
        );

        world.has_bug.store(false, Ordering::Relaxed);
        world.answer(&world.ask(1).await, "Second.").await;
        assert_eq!(world.posted(), ["First.", "Second."]);
    });
}

#[test]
fn a_full_replay_writes_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.answer(&world.ask(1).await, "Because.").await;
        world.pause(&world.ask(1).await).await;
        let calls = world.github.calls("/issues");
        sim.replay(&[&world.router(), &world.issue(1)]).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.github.calls("/issues"), calls);
    });
}
