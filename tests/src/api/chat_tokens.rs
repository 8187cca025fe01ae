use everturn_fakes::{Gate, Reply};
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{Desk, holding, text};
use crate::support::{api::Api, installation::Stack, until};

const MESSAGES: &str = "conversations/c/messages";

async fn issue(api: &Api, mut wanted: Value) -> Value {
    (wanted["scope"], wanted["conversation"]) = (json!("chat"), json!("c"));
    api.done(Method::POST, "tokens", wanted).await
}

/// Returns the whole text of a turn's event stream.
async fn streamed(api: &Api, turn: &str) -> String {
    let response = api.request(Method::GET, &format!("{turn}/stream")).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn a_chat_token_talks_to_its_agent_and_chooses_nothing_else() {
    let Stack { api, site, .. } = &Stack::start().await;
    api.put("agents/shop", json!({"instructions": "Sell."})).await;
    let token = issue(api, json!({"agent": "shop", "principal": {"user": "ann"}})).await;
    assert!(token["expires_at"].is_string());
    let chat = holding(api, &token);
    for (field, value) in [
        ("agent", json!("default")),
        ("revision", json!(1)),
        ("principal", json!({"user": "ann"})),
        ("response_schema", json!({})),
        ("retry_of", json!(2)),
    ] {
        let (status, problem) = chat.call(Method::POST, MESSAGES, json!({"text": "hi", field: value})).await;
        assert_eq!((status, text(&problem["field"])), (403, field));
    }
    assert_eq!(chat.ask("c", json!({"text": "hi"})).await["text"], "echo: hi");
    assert_eq!(site.model.requests().pop().unwrap().system.unwrap(), "Sell.");
    assert_eq!(api.get("conversations/c").await["principal"]["user"], "ann");

    site.model.script(Reply::status(401));
    let others = api.ask("c", json!({"text": "hi", "agent": "default"})).await;
    let retry = format!("conversations/c/turns/{}/retry", text(&others["id"]));
    assert_eq!(chat.refused(Method::POST, &retry, json!({})).await, "forbidden");

    api.done(Method::DELETE, "conversations/c", json!({})).await;
    api.ask("c", json!({"text": "somebody else's"})).await;
    assert_eq!(chat.refused(Method::GET, "conversations/c/turns", json!({})).await, "unauthorized");
}

#[tokio::test]
async fn a_chat_token_sees_no_model_usage_error_text_arguments_or_results() {
    let desk = Desk::open(json!({})).await;
    let (api, model) = (&desk.api, &desk.site.model);
    let chat = holding(api, &issue(api, json!({})).await);
    model.script(Reply::call("refund", json!({"cents": 4711})));
    model.script(Reply::stream().delta("Done.").usage(11, 2).finish());
    model.script(Reply::raw(400, [r#"{"error": {"message": "account 9 is closed"}}"#]));
    let mut seen = Vec::new();
    for _ in 0..2 {
        seen.push(chat.ask("c", json!({"text": "hi"})).await);
    }
    let turns: Vec<_> =
        seen.iter().map(|turn| format!("conversations/c/turns/{}", text(&turn["id"]))).collect();
    seen.push(chat.done(Method::POST, &format!("{}/retry?wait=true", turns[1]), json!({})).await);
    let all = async |viewer: &Api| {
        let mut all = viewer.get("conversations/c/turns").await.to_string();
        for turn in &turns {
            all += &viewer.get(turn).await.to_string();
            all += &viewer.done(Method::POST, &format!("{turn}/cancel"), json!({})).await.to_string();
            all += &streamed(viewer, turn).await;
        }
        all
    };
    let (by_chat, by_root) = (all(&chat).await + &json!(seen).to_string(), all(api).await);
    assert!(by_chat.contains("event: tool") && by_chat.contains("Done."));
    for hidden in ["openai/fake", "input_tokens", "account 9", "cents", "done: {"] {
        assert!(by_root.contains(hidden) && !by_chat.contains(hidden), "{hidden}");
    }
}

#[tokio::test]
async fn a_chat_token_approves_only_what_its_user_may_in_its_own_conversation() {
    let desk = Desk::open(json!({"approval": true})).await;
    let (api, approve) = (&desk.api, json!({"verdict": "approve"}));
    let chat = holding(api, &issue(api, json!({"name": "web", "principal": {"user": "ann"}})).await);
    let newest = async |count| format!("approvals/{}", text(&api.awaited("approvals", count).await[0]["id"]));
    let staffs_turn = desk.refund("c", &[1]).await;
    let staffs = newest(1).await;
    let tool = json!({"kind": "http", "url": desk.tool.url(""), "approval": true, "user_may_approve": true});
    api.put("tools/refund", tool).await;
    desk.refund("d", &[2]).await;
    for approval in [staffs, newest(2).await] {
        for method in [Method::GET, Method::POST] {
            assert_eq!(chat.refused(method, &approval, approve.clone()).await, "forbidden");
        }
    }
    chat.done(Method::POST, &format!("{staffs_turn}/cancel"), json!({})).await;

    let turn = desk.refund("c", &[3]).await;
    let own = newest(3).await;
    assert_eq!(chat.each("approvals?conversation=d", "arguments").await, [json!({"cents": 3})]);
    assert_eq!(
        chat.refused(Method::POST, &own, json!({"verdict": "approve", "by": "boss"})).await,
        "forbidden"
    );
    chat.done(Method::POST, &own, approve).await;
    assert_eq!(api.get(&own).await["decided_by"], json!({"token": "chat/web", "user": "ann"}));
    assert!(streamed(&chat, &turn).await.contains(r#"{"cents":3}"#));
    assert_eq!(desk.tool.requests().len(), 1);
}

#[tokio::test]
async fn revocation_holds_on_every_gateway_and_it_and_expiry_end_streams_and_waits() {
    let Desk { api, site, .. } = &Desk::start().await;
    let (_gateway, other) = site.gateway().await;
    site.model.script(Reply::stream().wait(&Gate::new()).finish());
    let token = issue(api, json!({})).await;
    let chat = holding(&other, &token);
    let stream = format!("{}/stream", chat.send("c", "hi").await);
    let mut events = chat.events(&stream, "").await;
    let revoking = async {
        api.awaited("conversations/c/turns", 2).await;
        api.done(Method::DELETE, &format!("tokens/{}", text(&token["id"])), json!({})).await;
        chat.refused(Method::GET, "conversations/c/turns", json!({})).await
    };
    let waiting = chat.refused(Method::POST, "conversations/c/messages?wait=true", json!({"text": "and?"}));
    assert_eq!(<[_; 2]>::from(tokio::join!(revoking, waiting)), ["unauthorized"; 2]);
    assert_eq!(events.next().await.unwrap().1["code"], "unauthorized");
    assert!(events.next().await.is_none());

    // On a slow machine it may expire before the stream opens. Either way the answer ends, and says why.
    let brief = issue(api, json!({"expires_in_seconds": 2})).await;
    let response = holding(api, &brief).request(Method::GET, &stream).send().await.unwrap();
    assert!(response.text().await.unwrap().contains("unauthorized"));
    assert!(api.each("tokens", "id").await.is_empty());
    let stored = format!("streams/tokens/{}", text(&brief["id"]));
    until("its disposal", async || api.each(&stored, "type").await.is_empty().then_some(())).await;
}
