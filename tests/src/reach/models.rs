use everturn_fakes::{Format, Reply};
use reqwest::Method;
use serde_json::json;

use super::{acme, ask, assert_not_allowed, set_limits};
use crate::support::{installation::Stack, until};

#[tokio::test]
async fn a_tenant_has_only_the_default_model_until_the_operator_allows_more() {
    let Stack { api, site, .. } = &Stack::start().await;
    let (agent, dear) = (acme("agents/default"), json!({"model": "openai/dear"}));
    set_limits(api, json!({})).await;
    let probe = acme("agents/probe");
    until("the agent to name its default model", async || {
        api.done(Method::DELETE, &probe, json!({})).await;
        (api.call(Method::PUT, &probe, dear.clone()).await.0 == 403).then_some(())
    })
    .await;
    api.put(&agent, json!({"model": "openai/fake", "fallback_models": ["demo"]})).await;
    let turn = ask(api, "c").await;
    assert_eq!(turn["status"], "succeeded");
    for (method, path, body, field) in [
        (Method::PUT, "agents/default", dear.clone(), "model"),
        (
            Method::PUT,
            "agents/default",
            json!({"fallback_models": ["openai/fake", "gemini/dear"]}),
            "fallback_models[1]",
        ),
        (Method::POST, "conversations/c/fork", json!({"turn": turn["id"], "model": "openai/dear"}), "model"),
    ] {
        assert_not_allowed(api, method, path, body, field, "limits.models").await;
    }
    api.put("agents/default", dear.clone()).await;

    set_limits(api, json!({"models": ["openai/d*"]})).await;
    api.put(&agent, dear).await;
    assert_eq!(ask(api, "c").await["status"], "succeeded");
    set_limits(api, json!({})).await;
    assert_eq!(ask(api, "c").await["error"]["code"], "model_not_allowed");
    assert_eq!(site.model.requests().len(), 2);
}

#[tokio::test]
async fn a_tenant_sees_neither_the_address_nor_the_key_of_the_operators_provider() {
    let Stack { api, site, .. } = &Stack::start().await;
    set_limits(api, json!({})).await;
    let (url, key) = (site.model.url(), Format::OpenAi.key());
    let authority = url.trim_start_matches("http://");
    let refusal =
        |status, words: &str| Reply::raw(status, [json!({"error": {"message": words}}).to_string()]);
    site.model.script(Reply::status(503));
    site.model.script(refusal(401, "the key fake-op*** of org-17 is wrong"));
    assert_eq!(ask(api, "c").await["error"]["code"], "model_unauthorized");
    site.model.script(refusal(400, &format!("{authority} dislikes this prompt, {key}")));
    let rejected = ask(api, "c").await;
    assert!(rejected["error"]["message"].as_str().unwrap().contains("dislikes this prompt"), "{rejected}");

    let events = api.get(&acme("streams/conversations/c?limit=100")).await.to_string();
    assert!(events.contains("model_unavailable"));
    for hidden in ["127.0.0.1", key, "fake-op", "org-17"] {
        assert!(!events.contains(hidden), "{hidden} is in {events}");
    }
    site.model.script(Reply::status(401));
    assert!(api.ask("c", json!({"text": "hi"})).await.to_string().contains(&url));
}
