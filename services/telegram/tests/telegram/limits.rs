//! A project's limits on messages hold for those that come through a channel.

use everturn_contracts::project::{self, Limits, Project};
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};

use crate::world::{ANN, MINUTE, SECOND, World};

async fn limit(sim: &Sim, limits: Limits) {
    sim.append(&project::stream("default").unwrap(), Project { limits, ..Project::default() }).await;
}

#[test]
fn a_full_queue_takes_no_message_and_says_so_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        limit(sim, Limits { queued_messages: Some(2), ..Limits::default() }).await;
        for text in ["one", "two", "three", "four"] {
            world.ask(text).await;
        }
        assert_eq!(world.routed(ANN).await, ["bot:11", "bot:11", "queue_full", "queue_full"]);
        let [notice] = &world.posted()[..] else { panic!("{:?}", world.posted()) };
        assert!(notice.starts_with("Too many messages are waiting"), "{notice}");

        world.answer(&world.chat, "Yes.").await;
        world.ask("five").await;
        assert_eq!(world.heard(&world.chat).await, ["one", "two", "five"]);
    });
}

#[test]
fn no_crash_refuses_a_message_for_the_room_that_it_took_itself() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        limit(sim, Limits { queued_messages: Some(1), ..Limits::default() }).await;
        world.store(&world.ann_says("one")).await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.routed(ANN).await, ["bot:11"]);
        assert!(world.posted().is_empty());
    });
}

#[test]
fn messages_over_the_projects_rate_wait_and_keep_their_order() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        limit(sim, Limits { messages_per_minute: Some(2), ..Limits::default() }).await;
        for text in ["one", "two", "three", "four"] {
            world.ask(text).await;
        }
        assert_eq!(world.heard(&world.chat).await, ["one", "two"]);
        sim.advance(2 * MINUTE).await;
        assert_eq!(world.heard(&world.chat).await, ["one", "two", "three", "four"]);
    });
}
