use everturn_fakes::{Reply, ToolReply};
use reqwest::Method;
use serde_json::json;

use super::browser;
use crate::api::desk::{Desk, text};

const PENDING: &str = "approvals?status=pending";

#[tokio::test]
async fn an_approver_edits_the_arguments_within_the_tools_schema() {
    let parameters = json!({"properties": {"cents": {"type": "integer"}}});
    let approval_when = json!({"properties": {"cents": {"exclusiveMinimum": 500}}});
    let desk = Desk::open(
        json!({"parameters": parameters, "approval_when": approval_when, "user_may_approve": true}),
    )
    .await;
    let (api, user) = (&desk.api, browser(&desk.api).await);
    let turn = desk.refund("c", &[500, 900]).await;
    let path = format!("approvals/{}", text(&api.awaited(PENDING, 1).await[0]["id"]));
    let approving = |cents| json!({"verdict": "approve", "arguments": {"cents": cents}});

    assert_eq!(user.refused(Method::POST, &path, approving(json!(90_000))).await, "forbidden");
    assert_eq!(api.refused(Method::POST, &path, approving(json!("half"))).await, "invalid_request");
    let approved = api.done(Method::POST, &path, approving(json!(450))).await;
    assert_eq!(
        json!([approved["arguments"], approved["original_arguments"]]),
        json!([{"cents": 450}, {"cents": 900}])
    );
    assert_eq!(api.done(Method::POST, &path, approving(json!(450))).await, approved);
    assert_eq!(api.refused(Method::POST, &path, approving(json!(451))).await, "approval_closed");

    api.reaches(&turn, "succeeded").await;
    let mut sent = Vec::from_iter(desk.tool.requests().into_iter().map(|request| request.body));
    sent.sort();
    assert_eq!(sent, [r#"{"cents":450}"#, r#"{"cents":500}"#]);
}

#[tokio::test]
async fn a_reply_under_review_is_shown_to_operators_and_not_to_its_user() {
    let desk = Desk::start().await;
    let (api, user) = (&desk.api, browser(&desk.api).await);
    api.put("tools/tone", json!({"kind": "http", "url": desk.tool.url("/tone")})).await;
    api.put("agents/default", json!({"guards": [{"tool": "tone", "on": "reply"}]})).await;
    desk.tool.script([ToolReply::ok(r#"{"verdict": "ask", "reason": "it is rude"}"#)]);
    desk.site.model.script(Reply::text("Go away."));

    let turn = user.send("c", "hello").await;
    let mut viewer = user.watch(&turn).await;
    let review = api.awaited(PENDING, 1).await.remove(0);
    assert_eq!(
        json!([review["reason"], review["note"], review["arguments"]["text"]]),
        json!(["guard", "it is rude", "Go away."])
    );
    let waiting = user.reaches(&turn, "waiting").await;
    assert_eq!(json!([waiting["text"], waiting["waiting_for"][0]["kind"]]), json!(["", "review"]));
    let path = format!("approvals/{}", text(&review["id"]));
    assert_eq!(user.refused(Method::GET, &path, json!({})).await, "forbidden");

    api.done(Method::POST, &path, json!({"verdict": "approve", "arguments": {"text": "Good day."}})).await;
    assert_eq!((text(&viewer.done().await["text"]), viewer.resets), ("Good day.", 0));
    assert_eq!(desk.tool.requests()[0].body, r#"{"on":"reply","text":"Go away.","files":[]}"#);
}

#[tokio::test]
async fn a_call_waits_for_its_guard_and_then_for_the_person_whom_that_asks_for() {
    let desk = Desk::open(json!({})).await;
    let api = &desk.api;
    let source = "return {verdict: args.arguments.cents > 100 ? 'ask' : 'block', reason: 'by the rule'}";
    api.put("tools/rule", json!({"kind": "script", "source": source})).await;
    api.put("agents/default", json!({"tools": ["refund"], "guards": [{"tool": "rule", "on": "call"}]})).await;
    let turn = desk.refund("c", &[1, 900]).await;
    let approval = api.awaited(PENDING, 1).await.remove(0);
    assert!(approval["note"] == "by the rule" && desk.tool.requests().is_empty());
    api.done(Method::POST, &format!("approvals/{}", text(&approval["id"])), json!({"verdict": "approve"}))
        .await;
    api.reaches(&turn, "succeeded").await;
    assert!(desk.told().contains("guard_blocked") && desk.tool.requests().len() == 1);
}
