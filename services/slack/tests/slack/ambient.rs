//! These tests cover ambient channels.

use everturn_contracts::{
    conversation::Policy,
    judgement::{Judged, Judgement, Question},
};
use everturn_fakes::slack::Fault;
use everturn_sdk::{
    Outcome, Recorded, Settled,
    testkit::{Sim, crash_at_every_step, simulate},
};
use serde_json::{Value, json};

use crate::world::{MINUTE, SECOND, Thread, World};

async fn opted_in(sim: &Sim) -> World<'_> {
    World::with(sim, json!({"ambient_channels": ["C1"]})).await
}

async fn remark(world: &World<'_>, text: &str) -> Thread {
    world.deliver(&world.slack.say("C1", None, "UANN", text)).await
}

async fn asked(world: &World<'_>) -> Vec<Recorded<Judgement>> {
    world.sim.events(&world.router()).await
}

async fn judge(world: &World<'_>, request: u64, answer: Value) {
    let outcome = Outcome::Succeeded(Judged { answer, ..Judged::default() });
    world.sim.append(&world.router(), Settled::<Judgement> { request, attempt: 1, outcome }).await;
}

async fn judge_last(world: &World<'_>, decision: &str) {
    judge(
        world,
        asked(world).await.last().unwrap().offset,
        json!({"decision": decision, "confidence": 0.85}),
    )
    .await;
}

#[test]
fn whatever_crashes_one_remark_costs_one_model_call_and_makes_one_turn() {
    crash_at_every_step(async |sim| {
        let world = opted_in(sim).await;
        let thread = remark(&world, "how do I deploy?").await;
        sim.advance(5 * SECOND).await;
        judge_last(&world, "speak").await;
        sim.advance(10 * SECOND).await;

        assert_eq!(asked(&world).await.len(), 1);
        assert_eq!(
            world.messages(&thread).await.iter().map(|it| it.policy).collect::<Vec<_>>(),
            [Policy::Queue]
        );
    });
}

#[test]
fn the_model_sees_the_recent_messages_and_no_copy_of_them_stays() {
    simulate(async |sim| {
        let world = opted_in(sim).await;
        world.slack.say("C1", None, "UBOB", "earlier");
        remark(&world, "now").await;
        let (router, blob) =
            (sim.journal().stream(&world.router()), asked(&world).await[0].event.question.clone());
        let question: Question = serde_json::from_slice(&router.blob(&blob).await.unwrap().unwrap()).unwrap();
        let input: Value = serde_json::from_str(&question.input).unwrap();
        assert_eq!((&input["recent"][0]["text"], &input["new"]["text"]), (&json!("earlier"), &json!("now")));

        judge_last(&world, "silent").await;
        assert_eq!((router.blob(&blob).await.unwrap(), world.contents_kept().await), (None, 0));
    });
}

#[test]
fn react_adds_eyes_keeps_the_message_and_starts_no_turn_then_or_later() {
    simulate(async |sim| {
        let world = opted_in(sim).await;
        let thread = remark(&world, "deployed").await;
        judge_last(&world, "react").await;
        world.follow_up(&thread, "UBOB", "nice").await;

        assert_eq!(
            world.messages(&thread).await.iter().map(|it| it.policy).collect::<Vec<_>>(),
            [Policy::Context]
        );
        assert_eq!(world.slack.messages()[0].reactions, ["eyes"]);
        assert!(world.posted().is_empty() && world.slack.calls("assistant").is_empty());
        world.replay(&thread).await;
    });
}

#[test]
fn anything_unsure_malformed_failed_or_late_is_silence_and_spends_nothing() {
    simulate(async |sim| {
        let world = opted_in(sim).await;
        for answer in [
            json!({"decision": "silent", "confidence": 1}),
            json!({"decision": "speak", "confidence": 0.849}),
            json!({"decision": "speak", "confidence": 85}),
            json!({"decision": "speak", "confidence": "0.9"}),
            json!({"decision": "Speak", "confidence": 0.9}),
            json!({"decision": "speak"}),
            json!({"decision": "react", "confidence": 0.9, "emoji": "tada"}),
            json!(["speak", 0.9]),
        ] {
            remark(&world, "hm").await;
            judge(&world, asked(&world).await.last().unwrap().offset, answer.clone()).await;
            assert_eq!(world.routed().await.last().unwrap(), "ambient_silent", "{answer}");
        }
        remark(&world, "hm").await;
        let (request, outcome) =
            (asked(&world).await.last().unwrap().offset, Outcome::Expired { last_error: None });
        sim.append(&world.router(), Settled::<Judgement> { request, attempt: 0, outcome }).await;
        world.slack.fail_next("conversations.history", Fault::Status(500));
        remark(&world, "hm").await;
        remark(&world, "hm").await;
        sim.advance(2 * MINUTE).await;
        judge_last(&world, "speak").await;
        let old = world.slack.say("C1", None, "UANN", "hm");
        sim.advance(5 * MINUTE).await;
        world.deliver(&old).await;
        assert_eq!(
            world.routed().await[8..],
            ["ambient_failed", "ambient_failed", "ambient_late", "ambient_late"]
        );
        assert!(world.slack.calls("reactions").is_empty());

        remark(&world, "hm").await;
        judge_last(&world, "speak").await;
        assert_eq!(world.routed().await.last().unwrap(), "delivered");
    });
}

#[test]
fn speaking_and_reacting_share_one_budget_that_outlasts_a_crash() {
    simulate(async |sim| {
        let world = opted_in(sim).await;
        remark(&world, "one").await;
        remark(&world, "two").await;
        for (judgement, decision) in asked(&world).await.iter().zip(["react", "speak"]) {
            judge(&world, judgement.offset, json!({"decision": decision, "confidence": 1})).await;
        }
        sim.crash_for(28 * MINUTE).await;
        remark(&world, "three").await;
        world.mention("a mention needs no budget").await;
        assert_eq!(
            world.routed().await,
            ["delivered", "ambient_budget_spent", "ambient_budget_spent", "delivered"]
        );
        assert_eq!(asked(&world).await.len(), 2);

        sim.advance(2 * MINUTE).await;
        remark(&world, "four").await;
        assert_eq!(asked(&world).await.len(), 3);
    });
}

#[test]
fn an_outsider_or_a_channel_that_did_not_opt_in_costs_no_model_call() {
    simulate(async |sim| {
        let world = opted_in(sim).await;
        let mut outsiders = world.slack.say("C1", None, "UOUT", "hm");
        outsiders["event"]["user_team"] = "TOTHER".into();
        world.deliver(&outsiders).await;
        world.connect(json!({"ambient_channels": ["C2"]})).await;
        remark(&world, "hm").await;
        assert_eq!(world.routed().await, ["sender_not_allowed", "not_directed"]);
        assert!(asked(&world).await.is_empty());
    });
}
