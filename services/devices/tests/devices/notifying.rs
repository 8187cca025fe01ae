//! These tests cover what raises a notification and what withdraws one.

use everturn_contracts::{
    approval::{Decided, Decider, Verdict},
    calls::{Resolved, ToolCall},
};
use everturn_devices_contract::limits;
use everturn_devices_contract::{
    Enrolment, Notification,
    notification::{Kind, NOTIFY, Raised},
};
use everturn_sdk::{Fault, Outcome, Settled, Started, testkit::simulate};
use serde_json::{Value, json};

use crate::world::{HOUR, MINUTE, SECOND, Trouble, World, call_to};

fn person() -> Decider {
    Decider { token: "admin".to_owned(), user: None }
}

/// Returns the result of the last call, or its error.
async fn answer(world: &World<'_>) -> Value {
    match world.sim.events::<Settled<ToolCall>>(&world.conversation).await.pop().unwrap().event.outcome {
        Outcome::Succeeded(result) => result.text.parse().unwrap(),
        Outcome::Failed(fault) => json!(fault),
        other => json!(other),
    }
}

#[test]
fn an_approval_is_pushed_with_its_own_expiry_and_without_its_arguments() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        let expires_at = sim.now() + HOUR;
        let (_, notification) = world.ask(HOUR).await;
        let raised = sim.events::<Raised>(&notification).await.remove(0).event;
        assert_eq!(
            (raised.kind, raised.expires_at, raised.approval.is_some()),
            (Kind::Approval, expires_at, true)
        );
        let message = &world.net.expo.messages()[0];
        assert_eq!(message["title"], "Approve refund?");
        assert_eq!(message["expiration"], expires_at.as_micros() / 1_000_000);
        assert_eq!(message["data"]["notification"], notification.name());
        assert!(!message.to_string().contains("4111"));
    });
}

#[test]
fn an_approval_that_is_answered_before_it_could_be_pushed_is_withdrawn() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.trouble([Trouble::Unreachable]);
        let (call, notification) = world.ask(HOUR).await;
        sim.append(
            &world.conversation,
            Decided { call, verdict: Verdict::Reject, by: person(), comment: None, arguments: None },
        )
        .await;
        sim.advance(MINUTE).await;
        assert_eq!(world.pushes(&notification).await, ["cancelled"]);
        assert_eq!(world.requests(), 1);
    });
}

#[test]
fn a_withdrawal_that_races_a_send_leaves_the_sends_own_outcome() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.net.expo.script([everturn_fakes::expo::Fault::ActThenHang]);
        let (call, notification) = world.ask(HOUR).await;
        sim.append(
            &world.conversation,
            Decided { call, verdict: Verdict::Approve, by: person(), comment: None, arguments: None },
        )
        .await;
        sim.advance(MINUTE).await;
        assert_eq!(world.pushes(&notification).await, ["uncertain"]);
    });
}

#[test]
fn an_uncertain_call_is_told_to_the_devices_that_want_it_until_it_is_resolved() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        let enrolment =
            Enrolment { token: world.net.expo.install("a", "tablet"), kinds: Some(vec![Kind::Message]) };
        world.devices().enrol("tablet", &enrolment).await.unwrap();
        for outcome in [Outcome::Failed(Fault::new("a", "")), Outcome::Uncertain(Fault::new("b", ""))] {
            let request = sim.append(&world.conversation, call_to("pay", &json!({}))).await;
            sim.append(&world.conversation, Settled::<ToolCall> { request, attempt: 0, outcome }).await;
        }
        assert_eq!(
            Vec::from_iter(world.net.expo.messages().iter().map(|it| it["title"].clone())),
            ["Did pay happen?"]
        );

        sim.append(&world.conversation, Resolved { call: 3, happened: true, result: None, by: person() })
            .await;
        let notification = Kind::Uncertain.stream(&world.conversation, 3).unwrap();
        assert!(sim.state::<Notification>(&notification).await.is_withdrawn);
    });
}

#[test]
fn notify_says_how_many_devices_there_are_and_refuses_what_is_too_long_or_too_often() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let long = "x".repeat(limits::NOTIFICATION_BYTES + 1);
        for (arguments, field) in
            [(json!({"title": " "}), "title"), (json!({"title": "a", "body": long}), "body")]
        {
            let notification = world.notify(arguments).await;
            assert!(answer(&world).await["message"].as_str().unwrap().starts_with(field));
            assert!(sim.events::<Raised>(&notification).await.is_empty());
        }
        for _ in 2..limits::NOTIFICATIONS_PER_HOUR {
            world.hello().await;
        }
        assert_eq!(answer(&world).await, json!({"status": "queued", "devices": 0}));
        world.enrol("phone").await;
        world.hello().await;
        assert_eq!(answer(&world).await["code"], "too_many_notifications");
        sim.crash_for(HOUR).await;
        world.hello().await;
        assert_eq!((&answer(&world).await["devices"], world.requests()), (&json!(1), 1));
    });
}

#[test]
fn a_call_to_notify_outlasts_a_crash_before_it_and_a_refused_start() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        sim.append_undelivered(&world.conversation, call_to(NOTIFY, &json!({"title": "Hello"}))).await;
        sim.refuse_next::<Started<ToolCall>>();
        sim.crash().await;
        sim.advance(SECOND).await;
        assert_eq!(world.net.expo.messages().len(), 1);
    });
}

#[test]
fn removing_a_conversation_removes_its_notifications_and_stops_their_pushes() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.trouble([Trouble::Unreachable]);
        let notification = world.hello().await;
        assert_eq!(world.pushes(&notification).await, ["pending"]);
        sim.remove(&world.conversation).await;
        sim.journal().stream(&world.conversation).purge_removed().await.unwrap();
        sim.advance(MINUTE).await;
        assert!(sim.events::<Raised>(&notification).await.is_empty());
        assert_eq!((world.requests(), sim.owed().await.len()), (1, 0));
    });
}
