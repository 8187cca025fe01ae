//! These tests cover approvals, which are shown as buttons.

use everturn_contracts::{
    account,
    approval::{self, Asked, Decided, Needed, Reason, Verdict},
    calls::ToolCall,
    conversation::Principal,
};
use everturn_sdk::{
    Payload,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::{Value, json};

use crate::world::{ANN, BOB, DAY, GROUP, SECOND, World};

/// Makes a turn in Ann's chat wait for an approval, and returns its id.
async fn gate(world: &World<'_>, arguments: Value) -> String {
    let World { sim, chat, .. } = world;
    world.ask("refund it").await;
    sim.advance(5 * SECOND).await;
    let needed =
        Needed { reason: Reason::Tool, expires_at: sim.now() + DAY, user_may_approve: true, note: None };
    let call = ToolCall {
        arguments: Payload::new(&arguments).unwrap(),
        approval: Some(needed),
        ..world.step(chat, "", "refund").await
    };
    let call = sim.append(chat, call).await;
    sim.append(chat, Asked { call, id: approval::id(chat, call) }).await;
    sim.advance(5 * SECOND).await;
    approval::id(chat, call)
}

async fn verdicts(world: &World<'_>) -> Vec<(Verdict, Option<String>)> {
    let decided = world.sim.events::<Decided>(&world.chat).await;
    decided.into_iter().map(|decided| (decided.event.verdict, decided.event.by.user)).collect()
}

#[test]
fn whatever_crashes_an_approvers_first_click_wins_and_closes_the_question() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        gate(&world, json!({"to": "</pre>"})).await;
        let question = world.telegram.posts().pop().unwrap();
        assert_eq!(question.text, "May I call refund?\n{\"to\":\"</pre>\"}");
        for (label, user) in [("Reject", ANN), ("Approve", BOB), ("Reject", BOB)] {
            world.store(&world.telegram.click(&question, label, user)).await;
        }
        sim.advance(20 * SECOND).await;

        assert_eq!(verdicts(&world).await, [(Verdict::Approve, Some("telegram:12".to_owned()))]);
        let closed = world.telegram.posts().pop().unwrap();
        assert!(
            closed.text.starts_with("The call to refund was approved by 12.") && closed.buttons.is_empty()
        );
    });
}

#[test]
fn there_are_no_buttons_with_no_approvers_or_with_arguments_too_long_to_show() {
    for (approvers, arguments) in [(json!([]), json!({})), (json!([BOB]), json!({"text": "x".repeat(5000)}))]
    {
        simulate(async |sim| {
            let world = World::with(sim, json!({"approvers": approvers})).await;
            let id = gate(&world, arguments).await;
            let question = world.telegram.posts().remove(0);
            assert!(question.buttons.is_empty() && question.text.contains(&id));
        });
    }
}

#[test]
fn a_click_counts_only_in_its_own_chat_and_not_after_stop() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        gate(&world, json!({})).await;
        let question = world.telegram.posts().remove(0);
        let mut elsewhere = world.telegram.click(&question, "Approve", BOB);
        elsewhere["callback_query"]["message"]["chat"]["id"] = GROUP.into();
        world.deliver(&elsewhere).await;
        world.ask("/stop").await;
        world.deliver(&world.telegram.click(&question, "Approve", BOB)).await;

        assert_eq!(verdicts(&world).await, []);
        assert_eq!(world.posted(), ["The call to refund was cancelled.\n{}", "Stopped."]);
        let hints = world.telegram.calls("answerCallbackQuery");
        assert_eq!(hints[1].arguments["text"], "This can no longer be answered.");
    });
}

#[test]
fn the_link_to_connect_an_account_goes_only_to_its_users_private_chat() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        gate(&world, json!({})).await;
        let gated = sim.events::<ToolCall>(&world.chat).await.remove(0).event;
        let principal = Some(Principal { tenant: None, user: format!("telegram:{BOB}") });
        let call = sim.append(&world.chat, ToolCall { approval: None, principal, ..gated }).await;
        let request = account::Request {
            id: approval::id(&world.chat, call),
            integration: "notes".to_owned(),
            url: Some("https://agents.example/connect/default/secret".to_owned()),
            shared: true,
            expires_at: sim.now() + DAY,
        };
        sim.append(&world.chat, account::Needed { call, request }).await;
        sim.advance(20 * SECOND).await;

        let posts = world.telegram.posts();
        assert!(posts[1].text.starts_with("I need your notes account") && posts[1].chat == ANN);
        let with_link = posts.iter().filter(|post| post.text.contains("/connect/default/secret"));
        assert_eq!(Vec::from_iter(with_link.map(|post| post.chat)), [BOB]);
    });
}
