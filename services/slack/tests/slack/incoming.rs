//! These tests follow a delivery until it becomes a message.

use std::sync::atomic::Ordering;

use everturn_contracts::limits;
use everturn_contracts::{conversation::Policy, hook::Received, overview::Overview};
use everturn_fakes::slack::Fault;
use everturn_sdk::{
    Started,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::{Value, json};

use crate::world::{DAY, MINUTE, SECOND, World, mentioning};

fn with(mut payload: Value, fields: Value) -> Value {
    payload["event"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    payload["event_id"] = "EvOther".into();
    payload
}

#[test]
fn no_crash_loses_a_message_doubles_it_or_keeps_its_webhook() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let first = world.slack.say("C1", None, "UANN", &mentioning("one"));
        let thread = world.thread_of(&first);
        world.store(&first).await;
        world.store(&world.slack.say("C1", Some(&thread.ts), "UBOB", "two")).await;
        sim.advance(20 * SECOND).await;

        assert_eq!(world.heard(&thread).await, ["@UANN: one", "@UBOB: two"]);
        assert_eq!(world.contents_kept().await, 0);
    });
}

#[test]
fn one_mention_that_arrives_as_two_events_makes_one_turn_in_either_order() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for order in [[0, 1], [1, 0]] {
            let message = world.slack.say("C1", None, "UANN", &mentioning("hi"));
            let both = [message.clone(), with(message, json!({"type": "app_mention", "channel_type": null}))];
            world.store(&both[order[0]]).await;
            let thread = world.deliver(&both[order[1]]).await;

            let [message] = &world.messages(&thread).await[..] else { panic!("not one message") };
            assert_eq!(
                (message.policy, message.principal.as_ref().unwrap().user.as_str()),
                (Policy::Queue, "slack:UANN")
            );
        }
    });
}

#[test]
fn one_gesture_with_two_timestamps_makes_one_turn() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for _ in 0..2 {
            let message = world.slack.say("C1", None, "UANN", &mentioning("hi"));
            world.deliver(&with(message, json!({"client_msg_id": "same"}))).await;
        }
        assert_eq!(world.routed().await, ["delivered"]);
    });
}

#[test]
fn a_retry_five_minutes_later_and_across_a_deploy_makes_one_turn() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let event = world.slack.say("C1", None, "UANN", &mentioning("hi"));
        world.deliver(&event).await;
        sim.advance(5 * MINUTE).await;
        world.deploy().await;
        let thread = world.deliver(&event).await;

        assert_eq!(world.heard(&thread).await.len(), 1);
        assert_eq!(world.contents_kept().await, 0);
    });
}

#[test]
fn what_arrived_before_an_erasure_never_brings_the_text_back() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let first = world.slack.say("C1", None, "UANN", &mentioning("secret"));
        let thread = world.deliver(&first).await;
        // The second delivery waits, because the bot's new token has to be checked and Slack is down.
        world.connect(json!({"approvers": ["UANN"]})).await;
        world.slack.fail_always("auth.test", Some(Fault::Status(503)));
        world.follow_up(&thread, "UANN", &mentioning("another secret")).await;
        sim.remove(&thread.stream).await;
        world.slack.fail_always("auth.test", None);
        world.deliver(&first).await;
        sim.advance(MINUTE).await;

        assert_eq!(world.routed().await, ["delivered", "conversation_erased"]);
        assert_eq!(world.contents_kept().await, 0);
        world.follow_up(&thread, "UANN", &mentioning("hello again")).await;
        assert_eq!(world.heard(&thread).await.last().unwrap(), "@UANN: hello again");
    });
}

#[test]
fn members_may_talk_and_outsiders_only_if_they_are_listed() {
    let refused = "sender_not_allowed";
    let cases = [
        (json!({}), json!({}), "delivered"),
        (json!({}), json!({"team": null}), "delivered"),
        (json!({}), json!({"team": "TOTHER"}), refused),
        (json!({}), json!({"user_team": "TOTHER"}), refused),
        (json!({}), json!({"bot_id": "BOTHER"}), refused),
        (json!({}), json!({"user": "USLACKBOT"}), refused),
        (json!({}), json!({"user": "USLACK", "channel_type": "im"}), refused),
        (json!({"guests": ["UANN"]}), json!({"user_team": "TOTHER"}), "delivered"),
        (json!({"guests": ["BOTHER"]}), json!({"user": null, "bot_id": "BOTHER"}), "delivered"),
        (json!({"guests": ["UBOT"]}), json!({"user": "UBOT"}), "own_message"),
        (json!({"allowed_users": ["UANN"]}), json!({}), "delivered"),
        (json!({"allowed_users": ["UBOB"]}), json!({}), refused),
        (json!({"allowed_channels": ["C1"]}), json!({}), "delivered"),
        (json!({"allowed_channels": ["C2"]}), json!({}), "channel_not_allowed"),
        (json!({}), json!({"text": "not for the bot"}), "not_directed"),
    ];
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (settings, fields, outcome) in cases {
            world.connect(settings.clone()).await;
            let event = with(world.slack.say("C1", None, "UANN", &mentioning("hi")), fields.clone());
            let thread = world.deliver(&event).await;
            assert_eq!(world.routed().await.last().unwrap(), outcome, "{settings} {fields}");
            assert_eq!(world.heard(&thread).await.len(), usize::from(outcome == "delivered"));
        }
        world.connect(json!({})).await;
        let mut unplaced =
            with(world.slack.say("C1", None, "UANN", &mentioning("hi")), json!({"team": null}));
        unplaced["is_ext_shared_channel"] = true.into();
        world.deliver(&unplaced).await;
        assert_eq!(world.routed().await.last().unwrap(), refused);
        assert_eq!(world.contents_kept().await, 0);
    });
}

