//! These tests follow a reply from the end of a turn to Slack.

use std::sync::atomic::Ordering;

use everturn_channel::{Notice, Post};
use everturn_contracts::{
    conversation::{ModelCall, Reply},
    model::Finish,
};
use everturn_fakes::slack::Fault;
use everturn_sdk::{
    Outcome, Settled, Started, StoredEvent,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{DAY, MINUTE, POST, SECOND, World, reply};

#[test]
fn no_crash_loses_or_repeats_a_part_or_leaves_a_status() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        let parts = ["a".repeat(3000), "b".repeat(3000)];
        world.answer(&thread, &parts.join("\n\n")).await;
        sim.advance(20 * SECOND).await;

        assert_eq!(world.posted(), parts);
        assert_eq!(world.slack.status("C1", &thread.ts), "");
    });
}

#[test]
fn a_burst_gets_eyes_a_status_and_one_reply_and_a_replay_calls_nobody() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("one").await;
        world.follow_up(&thread, "UANN", "two").await;
        assert!(world.slack.messages().iter().all(|message| message.reactions == ["eyes"]));
        assert_eq!(world.slack.status("C1", &thread.ts), "is thinking…");

        world.answer(&thread, "**both** <!channel>").await;
        assert_eq!(world.posted(), ["*both* &lt;!channel&gt;"]);
        assert_eq!(world.slack.posts()[0].thread_ts, Some(thread.ts.clone()));
        world.replay(&thread).await;

        let requests = sim.requests();
        sim.advance(10 * MINUTE).await;
        assert_eq!((sim.requests(), sim.owed().await.len()), (requests, 0));
    });
}

#[test]
fn a_bare_url_is_linked_without_the_sentence_around_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (written, posted) in [
            ("See https://e.com/a_b?x=1&y=2.", "See <https://e.com/a_b?x=1&amp;y=2>."),
            ("(at http://e.com/a), https://e.com/A_(b)", "(at <http://e.com/a>), <https://e.com/A_(b)>"),
            ("詳細はhttps://e.com/aをご覧ください。", "詳細は<https://e.com/a>をご覧ください。"),
            ("https://e.com/wiki/東京 https://e.com/Köln", "<https://e.com/wiki/東京> <https://e.com/Köln>"),
            ("[https://e.com](https://e.com/a)", "<https://e.com/a|https://e.com>"),
            ("`https://e.com` and https://", "`https://e.com` and https://"),
            ("https://e.com|a><!channel>", "<https://e.com>|a&gt;&lt;!channel&gt;"),
        ] {
            world.answer(&world.mention("hi").await, written).await;
            assert_eq!(world.posted().last().unwrap(), posted);
        }
    });
}

#[test]
fn a_worker_that_dies_between_sending_and_recording_reads_back_however_long_the_thread() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        for _ in 0..40 {
            world.slack.say("C1", Some(&thread.ts), "UBOB", "chatter");
        }
        world.slack.fail_next(POST, Fault::ActThenHang);
        world.answer(&thread, "hello").await;
        sim.crash().await;
        sim.advance(MINUTE).await;

        assert_eq!((world.posted(), world.slack.calls(POST).len()), (vec!["hello".to_owned()], 1));
    });
}

#[test]
fn a_reply_in_doubt_is_sent_again_if_slack_lacks_it_or_cannot_say() {
    for reading in
        [None, Some(Fault::Error("missing_scope")), Some(Fault::Status(404)), Some(Fault::Status(500))]
    {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let thread = world.mention("hi").await;
            world.slack.fail_next(POST, Fault::Hang);
            world.slack.fail_always("conversations.replies", reading);
            world.answer(&thread, "hello").await;
            sim.advance(5 * MINUTE).await;
            assert_eq!(world.posted(), ["hello"], "{reading:?}");
        });
    }
}

#[test]
fn a_week_old_reply_is_never_sent_whether_or_not_it_was_begun() {
    for was_begun in [false, true] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let thread = world.mention("hi").await;
            let (request, outcome) = (world.think(&thread).await, Outcome::Succeeded(reply("stale")));
            if was_begun {
                world.slack.fail_next(POST, Fault::Hang);
                world.end(&thread, request, outcome).await;
            } else {
                sim.append_undelivered(&thread.stream, Settled::<ModelCall> { request, attempt: 1, outcome })
                    .await;
            }
            let calls = world.slack.calls("");
            sim.crash_for(7 * DAY).await;
            assert_eq!(world.slack.calls(""), calls);

            world.follow_up(&thread, "UANN", "still there?").await;
            world.answer(&thread, "fresh").await;
            assert_eq!(world.posted(), ["fresh"]);
        });
    }
}

