use everturn_fakes::{FakeModel, FakeTool, Format, Reply};
use reqwest::Method;
use serde_json::{Value, json};

use super::{acme, ask, assert_not_allowed, set_limits};
use crate::{
    api::desk::Desk,
    support::{program::Program, until},
};

const REFUSAL: &str = "not a public one";

/// Returns each kind of declaration that holds an address, with its path and the field of that address.
fn declarations(url: &str) -> Vec<(&'static str, &'static str, Value)> {
    let authority = url.trim_start_matches("http://");
    let mail = |smtp: String, imap: String| {
        json!({"kind": "email", "address": "desk@shop.test", "password": "p", "authserv_id": "mx.shop.test",
            "allowed_senders": ["*"], "smtp_url": smtp, "imap_url": imap})
    };
    let secret = format!("whsec_{}", "A".repeat(32));
    let azure = json!({"kind": "azure", "tenant_id": "t", "client_id": "c", "client_secret": "s", "authority_url": url});
    vec![
        ("tools/pay", "url", json!({"kind": "http", "url": url})),
        ("conversations/m/tools/pay", "url", json!({"kind": "http", "url": url})),
        ("providers/own", "base_url", json!({"api": "openai", "base_url": url})),
        (
            "providers/cloud",
            "cloud.authority_url",
            json!({"api": "openai", "base_url": "https://shop.example/openai/v1", "cloud": azure}),
        ),
        ("webhooks/all", "url", json!({"url": url, "secret": secret, "stream": "app/*"})),
        ("connections/telegram", "api_url", json!({"kind": "telegram", "api_url": url, "bot_token": "1:a"})),
        (
            "connections/slack",
            "api_url",
            json!({"kind": "slack", "api_url": url, "bot_token": "xoxb-1", "app_token": "xapp-1"}),
        ),
        (
            "connections/github",
            "api_url",
            json!({"kind": "github", "api_url": url, "token": "t", "webhook_secret": secret}),
        ),
        ("connections/out", "smtp_url", mail(format!("smtp://{authority}"), format!("imap://{authority}"))),
        (
            "connections/in",
            "imap_url",
            mail("smtp://mail.shop.example".to_owned(), format!("imap://{authority}")),
        ),
    ]
}

#[tokio::test]
async fn no_kind_of_declaration_reaches_a_private_address_without_the_operators_word() {
    let Desk { api, tool: server, site, .. } = &Desk::start().await;
    let by_name = server.url("").replace("127.0.0.1", "localhost");
    set_limits(api, json!({})).await;
    for url in [server.url(""), by_name.clone()] {
        let mcp = ("tools/docs", "url", json!({"kind": "mcp", "url": url}));
        for (path, field, body) in declarations(&url).into_iter().chain([mcp]) {
            assert_not_allowed(api, Method::PUT, path, body, field, "limits.private_addresses").await;
        }
    }
    assert!(api.each(&acme("conversations"), "id").await.is_empty());

    // These are declared by name, so after the withdrawal only the resolved address can give them away.
    set_limits(api, json!({"private_addresses": true})).await;
    for (path, _, body) in declarations(&by_name) {
        api.put(&acme(path), body).await;
    }
    set_limits(api, json!({})).await;
    let start = |domain: &str| Program::spawn(&mut site.keyed(&format!("everturn-{domain}")));
    let (kept, _others) = (["telegram", "slack", "email"].map(start), ["devices", "github"].map(start));
    for worker in &kept {
        worker.says(REFUSAL).await;
    }
    for domain in ["devices", "github"] {
        api.owned_by(domain, 1).await;
    }
    api.done(Method::POST, &acme("streams/app/s"), json!({"events": [{"type": "t", "payload": 1}]})).await;
    api.put(&acme("repositories/shop"), json!({"connection": "github", "remote": "acme/shop"})).await;
    for path in ["webhooks/all", "repositories/shop"] {
        until(path, async || api.get(&acme(path)).await.to_string().contains(REFUSAL).then_some(())).await;
    }
    assert_eq!(server.requests().len(), 0);
}

#[tokio::test]
async fn withdrawing_the_permission_holds_for_pooled_connections_too() {
    let Desk { api, tool, site, .. } = &Desk::start().await;
    let (model, mcp) = (FakeModel::start().await, FakeTool::start().await);
    let by_name = |url: String| url.replace("127.0.0.1", "localhost");
    set_limits(api, json!({"private_addresses": true})).await;
    let base_url = by_name(format!("{}/v1", model.url()));
    api.put(
        &acme("providers/own"),
        json!({"api": "openai", "base_url": base_url, "api_key": Format::OpenAi.key()}),
    )
    .await;
    api.put(&acme("tools/pay"), json!({"kind": "http", "url": by_name(tool.url("/"))})).await;
    api.put(&acme("tools/named"), json!({"kind": "mcp", "url": by_name(mcp.url("/"))})).await;
    api.put(&acme("tools/numbered"), json!({"kind": "mcp", "url": mcp.url("/")})).await;
    api.put(&acme("agents/default"), json!({"model": "own/m", "tools": ["pay"]})).await;
    model.script(Reply::call("pay", json!({})));
    assert_eq!(ask(api, "allowed").await["status"], "succeeded");
    let counts = || [model.requests().len(), tool.requests().len(), mcp.requests().len()];
    let before = counts();
    assert!(before.iter().all(|count| *count > 0), "{before:?}");

    set_limits(api, json!({})).await;
    assert_eq!(ask(api, "withdrawn").await["error"]["code"], "address_forbidden");
    api.put(&acme("agents/default"), json!({"tools": ["pay"]})).await;
    site.model.script(Reply::call("pay", json!({})));
    ask(api, "tool").await;
    assert_eq!(api.each(&acme("conversations/tool/calls"), "error").await[0]["code"], "address_forbidden");
    for server in ["named", "numbered"] {
        let report = api.get(&acme(&format!("tools/{server}/server"))).await;
        assert!(report["error"]["message"].as_str().unwrap().contains(REFUSAL), "{report}");
    }
    assert_eq!(counts(), before);
}
