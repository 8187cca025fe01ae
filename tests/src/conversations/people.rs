use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::json;

use super::browser;
use crate::{api::desk::Desk, support::api::answer};

const REPLIES: &str = "conversations/c/replies";

#[tokio::test]
async fn a_person_takes_over_answers_once_and_hands_back_to_another_agent() {
    let desk = Desk::start().await;
    let api = &desk.api;
    assert_eq!(api.refused(Method::POST, REPLIES, json!({"text": "hello?"})).await, "conversation_not_found");
    api.put("agents/billing", json!({})).await;
    api.put("conversations/c", json!({})).await;
    let user = browser(api).await;
    api.done(Method::POST, "conversations/c/pause", json!({})).await;
    let turn = user.send("c", "a human, please").await;
    user.reaches(&turn, "waiting").await;

    assert_eq!(user.refused(Method::POST, REPLIES, json!({"text": "I approve"})).await, "forbidden");
    assert_eq!(api.refused(Method::POST, REPLIES, json!({"text": " "})).await, "invalid_request");
    let reply = |text: &str| {
        answer(api.request(Method::POST, REPLIES).header("Idempotency-Key", "k").json(&json!({"text": text})))
    };
    let (first, again, other) = (reply("I am here.").await, reply("I am here.").await, reply("Other.").await);
    assert_eq!((first.0, &first, other.0), (201, &again, 409));
    assert_eq!(user.reaches(&turn, "succeeded").await["text"], "I am here.");

    let handoffs = "conversations/c/handoffs";
    assert_eq!(api.refused(Method::POST, handoffs, json!({"agent": "nobody"})).await, "agent_not_found");
    assert_eq!(api.done(Method::POST, handoffs, json!({"agent": "billing"})).await["agent"], "billing");
    api.done(Method::POST, "conversations/c/resume", json!({})).await;
    desk.site.model.script(Reply::text("Welcome."));
    assert_eq!(user.ask("c", json!({"text": "thanks"})).await["agent"], "billing");
    let [request] = &desk.site.model.requests()[..] else { panic!("the model was not called once") };
    assert!(format!("{request:?}").contains("A human operator wrote the next reply"));
}
