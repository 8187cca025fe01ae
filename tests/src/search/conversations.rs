//! Searching and listing conversations.

use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Searchable, finds, note, search};
use crate::support::{
    api::{Api, encode},
    until,
};

/// Returns the ids in a list, which it reads two at a time, and whether the index made it.
async fn listed(api: &Api, filter: &str) -> (Vec<String>, bool) {
    let (mut ids, mut cursor, mut is_indexed) = (Vec::new(), String::new(), false);
    loop {
        let page = api.get(&format!("conversations?limit=2&{filter}{cursor}")).await;
        ids.extend(
            page["items"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap().to_owned()),
        );
        let Some(next) = page["next"].as_str() else { return (ids, is_indexed) };
        (cursor, is_indexed) = (format!("&cursor={next}"), next.starts_with('i'));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_the_same_with_and_without_the_index_and_show_each_write_at_once() {
    let site = Searchable::start().await;
    let api = site.api();
    api.put("agents/clerk", json!({})).await;
    site.stack.site.model.respond_with(|request| match request.last_user_text() {
        text if text.starts_with("fail") => Reply::status(401),
        text if text.starts_with("hang") => Reply::stream().delta("Wait").hang(),
        _ => Reply::text("The parcels were shipped."),
    });
    let who = |user: &str, tenant: &str| json!({"user": user, "tenant": tenant});
    for (id, text, agent, principal) in [
        ("a", "Where is my order?", "clerk", who("ann", "acme")),
        ("b", "fail", "clerk", who("bob", "acme")),
        ("c", "A refund, please", "default", who("ann", "zenith")),
        ("d", "Hello", "default", who("ann", "acme")),
    ] {
        api.ask(id, json!({"text": text, "agent": agent, "principal": principal})).await;
    }
    api.watch(&api.send("e", "hang").await).await.sees("Wait").await;
    let middle = encode(api.get("conversations/c").await["active_at"].as_str().unwrap());
    let (since, until_middle) = (format!("since={middle}"), format!("until={middle}"));
    let cases = [
        ("user=ann", "dca"),
        ("tenant=acme", "dba"),
        ("user=ann&tenant=acme", "da"),
        ("agent=clerk", "ba"),
        ("status=failed", "b"),
        ("status=running", "e"),
        ("status=succeeded&agent=default", "dc"),
        (&since, "edc"),
        (&until_middle, "ba"),
        ("since=2020-01-01&until=2020-01-02", ""),
        ("search=PARCELS&tenant=acme", "da"),
        ("search=bob", "b"),
        ("search=efun", "c"),
        ("user=nobody", ""),
    ];
    let check = async || {
        for (filter, ids) in cases {
            assert_eq!(listed(api, filter).await.0.concat(), ids, "{filter}");
        }
    };
    check().await;
    assert!(!listed(api, "user=ann").await.1);

    let _service = site.service().await;
    until("the index to make a list", async || listed(api, "user=ann").await.1.then_some(())).await;
    check().await;
    let found = finds(api, "conversations?search=shipping+parcel&tenant=zenith", "id", &["c"]).await;
    assert!(found[0]["excerpt"].as_str().unwrap().contains("parcels were shipped"), "{found:?}");
    note(api, "a", "One more thing", Value::Null).await;
    api.call(Method::DELETE, "conversations/d", Value::Null).await;
    assert_eq!(listed(api, "user=ann").await.0, ["a", "c"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_finds_the_turn_however_old_and_follows_its_conversations_owner() {
    let site = Searchable::start().await;
    let (api, _service) = (site.api(), site.service().await);
    site.stack.site.model.script(Reply::text("Penguins cannot fly."));
    let turn = api.ask("zoo", json!({"text": "Tell me about flamingos"})).await;
    for (query, role) in [("flamingo", "user"), ("penguin", "assistant")] {
        let found = finds(api, &format!("search?query={query}"), "conversation", &["zoo"]).await;
        assert_eq!((&found[0]["turn"], &found[0]["role"]), (&turn["id"], &json!(role)));
    }
    assert!(search(api, "search?query=flamingo&user=ann").await.is_empty());
    assert!(search(api, "search?query=flamingo&until=2020-01-01").await.is_empty());

    // This message is too large to be in its commit, and it binds a conversation that already has passages.
    let long = format!("{} An okapi.", "Some filler goes here. ".repeat(30_000));
    note(api, "zoo", &long, json!({"user": "ann", "tenant": "acme"})).await;
    for query in ["flamingo", "okapi"] {
        let found =
            finds(api, &format!("search?query={query}&user=ann&tenant=acme"), "conversation", &["zoo"]).await;
        assert!(found[0]["excerpt"].as_str().unwrap().len() <= 2000);
    }

    api.call(Method::DELETE, "conversations/zoo", Value::Null).await;
    assert!(search(api, "search?query=flamingo").await.is_empty());
    note(api, "zoo", "A new okapi", json!({"user": "bob"})).await;
    finds(api, "search?query=okapi", "excerpt", &["A new okapi"]).await;
    assert!(search(api, "search?query=okapi&user=ann").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_guard_has_kept_from_the_agent_cannot_be_found() {
    let site = Searchable::start().await;
    let api = site.api();
    let _service = site.service().await;
    api.put("agents/judge", json!({})).await;
    api.put("tools/filter", json!({"kind": "agent", "agent": "judge"})).await;
    api.put("agents/default", json!({"guards": [{"tool": "filter", "on": "message"}]})).await;
    site.stack.site.model.respond_with(|request| match request.last_user_text() {
        task if task.contains("giraffe") => Reply::text(r#"{"verdict": "block"}"#),
        task if task.contains("zebra") => Reply::text(r#"{"verdict": "rewrite", "text": "a horse"}"#),
        _ => Reply::text("Noted."),
    });
    api.ask("c", json!({"text": "a giraffe"})).await;
    api.ask("c", json!({"text": "a zebra"})).await;
    // The guard's own tasks hold the texts too, but no agent can search a task.
    let found = async |query| {
        search(api, &format!("search?query={query}")).await.iter().any(|hit| hit["conversation"] == "c")
    };
    until("the rewrite", async || found("horse").await.then_some(())).await;
    assert!(!found("giraffe").await && !found("zebra").await);
}
