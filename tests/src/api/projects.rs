use reqwest::Method;
use serde_json::json;

use super::desk::{Desk, holding};
use crate::support::until;

const ACME: &str = "/v1/projects/acme";
const LISTS: [&str; 6] = ["conversations", "tools", "secrets", "streams", "tokens", "conversations/c/turns"];

#[tokio::test]
async fn a_project_shares_nothing_and_leaves_nothing_to_the_next_of_its_name() {
    let Desk { api, .. } = &Desk::start().await;
    let under = |path: &str| format!("{ACME}/{path}");
    assert_eq!(api.put(ACME, json!({"title": "Acme"})).await["title"], "Acme");
    assert_eq!(api.each("/v1/projects", "name").await, ["default", "acme"]);
    let admin = holding(api, &api.done(Method::POST, &under("tokens"), json!({"scope": "admin"})).await);
    admin.put(&under("tools/fetch"), json!({"kind": "fetch"})).await;
    admin.put(&under("secrets/key"), json!({"value": "sesame"})).await;
    admin.done(Method::POST, &under("streams/app/s"), json!({"events": [{"type": "t", "payload": 1}]})).await;
    let turn =
        admin.done(Method::POST, &under("conversations/c/messages?wait=true"), json!({"text": "hi"})).await;
    assert_eq!(turn["text"], "echo: hi");
    for list in LISTS {
        assert_eq!(
            (api.each(&under(list), "id").await.len(), api.each(list, "id").await.len()),
            (1, 0),
            "{list}"
        );
    }
    let registry = "/v1/projects/$registry/streams/projects/acme";
    assert_eq!(api.refused(Method::GET, registry, json!({})).await, "project_not_found");
    let (keys, mut events) =
        (api.get("/jwks/acme").await, admin.events(&under("streams/app/quiet"), "").await);

    api.done(Method::DELETE, ACME, json!({})).await;
    assert_eq!(admin.refused(Method::GET, &under("tools"), json!({})).await, "unauthorized");
    assert_eq!(events.next().await.unwrap().1["code"], "unauthorized");
    for path in [ACME.to_owned(), under("tools")] {
        assert_eq!(api.refused(Method::GET, &path, json!({})).await, "project_not_found");
    }
    assert_eq!(api.each("/v1/projects", "name").await, ["default"]);

    until("the name to be free", async || match api.call(Method::PUT, ACME, json!({})).await {
        (200, _) => Some(()),
        (_, problem) => {
            assert_eq!(problem["code"], "project_being_removed");
            None
        }
    })
    .await;
    for list in LISTS {
        assert!(api.each(&under(list), "id").await.is_empty(), "{list}");
    }
    assert_ne!(api.get("/jwks/acme").await, keys);
    assert_eq!(admin.refused(Method::GET, &under("tools"), json!({})).await, "unauthorized");
}
