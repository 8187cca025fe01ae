use everturn_fakes::{Gate, Reply};
use reqwest::Method;
use serde_json::json;

use crate::support::installation::Stack;

#[tokio::test]
async fn a_reload_cancels_nothing_and_stop_on_another_gateway_keeps_the_text() {
    let Stack { api, site, .. } = &Stack::start().await;
    let (_other_gateway, other) = site.gateway().await;
    let gate = Gate::new();
    site.model.script(Reply::stream().delta("one ").wait(&gate).delta("two").hang());
    api.watch(&api.send("c", "hi").await).await.sees("one ").await;

    let running = other.get("conversations/c/turns?status=running").await;
    assert_eq!(running["items"][0]["text"], "one ");
    let turn = format!("conversations/c/turns/{}", running["items"][0]["id"].as_str().unwrap());
    let mut reloaded = other.watch(&turn).await;
    gate.open();
    reloaded.sees("one two").await;
    assert_eq!(other.call(Method::POST, &format!("{turn}/cancel"), json!(null)).await.0, 200);
    let ended = reloaded.done().await;
    assert_eq!(
        (&ended["status"], &ended["text"], reloaded.resets),
        (&json!("cancelled"), &json!("one two"), 0)
    );
    site.model.wait_for_disconnects(1).await;
    assert_eq!(api.call(Method::POST, &format!("{turn}/cancel"), json!(null)).await, (200, ended));
    assert_eq!(api.ask("c", json!({"text": "next"})).await["text"], "echo: next");
    assert_eq!(api.call(Method::POST, "/v1/verify", json!(null)).await.1["open_obligations"], 0);
}

#[tokio::test]
async fn reconnecting_before_the_first_token_in_mid_reply_and_after_the_last_loses_and_doubles_nothing() {
    let Stack { api, site, .. } = &Stack::start().await;
    let (_other_gateway, other) = site.gateway().await;
    let gates = [Gate::new(), Gate::new(), Gate::new()];
    site.model.script(
        Reply::stream()
            .wait(&gates[0])
            .delta("é\n\ndata: ")
            .wait(&gates[1])
            .delta("two")
            .wait(&gates[2])
            .delta(".")
            .finish(),
    );
    let turn = api.send("c", "hi").await;
    let mut viewer = api.watch(&turn).await;
    for (gate, gateway, text) in [
        (&gates[0], &other, "é\n\ndata: "),
        (&gates[1], api, "é\n\ndata: two"),
        (&gates[2], &other, "é\n\ndata: two."),
    ] {
        gate.open();
        viewer.reconnect(gateway, &turn).await;
        viewer.sees(text).await;
    }
    for gateway in [api, &other] {
        viewer.reconnect(gateway, &turn).await;
        assert_eq!((viewer.done().await["status"].take(), viewer.resets), (json!("succeeded"), 0));
    }
}

#[tokio::test]
async fn a_connection_that_ends_with_no_finish_marker_is_retried_and_viewers_get_a_reset() {
    let Stack { api, site, .. } = &Stack::start().await;
    let gate = Gate::new();
    site.model.script(Reply::stream().delta("two ").delta("deltas").wait(&gate).close());
    let mut viewer = api.watch(&api.send("c", "hi").await).await;
    viewer.sees("two deltas").await;
    gate.open();
    let turn = viewer.done().await;
    assert_eq!((&turn["text"], &turn["attempts"], viewer.resets), (&json!("echo: hi"), &json!(2), 1));
}

#[tokio::test]
async fn a_stalled_stream_is_given_up_and_retried() {
    let Stack { api, site, .. } = &Stack::start().await;
    api.call(Method::PUT, "agents/default", json!({"stall_timeout_seconds": 2})).await;
    site.model.script(Reply::stream().delta("stuck").hang());
    assert_eq!(api.ask("c", json!({"text": "hi"})).await["text"], "echo: hi");
    let payloads = api.each("streams/conversations/c", "payload").await;
    assert_eq!(
        (&payloads[4]["usage"]["estimated"], &payloads[5]["error"]["code"]),
        (&json!(true), &json!("model_stalled"))
    );
}

#[tokio::test]
async fn a_failed_turn_says_why_and_can_be_retried_once() {
    let Stack { api, site, .. } = &Stack::start().await;
    site.model.script(Reply::status(401));
    let failed = api.ask("c", json!({"text": "hi"})).await;
    assert_eq!(
        (&failed["status"], &failed["error"]["code"]),
        (&json!("failed"), &json!("model_unauthorized"))
    );
    let retry = async |turn: &serde_json::Value| {
        api.call(
            Method::POST,
            &format!("conversations/c/turns/{}/retry?wait=true", turn["id"].as_str().unwrap()),
            json!(null),
        )
        .await
    };
    let (status, retried) = retry(&failed).await;
    assert_eq!((status, &retried["text"]), (200, &json!("echo: hi")));
    assert_eq!(retry(&failed).await.1, retried);
    assert_eq!(retry(&retried).await.1["code"], "turn_not_failed");
    assert_eq!(api.each("conversations/c/turns", "status").await, ["succeeded", "failed"]);
}

#[tokio::test]
async fn a_message_larger_than_the_models_window_fails_with_the_cause_and_the_next_works() {
    let Stack { api, site, .. } = &Stack::start().await;
    site.model.set_window(1000);
    api.ask("c", json!({"text": "one"})).await;
    assert_eq!(
        api.ask("c", json!({"text": "x".repeat(3_000_000)})).await["error"]["code"],
        "context_window_exceeded"
    );
    assert_eq!(api.ask("c", json!({"text": "two"})).await["text"], "echo: two");
    assert_eq!(site.model.requests().pop().unwrap().messages.len(), 3);
}

#[tokio::test]
async fn five_thousand_deltas_are_stored_as_few_frames() {
    let Stack { api, site, .. } = &Stack::start().await;
    let gate = Gate::new();
    site.model.script((0..5000).fold(Reply::stream(), |reply, _| reply.delta("x")).wait(&gate).finish());
    let mut viewer = api.watch(&api.send("c", "hi").await).await;
    viewer.sees(&"x".repeat(5000)).await;
    gate.open();
    viewer.done().await;
    assert!((1..1000).contains(&site.logs(0).await["live"]["state"]["messages"].as_u64().unwrap()));
}

#[tokio::test]
async fn a_retry_goes_to_the_failed_turns_agent_and_neither_interrupts_nor_redirects_the_conversation() {
    let Stack { api, site, .. } = &Stack::start().await;
    api.call(Method::PUT, "agents/first", json!({"tools": []})).await;
    site.model.script(Reply::status(401));
    api.ask("c", json!({"text": "failed", "agent": "first", "policy": "interrupt"})).await;
    let gate = Gate::new();
    site.model.script(Reply::stream().wait(&gate).delta("whole").finish());
    let (running, retried) = tokio::join!(api.ask("c", json!({"text": "hi", "agent": "default"})), async {
        site.model.wait_for_requests(2).await;
        let retried = api.call(Method::POST, "conversations/c/turns/2/retry", json!(null)).await.1;
        gate.open();
        api.watch(&format!("conversations/c/turns/{}", retried["id"].as_str().unwrap())).await.done().await
    });
    assert_eq!((&running["text"], &retried["agent"]), (&json!("whole"), &json!("first")));
    assert_eq!(api.ask("c", json!({"text": "next"})).await["agent"], "default");
}
