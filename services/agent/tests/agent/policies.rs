use everturn_contracts::{
    conversation::{CancelRequested, Message, Policy, Principal},
    turns::Status,
};
use everturn_sdk::testkit::simulate;

use crate::world::{Act, MINUTE, SECOND, World, with};

#[test]
fn queued_messages_are_answered_together_and_share_the_outcome() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.say("one").await;
        let (two, three) = (world.say("two").await, world.say("three").await);
        assert_eq!(world.turn(two).await.status, Status::Queued);
        sim.advance(MINUTE).await;
        assert_eq!(
            (world.last_prompt(), world.calls()),
            (["one", "re: one", "two", "three"].map(String::from).into(), 2)
        );
        assert_eq!([world.turn(two).await.text, world.turn(three).await.text], ["re: three", "re: three"]);
    });
}

#[test]
fn messages_of_different_principals_are_never_answered_together() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let from = |user: &str| Message {
            principal: Some(Principal { tenant: None, user: user.to_owned() }),
            ..Message::new(user)
        };
        world.say("first").await;
        let (a, b) = (world.send(from("a")).await, world.send(from("b")).await);
        sim.advance(MINUTE).await;
        assert_eq!([world.turn(a).await.text, world.turn(b).await.text], ["re: a", "re: b"]);
    });
}

#[test]
fn an_interrupt_cancels_the_running_turn_and_keeps_what_it_had_said() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::SayThenHang("half")]);
        let first = world.say("one").await;
        assert_eq!(world.ask(with(Policy::Interrupt, "two")).await.text, "re: two");
        let first = world.turn(first).await;
        assert_eq!((first.status, first.text.as_str()), (Status::Cancelled, "half"));
        assert_eq!(world.last_prompt(), ["one", "half", "two"]);
    });
}

#[test]
fn context_is_not_answered_and_the_model_sees_it_in_order() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let note = world.ask(with(Policy::Context, "before")).await;
        assert_eq!((note.status, note.text.as_str(), world.calls()), (Status::Succeeded, "", 0));
        world.say("one").await;
        world.send(with(Policy::Context, "meanwhile")).await;
        world.ask(Message::new("two")).await;
        assert_eq!(world.last_prompt(), ["before", "one", "re: one", "meanwhile", "two"]);
    });
}

#[test]
fn a_debounce_joins_a_burst_but_not_for_ever() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for _ in 0..9 {
            assert_eq!(world.calls(), 0);
            world.send(Message { debounce_ms: Some(10_000), ..Message::new("and") }).await;
            sim.advance(7 * SECOND).await;
        }
        assert_eq!((world.calls(), world.last_prompt().len()), (1, 9), "a minute after the first");
    });
}

#[test]
fn a_turn_that_is_cancelled_while_queued_is_never_shown_to_the_model() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.say("one").await;
        let turn = world.say("regretted").await;
        sim.append(&world.stream, CancelRequested { turn }).await;
        assert_eq!(world.turn(turn).await.status, Status::Cancelled);
        world.ask(Message::new("two")).await;
        assert_eq!(world.last_prompt(), ["one", "re: one", "two"]);
    });
}

#[test]
fn a_cancel_for_an_ended_or_a_future_turn_changes_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let ended = world.ask(Message::new("one")).await;
        for turn in 0..30 {
            sim.append_undelivered(&world.stream, CancelRequested { turn: 2 * turn }).await;
        }
        assert_eq!(world.ask(Message::new("two")).await.status, Status::Succeeded);
        assert_eq!(world.turn(2).await, ended);
    });
}
