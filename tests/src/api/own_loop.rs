//! Tests an app that answers turns itself.

use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::support::{api::Api, installation::Stack};

impl Api {
    /// Begins a turn that the app answers, and returns the turn's path.
    async fn begin(&self) -> String {
        let turn = self
            .done(Method::POST, "conversations/c/messages", json!({"text": "hi", "policy": "external"}))
            .await;
        assert_eq!(turn["status"], "running");
        format!("conversations/c/turns/{}", text(&turn["id"]))
    }

    async fn push(&self, turn: &str, at: u64, text: &str) -> Value {
        self.call(Method::POST, &format!("{turn}/deltas"), json!({"at": at, "text": text})).await.1
    }
}

#[tokio::test]
async fn pushed_text_is_found_and_resumed_on_any_gateway_and_no_model_is_called() {
    let Stack { api, site, .. } = &Stack::start().await;
    let (_gateway, other) = site.gateway().await;
    let turn = api.begin().await;
    let mut viewer = api.watch(&turn).await;
    assert_eq!(api.push(&turn, 0, "Grüß ").await, json!({"at": 7}));
    viewer.sees("Grüß ").await;

    assert_eq!(other.push(&turn, 0, "Grüß ").await, json!({"at": 7}));
    let gap = other.push(&turn, 9, "!").await;
    assert_eq!((text(&gap["code"]), &gap["offset"]), ("offset_conflict", &json!(7)));
    assert_eq!(other.push(&turn, 7, "").await, json!({"at": 7}));
    let whole = format!("Grüß {}", "é".repeat(100_000));
    assert_eq!(other.push(&turn, 0, &whole).await["at"], whole.len());
    assert_eq!(other.each("conversations/c/turns?status=running", "text").await, [whole.as_str()]);
    viewer.reconnect(&other, &turn).await;
    viewer.sees(&whole).await;

    let end = format!("{turn}/end");
    let ended = api.done(Method::POST, &end, json!({"text": whole})).await;
    assert_eq!((viewer.done().await, viewer.resets, text(&ended["status"])), (ended.clone(), 0, "succeeded"));
    assert_eq!(other.done(Method::POST, &end, json!({"text": whole})).await, ended);
    assert_eq!(other.each("conversations?search=GR%C3%BC", "id").await, ["c"]);
    assert_eq!(other.refused(Method::POST, &end, json!({"text": "another"})).await, "turn_not_running");
    assert_eq!(api.push(&turn, 0, "late").await["code"], "turn_not_running");

    api.ask("c", json!({"text": "and you?"})).await;
    assert_eq!(site.model.requests().len(), 1);
}

#[tokio::test]
async fn readers_end_with_the_apps_last_word_or_with_what_was_pushed_before_a_cancel() {
    let Stack { api, .. } = &Stack::start().await;
    let turn = api.begin().await;
    let mut viewer = api.watch(&turn).await;
    api.push(&turn, 0, "draft").await;
    viewer.sees("draft").await;
    let error = json!({"code": "quota", "message": "none left"});
    api.done(Method::POST, &format!("{turn}/end"), json!({"text": "a longer, other text", "error": error}))
        .await;
    assert_eq!(viewer.done().await["error"], error);
    assert_eq!(api.refused(Method::POST, &format!("{turn}/retry"), json!({})).await, "invalid_request");

    let turn = api.begin().await;
    api.push(&turn, 0, "so far").await;
    api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
    assert_eq!(api.push(&turn, 6, " and more").await["code"], "turn_not_running");
    assert_eq!(api.reaches(&turn, "cancelled").await["text"], "so far");
}

#[tokio::test]
async fn only_a_backend_pushes_and_only_to_a_turn_that_is_an_apps() {
    let Stack { api, site, .. } = &Stack::start().await;
    site.model.script(everturn_fakes::Reply::silence());
    assert_eq!(api.push(&api.send("c", "hi").await, 0, "mine").await["field"], "turn");
    assert_eq!(api.push("conversations/c/turns/999", 0, "mine").await["code"], "turn_not_found");
    assert_eq!(api.push(&api.begin().await, u64::MAX, "long").await["field"], "text");

    let (messages, chat) = ("conversations/c/messages", json!({"scope": "chat", "conversation": "c"}));
    let browser = holding(api, &api.done(Method::POST, "tokens", chat).await);
    let message = json!({"text": "hi", "policy": "external"});
    assert_eq!(browser.refused(Method::POST, messages, message).await, "forbidden");
    let to_both = json!({"text": "hi", "policy": "external", "agent": "default"});
    assert_eq!(api.call(Method::POST, messages, to_both).await.1["field"], "agent");
}
