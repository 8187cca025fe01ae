use reqwest::Method;
use serde_json::json;

use crate::support::installation::Stack;

#[tokio::test]
async fn agents_are_revised_pinned_rolled_back_listed_and_deleted() {
    let Stack { api, site, .. } = &Stack::start().await;
    let put = async |body| api.call(Method::PUT, "agents/help%20desk", body).await.1["revision"].take();
    let system = async |message| {
        let turn = api.ask("c", message).await;
        (turn["revision"].as_u64().unwrap(), site.model.requests().pop().unwrap().system.unwrap())
    };
    assert_eq!(api.each("agents", "name").await, ["default"]);
    assert_eq!(put(json!({"instructions": "first"})).await, 1);
    assert_eq!(
        put(api.get("agents/help%20desk").await).await,
        1,
        "what was read can be put back, and changes nothing"
    );
    assert_eq!(put(json!({"instructions": "second"})).await, 2);
    assert_eq!(system(json!({"text": "hi", "agent": "help desk"})).await, (2, "second".to_owned()));
    assert_eq!(
        system(json!({"text": "hi", "agent": "help desk", "revision": 1})).await,
        (1, "first".to_owned())
    );

    assert_eq!(
        api.call(Method::POST, "agents/help%20desk/rollback", json!({"revision": 1})).await.1["revision"],
        3
    );
    assert_eq!(system(json!({"text": "hi", "agent": "help desk"})).await, (3, "first".to_owned()));
    assert_eq!(api.each("agents/help%20desk/revisions", "instructions").await, ["first", "second", "first"]);
    assert_eq!(api.each("agents", "name").await, ["default", "help desk"]);
    let first_page = api.get("agents?limit=1").await;
    assert_eq!(
        api.each(&format!("agents?cursor={}", first_page["next"].as_str().unwrap()), "name").await,
        ["help desk"]
    );

    assert_eq!(api.call(Method::DELETE, "agents/help%20desk", json!(null)).await.0, 204);
    assert_eq!(api.each("agents", "name").await, ["default"]);
    assert_eq!(api.call(Method::GET, "agents/help%20desk", json!(null)).await.1["code"], "agent_not_found");
    assert_eq!(api.ask("c", json!({"text": "hi"})).await["error"]["code"], "agent_not_found");
}