#[test]
fn a_direct_message_needs_no_mention_and_titles_its_thread() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"allowed_channels": ["C2"]})).await;
        let thread = world.deliver(&world.slack.say("D1", None, "UANN", "1 &lt; 2?")).await;

        assert_eq!(world.heard(&thread).await, ["1 < 2?"]);
        assert_eq!(world.slack.calls("assistant.threads.setTitle")[0].arguments["title"], "1 < 2?");
    });
}

#[test]
fn only_a_direct_message_is_its_senders_own_conversation() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let direct = world.deliver(&world.slack.say("D1", None, "UANN", "one")).await;
        world.deliver(&world.slack.say("D1", Some(&direct.ts), "UANN", "two")).await;
        assert_eq!(world.heard(&direct).await, ["one", "two"]);
        for (thread, owner) in [(direct, Some("slack:UANN")), (world.mention("hi").await, None)] {
            let privacy = sim.state::<Overview>(&thread.stream).await.privacy;
            assert_eq!(privacy.owner(&thread.stream).map(|it| it.user.as_str()), owner);
        }
    });
}

#[test]
fn its_own_messages_and_edits_that_add_no_mention_are_not_even_stored() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        world.answer(&thread, "hello").await;
        world.store(&world.slack.event_of(&world.slack.posts()[0])).await;
        let said = world.slack.say("C1", Some(&thread.ts), "UANN", &mentioning("tpyo"));
        world.store(&world.slack.edit(&said, &mentioning("typo"))).await;

        assert_eq!(sim.events::<Received>(&world.router()).await.len(), 1);
    });
}

#[test]
fn a_bot_that_goes_on_alone_is_heard_and_not_answered_until_a_person_speaks() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"guests": ["BOTHER"]})).await;
        let thread = world.mention("hi").await;
        let bot_speaks = async || {
            let event = world.slack.say("C1", Some(&thread.ts), "UOTHER", "and?");
            world.deliver(&with(event, json!({"bot_id": "BOTHER"}))).await;
            world.messages(&thread).await.last().unwrap().policy
        };
        for _ in 0..limits::BOT_MESSAGES {
            assert_eq!(bot_speaks().await, Policy::Queue);
        }
        assert_eq!(bot_speaks().await, Policy::Context);
        world.follow_up(&thread, "UANN", "go on").await;
        assert_eq!(bot_speaks().await, Policy::Queue);
    });
}

#[test]
fn a_delivery_waits_out_a_refused_start_and_a_wrong_token() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"bot_token": "xoxb-wrong"})).await;
        sim.refuse_next::<Started<Received>>();
        let thread = world.mention("hi").await;
        sim.advance(MINUTE).await;
        assert!(world.heard(&thread).await.is_empty());

        world.connect(json!({})).await;
        sim.advance(5 * MINUTE).await;
        assert_eq!(world.heard(&thread).await, ["@UANN: hi"]);
    });
}

#[test]
fn a_delivery_that_outlives_its_time_calls_nobody_and_is_not_kept() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.store(&world.slack.say("C1", None, "UANN", &mentioning("hi"))).await;
        sim.crash_for(limits::DELIVERY_LIFE + DAY).await;

        assert_eq!(world.routed().await, ["expired"]);
        assert_eq!((world.contents_kept().await, world.slack.calls("")), (0, Vec::new()));
    });
}

#[test]
fn a_delivery_that_keeps_crashing_fails_alone() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.has_bug.store(true, Ordering::Relaxed);
        let thread = world.mention("one").await;
        sim.advance(10 * MINUTE).await;
        world.has_bug.store(false, Ordering::Relaxed);
        world.follow_up(&thread, "UANN", &mentioning("two")).await;

        assert_eq!(world.routed().await, ["crash_loop", "delivered"]);
    });
}

#[test]
fn an_event_that_names_the_bot_needs_no_call_to_be_heard() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.slack.fail_always("auth.test", Some(Fault::Hang));
        let mut event = world.slack.say("C1", None, "UANN", &mentioning("hi"));
        event["authorizations"] = json!([{"user_id": "UBOT", "team_id": event["team_id"], "is_bot": true}]);
        let thread = world.deliver(&event).await;
        assert_eq!(world.heard(&thread).await, ["@UANN: hi"]);
    });
}
