//! What reaches a project's provider, and what does not.

use everturn_fakes::{FakeModel, Format, Gate, Reply};
use reqwest::Method;
use serde_json::json;

use super::{KEY, Keyed, assert_answered, assert_failed, assert_refused, at, turn_with};
use crate::support::until;

#[tokio::test]
async fn each_format_is_spoken_with_the_providers_own_key() {
    let (Keyed { api, site, .. }, fake) = (&Keyed::start().await, FakeModel::start().await);
    for (name, format, path) in [
        ("openai", Format::OpenAi, "/v1"),
        ("openai-responses", Format::Responses, "/v1/"),
        ("anthropic", Format::Anthropic, ""),
        ("gemini", Format::Gemini, ""),
    ] {
        let key = format!("{}\n", format.key());
        api.put("providers/own", json!({"api": name, "base_url": fake.url() + path, "api_key": key})).await;
        assert_answered(&turn_with(api, "own/m").await);
        assert_eq!(fake.requests().pop().unwrap().format, format);
    }
    assert!(site.model.requests().is_empty());
}

#[tokio::test]
async fn a_turn_falls_back_from_one_provider_to_another_and_costs_what_that_one_charges() {
    let Keyed { api, .. } = &Keyed::start().await;
    let (first, second) = (FakeModel::start().await, FakeModel::start().await);
    let settings = json!({
        "headers": {"X-Title": "Shop"}, "extra_body": {"metadata": {"team": "support"}, "temperature": null},
        "prices": {"maker/*": {"input": 2, "output": 10}},
    });
    api.put("providers/first", at(&first, settings)).await;
    api.put("providers/second", at(&second, json!({"prices": {"m": {"input": 1, "output": 5}}}))).await;
    let agent = json!({"model": "first/maker/m", "fallback_models": ["second/m"], "temperature": 0.5});
    api.put("agents/default", agent).await;
    let reply = |text| Reply::stream().delta(text).usage(1000, 100).finish();

    first.script(reply("one"));
    let turn = api.ask("a", json!({"text": "hi"})).await;
    assert_eq!((&turn["text"], &turn["usage"]["cost_usd"]), (&json!("one"), &json!(0.003)), "{turn}");
    let request = &first.requests()[0];
    assert_eq!(request.model, "maker/m");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.headers["x-title"], "Shop");
    assert_eq!(
        (&request.body["metadata"], request.body.get("temperature")),
        (&json!({"team": "support"}), None)
    );
    assert!(second.requests().is_empty());

    first.respond_with(|_| Reply::status(503));
    second.script(reply("two"));
    let turn = api.ask("b", json!({"text": "hi"})).await;
    assert_eq!((&turn["text"], &turn["usage"]["cost_usd"]), (&json!("two"), &json!(0.0015)), "{turn}");
    let request = &second.requests()[0];
    assert!(!request.headers.contains_key("x-title"));
    assert_eq!((request.body.get("metadata"), &request.body["temperature"]), (None, &json!(0.5)));
}

#[tokio::test]
async fn calls_beyond_a_providers_limit_wait_and_hold_up_no_other_provider() {
    let (Keyed { api, .. }, fake, gate) = (&Keyed::start().await, FakeModel::start().await, Gate::new());
    api.put("providers/narrow", at(&fake, json!({"max_calls": 1}))).await;
    api.put("agents/default", json!({"model": "narrow/m"})).await;
    api.put("agents/other", json!({})).await;
    fake.script(Reply::stream().wait(&gate).delta("late").finish());
    let first = api.send("a", "hi").await;
    fake.wait_for_requests(1).await;
    let second = api.send("b", "hi").await;
    let is_running = async || (api.get(&second).await["status"] == "running").then_some(());
    until("the second turn to begin", is_running).await;
    assert_answered(&api.ask("c", json!({"text": "hi", "agent": "other"})).await);
    assert_eq!(fake.requests().len(), 1);

    gate.open();
    assert_eq!(api.watch(&first).await.done().await["text"], "late");
    assert_answered(&api.watch(&second).await.done().await);
}

#[tokio::test]
async fn egress_rules_that_deny_or_hold_stop_a_projects_provider_and_not_the_operators() {
    let (Keyed { api, .. }, fake) = (&Keyed::start().await, FakeModel::start().await);
    api.put("providers/own", at(&fake, json!({}))).await;
    for action in ["deny", "hold"] {
        api.put("egress", json!({"rules": [{"action": action, "host": "127.0.0.1"}]})).await;
        assert_failed(&turn_with(api, "own/m").await, "egress_denied", &fake.url());
        assert_answered(&turn_with(api, "openai/m").await);
    }
    assert_eq!(fake.connections(), 0);

    let allowed = json!({"action": "allow", "host": "127.0.0.1", "path": "/v1/chat"});
    api.put("egress", json!({"rules": [allowed, {"action": "deny", "host": "*"}]})).await;
    assert_answered(&turn_with(api, "own/m").await);
}

#[tokio::test]
async fn the_operators_key_never_goes_to_an_address_that_a_project_chose() {
    let (Keyed { api, site, .. }, fake) = (&Keyed::start().await, FakeModel::start().await);
    let url = format!("{}/v1", fake.url());
    for (name, format) in
        [("own", "openai"), ("openai", "openai"), ("anthropic", "anthropic"), ("gemini", "gemini")]
    {
        api.put(&format!("providers/{name}"), json!({"api": format, "base_url": url})).await;
        // The fake would have answered to the operator's key.
        assert_failed(&turn_with(api, &format!("{name}/m")).await, "model_unauthorized", &fake.url());
    }
    // The operator's default model is `openai/fake`.
    api.put("agents/default", json!({})).await;
    assert_failed(&api.ask("c", json!({"text": "hi"})).await, "model_unauthorized", &fake.url());
    assert_eq!((fake.requests().len(), site.model.requests().len()), (5, 0));
    for request in fake.requests() {
        assert!(
            request.headers.values().all(|value| !value.to_str().unwrap().contains("fake-")),
            "{:?}",
            request.headers
        );
    }

    api.call(Method::DELETE, "providers/openai", json!(null)).await;
    assert_answered(&api.ask("c", json!({"text": "hi"})).await);
    assert_eq!((fake.requests().len(), site.model.requests().len()), (5, 1));
}

#[tokio::test]
async fn a_project_neither_sees_nor_uses_the_providers_of_another() {
    let Keyed { api, site, .. } = &Keyed::start().await;
    let (ours, theirs) = (FakeModel::start().await, FakeModel::start().await);
    let other = |path: &str| format!("/v1/projects/other/{path}");
    let ask_other = async || {
        api.call(Method::POST, &other("conversations/c/messages?wait=true"), json!({"text": "hi"})).await.1
    };
    api.put("/v1/projects/other", json!({"limits": {"private_addresses": true}})).await;
    api.put("providers/own", at(&ours, json!({}))).await;
    api.put("providers/openai", at(&ours, json!({}))).await;
    assert_answered(&turn_with(api, "own/m").await);

    assert!(api.each(&other("providers"), "name").await.is_empty());
    assert_refused(api, &other("agents/default"), json!({"model": "own/m"}), "model").await;
    assert_refused(api, &other("providers/own"), api.get("providers/own").await, "credentials").await;
    assert_answered(&ask_other().await);
    api.put(&other("providers/own"), at(&theirs, json!({}))).await;
    api.put(&other("agents/default"), json!({"model": "own/m"})).await;
    assert_answered(&ask_other().await);
    assert_eq!([&ours, &theirs, &site.model].map(|fake| fake.requests().len()), [1, 1, 1]);
}
