use everturn_contracts::{
    agent::Agent,
    conversation::{CancelRequested, Message, Policy, Principal},
    turns::Status,
};
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};

use crate::world::{MINUTE, SECOND, World, call, harmless, with};

/// Returns a world whose model answers "go" with a call that takes 30 seconds.
async fn working(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    world.equip(Agent::default(), [("work", harmless())]).await;
    world.follow(|lines| (lines == ["go"]).then(|| call("work", r#"{"takes": 30}"#)));
    world
}

#[test]
fn a_message_steers_the_next_model_call_exactly_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = working(sim).await;
        let first = world.say("go").await;
        sim.advance(20 * SECOND).await;
        let queued = world.say("afterwards").await;
        let steering = world.send(with(Policy::Steer, "in euros")).await;
        sim.advance(3 * MINUTE).await;

        let (first, steering) = (world.turn(first).await, world.turn(steering).await);
        assert_eq!((first.text.as_str(), steering.text.as_str()), ("re: in euros", "re: in euros"));
        assert_eq!(world.turn(queued).await.status, Status::Succeeded);
        assert_eq!(world.last_prompt(), ["go", "work -> done", "in euros", "re: in euros", "afterwards"]);
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn a_message_that_comes_too_late_to_steer_is_answered_next() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.say("one").await;
        assert_eq!(world.ask(with(Policy::Steer, "two")).await.text, "re: two");
        assert_eq!(world.last_prompt(), ["one", "re: one", "two"]);
    });
}

#[test]
fn nobody_steers_another_principals_turn() {
    simulate(async |sim| {
        let world = working(sim).await;
        let first = world.say("go").await;
        let principal = Some(Principal { tenant: None, user: "bob".to_owned() });
        let other = world.send(Message { principal, ..with(Policy::Steer, "mine") }).await;
        sim.advance(MINUTE).await;
        assert_eq!(
            [world.turn(first).await.text, world.turn(other).await.text],
            ["re: work -> done", "re: mine"]
        );
    });
}

#[test]
fn cancelling_a_message_that_has_joined_cancels_the_whole_turn() {
    simulate(async |sim| {
        let world = working(sim).await;
        world.follow(|_| Some(call("work", r#"{"takes": 30}"#)));
        let (first, turn) = (world.say("go").await, world.send(with(Policy::Steer, "faster")).await);
        sim.advance(40 * SECOND).await;
        sim.append(&world.stream, CancelRequested { turn }).await;
        sim.advance(MINUTE).await;
        assert_eq!([world.turn(first).await.status, world.turn(turn).await.status], [Status::Cancelled; 2]);
        assert!(world.overview().await.calls.open.is_empty());
    });
}
