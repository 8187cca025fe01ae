use reqwest::Method;
use serde_json::json;

use crate::support::installation::Stack;

#[tokio::test]
async fn tools_and_mounts_are_put_back_unchanged_and_a_late_revocation_spares_a_newer_one() {
    let Stack { api, site, .. } = &Stack::start().await;
    api.put("agents/default", json!({"tools": ["look"]})).await;
    let offered = async || {
        api.ask("c", json!({"text": "hi"})).await;
        site.model.requests().pop().unwrap().functions.contains(&"look".to_owned())
    };
    for list in ["conversations/c/tools", "tools"] {
        let path = format!("{list}/look");
        let old = api.put(&path, json!({"kind": "fetch"})).await;
        assert_eq!(api.put(&path, api.get(&path).await).await, old);
        let new = api.put(&path, json!({"kind": "fetch", "approval": true})).await;
        api.done(Method::DELETE, &format!("{path}?revision={}", old["revision"]), json!({})).await;
        assert_eq!(api.get(list).await["items"], json!([new]));
        assert!(offered().await);
        api.done(Method::DELETE, &format!("{path}?revision={}", new["revision"]), json!({})).await;
        assert_eq!(api.refused(Method::GET, &path, json!({})).await, "tool_not_found");
        assert!(!offered().await && api.each(list, "name").await.is_empty());
    }
}

#[tokio::test]
async fn a_conversation_mounts_no_more_tools_than_the_limit() {
    let Stack { api, .. } = &Stack::start().await;
    let mount = async |number: usize, approval: bool| {
        let tool = json!({"kind": "fetch", "approval": approval});
        api.call(Method::PUT, &format!("conversations/c/tools/t{number}"), tool).await.0
    };
    for number in 0..everturn_contracts::limits::TOOLS {
        assert_eq!(mount(number, false).await, 200);
    }
    assert_eq!((mount(999, false).await, mount(0, true).await), (400, 200));
    let next = api.get("conversations/c/tools").await["next"].take();
    assert_eq!(
        api.each(&format!("conversations/c/tools?cursor={}", next.as_str().unwrap()), "name").await.len(),
        28
    );
}

#[tokio::test]
async fn egress_rules_are_replaced_whole_and_are_empty_until_declared() {
    let Stack { api, .. } = &Stack::start().await;
    let rules = json!([{"action": "hold", "host": "*.example.com", "methods": ["POST"]}]);
    assert_eq!(api.get("egress").await["rules"], json!([]));
    api.put("egress", json!({"rules": rules})).await;
    assert_eq!(api.get("egress").await["rules"], rules);
    api.done(Method::DELETE, "egress", json!({})).await;
    assert_eq!(api.get("egress").await["rules"], json!([]));
}
