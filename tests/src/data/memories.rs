//! Tests what people can do with a user's memory, and that erasure reaches its bytes.

use everturn_agent_contract::memory;
use everturn_contracts::conversation::Principal;
use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Site, Steps, succeeded};
use crate::support::{api::Api, until};

const ADAS: &str = "users/ada/memory?tenant=acme";
const NOTES: &str = "users/ada/memory/files/notes.md";

async fn texts(api: &Api, path: &str) -> Vec<Value> {
    let memory = api.get(path).await;
    let lines = memory["files"].as_array().unwrap().iter().flat_map(|file| file["lines"].as_array().unwrap());
    lines.map(|line| line["text"].clone()).collect()
}

#[tokio::test]
async fn people_read_correct_and_erase_a_memory_within_their_tenant() {
    let site = Site::new().await;
    site.installation.model.respond_with(|request| {
        let said =
            request.messages.last().and_then(|(_, text)| text.lines().next()?.strip_prefix("remember "));
        said.map_or_else(|| Reply::text("ok"), |text| Reply::call("remember", json!({"text": text})))
    });
    let running = site.start(&["agent", "projects"]).await;
    let api = &running.api;
    api.put("agents/default", json!({"memory": true})).await;
    let from_ada = |text: &str| json!({"text": text, "principal": {"tenant": "acme", "user": "ada"}});
    let first = api.ask("first", from_ada("remember heliotrope")).await;
    api.ask("second", from_ada("remember marigold in Oslo")).await;
    assert!(site.model_was_told(r#"["heliotrope"]"#));
    let line = &api.get(ADAS).await["files"][0]["lines"][0];
    assert_eq!(
        (&line["by"], &line["sources"]),
        (&json!("agent"), &json!([{"conversation": "first", "turn": first["id"]}]))
    );

    let issued = api.done(Method::POST, "tokens", json!({"scope": "operate", "tenant": "acme"})).await;
    let acme = Api { token: issued["token"].as_str().unwrap().to_owned(), ..api.clone() };
    let ada = Principal { tenant: Some("acme".to_owned()), user: "ada".to_owned() };
    let stream = format!("streams/{}", memory::stream("default", &ada).unwrap().path());
    let forged = json!({"events": [{"type": "memory/restored", "payload": {"files": {}}}]});
    for (caller, method, path, body, expected) in [
        (&acme, Method::PATCH, NOTES, json!({"old": "Oslo", "new": "Bergen"}), 204),
        (&acme, Method::PATCH, NOTES, json!({"old": "Paris", "new": "Rome"}), 409),
        (&acme, Method::PUT, "users/ada/memory/files/a/b.md", json!({"text": "by hand"}), 204),
        (&acme, Method::PUT, NOTES, json!({"text": "x".repeat(5000)}), 400),
        (&acme, Method::PUT, NOTES, json!({"text": "x\n".repeat(5000)}), 409),
        (&acme, Method::GET, "users/ada/memory?tenant=globex", json!({}), 403),
        (&acme, Method::GET, stream.as_str(), json!({}), 403),
        (api, Method::POST, stream.as_str(), forged, 403),
        (api, Method::DELETE, stream.as_str(), json!({}), 403),
        (api, Method::PUT, NOTES, json!({"text": "a namesake's snowdrop"}), 204),
        (api, Method::DELETE, "conversations/first", json!({}), 204),
    ] {
        let (status, problem) = caller.call(method.clone(), path, body).await;
        // The client repeats a request that a busy broker left unanswered, and an edit cannot be made twice.
        assert!(
            status == expected || (method == Method::PATCH && status == 409),
            "{method} {path}: {problem}"
        );
    }
    assert_eq!(texts(&acme, "users/ada/memory").await, ["by hand", "heliotrope", "marigold in Bergen"]);
    assert!(api.each("audit", "target").await.contains(&json!("users/-/memory/files/a/b.md")));

    let erase = async |subject: &[&str]| {
        succeeded(api.client(&site, &[&["erase"], subject].concat()).output().await.unwrap())
    };
    api.call(Method::DELETE, "conversations/second", json!({})).await;
    erase(&["--conversation", "first"]).await;
    assert_eq!(texts(api, ADAS).await, ["by hand", "marigold in Bergen"]);
    assert_eq!(site.search("heliotrope").await, [""; 0]);

    assert!(erase(&["--user", "ada", "--tenant", "acme"]).await.contains("Lines of memory: 2."));
    assert_eq!(api.get(ADAS).await, json!({"files": []}));
    assert_eq!(site.search("in Bergen").await, [""; 0]);

    assert_eq!(texts(api, "users/ada/memory").await, ["a namesake's snowdrop"]);
    assert_eq!(api.call(Method::DELETE, "users/ada/memory", json!({})).await.0, 204);
    until("the purge", async || site.search("snowdrop").await.is_empty().then_some(())).await;
    site.run(&["verify"]).await;
}
