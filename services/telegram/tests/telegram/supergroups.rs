//! These tests cover a group that becomes a supergroup, and so gets a new id.

use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::json;

use crate::world::{ANN, GROUP, SECOND, SEND, World, with};

const SUPERGROUP: i64 = -1_001_234_567_890;
/// This administrator may not talk to the agent.
const ADMIN: i64 = 13;

#[test]
fn whatever_crashes_a_supergroup_goes_on_with_its_groups_latest_conversation() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let [left, arrived] = world.telegram.migrate(GROUP, SUPERGROUP, ADMIN);
        let say = |chat, text| world.telegram.say(chat, ANN, text);
        for update in [say(GROUP, "/new"), say(GROUP, "/ask one"), arrived, left, say(SUPERGROUP, "/ask two")]
        {
            world.store(&update).await;
        }
        sim.advance(30 * SECOND).await;
        let chat = world.latest(GROUP).await;
        assert_eq!(world.heard(&chat).await, ["Pat (11): /ask one", "Pat (11): /ask two"]);

        world.answer(&chat, "Both.").await;
        sim.advance(20 * SECOND).await;
        sim.replay(&[&world.router(SUPERGROUP), &chat]).await;
        let mut calls = world.telegram.calls(SEND).into_iter().map(|call| call.arguments);
        assert_eq!(calls.find(|arguments| arguments["text"] == "Both.").unwrap()["chat_id"], SUPERGROUP);
    });
}

#[test]
fn a_reply_follows_a_migration_that_nobody_announced() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.deliver(&world.telegram.say(GROUP, ANN, "/ask one")).await;
        world.telegram.migrate(GROUP, SUPERGROUP, ADMIN);
        world.answer(&world.latest(GROUP).await, "Here.").await;
        assert_eq!(world.telegram.posts()[0].chat, SUPERGROUP);
    });
}

#[test]
fn topics_and_new_begin_their_own_conversations_and_a_strangers_group_begins_none() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.deliver(&world.telegram.say(GROUP, ANN, "/ask one")).await;
        world.deliver(&world.telegram.migrate(GROUP, SUPERGROUP, ADMIN)[0]).await;
        let say = |text| world.telegram.say(SUPERGROUP, ANN, text);
        world
            .deliver(&with(say("/ask two"), json!({"message_thread_id": 7, "is_topic_message": true})))
            .await;
        world.deliver(&say("/new")).await;
        world.deliver(&say("/ask three")).await;
        let routed = world.routed(SUPERGROUP).await;
        assert_eq!(routed[..2], ["bot:-100".to_owned(), format!("bot:{SUPERGROUP}:7")]);
        assert!(routed[3].starts_with(&format!("bot:{SUPERGROUP}.")));

        world.deliver(&world.telegram.migrate(-5, -1005, ADMIN)[1]).await;
        assert_eq!(world.routed(-1005).await, ["nothing_to_migrate"]);
    });
}
