use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{Desk, holding, text};
use crate::support::api::Api;

/// Returns a trail's entries, oldest first, as `NAME ACTION TARGET`. It reads two at a time.
async fn trail(api: &Api, path: &str) -> Vec<String> {
    let (mut lines, mut page) = (Vec::new(), api.get(&format!("{path}?limit=2")).await);
    loop {
        let line = |it: &Value| [&it["by"]["name"], &it["action"], &it["target"]].map(text).join(" ");
        lines.extend(page["items"].as_array().unwrap().iter().map(line));
        let Some(next) = page["next"].as_str() else { break };
        page = api.get(&format!("{path}?limit=2&cursor={next}")).await;
    }
    lines.reverse();
    lines
}

#[tokio::test]
async fn every_act_and_verdict_is_audited_with_who_did_it_and_what_changes_nothing_is_not() {
    let desk = Desk::open(json!({"approval": true})).await;
    let api = &desk.api;
    let issued = api.done(Method::POST, "tokens", json!({"scope": "admin", "name": "ci"})).await;
    let (admin, id) = (holding(api, &issued), text(&issued["id"]));
    let redirected = json!({"kind": "http", "url": desk.tool.url("/elsewhere"), "approval": true});
    admin.put("tools/refund", redirected.clone()).await;
    admin.put("secrets/key", json!({"value": "sesame"})).await;
    let second = admin.done(Method::POST, "tokens", json!({"scope": "operate", "name": "root"})).await;
    let (staff, second) = (holding(api, &second), text(&second["id"]));

    admin.put("tools/refund", redirected).await;
    admin.refused(Method::PUT, "tools/refund", json!({"kind": "nonsense"})).await;
    for path in ["tools/none", "secrets/none", "tokens/none", "streams/app/none"] {
        admin.done(Method::DELETE, path, json!({})).await;
    }
    staff.done(Method::POST, "tokens", json!({"scope": "chat", "conversation": "c"})).await;
    assert_eq!(staff.refused(Method::GET, "audit", json!({})).await, "forbidden");
    assert_eq!(admin.refused(Method::DELETE, "streams/audit/trail", json!({})).await, "not_public");

    let turn = desk.refund("c", &[500]).await;
    let approval = format!("approvals/{}", text(&api.awaited("approvals", 1).await[0]["id"]));
    for _ in 0..2 {
        staff.done(Method::POST, &approval, json!({"verdict": "reject"})).await;
    }
    api.reaches(&turn, "succeeded").await;
    staff.done(Method::DELETE, "conversations/c", json!({})).await;
    api.done(Method::DELETE, &format!("tokens/{id}"), json!({})).await;

    let expected = [
        "root put_agent agents/default",
        "root put_tool tools/refund",
        &format!("root issue_token tokens/{id}"),
        "ci put_tool tools/refund",
        "ci put_secret secrets/key",
        &format!("ci issue_token tokens/{second}"),
        &format!("root reject_call {approval}"),
        "root remove_conversation conversations/c",
        &format!("root revoke_token tokens/{id}"),
    ];
    assert_eq!(trail(api, "audit").await, expected);
    let impostor = json!({"kind": "token", "id": second, "name": "root"});
    assert_eq!(api.each("audit?target=approvals/", "by").await, [impostor]);
    assert_eq!(
        api.each(&format!("audit?by={id}"), "action").await,
        ["issue_token", "put_secret", "put_tool"]
    );

    let suspended = json!({"suspended": true});
    api.put("/v1/projects/shop", json!({"limits": suspended})).await;
    assert_eq!(api.put("/v1/projects/shop", json!({"title": "Shop"})).await["limits"], suspended);
    assert_eq!(api.each("/v1/projects/shop/audit", "limits").await, [suspended.clone(), suspended]);
    api.done(Method::DELETE, "/v1/projects/shop", json!({})).await;
    assert_eq!(
        trail(api, "/v1/audit").await,
        [
            "root put_project projects/shop",
            "root put_project projects/shop",
            "root delete_project projects/shop"
        ]
    );
}
