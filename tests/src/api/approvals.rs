use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{Desk, holding, text};

const PENDING: &str = "approvals?status=pending";

fn path(approval: &Value) -> String {
    format!("approvals/{}", text(&approval["id"]))
}

#[tokio::test]
async fn parallel_calls_are_answered_separately_and_the_first_verdict_wins() {
    let desk = Desk::open(json!({"approval": true})).await;
    let api = &desk.api;
    api.put("conversations/c", json!({"principal": {"user": "ann", "tenant": "shop"}})).await;
    let turn = desk.refund("c", &[100, 900]).await;
    let [large, small] = api.awaited(PENDING, 2).await.try_into().unwrap();
    assert_eq!(
        json!([small["conversation"], small["tool"], small["arguments"], small["principal"]["user"]]),
        json!(["c", "refund", {"cents": 100}, "ann"])
    );
    assert_eq!(api.get(&turn).await["status"], "waiting");
    assert_eq!(
        api.get("conversations/c").await["waiting_for"][0],
        json!({"kind": "approval", "id": small["id"]})
    );
    for (filter, count) in
        [("user=ann&tenant=shop&conversation=c", 2), ("user=bo", 0), ("tenant=x", 0), ("conversation=d", 0)]
    {
        assert_eq!(api.each(&format!("{PENDING}&{filter}"), "id").await.len(), count, "{filter}");
    }
    for list in [PENDING, "approvals?"] {
        let first = api.get(&format!("{list}&limit=1")).await;
        assert_eq!(
            api.each(&format!("{list}&cursor={}", text(&first["next"])), "id").await,
            [small["id"].clone()]
        );
    }

    let desk_token = api.done(Method::POST, "tokens", json!({"scope": "operate", "name": "desk"})).await;
    let rejection = json!({"verdict": "reject", "comment": "over the limit", "by": "bo"});
    let rejected = holding(api, &desk_token).done(Method::POST, &path(&large), rejection).await;
    assert_eq!(rejected["decided_by"], json!({"token": "desk", "user": "bo"}));
    assert_eq!(api.done(Method::POST, &path(&large), json!({"verdict": "reject"})).await, rejected);
    assert_eq!(
        api.refused(Method::POST, &path(&large), json!({"verdict": "approve"})).await,
        "approval_closed"
    );
    assert!(desk.tool.requests().is_empty());

    api.done(Method::POST, &path(&small), json!({"verdict": "approve"})).await;
    api.reaches(&turn, "succeeded").await;
    let sent: Vec<_> = desk.tool.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(sent, [r#"{"cents":100}"#]);
    assert!(desk.told().contains("over the limit"));
    assert_eq!(api.each("approvals", "status").await, ["rejected", "approved"]);
    assert_eq!(api.each("approvals?status=approved", "id").await, [small["id"].clone()]);
}

#[tokio::test]
async fn of_verdicts_that_race_on_two_gateways_one_is_recorded() {
    let desk = Desk::open(json!({"approval": true})).await;
    let (_gateway, other) = desk.site.gateway().await;
    let turn = desk.refund("c", &[100]).await;
    let approval = path(&desk.api.awaited(PENDING, 1).await[0]);
    let racing = (0..8).map(|n| {
        let verdict = ["approve", "reject"][n % 2];
        [&desk.api, &other][n % 2].call(Method::POST, &approval, json!({"verdict": verdict}))
    });
    let statuses: Vec<_> =
        futures::future::join_all(racing).await.into_iter().map(|(status, _)| status).collect();
    desk.api.reaches(&turn, "succeeded").await;
    let winner = if desk.tool.requests().len() == 1 { [200, 409] } else { [409, 200] };
    assert_eq!(statuses, winner.repeat(4));
    let types = desk.api.each("streams/conversations/c", "type").await;
    assert_eq!(types.iter().filter(|name| *name == "approval/decided").count(), 1);
}

#[tokio::test]
async fn a_gated_call_then_cancel_closes_the_approval_and_the_conversation_goes_on() {
    let desk = Desk::open(json!({"approval": true})).await;
    let (api, turn) = (&desk.api, desk.refund("c", &[100]).await);
    let approval = path(&api.awaited(PENDING, 1).await[0]);
    assert_eq!(api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await["status"], "cancelled");
    assert!(api.each(PENDING, "id").await.is_empty());
    assert_eq!(api.get(&approval).await["status"], "cancelled");
    assert_eq!(api.refused(Method::POST, &approval, json!({"verdict": "approve"})).await, "approval_closed");
    assert_eq!(api.ask("c", json!({"text": "hi"})).await["status"], "succeeded");

    desk.refund("c", &[200]).await;
    let approval = path(&api.awaited(PENDING, 1).await[0]);
    api.done(Method::DELETE, "conversations/c", json!({})).await;
    assert_eq!(
        api.refused(Method::POST, &approval, json!({"verdict": "approve"})).await,
        "approval_not_found"
    );
    assert!(api.each(PENDING, "id").await.is_empty() && api.each("approvals", "id").await.is_empty());
    api.awaited("streams/inbox/approvals", 4).await;
    assert!(desk.tool.requests().is_empty());
}

#[tokio::test]
async fn an_approval_that_has_expired_cannot_be_given() {
    let desk = Desk::open(json!({"approval": true, "approval_expiry_seconds": 1})).await;
    desk.api.reaches(&desk.refund("c", &[100]).await, "succeeded").await;
    let approval = path(&desk.api.awaited("approvals?status=expired", 1).await[0]);
    assert_eq!(
        desk.api.refused(Method::POST, &approval, json!({"verdict": "approve"})).await,
        "approval_closed"
    );
    assert!(desk.tool.requests().is_empty() && desk.told().contains("Nobody approved"));
}
