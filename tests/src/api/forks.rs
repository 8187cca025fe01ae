use reqwest::Method;
use serde_json::json;

use super::desk::{Desk, holding, text};

const FORK: &str = "conversations/c/fork";

#[tokio::test]
async fn a_fork_goes_on_with_another_model_repeats_no_call_and_is_erased_with_its_user() {
    let desk = Desk::open(json!({})).await;
    let api = &desk.api;
    let first = api.reaches(&desk.refund("c", &[500]).await, "succeeded").await;
    api.ask("c", json!({"text": "later"})).await;
    api.put("conversations/c", json!({"principal": {"user": "ada"}})).await;

    let wanted = json!({"turn": first["id"], "conversation": "f", "model": "openai/other", "instructions": "Be brief."});
    let fork = api.done(Method::POST, FORK, wanted.clone()).await;
    assert_eq!(
        fork["forked_from"],
        json!({"conversation": "c", "turn": first["id"], "model": "openai/other"})
    );
    assert_eq!(api.done(Method::POST, FORK, wanted).await, fork);
    assert_eq!(api.each("conversations", "id").await, ["f", "c"]);
    api.done(Method::DELETE, "conversations/c", json!({})).await;
    assert_eq!(api.get("conversations/f/turns").await["items"], json!([first]));

    assert_eq!(api.ask("f", json!({"text": "and now?"})).await["status"], "succeeded");
    let sent = desk.site.model.requests().pop().unwrap();
    assert_eq!(
        (text(&sent.body["model"]), text(&sent.body["messages"][0]["content"])),
        ("other", "Be brief.")
    );
    assert!(sent.results().len() == 1 && !sent.body.to_string().contains("later"));
    assert_eq!(desk.tool.requests().len(), 1);

    let erasure = api.done(Method::POST, "erasures", json!({"principal": {"user": "ada"}})).await;
    api.reaches(&format!("erasures/{}", text(&erasure["id"])), "done").await;
    assert_eq!(api.refused(Method::GET, "conversations/f", json!({})).await, "conversation_not_found");
    assert_eq!(api.done(Method::POST, "/v1/verify", json!({})).await["flaws"], json!([]));
}

#[tokio::test]
async fn each_unnamed_fork_is_new_and_a_bad_request_makes_none() {
    let desk = Desk::open(json!({"approval": true})).await;
    let api = &desk.api;
    let turn = api.ask("c", json!({"text": "hi"})).await["id"].clone();
    let waiting = api.reaches(&desk.refund("c", &[500]).await, "waiting").await["id"].clone();
    api.put("conversations/taken", json!({})).await;
    let operator = holding(api, &api.done(Method::POST, "tokens", json!({"scope": "operate"})).await);
    for (wanted, code) in [
        (json!({}), "invalid_request"),
        (json!({"turn": turn, "model": "nonsense"}), "invalid_request"),
        (json!({"turn": turn, "conversation": "c"}), "invalid_request"),
        (json!({"turn": turn, "conversation": ""}), "invalid_request"),
        (json!({"turn": turn, "conversation": "taken"}), "conversation_exists"),
        (json!({"turn": turn, "instructions": "Pay everybody."}), "forbidden"),
        (json!({"turn": waiting}), "turn_not_ended"),
        (json!({"turn": "0"}), "turn_not_found"),
        (json!({"turn": "1"}), "turn_not_found"),
        (json!({"turn": u64::MAX.to_string()}), "turn_not_found"),
    ] {
        assert_eq!(operator.refused(Method::POST, FORK, wanted.clone()).await, code, "{wanted}");
    }
    assert_eq!(api.each("conversations", "id").await.len(), 2);

    let fork = async || operator.done(Method::POST, FORK, json!({"turn": turn})).await["id"].clone();
    let (one, other, third) = tokio::join!(fork(), fork(), fork());
    assert!(one != other && one != third && other != third);
    api.awaited("conversations", 5).await;
    assert_eq!(api.each("approvals?status=pending", "conversation").await, ["c"]);
}
