//! Tests usage and budgets through the API, with only the gateway and the domains `agent` and `projects`.

use everturn_fakes::{Format, Reply};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Site, Steps, succeeded};
use crate::support::{api::Api, until};

/// Waits until the ledger has these groups, each given as the values of `fields`.
async fn shows(api: &Api, path: &str, fields: &[&str], expected: Value) {
    let has_them = async || {
        let page = api.get(path).await;
        let row = |group: &Value| Value::from_iter(fields.iter().map(|field| group[field].clone()));
        (Value::from_iter(page["items"].as_array().unwrap().iter().map(row)) == expected).then_some(())
    };
    until(&format!("{path} to show {expected}"), has_them).await;
}

#[tokio::test]
async fn usage_outlives_conversations_bounds_spending_and_goes_with_its_user_and_its_project() {
    let site = Site::new().await;
    let running = site.start(&["agent", "projects"]).await;
    let (api, model) = (&running.api, &site.installation.model);
    model.respond_with(|_| Reply::stream().delta("ok").usage(1000, 100).finish());
    let base_url = format!("{}/v1", model.url());
    let provider = json!({"api": "openai", "base_url": base_url, "api_key": Format::OpenAi.key(),
        "prices": {"fake": {"input": 1000, "output": 5000}}});
    api.put("providers/own", provider).await;
    api.put("agents/default", json!({"model": "own/fake"})).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[tenants.acme]\nmonthly_budget_usd = 2\n").unwrap();
    succeeded(api.client(&site, &["apply", file.path().to_str().unwrap()]).output().await.unwrap());

    let from = |user: &str| json!({"text": "hi", "principal": {"tenant": "acme", "user": user}});
    api.ask("a", from("annabel")).await;
    api.ask("b", from("bob")).await;
    api.call(Method::DELETE, "conversations/b", json!({})).await;
    let unstored =
        json!({"model": "default", "store": false, "messages": [{"role": "user", "content": "hi"}]});
    api.done(Method::POST, "openai/chat/completions", unstored).await;
    let fields = ["tenant", "input_tokens", "cached_input_tokens", "output_tokens", "cost_usd"];
    let by_tenant = json!([[null, 1000, 0, 100, 1.5], ["acme", 2000, 0, 200, 3.0]]);
    shows(api, "usage?group_by=tenant", &fields, by_tenant.clone()).await;
    let table = api.client(&site, &["usage", "--group-by", "user,model", "--tenant", "acme"]).output().await;
    let table = succeeded(table.unwrap());
    let lines = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert_eq!(lines[1..], ["annabel own/fake 1000 0 100 0 1.500000", "bob own/fake 1000 0 100 0 1.500000"]);

    let (status, problem) = api.call(Method::POST, "conversations/a/messages", json!({"text": "more"})).await;
    assert_eq!(
        (status, &problem["code"], &problem["raised_by"]),
        (402, &json!("budget_exceeded"), &json!("admin"))
    );
    assert!(!api.history("a").await.iter().any(|event| event["payload"]["text"] == "more"));
    api.put("tenants/acme", json!({"monthly_budget_usd": 4})).await;
    api.done(Method::POST, "conversations/a/messages", json!({"text": "more", "policy": "context"})).await;

    let issued = api.done(Method::POST, "tokens", json!({"scope": "operate", "tenant": "acme"})).await;
    let acme = Api { token: issued["token"].as_str().unwrap().to_owned(), ..api.clone() };
    assert_eq!(acme.each("usage", "input_tokens").await, [2000]);
    assert_eq!(acme.call(Method::GET, "usage?tenant=rival", json!({})).await.0, 403);
    for (query, field) in [
        ("group_by=colour", "group_by"),
        ("from=yesterday", "from"),
        ("from=2027-02-01&to=2027-01-31", "from"),
        ("from=0001-01-01", "from"),
        ("to=2027-02-30", "to"),
        ("cursor=00", "cursor"),
        ("user=", "user"),
    ] {
        let (status, problem) = api.call(Method::GET, &format!("usage?{query}"), json!({})).await;
        assert_eq!((status, &problem["field"]), (400, &json!(field)), "{query}");
    }

    api.done(Method::POST, "erasures", json!({"principal": {"tenant": "acme", "user": "annabel"}})).await;
    shows(api, "usage?group_by=user&tenant=acme", &["user", "cost_usd"], json!([[null, 1.5], ["bob", 1.5]]))
        .await;
    shows(api, "usage?group_by=tenant", &fields, by_tenant).await;
    assert!(site.search("annabel").await.iter().all(|subject| !subject.contains(".tallies.")));

    let external =
        json!({"text": "hi", "policy": "external", "principal": {"tenant": "acme", "user": "dan"}});
    let turn = api.done(Method::POST, "conversations/own/messages", external).await;
    let end = format!("conversations/own/turns/{}/end", turn["id"].as_str().unwrap());
    let usage = json!({"input_tokens": 7, "output_tokens": 1, "cost_usd": 0.25});
    assert_eq!(api.call(Method::POST, &end, json!({"text": "ok", "usage": usage})).await.0, 400);
    let claimed = json!({"text": "ok", "usage": usage, "model": "my/loop"});
    assert_eq!(acme.call(Method::POST, &end, claimed.clone()).await.1["field"], "usage.cost_usd");
    for _ in 0..2 {
        let ended = api.done(Method::POST, &end, claimed.clone()).await;
        assert_eq!(ended["usage"], usage);
    }
    shows(api, "usage?group_by=model&user=dan", &["model", "cost_usd"], json!([["my/loop", 0.25]])).await;

    let limits = json!({"limits": {"monthly_budget_usd": 1, "models": ["*"]}});
    api.put("/v1/projects/shop", limits).await;
    let unpriced = json!({"model": "anthropic/claude-haiku-4-5", "fallback_models": ["openai/fake"]});
    let (status, problem) = api.call(Method::PUT, "/v1/projects/shop/agents/default", unpriced).await;
    assert_eq!((status, &problem["field"]), (400, &json!("fallback_models[0]")), "{problem}");
    api.put("/v1/projects/shop/agents/default", json!({"model": "anthropic/claude-haiku-4-5"})).await;
    api.done(Method::POST, "/v1/projects/shop/conversations/c/messages?wait=true", from("carol")).await;
    shows(api, "/v1/projects/shop/usage", &["operator_cost_usd"], json!([[0.0015]])).await;
    api.call(Method::DELETE, "/v1/projects/shop", json!({})).await;
    until("the project's ledger to go", async || site.search("carol").await.is_empty().then_some(())).await;
}
