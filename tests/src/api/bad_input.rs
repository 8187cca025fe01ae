use reqwest::Method;
use serde_json::json;

use crate::support::{api::answer, installation::Stack};

const MESSAGES: &str = "conversations/c/messages";

#[tokio::test]
async fn bad_input_gets_a_problem_that_names_the_field_and_nothing_is_written() {
    let Stack { api, site, .. } = &Stack::start().await;
    let event = |fields: &str| format!(r#"{{"events": [{{"type": "t", "payload": 1}}, {{{fields}}}]}}"#);
    let nested = |depth: usize| {
        event(&format!(r#""type": "t", "payload": {}{}"#, "[".repeat(depth), "]".repeat(depth)))
    };
    let on_conversation =
        |name: &str, payload: &str| format!(r#"{{"events": [{{"type": "{name}", "payload": {payload}}}]}}"#);
    let long_id = format!("conversations/{}/messages", "x".repeat(257));
    let attached = |media_type: &str, data: &str| {
        json!({"text": "hi", "attachments": [{"name": "a", "media_type": media_type, "data": data}]})
            .to_string()
    };
    let hi = || r#"{"text": "hi"}"#.to_owned();
    let (get, post, put, delete) = (&Method::GET, &Method::POST, &Method::PUT, &Method::DELETE);
    let cases: Vec<(&Method, &str, String, u16, &str)> = vec![
        (post, MESSAGES, String::new(), 400, "body"),
        (post, MESSAGES, r#"["hi"]"#.into(), 400, "body"),
        (post, MESSAGES, hi() + "x", 400, "body"),
        (post, MESSAGES, "{}".into(), 400, "text"),
        (post, MESSAGES, r#"{"text": 1}"#.into(), 400, "text"),
        (post, MESSAGES, r#"{"text": " \n"}"#.into(), 400, "text"),
        (post, MESSAGES, r#"{"text": "\ud800"}"#.into(), 400, "text"),
        (post, MESSAGES, r#"{"text": "hi", "polcy": "queue"}"#.into(), 400, "polcy"),
        (post, MESSAGES, r#"{"text": "hi", "policy": "later"}"#.into(), 400, "policy"),
        (post, MESSAGES, r#"{"text": "hi", "principal": {}}"#.into(), 400, "principal.user"),
        (
            post,
            MESSAGES,
            r#"{"text": "hi", "principal": {"user": "u", "role": 1}}"#.into(),
            400,
            "principal.role",
        ),
        (post, MESSAGES, r#"{"text": "hi", "debounce_ms": 60001}"#.into(), 400, "debounce_ms"),
        (post, MESSAGES, r#"{"text": "hi", "revision": 1}"#.into(), 400, "revision"),
        (post, MESSAGES, r#"{"text": "hi", "agent": "nobody"}"#.into(), 404, "agent"),
        (post, MESSAGES, r#"{"text": "hi", "agent": "default", "revision": 9}"#.into(), 404, "revision"),
        (post, MESSAGES, json!({"text": "x".repeat(5 << 20)}).to_string(), 413, "body"),
        (post, "conversations/c/messages?wait=soon", hi(), 400, "wait"),
        (post, "conversations/c/messages?wiat=true", hi(), 400, "wiat"),
        (post, &long_id, hi(), 400, "id"),
        (post, "conversations/a%0Ab/messages", hi(), 400, "id"),
        (post, "conversations/%FF/messages", hi(), 400, "path"),
        (post, "/v1/projects/other/conversations/c/messages", hi(), 404, "project"),
        (get, "conversations?limit=0", String::new(), 400, "limit"),
        (get, "conversations?cursor=x", String::new(), 400, "cursor"),
        (get, "conversations/c/turns?status=asleep", String::new(), 400, "status"),
        (put, "agents/a", r#"{"model": "gpt"}"#.into(), 400, "model"),
        (put, "agents/a", r#"{"fallback_models": ["demo", "x"]}"#.into(), 400, "fallback_models[1]"),
        (put, "agents/a", r#"{"context_window": 0}"#.into(), 400, "context_window"),
        (put, "agents/a", r#"{"tools": ["a b"]}"#.into(), 400, "tools[0]"),
        (put, "agents/a", r#"{"response_schema": {"type": 1}}"#.into(), 400, "response_schema"),
        (post, MESSAGES, r#"{"text": "hi", "response_schema": []}"#.into(), 400, "response_schema"),
        (post, MESSAGES, attached("image/png", "*"), 400, "attachments[0].data"),
        (post, MESSAGES, attached("png", "eA=="), 400, "attachments[0].media_type"),
        (post, MESSAGES, r#"{"text": "hi", "attachments": [{}]}"#.into(), 400, "attachments[0].name"),
        (put, "tools/a.b", r#"{"kind": "fetch"}"#.into(), 400, "name"),
        (put, "tools/t", r#"{"kind": "http"}"#.into(), 400, "url"),
        (put, "conversations/c/tools/t", r#"{"kind": "fetch", "aproval": true}"#.into(), 400, "aproval"),
        (put, "egress", r#"{"rules": [{"action": "deny", "host": "a/b"}]}"#.into(), 400, "rules[0].host"),
        (put, "conversations/c", r#"{"title": ""}"#.into(), 400, "title"),
        (put, "/v1/projects/a.b", "{}".into(), 400, "project"),
        (delete, "/v1/projects/default", String::new(), 400, "project"),
        (post, "tokens", r#"{"scope": "chat"}"#.into(), 400, "conversation"),
        (post, "tokens", r#"{"scope": "admin", "conversation": "c"}"#.into(), 400, "conversation"),
        (post, "tokens", r#"{"scope": "admin", "expires_in_seconds": 0}"#.into(), 400, "expires_in_seconds"),
        (post, "tokens", r#"{"scope": "chat", "conversation": "c", "agent": "x"}"#.into(), 404, "agent"),
        (get, "calls?status=running", String::new(), 400, "status"),
        (put, "agents/a", r#"{"name": "b"}"#.into(), 400, "name"),
        (post, "streams/app/s", nested(70).replace("]}]}", r#"], "payload": 1}]}"#), 400, "events"),
        (post, "agents/a/rollback", r#"{"revision": 1}"#.into(), 404, "revision"),
        (post, "streams/app/s", r#"{"events": []}"#.into(), 400, "events"),
        (
            post,
            "streams/app/s",
            json!({"events": vec![json!({"type": "t", "payload": 1}); 1001]}).to_string(),
            400,
            "events",
        ),
        (post, "streams/app/s", event(r#""payload": 1"#), 400, "events[1].type"),
        (post, "streams/app/s", event(r#""type": "t""#), 400, "events[1].payload"),
        (post, "streams/app/s", event(r#""type": "a\r\nb", "payload": 1"#), 400, "events[1].type"),
        (
            post,
            "streams/app/s",
            event(r#""type": "t", "payload": 1, "idempotency_key": """#),
            400,
            "events[1].idempotency_key",
        ),
        (
            post,
            "streams/app/s",
            event(r#""type": "t", "payload": 1, "author": "agent""#),
            400,
            "events[1].author",
        ),
        (post, "streams/app/s", nested(62), 400, "events"),
        (post, "streams/app/s", nested(100_000), 400, "events"),
        (post, MESSAGES, format!(r#"{{"text": "\\", "a": [{}0]}}"#, "0,".repeat(500_000)), 400, "body"),
        (post, "streams/app", event(r#""type": "t", "payload": 1"#), 400, "path"),
        (post, "streams/app//s", event(r#""type": "t", "payload": 1"#), 400, "path"),
        (get, "streams/app/s?after=-1", String::new(), 400, "after"),
        (post, "streams/app/s", event(r#""type": "stream/removed", "payload": {}"#), 403, "events[1].type"),
        (
            post,
            "streams/conversations/c",
            on_conversation("agent/model-call-settled", "{}"),
            403,
            "events[0].type",
        ),
        (
            post,
            "streams/conversations/c",
            on_conversation("conversation/message-received", "{}"),
            400,
            "events[0].payload.text",
        ),
        (post, "streams/agents/default", on_conversation("agent/revised", "{}"), 403, "path"),
        (delete, "streams/agents/default", String::new(), 403, "path"),
    ];
    for (method, path, body, status, field) in cases {
        let (answered, problem) = answer(api.request(method.clone(), path).body(body.clone())).await;
        assert_eq!(
            (answered, problem["field"].as_str()),
            (status, Some(field)),
            "{path} {body:.100}: {problem}"
        );
    }
    let long_key = api.request(Method::POST, MESSAGES).header("Idempotency-Key", "k".repeat(257)).body(hi());
    assert_eq!(answer(long_key).await.1["field"], "Idempotency-Key");
    assert_eq!(
        answer(api.request(Method::POST, MESSAGES).body(b"{\"text\": \"\xff\"}".to_vec())).await.1["field"],
        "body"
    );
    for (method, path, code) in [
        (get, "conversations/c/turns/x", "turn_not_found"),
        (get, "conversations/c/turns/18446744073709551615/stream", "turn_not_found"),
        (post, "conversations/c/turns/0/cancel", "turn_not_found"),
        (get, "conversations/c/calls/0", "call_not_found"),
        (get, "approvals/x", "approval_not_found"),
        (get, "tokens/x", "token_not_found"),
        (get, "nowhere", "not_found"),
        (put, MESSAGES, "method_not_allowed"),
    ] {
        assert_eq!(answer(api.request(method.clone(), path)).await.1["code"], code);
    }

    let resumed =
        api.request(Method::POST, "streams/conversations/c").body(on_conversation("stream/resumed", "{}"));
    assert_eq!(answer(resumed).await.1["code"], "conversation_not_found");
    // The witness is all that the blobs and the secrets hold.
    for (name, log) in site.logs(0).await.iter().filter(|(name, _)| *name != "KV_fleet") {
        let witnesses = u64::from(["blobs", "KV_secrets"].contains(&name.as_str()));
        assert_eq!(log["state"]["messages"], witnesses, "{name}");
    }
    assert_eq!(
        answer(api.request(Method::POST, "streams/app/s").body(nested(61))).await.0,
        200,
        "the deepest that is allowed"
    );
}
