//! Tests the API calls that the console depends on.

use std::sync::Arc;

use everturn_base::{Author, Host, Payload, StreamId};
use everturn_fakes::{FakeModel, Reply};
use everturn_journal::{Append, Config, Journal, NewEvent};
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{Desk, holding, text};
use crate::support::{
    api::answer,
    brokers::Brokers,
    installation::{Installation, Stack},
};

#[tokio::test]
async fn the_request_that_is_shown_is_the_one_that_each_provider_was_sent() {
    let desk = Desk::open(json!({"description": "Pays back."})).await;
    let api = &desk.api;
    let mut turns = Vec::new();
    for provider in ["openai", "anthropic", "gemini", "openai-responses"] {
        let agent =
            json!({"tools": ["refund"], "model": format!("{provider}/fake"), "instructions": provider});
        api.put("agents/default", agent).await;
        turns.push(desk.refund("c", &[5]).await);
        api.reaches(turns.last().unwrap(), "succeeded").await;
    }
    api.put("agents/default", json!({"model": "openai/fake", "fallback_models": ["anthropic/fake"]})).await;
    desk.site.model.script(Reply::stream().delta("cut ").cut());
    turns.push(api.send("c", "again").await);
    api.reaches(turns.last().unwrap(), "succeeded").await;
    api.done(Method::DELETE, "tools/refund", json!({})).await;

    let mut shown = Vec::new();
    for turn in turns {
        let timeline = api.get(&format!("{turn}/timeline")).await;
        assert_eq!(text(&timeline["trace_id"]).len(), 32);
        let lanes = timeline["lanes"].as_array().unwrap().iter().filter(|lane| lane["kind"] == "model");
        for span in lanes.flat_map(|lane| lane["spans"].as_array().unwrap()) {
            if span["phase"] == "attempt" {
                shown.push(
                    api.get(&format!("conversations/c/model-requests/{}", span["offset"])).await["body"]
                        .take(),
                );
            }
        }
    }
    let sent: Vec<_> = desk.site.model.requests().into_iter().map(|request| request.body).collect();
    assert_eq!((shown.len(), shown), (10, sent));
    assert_eq!(api.refused(Method::GET, "conversations/c/model-requests/1", json!({})).await, "not_found");
}

#[tokio::test]
async fn a_stream_of_100_000_events_opens_at_its_end_and_the_broker_sends_only_that() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let (_gateway, api) = site.gateway().await;
    let broker = site.brokers.connect(&Host::system()).await;
    let journal =
        Journal::open_existing(Host::system(), Arc::new(broker), &Config::new("everturn")).await.unwrap();
    let stream = journal.stream(&StreamId::parse("default", "app/long").unwrap());
    let tick = NewEvent {
        event_type: "tick".to_owned(),
        payload: Payload::default(),
        key: None,
        author: Author::Client,
        chain: Vec::new(),
    };
    for _ in 0..100 {
        let _committed = stream.append(Append::of(vec![tick.clone(); 1000])).await.unwrap();
    }
    stream.release().await;

    let sent = async || site.monitor(0, "/varz").await["out_bytes"].as_u64().unwrap();
    let before = sent().await;
    let page = api.get("feed/app/long?limit=200").await;
    let (read, stored) = (sent().await - before, site.monitor(0, "/jsz").await["bytes"].as_u64().unwrap());
    assert_eq!((&page["head"], &page["next"]), (&json!(100_000), &json!("99801")));
    assert_eq!((&page["items"][0]["offset"], &page["items"][0]["count"]), (&json!(99_801), &json!(200)));
    assert!(read < stored / 4, "{read} of {stored} bytes were read");
}

#[tokio::test]
async fn a_search_finds_titles_and_words_and_a_session_has_its_tokens_scope() {
    let Stack { api, .. } = &Stack::start().await;
    for (id, words) in
        [("a", "Hello"), ("a", "İİİİ, and then where is my PARCEL now?"), ("b", "Parcels"), ("c", "No")]
    {
        api.ask(id, json!({"text": words})).await;
    }
    assert_eq!(api.each("conversations?search=parcel", "id").await, ["b", "a"]);
    let excerpts = api.each("conversations?search=parcel", "excerpt").await;
    assert_eq!(excerpts, [Value::Null, json!("…hen where is my PARCEL now?")]);
    for bad in ["feed/conversations/a?after=1", "feed/conversations/a?limit=0"] {
        assert_eq!(api.refused(Method::GET, bad, json!({})).await, "invalid_request");
    }

    let operator = holding(api, &api.done(Method::POST, "tokens", json!({"scope": "operate"})).await);
    let session = operator.get("/console/session").await;
    assert_eq!((text(&session["scope"]), text(&session["project"])), ("operate", "default"));
    assert_eq!(operator.refused(Method::GET, "feed/agents/default", json!({})).await, "forbidden");
    let chat =
        holding(api, &api.done(Method::POST, "tokens", json!({"scope": "chat", "conversation": "a"})).await);
    assert_eq!(chat.refused(Method::GET, "/console/session", json!({})).await, "forbidden");
    let link = api.http.post(format!("{}/console/link", api.url)).json(&json!({"key": ""}));
    assert_eq!(answer(link).await.0, 401, "only `dev` has a link");

    let page = api.http.get(&api.url).send().await.unwrap().error_for_status().unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none';"));
    assert!(
        ["set-cookie", "access-control-allow-origin"].iter().all(|name| !page.headers().contains_key(*name))
    );
}
