//! Declaring, reading and deleting providers.

use everturn_fakes::FakeModel;
use reqwest::Method;
use serde_json::json;

use super::{Keyed, assert_answered, assert_failed, assert_refused, at, turn_with, with};
use crate::support::installation::Stack;

#[tokio::test]
async fn a_provider_is_declared_read_listed_and_deleted() {
    let (Keyed { api, .. }, fake) = (&Keyed::start().await, FakeModel::start().await);
    let settings =
        json!({"max_calls": 3, "prices": {"m": {"input": 1.0, "output": 2.0}}, "extra_body": {"user": "u"}});
    let declared = with(at(&fake, settings.clone()), json!({"headers": {"X-Title": "Shop"}}));
    let shown = api.put("providers/own", declared.clone()).await;
    let rest = json!({
        "name": "own", "revision": 1, "created_at": shown["created_at"], "api": "openai",
        "base_url": declared["base_url"], "credentials": ["api_key", "headers.x-title"],
    });
    assert_eq!(shown, with(settings, rest));
    assert_eq!(api.get("providers/own").await, shown);
    assert_eq!(api.get("providers").await["items"], json!([shown]));
    assert_eq!(api.put("providers/own", declared).await, shown, "the same declaration is no new revision");
    assert_answered(&turn_with(api, "own/m").await);

    for _ in 0..2 {
        assert_eq!(api.call(Method::DELETE, "providers/own", json!(null)).await.0, 204);
    }
    assert_eq!(api.call(Method::GET, "providers/own", json!(null)).await.1["code"], "provider_not_found");
    assert!(api.each("providers", "name").await.is_empty());
    assert_failed(&api.ask("c", json!({"text": "hi"})).await, "provider_not_found", "own");
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field_and_no_credential() {
    let Keyed { api, site, .. } = &Keyed::start().await;
    let many = serde_json::Value::from_iter((0..33).map(|number| (format!("x-{number}"), "a")));
    for (change, field) in [
        (json!({"api": "cohere"}), "api"),
        (json!({"base_url": "127.0.0.1/v1"}), "base_url"),
        (json!({"base_url": "ftp://127.0.0.1"}), "base_url"),
        (json!({"base_url": "http://user:sesame@127.0.0.1/v1"}), "base_url"),
        (json!({"base_url": "http://127.0.0.1/v1?api_key=sesame"}), "base_url"),
        (json!({"base_url": "http://127.0.0.1/v1/chat/completions"}), "base_url"),
        (json!({"apikey": "sesame"}), "apikey"),
        (json!({"seal": "00"}), "seal"),
        (json!({"name": "other"}), "name"),
        (json!({"api_key": ["sesame"]}), "api_key"),
        (json!({"api_key": " "}), "api_key"),
        (json!({"api_key": "sesame\nsesame"}), "api_key"),
        (json!({"api_key": "sesame".repeat(3000)}), "api_key"),
        (json!({"api_key": "{{secret:key}}"}), "api_key"),
        (json!({"headers": "x-key: sesame"}), "headers"),
        (json!({"headers": {"x-key: sesame": ""}}), "headers"),
        (json!({"headers": {"x-key": "Bearer {{secret:key}}"}}), "headers.x-key"),
        (json!({"headers": {"x-key": "sesame é"}}), "headers.x-key"),
        (json!({"headers": {"x-key": "sesame", "X-Key": "sesame"}}), "headers.x-key"),
        (json!({"headers": {"Host": "sesame"}}), "headers.host"),
        (json!({"headers": {"Content-Type": "sesame"}}), "headers.content-type"),
        (json!({"headers": {"Authorization": "sesame"}}), "headers.authorization"),
        (json!({"headers": many}), "headers"),
        (json!({"credentials": ["headers.x-key"]}), "credentials"),
        (json!({"prices": {"m": {"input": -1, "output": 1}}}), "prices.m"),
        (json!({"prices": {"m": {"input": 1}}}), "prices.m.output"),
        (json!({"prices": {"m": {"input": 1, "output": 1, "cached": 1}}}), "prices.m.cached"),
        (json!({"models": {"m": {"context_window": 0}}}), "models.m.context_window"),
        (json!({"max_calls": 0}), "max_calls"),
        (json!({"extra_body": {"model": "other"}}), "extra_body.model"),
        (json!({"extra_body": {"messages": []}}), "extra_body.messages"),
        (json!({"extra_body": {"stream": null}}), "extra_body.stream"),
        (json!({"extra_body": {"user": "u".repeat(200_000)}}), "extra_body"),
    ] {
        let problem = assert_refused(api, "providers/own", at(&site.model, change), field).await;
        assert!(!problem.to_string().contains("sesame"), "{problem}");
    }
    assert_refused(api, "providers/own", json!({"api": "openai"}), "base_url").await;
    assert_refused(api, "providers/a%2Fb", at(&site.model, json!({})), "name").await;
    assert!(api.each("providers", "name").await.is_empty());
}

#[tokio::test]
async fn an_agent_or_a_fork_cannot_name_a_provider_that_does_not_exist() {
    let Keyed { api, site, .. } = &Keyed::start().await;
    assert_refused(api, "agents/a", json!({"model": "own/m"}), "model").await;
    assert_refused(api, "agents/a", json!({"fallback_models": ["openai/m", "own/m"]}), "fallback_models[1]")
        .await;
    let fork = json!({"turn": api.ask("c", json!({"text": "hi"})).await["id"], "model": "own/m"});
    let (status, problem) = api.call(Method::POST, "conversations/c/fork", fork.clone()).await;
    assert_eq!((status, problem["field"].as_str()), (400, Some("model")));

    api.put("providers/own", at(&site.model, json!({}))).await;
    api.put("agents/a", json!({"model": "own/m"})).await;
    assert_eq!(api.call(Method::POST, "conversations/c/fork", fork).await.0, 200);
}

#[tokio::test]
async fn only_a_provider_with_credentials_needs_the_secret_key() {
    let (Stack { api, .. }, fake) = (&Stack::start().await, FakeModel::start().await);
    let (_, problem) = api.call(Method::PUT, "providers/own", at(&fake, json!({}))).await;
    assert_eq!(problem["code"], "secret_key_unusable");

    api.put("providers/own", at(&fake, json!({"api_key": null}))).await;
    // The fake wants a key, so its refusal shows that the request arrived without one.
    assert_failed(&turn_with(api, "own/m").await, "model_unauthorized", "the api_key of the provider own");
    assert!(!fake.requests()[0].headers.contains_key("authorization"));
    assert_eq!(api.call(Method::DELETE, "providers/own", json!(null)).await.0, 204);
}
