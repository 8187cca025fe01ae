//! These tests follow a reply from the end of a turn to Telegram.

use std::sync::atomic::Ordering;

use everturn_channel::Post;
use everturn_contracts::conversation::ModelCall;
use everturn_fakes::telegram::Fault;
use everturn_sdk::{
    Outcome, Settled, Started,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{ANN, DAY, MINUTE, SECOND, SEND, World, reply};

const TYPING: &str = "sendChatAction";

#[test]
fn no_crash_loses_a_part_or_repeats_more_than_the_one_in_doubt() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let parts = ["a".repeat(3000), "b".repeat(3000)];
        world.exchange(&parts.join("\n\n")).await;
        sim.advance(20 * SECOND).await;

        let mut posted = world.posted();
        assert!(posted.len() <= 3);
        posted.dedup();
        assert_eq!(posted, parts);
    });
}

#[test]
fn typing_lasts_as_long_as_the_turn_and_a_replay_calls_nobody() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.ask("hi").await;
        sim.advance(9 * SECOND).await;
        world.answer(&world.chat, "**hello** <i>").await;
        let calls = world.telegram.calls("");
        assert_eq!(world.telegram.calls(TYPING).len(), 3);
        assert_eq!(world.telegram.posts()[0].markup, "<b>hello</b> &lt;i&gt;");

        sim.advance(MINUTE).await;
        sim.replay(&[&world.router(ANN), &world.chat]).await;
        sim.advance(MINUTE).await;
        assert_eq!((world.telegram.calls(""), sim.owed().await.len()), (calls, 0));
    });
}

#[test]
fn a_long_reply_arrives_whole_in_balanced_parts() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world
            .exchange(&format!("**{}**\n\n```rust\n{}```", "😀".repeat(3000), "a < b && c\n".repeat(500)))
            .await;
        sim.advance(MINUTE).await;

        let (posts, all) = (world.telegram.posts(), world.posted().concat());
        assert_eq!((all.matches('😀').count(), all.matches("a < b && c").count()), (3000, 500));
        assert!(posts.iter().all(|post| post.markup.starts_with("<b>") || post.markup.starts_with("<pre>")));
        assert_eq!(world.telegram.calls(SEND).len(), posts.len());
    });
}

#[test]
fn markup_that_is_refused_is_sent_as_plain_text() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.telegram.fail_next(SEND, Fault::Error(400, "Bad Request: can't parse entities"));
        world.exchange("**1 < 2**").await;
        assert_eq!(world.telegram.posts()[0].markup, "1 < 2");
    });
}

#[test]
fn a_reply_in_doubt_is_sent_again_while_it_is_fresh_and_a_week_old_one_never() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.telegram.fail_next(SEND, Fault::Hang);
        world.exchange("fresh").await;
        sim.crash().await;
        sim.advance(MINUTE).await;

        world.telegram.fail_next(SEND, Fault::Hang);
        world.exchange("begun").await;
        world.ask("more").await;
        let (request, outcome) = (world.think(&world.chat).await, Outcome::Succeeded(reply("not begun")));
        sim.append_undelivered(&world.chat, Settled::<ModelCall> { request, attempt: 1, outcome }).await;
        let calls = world.telegram.calls("");
        sim.crash_for(7 * DAY).await;
        assert_eq!(world.telegram.calls(""), calls);

        world.exchange("later").await;
        assert_eq!(world.posted(), ["fresh", "later"]);
    });
}

#[test]
fn replies_keep_their_order_and_the_pause_that_telegram_asks_for() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.telegram.fail_next(SEND, Fault::RateLimited(40));
        world.exchange("first").await;
        world.exchange("second").await;
        sim.advance(35 * SECOND).await;
        assert_eq!(world.telegram.calls(SEND).len(), 1);

        sim.advance(20 * SECOND).await;
        assert_eq!(world.posted(), ["first", "second"]);
    });
}

#[test]
fn a_failed_turn_says_so_even_if_typing_hangs_or_is_unknown() {
    for fault in [Fault::Hang, Fault::Status(404), Fault::Error(429, "Too Many Requests")] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.telegram.fail_always(TYPING, Some(fault));
            world.ask("hi").await;
            let failure = Outcome::Failed(everturn_sdk::Fault::new("model_rejected", "a wrong key"));
            world.end(&world.chat, world.think(&world.chat).await, failure).await;
            assert_eq!(
                world.posted(),
                ["Sorry, I could not answer that (model_rejected). Please try again."]
            );
        });
    }
}

#[test]
fn a_refused_start_sends_once_and_a_refused_or_crashing_reply_blocks_no_other() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.refuse_next::<Started<Post>>();
        world.exchange("one").await;

        world.telegram.fail_next(SEND, Fault::Error(403, "Forbidden: bot was blocked by the user"));
        world.exchange("refused").await;

        world.ask("more").await;
        world.has_bug.store(true, Ordering::Relaxed);
        world.answer(&world.chat, "crashing").await;
        sim.advance(10 * MINUTE).await;
        world.has_bug.store(false, Ordering::Relaxed);

        world.exchange("two").await;
        assert_eq!(world.posted(), ["one", "two"]);
    });
}
