//! These tests follow an update until it becomes a message.

use std::sync::atomic::Ordering;

use everturn_contracts::limits;
use everturn_contracts::{
    conversation::{Message, Policy, Principal},
    hook::Received,
    overview::Overview,
};
use everturn_fakes::telegram::{BOT_ID, Fault};
use everturn_sdk::{
    Started,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{ANN, BOB, DAY, GROUP, MINUTE, SECOND, World, holding, with};

#[test]
fn no_crash_loses_a_message_doubles_it_or_puts_it_on_the_wrong_side_of_new() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        for text in ["one", "/new", "two"] {
            world.store(&world.ann_says(text)).await;
        }
        sim.advance(20 * SECOND).await;

        assert_eq!(world.heard(&world.chat).await, ["one"]);
        assert!(world.open_turns(&world.chat).await.is_empty());
        assert_eq!(world.heard(&world.latest(ANN).await).await, ["two"]);
        assert_eq!(world.posted()[0], "This is a new conversation.");
        assert_eq!(world.contents_kept().await, 0);
    });
}

#[test]
fn a_private_chat_becomes_its_senders_own_even_if_it_began_unmarked_and_a_group_never_does() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let ann = Principal { tenant: None, user: format!("telegram:{ANN}") };
        sim.append(&world.chat, Message { principal: Some(ann.clone()), ..Message::new("earlier") }).await;
        world.deliver(&world.ann_says("hi")).await;
        world.deliver(&world.telegram.say(GROUP, ANN, "@everturn_bot hi")).await;
        for (chat, owner) in [(world.chat.clone(), Some(&ann)), (world.latest(GROUP).await, None)] {
            assert_eq!(sim.state::<Overview>(&chat).await.privacy.owner(&chat), owner);
        }
    });
}

#[test]
fn ids_need_not_rise_and_a_duplicate_is_one_however_late_even_after_an_erasure() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let (first, second) = (world.ann_says("low"), world.ann_says("high"));
        for update in [&second, &first, &second] {
            world.deliver(update).await;
        }
        sim.crash_for(30 * DAY).await;
        world.deliver(&first).await;
        assert_eq!(world.heard(&world.chat).await, ["high", "low"]);

        sim.remove(&world.chat).await;
        world.deliver(&first).await;
        world.deliver(&world.telegram.edit(&first, "lower")).await;
        assert_eq!(world.routed(ANN).await, ["bot:11", "bot:11", "nothing_to_edit"]);
        assert_eq!(world.contents_kept().await, 0);
    });
}

#[test]
fn strangers_get_nothing_and_leave_nothing_and_at_first_everybody_is_one() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"allowed_users": null})).await;
        world.ask("hi").await;
        world.connect(json!({})).await;
        for (chat, user, text) in [(13, 13, "hi"), (BOB, BOB, "/new"), (GROUP, 13, "@everturn_bot hi")] {
            world.deliver(&world.telegram.say(chat, user, text)).await;
        }
        for chat in [ANN, BOB, 13, GROUP] {
            assert!(sim.events::<Received>(&world.router(chat)).await.is_empty());
        }
        assert_eq!(world.telegram.calls(""), []);
    });
}

#[test]
fn what_waited_while_its_sender_was_struck_off_is_dropped() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"bot_token": "4242:wrong"})).await;
        world.deliver(&world.telegram.say(GROUP, ANN, "@everturn_bot hi")).await;
        world.connect(json!({"allowed_users": []})).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.routed(GROUP).await, ["sender_not_allowed"]);
    });
}

#[test]
fn a_group_needs_a_mention_a_reply_or_a_command_and_each_topic_has_its_conversation() {
    let reply_to = |id| json!({"message_thread_id": 5, "reply_to_message": {"from": {"id": id}}});
    let cases = [
        ("lunch?", json!({}), "not_directed"),
        ("@other_bot hi", json!({}), "not_directed"),
        ("/new@other_bot", json!({}), "not_directed"),
        ("/new", json!({"forward_origin": {}}), "not_directed"),
        ("yes", reply_to(BOB), "not_directed"),
        ("yes", reply_to(BOT_ID), "bot:-100"),
        ("/ask why", json!({}), "bot:-100"),
        ("hi @Everturn_bot", json!({"message_thread_id": 7, "is_topic_message": true}), "bot:-100:7"),
    ];
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (text, fields, outcome) in cases {
            world.deliver(&with(world.telegram.say(GROUP, ANN, text), fields)).await;
            assert_eq!(world.routed(GROUP).await.pop().unwrap(), outcome, "{text}");
        }
        let topic = world.latest(GROUP).await;
        let message = world.messages(&topic).await.remove(0);
        assert_eq!(message.text, "Pat (11): hi @Everturn_bot");
        assert_eq!(message.principal.unwrap().user, "telegram:11");
        world.answer(&topic, "hello").await;
        let post = world.telegram.posts().remove(0);
        assert_eq!((post.chat, post.topic, world.telegram.calls("getMe").len()), (GROUP, Some(7), 1));
    });
}

