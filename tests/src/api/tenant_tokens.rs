//! Tests the tokens that are limited to a tenant, and the scope `run`. `scopes.rs` tries them on every route.

use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{Desk, holding, text};
use crate::support::{
    api::{Api, answer},
    installation::Stack,
};

async fn issue(api: &Api, scope: &str, tenant: &str) -> Api {
    holding(api, &api.done(Method::POST, "tokens", json!({"scope": scope, "tenant": tenant})).await)
}

fn raw(message: Value) -> Value {
    json!({"events": [{"type": "conversation/message-received", "payload": message}]})
}

fn ui_message(conversation: &str) -> Value {
    json!({"id": conversation, "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "hi"}]}]})
}

#[tokio::test]
async fn whatever_a_tenants_token_creates_is_the_tenants_and_no_other_tenant_reaches_it() {
    let Stack { api, .. } = &Stack::start().await;
    let (acme, rival) = (issue(api, "operate", "acme").await, issue(api, "operate", "rival").await);
    let respond = async |api: &Api, mut body: Value| {
        body["model"] = json!("default");
        answer(api.request(Method::POST, "openai/responses").header("Idempotency-Key", "1").json(&body)).await
    };
    api.ask("nobodys", json!({"text": "secret"})).await;
    let turn = acme.ask("sent", json!({"text": "secret"})).await;
    acme.ask("named", json!({"text": "hi", "principal": {"user": "ann"}})).await;
    acme.put("conversations/put", json!({})).await;
    acme.done(Method::POST, "streams/conversations/raw", raw(json!({"text": "hi"}))).await;
    acme.done(Method::POST, "ai-sdk/default", ui_message("page")).await;
    acme.done(Method::POST, "conversations/sent/fork", json!({"turn": turn["id"]})).await;
    let chat = acme.done(Method::POST, "tokens", json!({"scope": "chat", "conversation": "chat"})).await;
    let (_, response) = respond(&acme, json!({"input": "secret"})).await;
    let principals = acme.each("conversations", "principal").await;
    assert!(principals.len() == 8 && principals.iter().all(|it| it["tenant"] == "acme"), "{principals:?}");
    assert_eq!(api.get("conversations/named").await["principal"], json!({"tenant": "acme", "user": "ann"}));
    assert_eq!(acme.each("conversations?search=secret", "id").await.len(), 3);
    assert_eq!(acme.each("tokens", "id").await, [chat["id"].clone()]);

    for list in ["conversations", "conversations?search=secret", "tokens"] {
        assert_eq!(rival.each(list, "id").await, [Value::Null; 0], "{list}");
    }
    let (stored, token) =
        (format!("openai/responses/{}", text(&response["id"])), format!("tokens/{}", text(&chat["id"])));
    let (get, post, ann) = (Method::GET, Method::POST, json!({"tenant": "acme", "user": "ann"}));
    let task = format!("conversations/task-{}-7/messages", "a".repeat(24));
    for (method, path, body, status) in [
        (&get, "conversations/nobodys", json!({}), 404),
        (&post, "conversations/nobodys/messages", json!({"text": "hi"}), 404),
        (&post, "ai-sdk/default", ui_message("page"), 404),
        (&get, &stored, json!({}), 404),
        (&post, &format!("{stored}/cancel"), json!({}), 404),
        (&get, &token, json!({}), 404),
        (&post, "tokens", json!({"scope": "chat", "conversation": "sent"}), 404),
        (&post, "tokens", json!({"scope": "chat", "conversation": "new", "tenant": "acme"}), 403),
        (&post, "tokens", json!({"scope": "chat", "conversation": "new", "principal": ann}), 403),
        (&get, "conversations?tenant=acme", json!({}), 403),
        (&post, "conversations/new/messages", json!({"text": "hi", "principal": ann}), 403),
        (&post, "streams/conversations/new", raw(json!({"text": "hi", "principal": ann})), 403),
        (&post, "streams/conversations/new", raw(json!({"text": "hi", "principal": {"user": "ann"}})), 403),
        (&Method::PUT, "conversations/new", json!({"principal": ann}), 403),
        (&Method::PUT, "conversations/new", json!({"shared": true}), 403),
        (&Method::PUT, "conversations/new/files/a", json!({}), 404),
        (&get, "streams/conversations/new", json!({}), 404),
        (&get, "streams/app/orders", json!({}), 403),
        (&post, &task, json!({"text": "hi"}), 400),
    ] {
        assert_eq!(rival.call(method.clone(), path, body.clone()).await.0, status, "{path} {body}");
    }
    for body in [
        json!({"input": "hi", "previous_response_id": response["id"]}),
        json!({"input": "hi", "conversation": "sent"}),
        json!({"input": [{"id": response["output"][0]["id"]}, {"role": "user", "content": "hi"}]}),
    ] {
        assert_eq!(respond(&rival, body.clone()).await.0, 404, "{body}");
    }
    assert_eq!(api.each("conversations", "id").await.len(), 9);
    let (status, own) = respond(&rival, json!({"input": "secret"})).await;
    assert!(status == 200 && own["id"] != response["id"], "two tenants' keys must not meet");
    rival.done(Method::DELETE, &token, json!({})).await;
    holding(api, &chat).ask("chat", json!({"text": "still valid"})).await;
    assert_eq!(
        api.call(post, "tokens", json!({"scope": "admin", "tenant": "acme"})).await.1["field"],
        "tenant"
    );

    // The next conversation of this id is another tenant's, so a reader of the first must not follow it.
    let mut events = acme.events("streams/conversations/put", "2").await;
    api.done(Method::DELETE, "conversations/put", json!({})).await;
    rival.ask("put", json!({"text": "secret"})).await;
    assert!(events.next().await.is_none());

    // Nor may the next owner of an id be shown the last owner's fork, as if it had repeated that request.
    let turn = acme.ask("reused", json!({"text": "secret"})).await;
    let fork = json!({"turn": turn["id"], "conversation": "branch"});
    acme.done(Method::POST, "conversations/reused/fork", fork.clone()).await;
    api.done(Method::DELETE, "conversations/reused", json!({})).await;
    rival.put("conversations/reused", json!({})).await;
    assert_eq!(rival.refused(Method::POST, "conversations/reused/fork", fork).await, "conversation_exists");
}

#[tokio::test]
async fn a_tenant_answers_only_its_own_approvals_and_the_scope_run_answers_none() {
    let desk = Desk::open(json!({"approval": true})).await;
    let (api, approve) = (&desk.api, json!({"verdict": "approve"}));
    let (acme, rival) = (issue(api, "operate", "acme").await, issue(api, "operate", "rival").await);
    let runner = issue(api, "run", "acme").await;
    acme.put("conversations/c", json!({})).await;
    let turn = desk.refund("c", &[1]).await;
    let id = acme.awaited("approvals", 1).await[0]["id"].clone();
    let approval = format!("approvals/{}", text(&id));
    assert!(rival.each("approvals", "id").await.is_empty());
    assert_eq!(rival.refused(Method::GET, "approvals?tenant=acme", json!({})).await, "forbidden");
    for method in [Method::GET, Method::POST] {
        assert_eq!(rival.refused(method, &approval, approve.clone()).await, "approval_not_found");
    }
    let verdict = json!({"state": "approval-responded", "approval": {"id": id, "approved": true}});
    let reply = json!({"id": turn.rsplit('/').next(), "role": "assistant", "parts": [verdict]});
    let through_page = json!({"id": "c", "messages": [reply]});
    assert_eq!(runner.refused(Method::POST, "ai-sdk/default", through_page.clone()).await, "forbidden");
    assert_eq!(rival.refused(Method::POST, "ai-sdk/default", through_page).await, "conversation_not_found");

    assert!(desk.tool.requests().is_empty());
    acme.done(Method::POST, &approval, approve).await;
    runner.reaches(&turn, "succeeded").await;
    assert_eq!(runner.ask("d", json!({"text": "hi"})).await["text"], "echo: hi");
    assert_eq!(api.get("conversations/d").await["principal"]["tenant"], "acme");
}
