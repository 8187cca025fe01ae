//! These tests cover a person who takes a conversation over, and what users see of guards.

use everturn_channel::Outbox;
use everturn_contracts::{
    approval::{self, Asked, Decider, Needed, Reason},
    calls::{Origin, ToolCall, ToolResult},
    conversation::{File, ModelCall, PauseReason, Paused, Resumed, TurnsPaused},
    guard::{self, Ruling, TextJudged},
    handoff::Replied,
};
use everturn_sdk::{
    Fault, Outcome, Payload, Settled,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{DAY, SECOND, World, reply};

fn by() -> Decider {
    Decider { token: "admin".to_owned(), user: None }
}

async fn person_says(world: &World<'_>, text: &str, files: Vec<File>) {
    let reply = Replied { text: text.to_owned(), files, name: Some("*Eve*".to_owned()), by: by() };
    world.sim.append(&world.chat, reply).await;
    world.sim.advance(5 * SECOND).await;
}

async fn ann_waits(world: &World<'_>) {
    world.ask("hello?").await;
    let turns = world.open_turns(&world.chat).await;
    world.sim.append(&world.chat, TurnsPaused { turns, reason: PauseReason::Paused }).await;
}

#[test]
fn a_persons_reply_is_sent_once_however_many_turns_it_ends_and_a_pause_is_explained_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.exchange("Hi.").await;
        sim.append(&world.chat, Paused { by: by() }).await;
        ann_waits(&world).await;
        ann_waits(&world).await;
        person_says(&world, "Two wait.", Vec::new()).await;
        person_says(&world, "None waits.", Vec::new()).await;
        ann_waits(&world).await;
        person_says(&world, "One waits.", Vec::new()).await;
        let paused = "This conversation is paused. I will go on when an operator resumes it.";
        let said = ["Hi.", paused, "*Eve*:\nTwo wait.", "*Eve*:\nNone waits.", "*Eve*:\nOne waits."];
        assert_eq!(world.posted(), said);

        sim.append(&world.chat, Resumed { by: by() }).await;
        sim.append(&world.chat, Paused { by: by() }).await;
        person_says(&world, "Me again.", Vec::new()).await;
        ann_waits(&world).await;
        assert_eq!(world.posted()[said.len()..], ["*Eve*:\nMe again."]);
    });
}

#[test]
fn no_crash_loses_a_file_of_a_persons_reply_or_repeats_more_than_the_one_in_doubt() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.ask("help").await;
        sim.advance(5 * SECOND).await;
        let files =
            vec![world.file("a.png", "image/png", "a").await, world.file("b.txt", "text/plain", "b").await];
        person_says(&world, "Here.", files).await;
        sim.advance(20 * SECOND).await;
        sim.replay(&[&world.chat]).await;

        let mut sent =
            Vec::from_iter(world.telegram.posts().into_iter().map(|post| (post.text, post.file.unwrap().0)));
        assert!(sent.len() <= 3);
        sent.dedup();
        assert_eq!(json!(sent), json!([["*Eve*:\nHere.", "a.png"], ["", "b.txt"]]));
    });
}

#[test]
fn a_guarded_reply_is_never_drafted_and_the_user_sees_only_its_ruling() {
    let blocked =
        |code, text: &str| Ruling::Blocked { error: Fault::new(code, "secret"), text: text.to_owned() };
    for (ruling, shown) in [
        (Ruling::Rewritten { text: "Clean.".to_owned() }, "Clean."),
        (blocked(guard::BLOCKED, "Please call us."), "Please call us."),
        (blocked(guard::BLOCKED, ""), "Sorry, I cannot help with that."),
        (blocked(guard::FAILED, ""), "Sorry, I could not answer that (guard_failed). Please try again."),
    ] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let chat = &world.chat;
            world.ask("hi").await;
            let request = world.think_under(chat, true).await;
            assert_eq!(sim.state::<Outbox>(chat).await.streaming_reply(), None);
            world.end(chat, request, Outcome::Succeeded(reply("secret"))).await;
            let subject = sim.events::<Settled<ModelCall>>(chat).await[0].offset;
            sim.append(chat, TextJudged { subject, ruling }).await;
            sim.advance(5 * SECOND).await;
            assert_eq!(world.posted(), [shown]);
        });
    }
}

#[test]
fn a_review_shows_no_arguments_no_buttons_and_no_result() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.ask("hi").await;
        let needed =
            Needed { reason: Reason::Tool, expires_at: sim.now() + DAY, user_may_approve: false, note: None };
        let review = ToolCall {
            origin: Origin::Guard { subject: 1, index: 0 },
            arguments: Payload::new(&json!({"text": "secret"})).unwrap(),
            approval: Some(needed),
            ..world.step(&world.chat, "", guard::REVIEW).await
        };
        let call = sim.append(&world.chat, review).await;
        sim.append(&world.chat, Asked { call, id: approval::id(&world.chat, call) }).await;
        world.succeed(&world.chat, call, ToolResult { for_user: true, .."secret".to_owned().into() }).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(world.posted(), ["A person has to look at this before I go on."]);
        assert!(world.telegram.posts()[0].buttons.is_empty());
    });
}