#[test]
fn a_mention_is_heard_where_the_bots_name_cannot_be_had() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.telegram.fail_always("getMe", Some(Fault::Status(404)));
        for text in ["@everturn_bot hi", "@pat hi"] {
            world.deliver(&world.telegram.say(GROUP, ANN, text)).await;
        }
        assert_eq!(world.routed(GROUP).await, ["bot:-100", "not_directed"]);
    });
}

#[test]
fn stop_cancels_every_open_turn_and_an_edit_starts_none_and_commands_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let first = world.ann_says("one");
        world.deliver(&first).await;
        world.ask("two").await;
        world.deliver(&world.telegram.edit(&first, "/stop")).await;
        let edit = world.messages(&world.chat).await.remove(2);
        assert!(edit.policy == Policy::Context && edit.text.ends_with("/stop"));
        assert_eq!(world.open_turns(&world.chat).await.len(), 2);

        world.ask("/stop@everturn_bot").await;
        assert!(world.open_turns(&world.chat).await.is_empty());
        assert_eq!(world.posted(), ["Stopped."]);
    });
}

#[test]
fn a_photo_or_a_document_becomes_a_blob_and_anything_else_a_note() {
    simulate(async |sim| {
        let (world, huge) = (World::new(sim).await, limits::CHANNEL_FILE_BYTES + 1);
        let sizes = [world.telegram.upload("small", "a"), world.telegram.upload("large", "abc")];
        for fields in [
            json!({"photo": sizes, "caption": "look"}),
            json!({"document": {"file_id": "gone", "file_name": "a.txt"}}),
            json!({"document": {"file_id": "large", "file_size": huge}}),
            json!({"voice": {"file_id": "small"}}),
        ] {
            world.deliver(&holding(world.ann_says(""), fields)).await;
        }
        let [photo, gone, large, voice] = &world.messages(&world.chat).await[..] else { panic!("not four") };
        let blob = sim.journal().stream(&world.chat).blob(&photo.files[0].blob).await.unwrap().unwrap();
        assert_eq!((photo.text.as_str(), &blob[..]), ("look", &b"abc"[..]));
        assert!(gone.text.contains("\"a.txt\" could not be fetched"));
        assert!(large.text.contains("larger than") && large.files.is_empty());
        assert!(voice.text.contains("a voice message"));
    });
}

#[test]
fn a_delivery_waits_out_a_refused_start_and_a_wrong_token() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"bot_token": "4242:wrong"})).await;
        sim.refuse_next::<Started<Received>>();
        world.deliver(&world.telegram.say(GROUP, ANN, "@everturn_bot hi")).await;
        sim.advance(MINUTE).await;
        assert!(world.routed(GROUP).await.is_empty());

        world.connect(json!({})).await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(world.routed(GROUP).await, ["bot:-100"]);
    });
}

#[test]
fn a_delivery_that_outlives_its_time_calls_nobody_and_is_not_kept() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.store(&world.ann_says("hi")).await;
        sim.crash_for(limits::DELIVERY_LIFE + DAY).await;

        assert_eq!(world.routed(ANN).await, ["expired"]);
        assert_eq!((world.contents_kept().await, world.telegram.calls("")), (0, Vec::new()));
    });
}

#[test]
fn a_delivery_that_keeps_crashing_fails_alone() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.has_bug.store(true, Ordering::Relaxed);
        world.deliver(&world.telegram.say(GROUP, ANN, "@everturn_bot one")).await;
        sim.advance(10 * MINUTE).await;
        world.has_bug.store(false, Ordering::Relaxed);
        world.deliver(&world.telegram.say(GROUP, ANN, "@everturn_bot two")).await;

        assert_eq!(world.routed(GROUP).await, ["crash_loop", "bot:-100"]);
    });
}

#[test]
fn messages_steer_the_running_turn_only_if_the_connection_says_so() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.ask("one").await;
        world.connect(json!({"steer": true})).await;
        let second = world.ann_says("two");
        world.deliver(&second).await;
        world.deliver(&world.telegram.edit(&second, "three")).await;
        let policies = Vec::from_iter(world.messages(&world.chat).await.iter().map(|message| message.policy));
        assert_eq!(policies, [Policy::Queue, Policy::Steer, Policy::Context]);
    });
}