#[test]
fn replies_keep_their_order_and_the_pause_that_slack_asks_for() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let (thread, other) = (world.mention("one").await, world.mention("other").await);
        world.slack.fail_next(POST, Fault::RateLimited(40));
        world.answer(&thread, "first").await;
        world.follow_up(&thread, "UANN", "two").await;
        world.answer(&thread, "second").await;
        world.answer(&other, "elsewhere").await;
        sim.advance(30 * SECOND).await;
        assert_eq!(world.slack.calls(POST).len(), 1);

        sim.advance(MINUTE).await;
        let mut posted = world.posted();
        assert_eq!(posted.extract_if(.., |text| text == "elsewhere").count(), 1);
        assert_eq!(posted, ["first", "second"]);
    });
}

#[test]
fn a_flood_in_one_channel_is_all_delivered_with_few_refusals() {
    simulate(async |sim| {
        let (world, mut threads) = (World::new(sim).await, Vec::new());
        for _ in 0..30 {
            threads.push(world.mention("hi").await);
        }
        for thread in &threads {
            world.answer(thread, "hello").await;
        }
        sim.advance(3 * MINUTE).await;
        assert_eq!(world.posted().len(), 30);
        assert!(world.slack.calls(POST).len() <= 33);
    });
}

#[test]
fn a_failed_turn_says_so_without_the_providers_words_and_a_silent_one_says_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let silence = Outcome::Succeeded(Reply { finish: Finish::Silent, ..reply("") });
        let failure = Outcome::Failed(everturn_sdk::Fault::new("model_rejected", "key sk-123 is wrong"));
        for outcome in [silence, Outcome::Cancelled { output: "unseen".to_owned() }, failure] {
            let thread = world.mention("hi").await;
            world.end(&thread, world.think(&thread).await, outcome).await;
            assert_eq!(world.slack.status("C1", &thread.ts), "");
        }
        assert_eq!(world.posted(), ["Sorry, I could not answer that (`model_rejected`). Please try again."]);
    });
}

#[test]
fn cosmetic_calls_that_hang_or_are_unknown_delay_no_reply() {
    for fault in [Fault::Hang, Fault::Status(404), Fault::Error("unknown_method")] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            for method in ["reactions.add", "assistant.threads.setStatus", "assistant.threads.setTitle"] {
                world.slack.fail_always(method, Some(fault));
            }
            let thread = world.deliver(&world.slack.say("D1", None, "UANN", "hi")).await;
            world.answer(&thread, "hello").await;
            assert_eq!(world.posted(), ["hello"]);
        });
    }
}

#[test]
fn a_refused_start_sends_once_and_a_refused_or_crashing_reply_blocks_no_other() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        sim.refuse_next::<Started<Post>>();
        world.answer(&thread, "one").await;

        world.follow_up(&thread, "UANN", "more").await;
        world.slack.fail_next(POST, Fault::Error("restricted_action"));
        world.answer(&thread, "refused").await;

        world.follow_up(&thread, "UANN", "more").await;
        world.has_bug.store(true, Ordering::Relaxed);
        world.answer(&thread, "crashing").await;
        sim.advance(10 * MINUTE).await;
        world.has_bug.store(false, Ordering::Relaxed);

        world.follow_up(&thread, "UANN", "more").await;
        world.answer(&thread, "two").await;
        assert_eq!(world.posted(), ["one", "two"]);
    });
}

#[test]
fn a_deleted_connection_sends_nothing_and_keeps_no_credentials() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        world.connect(serde_json::json!({"signing_secret": "another"})).await;
        let vault = everturn_secrets::Vault::new(sim.journal(), &Default::default());
        assert_eq!(vault.credential_seals("default", "work").await.len(), 1);

        world.connections().delete("default", "work").await.unwrap();
        world.answer(&thread, "hello").await;
        sim.advance(MINUTE).await;
        assert!(world.posted().is_empty() && sim.owed().await.is_empty());
        assert!(vault.credential_seals("default", "work").await.is_empty());
    });
}

#[test]
fn a_reply_that_was_owed_in_an_export_is_not_sent_from_the_import() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        world.answer(&thread, "hello").await;
        let answered = sim.events::<Settled<ModelCall>>(&thread.stream).await[0].offset;
        let events = sim.journal().stream(&thread.stream).read(0, answered as usize).await.unwrap();
        let copy = sim.stream("conversations/slack/copy");
        for event in events.iter().filter(|event| event.offset <= answered) {
            let mut event = StoredEvent::clone(event);
            event.lineage.is_imported = true;
            sim.journal().stream(&copy).import(&[event], answered).await.unwrap();
        }
        sim.append(&copy, Notice { text: "news".to_owned() }).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.posted(), ["hello", "news"]);
    });
}
