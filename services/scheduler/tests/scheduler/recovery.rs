use std::marker::PhantomData;

use everturn_contracts::conversation::Message;
use everturn_scheduler_contract::limits;
use everturn_scheduler_contract::schedule::{Firing, Overlap};
use everturn_sdk::{
    Started,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{MINUTE, SECOND, World, every, once};

/// Triggers a firing, and records this many started attempts of it, as if their workers had died.
async fn interrupted(world: &World<'_>, attempts: u32) {
    world.declare(every(u32::MAX, Overlap::Skip)).await;
    let request = world.sim.append_undelivered(&world.schedule, Firing { due: None }).await;
    for attempt in 1..=attempts {
        world
            .sim
            .append_undelivered(&world.schedule, Started::<Firing> { request, attempt, of: PhantomData })
            .await;
    }
}

#[test]
fn no_crash_loses_or_doubles_a_firing() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.declare(every(20, Overlap::Allow)).await;
        let first = world.next_at().await.unwrap();
        sim.advance((first + 30 * SECOND).since(sim.now())).await;
        assert_eq!(Vec::from_iter(world.dues().await.iter().map(|due| due.at)), [first, first + 20 * SECOND]);
        assert_eq!((world.history().await, world.messages().await.len()), (vec!["fired".to_owned(); 2], 2));
    });
}

#[test]
fn a_crash_before_an_attempt_only_delays_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        interrupted(&world, 0).await;
        sim.crash().await;
        assert_eq!(world.history().await, ["fired"]);
    });
}

#[test]
fn an_attempt_that_is_repeated_after_a_removal_does_not_bring_its_message_back() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append(&world.conversation, Message::new("hello")).await;
        interrupted(&world, 1).await;
        tokio::time::sleep(SECOND).await;
        sim.remove(&world.conversation).await;
        assert_eq!(world.history().await, ["conversation_removed"]);
        assert!(world.messages().await.is_empty());
    });
}

#[test]
fn a_trigger_that_nobody_carried_out_in_time_sends_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        interrupted(&world, 0).await;
        sim.crash_for(limits::FIRING_WAIT).await;
        assert_eq!((world.history().await, world.messages().await.len()), (vec!["expired".to_owned()], 0));
    });
}

#[test]
fn a_refused_start_or_message_is_tried_again() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.refuse_next::<Started<Firing>>();
        sim.refuse_next::<Message>();
        world.declare(once(sim.now())).await;
        sim.advance(MINUTE).await;
        assert_eq!((world.history().await, world.messages().await.len()), (vec!["fired".to_owned()], 1));
    });
}

#[test]
fn a_crash_loop_fails_one_firing_and_not_the_next() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        interrupted(&world, limits::LOST_ATTEMPTS).await;
        world.trigger().await;
        assert_eq!(world.history().await, ["crash_loop", "fired"]);
    });
}

#[test]
fn a_full_replay_fires_nothing_and_finds_the_timer_again() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare(once(sim.now())).await;
        world.declare(every(4000, Overlap::Allow)).await;
        sim.replay(&[&world.schedule, &world.conversation]).await;
        sim.advance(10 * MINUTE).await;
        assert_eq!(world.messages().await.len(), 2);
    });
}
