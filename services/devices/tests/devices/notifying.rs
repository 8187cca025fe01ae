//! These tests cover what raises a notification and what withdraws one.

use everturn_contracts::{
    approval::{self, Decided, Decider, Needed, Reason, Verdict},
    calls::{Origin, Resolved, ToolCall},
    conversation::{CancelRequested, Principal},
    guard, question,
};
use everturn_devices_contract::limits;
use everturn_devices_contract::{
    Enrolment, Notification,
    notification::{Kind, NOTIFY, Raised},
};
use everturn_sdk::{
    Fault, Outcome, Payload, Settled, Started,
    testkit::{crash_at_every_step, simulate},
};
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

fn ann() -> Option<Principal> {
    Some(Principal { tenant: None, user: "ann".to_owned() })
}

/// Requests a call that needs approval, and asks for that.
async fn gated(world: &World<'_>, request: ToolCall) -> u64 {
    let World { sim, conversation, .. } = world;
    let needed =
        Needed { reason: Reason::Tool, expires_at: sim.now() + HOUR, user_may_approve: false, note: None };
    let call =
        sim.append(conversation, ToolCall { approval: Some(needed), principal: ann(), ..request }).await;
    sim.append(conversation, approval::Asked { call, id: approval::id(conversation, call) }).await;
    call
}

#[test]
fn whatever_crashes_each_question_of_a_call_is_raised_once_without_its_words_and_withdrawn_when_it_closes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let chat = &world.conversation;
        let call = sim.append(chat, ToolCall { principal: ann(), ..call_to("book", &json!({})) }).await;
        let asked = question::Asked {
            call,
            turns: vec![1],
            question: "Is it 4111?".to_owned(),
            choices: Vec::new(),
            schema: None,
            expires_at: sim.now() + HOUR,
            state: None,
        };
        let first = sim.append(chat, asked.clone()).await;
        sim.append(chat, question::Closed { call, question: first, answer: None }).await;
        let second = sim.append(chat, asked.clone()).await;
        sim.advance(20 * SECOND).await;
        sim.replay(&[chat]).await;

        for (id, is_withdrawn) in [(first, true), (second, false)] {
            let notification = Kind::Question.stream(chat, id).unwrap();
            let [raised] = &sim.events::<Raised>(&notification).await[..] else { panic!("not raised once") };
            let Raised { question, principal, expires_at, .. } = raised.event.clone();
            assert_eq!((question, principal, expires_at), (Some(id.to_string()), ann(), asked.expires_at));
            assert!(!json!(raised.event).to_string().contains("Is it"));
            assert_eq!(sim.state::<Notification>(&notification).await.is_withdrawn, is_withdrawn);
        }
        sim.append(chat, CancelRequested { turn: 1 }).await;
        sim.advance(20 * SECOND).await;
        assert!(sim.state::<Notification>(&Kind::Question.stream(chat, second).unwrap()).await.is_withdrawn);
    });
}

#[test]
fn a_guards_review_reaches_staff_and_names_neither_its_text_nor_its_user() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.subscribe(json!({})).await;
        let review = call_to(guard::REVIEW, &json!({"text": "held back"}));
        gated(&world, ToolCall { origin: Origin::Guard { subject: 1, index: 0 }, ..review }).await;
        sim.advance(MINUTE).await;

        assert_eq!(world.net.expo.messages()[0]["title"], "Review a text?");
        let told = &world.received()[0];
        assert!(told["approval"].is_string() && told["principal"].is_null());
        assert!(!told.to_string().contains("held back"));
    });
}

#[test]
fn notify_sends_the_arguments_as_its_approver_edited_them() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        let call = gated(&world, call_to(NOTIFY, &json!({"title": "Rude"}))).await;
        let arguments = Some(Payload::new(&json!({"title": "Polite"})).unwrap());
        let decided = Decided { call, verdict: Verdict::Approve, by: person(), comment: None, arguments };
        sim.append(&world.conversation, decided).await;
        sim.advance(MINUTE).await;
        let titles = Vec::from_iter(world.net.expo.messages().iter().map(|it| it["title"].clone()));
        assert_eq!(titles, ["Approve notify?", "Polite"]);
    });
}

#[test]
fn a_push_token_may_be_a_uuid() {
    for (token, is_accepted) in [
        ("F5741A13-BCDA-434B-A316-5DC0E6FFA94F", true),
        ("ExpoPushToken[abc]", true),
        ("F5741A13-BCDA-434B-A316", false),
        ("F5741A13-BCDA-434B-A316-5DC0E6FFA94/", false),
    ] {
        assert_eq!(
            Enrolment { token: token.to_owned(), kinds: None }.check().is_ok(),
            is_accepted,
            "{token}"
        );
    }
}
