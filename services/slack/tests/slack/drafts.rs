//! These tests cover drafts, which grow while the model writes.

use everturn_contracts::{
    conversation::{Message, Policy, Reply},
    external::{ATTEMPT, Ended},
    model::Finish,
};
use everturn_fakes::slack::Fault;
use everturn_journal::Frame;
use everturn_sdk::{
    Outcome,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{MINUTE, SECOND, Thread, UPDATE, World, reply};

/// Streams the pieces five seconds apart, and returns the model call.
async fn write_slowly(world: &World<'_>, thread: &Thread, pieces: &[&str]) -> u64 {
    let (request, mut at) = (world.think(thread).await, 0);
    let live = world.sim.journal().stream(&thread.stream).live(request, 1);
    for piece in pieces {
        live.publish(&Frame { at, text: (*piece).to_owned() }).await;
        at += piece.len() as u64;
        world.sim.advance(5 * SECOND).await;
    }
    request
}

#[test]
fn a_slow_reply_grows_in_one_message() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        let request = write_slowly(&world, &thread, &["One", " two"]).await;
        assert_eq!(world.posted(), ["One two …"]);

        world.end(&thread, request, Outcome::Succeeded(reply("One two three"))).await;
        assert_eq!(world.posted(), ["One two three"]);
        assert_eq!(world.slack.posts()[0].earlier[0], "One …");
        world.replay(&thread).await;
    });
}

#[test]
fn a_draft_in_japanese_stays_within_the_bytes_of_an_edit_and_its_reply_is_whole() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        let piece = "日本語の文章です。".repeat(100);
        let request = write_slowly(&world, &thread, &[&piece, &piece]).await;
        assert!((3900..=4000).contains(&world.posted()[0].len()));

        world.end(&thread, request, Outcome::Succeeded(reply(&piece.repeat(3)))).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(world.posted(), [piece.repeat(3)]);
        assert!(world.slack.calls(UPDATE).iter().all(|call| call.answer["ok"] == true));
    });
}

#[test]
fn no_crash_leaves_a_draft_beside_its_reply() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        let request = write_slowly(&world, &thread, &["One"]).await;
        world.end(&thread, request, Outcome::Succeeded(reply("One two"))).await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.posted(), ["One two"]);
    });
}

#[test]
fn an_apps_turn_is_posted_too_and_leaves_no_draft_of_the_agents_behind() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        let request = write_slowly(&world, &thread, &["One"]).await;
        let message = Message { policy: Policy::External, ..Message::new("for the app") };
        let turn = sim.append(&thread.stream, message).await;
        let live = sim.journal().stream(&thread.stream).live(turn, ATTEMPT);
        live.publish(&Frame { at: 0, text: "Mine".to_owned() }).await;
        // Between two steps, only the app is writing.
        world.end(&thread, request, Outcome::Succeeded(Reply { finish: Finish::Paused, ..reply("") })).await;
        sim.advance(5 * SECOND).await;
        world.answer(&thread, "One two").await;
        sim.advance(10 * SECOND).await;
        assert_eq!(world.posted(), ["One two", "Mine …"]);

        let (text, outcome) = ("Mine too".to_owned(), Outcome::Succeeded(()));
        sim.append(&thread.stream, Ended { turn, text, outcome, is_rewritten: true }).await;
        sim.advance(10 * SECOND).await;
        assert_eq!(world.posted(), ["One two", "Mine too"]);
    });
}

#[test]
fn a_draft_ends_as_its_turn_does() {
    let failure = Outcome::Failed(everturn_sdk::Fault::new("model_rejected", ""));
    for (outcome, left) in [
        (Outcome::Succeeded(Reply { finish: Finish::Silent, ..reply("") }), None),
        (Outcome::Cancelled { output: "One tw".to_owned() }, Some("One tw")),
        (failure, Some("Sorry, I could not answer that (`model_rejected`). Please try again.")),
    ] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let thread = world.mention("hi").await;
            let request = write_slowly(&world, &thread, &["One"]).await;
            assert_eq!(world.posted().len(), 1);
            world.end(&thread, request, outcome).await;
            assert_eq!(world.posted(), Vec::from_iter(left));
        });
    }
}

#[test]
fn a_reply_is_posted_anew_when_its_draft_cannot_be_edited() {
    for fault in [Fault::Hang, Fault::Error("edit_window_closed"), Fault::RateLimited(60)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let thread = world.mention("hi").await;
            world.slack.fail_always(UPDATE, Some(fault));
            let request = write_slowly(&world, &thread, &["One", " two"]).await;
            world.end(&thread, request, Outcome::Succeeded(reply("One two three"))).await;
            sim.advance(2 * SECOND).await;
            assert_eq!(world.posted(), ["One two three"], "{fault:?}");
        });
    }
}

#[test]
fn many_drafts_together_stay_within_the_limit_on_edits() {
    simulate(async |sim| {
        let (world, mut lives) = (World::new(sim).await, Vec::new());
        for _ in 0..5 {
            let thread = world.mention("hi").await;
            lives.push(sim.journal().stream(&thread.stream).live(world.think(&thread).await, 1));
        }
        for at in 0..(2 * MINUTE).as_secs() {
            for live in &lives {
                live.publish(&Frame { at, text: "x".to_owned() }).await;
            }
            sim.advance(SECOND).await;
        }
        assert!(world.slack.calls(UPDATE).iter().all(|call| call.answer["ok"] == true));
        assert!(world.slack.posts().iter().map(|post| post.earlier.len()).sum::<usize>() > 40);
    });
}
