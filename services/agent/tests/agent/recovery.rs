//! The tests that every processor has, and what a turn costs.

use everturn_contracts::usage::Spent;
use everturn_contracts::{
    agent::Agent,
    conversation::{CancelRequested, Message, ModelCall},
    turns::Status,
};
use everturn_sdk::{
    Started, limits,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{Act, MINUTE, SECOND, World, busy, error_code};

#[test]
fn every_message_is_answered_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Fail(busy(None)), Act::SayThenFail("half")]);
        assert_eq!(world.ask(Message::new("one")).await.text, "re: one");
        assert_eq!(world.ask(Message::new("two")).await.text, "re: two");
        assert_eq!(world.last_prompt(), ["one", "re: one", "two"]);
    });
}

#[test]
fn a_cancelled_turn_ends_and_the_next_works_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::SayThenHang("half")]);
        let turn = world.say("one").await;
        sim.append(&world.stream, CancelRequested { turn }).await;
        assert_eq!(world.turn(turn).await.status, Status::Cancelled);
        assert_eq!(world.ask(Message::new("two")).await.text, "re: two");
    });
}

#[test]
fn a_crash_before_the_attempt_costs_no_model_call() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = sim.append_undelivered(&world.stream, Message::new("one")).await;
        sim.crash().await;
        sim.advance(2 * SECOND).await;
        assert_eq!((world.turn(turn).await.text.as_str(), world.calls()), ("re: one", 1));
    });
}

#[test]
fn a_reply_that_a_crash_cut_off_is_made_again() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::SayThenHang("half")]);
        let id = world.say("one").await;
        assert_eq!(world.turn(id).await.text, "half");
        sim.crash().await;
        sim.advance(2 * SECOND).await;
        let turn = world.turn(id).await;
        assert_eq!((turn.status, turn.text.as_str(), turn.attempts), (Status::Succeeded, "re: one", 2));
    });
}

#[test]
fn a_turn_that_expired_while_no_worker_ran_calls_no_model() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Fail(busy(Some(MINUTE)))]);
        let turn = world.say("one").await;
        sim.crash_for(11 * MINUTE).await;
        let error = world.turn(turn).await.error.unwrap();
        assert_eq!(
            (error.code.as_str(), error.message.contains("overloaded"), world.calls()),
            ("deadline_exceeded", true, 1)
        );
    });
}

#[test]
fn no_model_is_called_until_a_started_event_is_stored() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        (0..3).for_each(|_| sim.refuse_next::<Started<ModelCall>>());
        let turn = world.ask(Message::new("one")).await;
        assert_eq!((turn.status, turn.attempts, world.calls()), (Status::Succeeded, 1, 1));
    });
}

#[test]
fn a_crash_loop_fails_the_turn_and_the_next_message_works() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script((0..limits::LOST_ATTEMPTS).map(|_| Act::Panic));
        let turn = world.say("one").await;
        sim.advance(5 * MINUTE).await;
        assert_eq!(error_code(&world.turn(turn).await), "crash_loop");
        assert_eq!(world.ask(Message::new("two")).await.text, "re: two");
    });
}

#[test]
fn a_full_replay_calls_no_model_and_appends_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Fail(busy(None))]);
        world.ask(Message::new("one")).await;
        world.ask(Message::new("two")).await;
        sim.replay(&[&world.stream]).await;
        assert_eq!(world.calls(), 3);
    });
}

#[test]
fn a_long_conversation_grows_the_journal_by_its_increments_only() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { context_window: Some(2_000_000), ..Agent::default() }).await;
        world.script((0..61).map(|_| Act::Say("ok".to_owned())));
        let first = world.say(&"word ".repeat(200_000)).await;
        for _ in 0..60 {
            world.say("more").await;
        }
        assert_eq!((world.last_prompt().len(), sim.commits()), (121, 2 * 61));
        let stream = sim.journal().stream(&world.stream);
        stream.refresh().await.unwrap();
        let later = stream.read_page(first, 1000).await.unwrap();
        assert!(later.len() > 240 && later.iter().all(|event| event.payload.json().len() < 250));
    });
}

#[test]
fn removal_aborts_the_call_purges_the_stream_and_a_new_life_remembers_nothing() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.ask(Message::new("secret")).await;
        world.say("running").await;
        sim.remove(&world.stream).await;
        sim.advance(5 * SECOND).await;
        let ledger = sim.events::<Spent>(&sim.stream("tallies/usage")).await;
        let commits = sim.journal().verify().await.unwrap().commits;
        assert_eq!(
            commits,
            1 + ledger.len() as u64,
            "only the tombstone and the aborted call's usage are left"
        );
        sim.append(&world.stream, everturn_contracts::conversation::Created {}).await;
        world.ask(Message::new("anew")).await;
        assert_eq!(world.last_prompt(), ["anew"]);
    });
}
