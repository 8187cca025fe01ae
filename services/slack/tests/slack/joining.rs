//! These tests cover how the agent comes into a thread, and which of the thread's messages it answers.

use everturn_contracts::conversation::Policy;
use everturn_fakes::slack::Fault;
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::{Value, json};

use crate::world::{MINUTE, SECOND, Thread, World, mentioning};

const HEADING: &str =
    "[These messages came earlier in the thread. They are background, and not requests to you.]";

/// A monitor posts an alert. Returns its thread.
fn alert(world: &World) -> Thread {
    let attachments = json!([{"title": "Disk full", "text": "db-1 is at 99%"}]);
    let extra = json!({"bot_id": "BMON", "username": "Monitor", "attachments": attachments});
    world.thread_of(&world.slack.say_with("C1", None, "UMON", "", extra))
}

/// Returns the `app_mention` event that Slack sends beside a `message_changed` one.
fn as_mention(changed: &Value) -> Value {
    let mut event = changed.clone();
    event["event"] = changed["event"]["message"].clone();
    (event["event"]["type"], event["event"]["channel"]) = ("app_mention".into(), "C1".into());
    event
}

#[test]
fn whatever_crashes_the_first_mention_in_a_thread_brings_the_messages_above_it_once() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let thread = alert(&world);
        world.slack.say("C1", Some(&thread.ts), "UBOB", "again?");
        world.store(&world.slack.say("C1", Some(&thread.ts), "UANN", &mentioning("what is going on?"))).await;
        world.store(&world.slack.say("C1", Some(&thread.ts), "UANN", "and why?")).await;
        sim.advance(20 * SECOND).await;

        let above = "> Monitor (@UMON): > Disk full\n>   > db-1 is at 99%\n> @UBOB: again?";
        let first = format!("@UANN: what is going on?\n\n{HEADING}\n{above}");
        assert_eq!(world.heard(&thread).await, [first.as_str(), "@UANN: and why?"]);
    });
}

#[test]
fn a_long_thread_gives_its_first_message_its_last_ones_and_their_files() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = alert(&world);
        for number in 1..=60 {
            world.slack.say("C1", Some(&thread.ts), "UBOB", &format!("reply {number}."));
        }
        let files = json!({"files": [world.slack.upload("df.txt", "text/plain", "99%")]});
        world.slack.say_with("C1", Some(&thread.ts), "UBOB", "see", files);
        world.slack.say("C1", Some(&thread.ts), "UBOT", "a secret link");
        world.follow_up(&thread, "UANN", &mentioning("sum up")).await;

        let message = world.messages(&thread).await.remove(0);
        assert!(message.text.contains("99%\n[12 messages are left out here.]\n> @UBOB: reply 13.\n"));
        assert!(message.text.ends_with("reply 60.\n> @UBOB: see\n>   [It has the file \"df.txt\".]"));
        assert_eq!((message.text.matches("Disk full").count(), &*message.files[0].name), (1, "df.txt"));
        world.replay(&thread).await;
    });
}

#[test]
fn a_thread_that_slack_will_not_give_leaves_a_note() {
    for fault in [Fault::Error("missing_scope"), Fault::Status(500), Fault::Hang] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let (waits, fails) = (alert(&world), alert(&world));
            world.slack.fail_next("conversations.replies", Fault::RateLimited(5));
            world.follow_up(&waits, "UANN", &mentioning("why?")).await;
            sim.advance(MINUTE).await;
            assert!(world.heard(&waits).await[0].contains("Disk full"));

            world.slack.fail_always("conversations.replies", Some(fault));
            world.follow_up(&fails, "UANN", &mentioning("why?")).await;
            sim.advance(MINUTE).await;
            let heard = world.heard(&fails).await.remove(0);
            assert!(
                heard.starts_with("@UANN: why?\n\n[Earlier messages of this thread could not"),
                "{heard}"
            );
        });
    }
}

#[test]
fn neither_the_thread_above_nor_an_edit_brings_erased_words_back() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let first = world.slack.say("C1", None, "UANN", &mentioning("secret"));
        let thread = world.deliver(&first).await;
        sim.remove(&thread.stream).await;
        sim.advance(SECOND).await;
        world.deliver(&as_mention(&world.slack.edit(&first, &mentioning("secret!")))).await;
        world.follow_up(&thread, "UBOB", "later").await;
        world.follow_up(&thread, "UANN", &mentioning("hi")).await;

        assert_eq!(world.heard(&thread).await, [format!("@UANN: hi\n\n{HEADING}\n> @UBOB: later")]);
    });
}

#[test]
fn a_mention_that_an_edit_adds_makes_one_turn_and_later_edits_make_none() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for events in [&[0][..], &[1], &[0, 1], &[1, 0]] {
            let mut said = world.slack.say_with("C1", None, "UANN", "help", json!({}));
            said["event"]["client_msg_id"] = said["event_id"].clone();
            let thread = world.deliver(&said).await;
            world.deliver(&world.slack.edit(&said, "help <@UBOB>")).await;
            assert!(world.heard(&thread).await.is_empty());

            let changed = world.slack.edit(&said, &mentioning("help"));
            let both = [changed.clone(), as_mention(&changed)];
            for index in events {
                world.deliver(&both[*index]).await;
            }
            world.follow_up(&thread, "UANN", "please").await;
            world.deliver(&as_mention(&world.slack.edit(&said, &mentioning("help me")))).await;
            assert_eq!(world.heard(&thread).await, ["@UANN: help", "@UANN: please"]);
        }
    });
}

#[test]
fn a_message_that_is_addressed_to_somebody_else_is_kept_and_starts_no_turn() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        for (text, policy) in [
            ("<@UBOB> can you look?", Policy::Context),
            ("Hey <@UBOB|bob>, can you look?", Policy::Context),
            ("<!subteam^S1|@ops> please look", Policy::Context),
            ("what do you think, <@UBOB>?", Policy::Context),
            ("assign it to <@UBOB>", Policy::Queue),
            ("invite <@UBOB>, <@UCAT>", Policy::Queue),
            ("<@UBOB>'s order is late", Policy::Queue),
            ("<@UBOB> <@UBOT> look, both of you", Policy::Queue),
        ] {
            world.follow_up(&thread, "UANN", text).await;
            assert_eq!(world.messages(&thread).await.last().unwrap().policy, policy, "{text}");
            let has_eyes = world.slack.messages().last().unwrap().reactions == ["eyes"];
            assert_eq!(has_eyes, policy == Policy::Queue, "{text}");
        }
        let direct = world.deliver(&world.slack.say("D1", None, "UANN", "who should get it?")).await;
        world.deliver(&world.slack.say("D1", Some(&direct.ts), "UANN", "<@UBOB>")).await;
        assert_eq!(world.messages(&direct).await[1].policy, Policy::Queue);
    });
}
