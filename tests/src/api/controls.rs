use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::json;

use super::desk::text;
use crate::support::installation::Stack;

#[tokio::test]
async fn a_principal_cannot_be_changed_or_spoken_over_and_lists_filter_by_it() {
    let Stack { api, .. } = &Stack::start().await;
    let (ann, bo) = (json!({"user": "ann", "tenant": "shop"}), json!({"user": "bo", "tenant": "shop"}));
    api.put("conversations/a", json!({"principal": ann})).await;
    api.put("conversations/b", json!({"principal": bo, "title": "Returns"})).await;
    api.ask("a", json!({"text": "Where is it?\nIt is late.", "principal": ann})).await;
    api.ask("c", json!({"text": "Anybody?"})).await;
    let message = json!({"text": "hi", "principal": bo});
    for (method, path, body) in [
        (Method::PUT, "conversations/a", json!({"principal": bo, "title": "Mine"})),
        (Method::POST, "conversations/a/messages", message.clone()),
        (
            Method::POST,
            "streams/conversations/a",
            json!({"events": [{"type": "conversation/message-received", "payload": message}]}),
        ),
    ] {
        assert_eq!(api.refused(method, path, body).await, "principal_conflict");
    }
    assert_eq!(api.each("conversations?tenant=shop", "title").await, ["Where is it?", "Returns"]);
    assert_eq!(api.each("conversations?user=bo&limit=1", "id").await, ["b"]);
    let renamed = api.put("conversations/a", json!({"principal": ann, "title": "Late"})).await;
    assert_eq!((&renamed["title"], &renamed["principal"]), (&json!("Late"), &ann));
}

#[tokio::test]
async fn a_paused_conversation_says_what_it_waits_for_and_goes_on_when_resumed() {
    let Stack { api, site, .. } = &Stack::start().await;
    assert_eq!(api.refused(Method::POST, "conversations/c/pause", json!({})).await, "conversation_not_found");
    api.put("conversations/c", json!({})).await;
    assert_eq!(api.done(Method::POST, "conversations/c/pause", json!({})).await["paused"], true);
    let turn = api.send("c", "hi").await;
    api.reaches(&turn, "waiting").await;
    assert_eq!(
        api.get("conversations/c").await["waiting_for"],
        json!([{"kind": "resume", "reason": "paused"}])
    );
    assert!(site.model.requests().is_empty());

    site.model.script(Reply::stream().delta("Hello.").usage(11, 2).finish());
    assert_eq!(api.done(Method::POST, "conversations/c/resume", json!({})).await["paused"], false);
    api.reaches(&turn, "succeeded").await;
    assert_eq!(api.get("conversations/c").await["usage"], json!({"input_tokens": 11, "output_tokens": 2}));
}

#[tokio::test]
async fn context_exhausted_is_true_or_absent_and_an_operator_clears_it() {
    let Stack { api, site, .. } = &Stack::start().await;
    api.ask("c", json!({"text": "hi"})).await;
    assert_eq!(api.get("conversations/c").await.get("context_exhausted"), None);
    site.model.script(Reply::overflow());
    site.model.script(Reply::silence());
    api.send("c", "more").await;
    site.model.wait_for_requests(3).await;
    assert_eq!(api.get("conversations/c").await["context_exhausted"], true);
    let cleared = api.done(Method::DELETE, "conversations/c/context-exhausted", json!({})).await;
    assert_eq!(cleared.get("context_exhausted"), None);
}

#[tokio::test]
async fn removing_a_conversation_removes_its_tasks_and_theirs() {
    let Stack { api, site, .. } = &Stack::start().await;
    api.put("tools/delegate", json!({"kind": "agent", "agent": "default"})).await;
    api.put("agents/default", json!({"tools": ["delegate"]})).await;
    for path in ["conversations/c", "streams/conversations/c"] {
        for task in ["first", "second"] {
            site.model.script(Reply::call("delegate", json!({"task": task})));
        }
        api.ask("c", json!({"text": "hi"})).await;
        let all = api.awaited("conversations", 3).await;
        let child = all.iter().find(|it| it["title"] == "first").unwrap();
        assert_eq!(text(&child["parent"]["conversation"]), "c");
        api.done(Method::DELETE, path, json!({})).await;
        assert!(api.each("conversations", "id").await.is_empty());
    }
}
