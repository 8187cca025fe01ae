use reqwest::{Method, Url, header::LOCATION, redirect::Policy};
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::support::{
    api::Api,
    brokers::{Brokers, Port},
    identity::{CLIENT, IdentityProvider},
    installation::Installation,
    until,
};

const BACK: &str = "http://127.0.0.1/console/";
const USERS: [(&str, &[&str]); 3] =
    [("lead", &["support", "leads"]), ("operator", &["platform"]), ("guest", &[])];

async fn post_form(url: &str, fields: &[(&str, &str)]) -> reqwest::Response {
    let http = everturn_http::client_builder().no_proxy().redirect(Policy::none()).build().unwrap();
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    http.post(url)
        .header("content-type", "application/x-www-form-urlencoded")
        .body(body)
        .send()
        .await
        .unwrap()
}

/// Signs on at the provider's form, and returns the code that it sends the browser back with.
async fn code_from(url: &str, subject: &str) -> String {
    let answer = post_form(url, &[("sub", subject)]).await;
    let back = Url::parse(answer.headers()[LOCATION].to_str().unwrap()).unwrap();
    back.query_pairs().find(|(name, _)| name == "code").unwrap().1.into_owned()
}

/// Gets an ID token without Everturn's help, as a script would.
async fn id_token(provider: &IdentityProvider, client: &str, subject: &str) -> Value {
    let query =
        format!("client_id={client}&response_type=code&scope=openid+email&nonce=n&redirect_uri={BACK}");
    let code = code_from(&format!("{}/oauth2/authorize?{query}", provider.url), subject).await;
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", &code),
        ("redirect_uri", BACK),
        ("client_id", client),
        ("client_secret", "client-secret"),
    ];
    let tokens: Value =
        post_form(&format!("{}/oauth2/token", provider.url), &fields).await.json().await.unwrap();
    json!({"token": tokens["id_token"]})
}

/// Does what the console does up to its last request, and returns that request's body.
async fn visit(api: &Api, subject: &str) -> Value {
    let departure = api.done(Method::POST, "/console/sign-on", json!({"redirect_uri": BACK})).await;
    assert!(text(&departure["url"]).contains("code_challenge_method=S256"));
    let code = code_from(text(&departure["url"]), subject).await;
    json!({"code": code, "verifier": departure["verifier"], "redirect_uri": BACK})
}

