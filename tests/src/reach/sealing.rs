use everturn_fakes::ToolReply;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    api::desk::{Desk, text},
    support::installation::Stack,
};

const KEY: &str = "sesame-0123456789";
const NEW_KEY: &str = "almond-0123456789";

async fn assert_refused(desk: &Desk, method: Method, path: &str, body: Value) {
    let (status, problem) = desk.api.call(method, path, body).await;
    assert_eq!((status, text(&problem["field"])), (400, "headers.Authorization"), "{problem}");
    assert!(!problem.to_string().contains(KEY));
}

#[tokio::test]
async fn a_value_in_a_tools_headers_or_env_is_sent_and_can_never_be_read() {
    let headers = |key: &str| json!({"Authorization": format!("Bearer {key}"), "X-Shop": "walnut", "Accept": "text/plain"});
    let desk = Desk::open(json!({"headers": headers(KEY)})).await;
    let Desk { api, tool, .. } = &desk;
    let declared = |key: &str| json!({"kind": "http", "url": tool.url("/refund"), "headers": headers(key)});
    api.put("tools/local", json!({"kind": "mcp", "command": ["none"], "env": {"DATABASE": KEY}})).await;
    tool.script([ToolReply::ok(format!("you sent {KEY}"))]);
    api.reaches(&desk.refund("c", &[1]).await, "succeeded").await;
    let sent = |name: &str| tool.requests().pop().unwrap().header(name).unwrap().to_owned();
    assert_eq!([sent("authorization"), sent("x-shop")], [format!("Bearer {KEY}"), "walnut".to_owned()]);
    assert_eq!(desk.told(), "you sent [redacted]");

    // The same values make no revision, and neither does putting back what was read.
    let mut read = api.get("tools/refund").await;
    assert_eq!(read["headers"]["Accept"], "text/plain");
    for same in [declared(KEY), read.clone()] {
        assert_eq!(api.put("tools/refund", same).await["revision"], read["revision"]);
    }
    assert_refused(&desk, Method::PUT, "tools/other", json!({"kind": "http", "url": read["url"], "headers": {"Authorization": read["headers"]["Authorization"]}})).await;
    for mounted in [read.clone(), declared(KEY)] {
        assert_refused(&desk, Method::PUT, "conversations/c/tools/refund", mounted).await;
    }
    let mut moved = read.clone();
    moved["url"] = tool.url("/elsewhere").into();
    assert_refused(&desk, Method::PUT, "tools/refund", moved).await;

    // A call that waits while the key is replaced is made with the new one.
    read["approval"] = true.into();
    api.put("tools/refund", read).await;
    let turn = desk.refund("c", &[2]).await;
    let approval = api.awaited("approvals", 1).await.remove(0);
    api.put("tools/refund", declared(NEW_KEY)).await;
    let verdict = format!("approvals/{}", text(&approval["id"]));
    api.done(Method::POST, &verdict, json!({"verdict": "approve"})).await;
    api.reaches(&turn, "succeeded").await;
    assert_eq!(sent("authorization"), format!("Bearer {NEW_KEY}"));

    api.done(Method::DELETE, "tools/refund", json!({})).await;
    assert_refused(&desk, Method::POST, "tools/refund/rollback", json!({"revision": 1})).await;
    for path in [
        "tools",
        "tools/refund/revisions",
        "tools/local/revisions",
        "streams/tools/refund",
        "streams/conversations/c?limit=100",
    ] {
        let shown = api.get(path).await.to_string();
        assert!(
            shown.len() > 100 && ![KEY, NEW_KEY, "walnut"].iter().any(|value| shown.contains(value)),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn with_no_key_to_seal_it_a_credential_is_refused() {
    let Stack { api, .. } = &Stack::start().await;
    let with = |headers| json!({"kind": "http", "url": "https://shop.example/", "headers": headers});
    assert_eq!(
        api.refused(Method::PUT, "tools/a", with(json!({"X-Api-Key": KEY}))).await,
        "secret_key_unusable"
    );
    assert!(api.each("tools/a/revisions", "revision").await.is_empty());
    api.put("tools/a", with(json!({"X-Team": "blue"}))).await;
}
