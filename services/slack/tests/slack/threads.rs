//! These tests cover threads that the API or a schedule opens.

use everturn_contracts::hook::{OpenThread, Opening};
use everturn_sdk::{
    Outcome, Settled,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{DAY, MINUTE, SECOND, World};

fn alert(title: Option<&str>) -> Opening {
    Opening { text: "Disk **full**".to_owned(), title: title.map(str::to_owned), agent: None }
}

#[test]
fn no_crash_or_repeat_opens_a_thread_twice() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let router = sim.journal().stream(&world.router());
        for _ in 0..2 {
            everturn_descriptor::hooks::request_thread(&router, "alert-1", &alert(None)).await.unwrap();
            sim.advance(10 * SECOND).await;
        }
        assert_eq!(world.posted(), ["Disk *full*"]);
        let thread = world.thread_of(&world.slack.say("C1", Some(&world.slack.posts()[0].ts), "UANN", ""));
        assert_eq!(world.heard(&thread).await, ["Disk **full**"]);
    });
}

#[test]
fn the_agent_answers_under_the_title_and_people_go_on_from_there() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append(&world.router(), OpenThread::Stated { opening: alert(Some("Alert")) }).await;
        let head = world.slack.posts().remove(0);
        let thread = world.deliver(&world.slack.say("C1", Some(&head.ts), "UANN", "which disk?")).await;
        world.answer(&thread, "sda").await;

        assert_eq!(world.heard(&thread).await, ["Disk **full**", "@UANN: which disk?"]);
        assert_eq!(world.posted(), ["Alert", "sda"]);
        world.replay(&thread).await;
    });
}

#[test]
fn a_posted_thread_whose_conversation_cannot_start_is_uncertain_and_not_failed() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        // The channel's name leaves no room for the rest of a conversation's id.
        let router = sim.stream(&format!("hooks/slack/work/{}", "C".repeat(250)));
        sim.append(&router, OpenThread::Stated { opening: alert(None) }).await;
        sim.advance(MINUTE).await;
        sim.crash_for(7 * DAY).await;
        sim.advance(MINUTE).await;
        let settled = sim.events::<Settled<OpenThread>>(&router).await.remove(0).event;
        assert!(matches!(settled.outcome, Outcome::Uncertain(_)), "{:?}", settled.outcome);
        assert_eq!(world.posted(), ["Disk *full*"]);
    });
}