#[tokio::test]
async fn a_person_has_the_scopes_that_the_providers_claims_give_and_no_other() {
    // The provider is started again later, and nothing may take its port meanwhile.
    let reserved = Port::reserve();
    let port = reserved.number.to_string();
    let (mut provider, brokers) = tokio::join!(IdentityProvider::start(&port, &USERS), Brokers::single());
    let site = Installation { brokers, model: everturn_fakes::FakeModel::start().await };
    let mut roles = json!([
        {"claim": "groups", "value": "platform", "scope": "root"},
        {"claim": "groups", "value": "support", "project": "default", "scope": "operate"},
        {"claim": "groups", "value": "leads", "project": "shop", "scope": "admin"},
    ]);
    let (_first, api) = Installation::serve(site.keyed("everturn-gateway").envs(provider.env(&roles))).await;
    roles.as_array_mut().unwrap().pop();
    let (_second, stricter) =
        Installation::serve(site.keyed("everturn-gateway").envs(provider.env(&roles))).await;

    let operator = holding(&api, &id_token(&provider, CLIENT, "operator").await);
    operator.put("/v1/projects/shop", json!({})).await;
    operator.put("/v1/projects/bank", json!({})).await;

    let returned = visit(&stricter, "lead").await;
    let session = api.done(Method::POST, "/console/sign-on/code", returned.clone()).await;
    assert_eq!(api.refused(Method::POST, "/console/sign-on/code", returned).await, "unauthorized");
    let mut stolen = visit(&api, "operator").await;
    stolen["verifier"] = json!("v".repeat(43));
    assert_eq!(api.refused(Method::POST, "/console/sign-on/code", stolen).await, "unauthorized");
    assert_eq!(
        api.refused(Method::POST, "/console/sign-on/code", visit(&api, "guest").await).await,
        "forbidden"
    );

    let tokens = [session, id_token(&provider, CLIENT, "lead").await];
    for (number, token) in tokens.iter().enumerate() {
        let lead = holding(&api, token);
        lead.put(&format!("/v1/projects/shop/agents/a{number}"), json!({})).await;
        lead.get("conversations").await;
        for path in ["agents/a", "/v1/projects/bank/agents/a", "/v1/projects/shop"] {
            assert_eq!(lead.refused(Method::PUT, path, json!({})).await, "forbidden", "{path}");
        }
        let shown = lead.get("/console/session?project=shop").await;
        assert_eq!((&shown["scope"], &shown["projects"]), (&json!("admin"), &json!(["default", "shop"])));
        let demoted = holding(&stricter, token);
        assert_eq!(demoted.refused(Method::GET, "/v1/projects/shop/agents", json!({})).await, "forbidden");
    }
    let person = json!({"kind": "person", "id": "lead", "name": "lead@shop.example"});
    assert_eq!(api.each("/v1/projects/shop/audit?action=put_agent", "by").await, [person.clone(), person]);

    let (root_claims, own) = (id_token(&provider, CLIENT, "operator").await, text(&tokens[1]["token"]));
    let (signed, _) = text(&root_claims["token"]).rsplit_once('.').unwrap();
    let forgeries = [
        id_token(&provider, "another-client", "operator").await,
        json!({"token": format!("{signed}.{}", own.rsplit_once('.').unwrap().1)}),
        // This header is `{"alg":"none"}`.
        json!({"token": format!("eyJhbGciOiJub25lIn0.{}.", signed.split_once('.').unwrap().1)}),
        json!({"token": format!("{}A", text(&tokens[0]["token"]))}),
    ];
    for forgery in &forgeries {
        let refusal = holding(&api, forgery).refused(Method::GET, "conversations", json!({})).await;
        assert_eq!(refusal, "unauthorized", "{forgery}");
    }

    provider.program.kill().await;
    operator.get("/v1/projects").await;
    let provider = IdentityProvider::start(&port, &USERS).await;
    let with_new_key = holding(&api, &id_token(&provider, CLIENT, "operator").await);
    until("the provider's new key", async || {
        (with_new_key.call(Method::GET, "/v1/projects", json!({})).await.0 == 200).then_some(())
    })
    .await;
    assert_eq!(operator.refused(Method::GET, "/v1/projects", json!({})).await, "unauthorized");
}

#[tokio::test]
async fn a_session_from_before_a_restore_is_held_and_a_new_one_is_not() {
    let (reserved, folder) = (Port::reserve(), tempfile::tempdir().unwrap());
    let provider = IdentityProvider::start(&reserved.number.to_string(), &USERS).await;
    let roles = json!([{"claim": "groups", "value": "platform", "scope": "root"}]);
    let site = async || Installation {
        brokers: Brokers::single().await,
        model: everturn_fakes::FakeModel::start().await,
    };
    let sign_on =
        async |api: &Api| api.done(Method::POST, "/console/sign-on/code", visit(api, "operator").await).await;
    let (old, new) = (site().await, site().await);
    let (_gateway, api) = Installation::serve(old.keyed("everturn-gateway").envs(provider.env(&roles))).await;
    let session = sign_on(&api).await;
    for (site, verb) in [(&old, "backup"), (&new, "restore")] {
        let output =
            site.command("everturn").arg(verb).arg(folder.path().join("backup")).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    let (_gateway, api) = Installation::serve(new.keyed("everturn-gateway").envs(provider.env(&roles))).await;
    let earlier = holding(&api, &session);
    assert_eq!(earlier.refused(Method::POST, "/v1/tokens/resume", json!({})).await, "tokens_held");
    holding(&api, &sign_on(&api).await).done(Method::POST, "/v1/tokens/resume", json!({})).await;
    earlier.get("conversations").await;
}
