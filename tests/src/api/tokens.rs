//! Tests revocation, the root token, and wrong tokens.

use everturn_fakes::FakeModel;
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::{
    observability::scrape::{scrape, value},
    support::{
        api::{Api, answer},
        brokers::Brokers,
        installation::Installation,
        until,
    },
};

async fn site() -> Installation {
    Installation { brokers: Brokers::single().await, model: FakeModel::start().await }
}

async fn issue(api: &Api, issuer: &Value, wanted: Value) -> Value {
    holding(api, issuer).done(Method::POST, "tokens", wanted).await
}

async fn revoke(api: &Api, token: &Value) {
    api.done(Method::DELETE, &format!("tokens/{}", text(&token["id"])), json!({})).await;
}

async fn is_valid(api: &Api, token: &Value) -> bool {
    let (status, _) = answer(holding(api, token).request(Method::GET, "conversations/c/turns")).await;
    assert!([200, 401].contains(&status), "{status}");
    status == 200
}

#[tokio::test]
async fn revoking_a_token_ends_all_that_it_led_to_on_every_gateway_and_nothing_else() {
    let site = site().await;
    let ((_one, api), (_two, other)) = (site.gateway().await, site.gateway().await);
    let root = json!({"token": api.token});
    let admin = issue(&api, &root, json!({"scope": "admin", "name": "ci"})).await;
    let backend = issue(&api, &admin, json!({"scope": "operate"})).await;
    let chat = issue(&api, &backend, json!({"scope": "chat", "conversation": "c"})).await;
    let sibling = issue(&api, &root, json!({"scope": "operate"})).await;
    assert_eq!(admin["issued_by"]["kind"], "root");
    let shown = api.get(&format!("tokens/{}", text(&backend["id"]))).await;
    assert_eq!(shown["issued_by"], json!({"kind": "token", "id": admin["id"], "name": "ci"}));
    let page = holding(&other, &chat);
    let mut events = page.events(&format!("{}/stream", page.send("c", "hi").await), "").await;

    revoke(&api, &admin).await;
    for token in [&chat, &backend, &admin] {
        assert!(!is_valid(&other, token).await && !is_valid(&api, token).await);
    }
    assert_eq!(events.next().await.unwrap().1["code"], "unauthorized");
    assert!(is_valid(&other, &sibling).await);
    assert_eq!(api.each("tokens", "id").await, [sibling["id"].clone()]);

    let mut last = root;
    for _ in 0..17 {
        last = issue(&api, &last, json!({"scope": "admin"})).await;
    }
    assert_eq!(
        holding(&api, &last).refused(Method::POST, "tokens", json!({"scope": "run"})).await,
        "forbidden"
    );
}

#[tokio::test]
async fn a_token_outlives_an_expired_issuer_and_revoking_that_one_or_an_earlier_one_still_ends_it() {
    let site = site().await;
    let (_projects, (_gateway, api)) = (site.service("projects"), site.gateway().await);
    let first = api.done(Method::POST, "tokens", json!({"scope": "admin"})).await;
    // On a slow machine an issuer may expire before it has issued anything, so this tries again.
    let chain = async || {
        until("a brief token to issue one", async || {
            let brief = issue(&api, &first, json!({"scope": "admin", "expires_in_seconds": 2})).await;
            let (status, last) =
                holding(&api, &brief).call(Method::POST, "tokens", json!({"scope": "run"})).await;
            (status == 201).then_some((brief, last))
        })
        .await
    };
    let chains = [chain().await, chain().await];
    for (brief, last) in &chains {
        api.awaited(&format!("streams/tokens/{}", text(&brief["id"])), 0).await;
        assert!(!is_valid(&api, brief).await && is_valid(&api, last).await);
    }
    let [(brief, last), (_, other)] = &chains;
    revoke(&holding(&api, &issue(&api, &first, json!({"scope": "operate"})).await), brief).await;
    assert!(is_valid(&api, last).await, "the scope `operate` may revoke only chat tokens");
    revoke(&api, brief).await;
    assert!(!is_valid(&api, last).await && is_valid(&api, other).await);
    assert_eq!(
        api.each("audit?action=revoke_token", "target").await,
        [format!("tokens/{}", text(&brief["id"]))]
    );
    revoke(&api, &first).await;
    assert!(!is_valid(&api, other).await);
}

#[tokio::test]
async fn the_previous_root_token_works_wrong_ones_are_counted_and_no_token_passes_for_root() {
    let site = site().await;
    let mut command = site.command("everturn-gateway");
    command.envs([("EVERTURN_TOKEN_PREVIOUS", "the-old-token"), ("EVERTURN_OPS_LISTEN", "127.0.0.1:0")]);
    let (gateway, api) = Installation::serve(&mut command).await;
    holding(&api, &json!({"token": "the-old-token"})).get("/v1/projects").await;
    for number in 0..300 {
        let guess = ["sesame", "everturn.default.0.sesame"][number % 2];
        assert!(!is_valid(&api, &json!({"token": guess})).await);
    }
    let page = scrape(&gateway).await;
    assert_eq!(
        (value(&page, "tokens_refused_total"), value(&page, "previous_token_requests_total")),
        (300.0, 1.0)
    );
    gateway.says("refused requests whose token").await;
    let log = gateway.output();
    assert!(log.matches("refused requests whose token").count() < 30 && !log.contains("sesame"), "{log}");

    let mut deciders = vec![(api.clone(), "admin")];
    for (name, recorded) in [("admin", "token/admin"), ("sso/ann", "token/sso/ann"), ("backend", "backend")] {
        let token = api.done(Method::POST, "tokens", json!({"scope": "operate", "name": name})).await;
        deciders.push((holding(&api, &token), recorded));
    }
    for (number, (decider, recorded)) in deciders.into_iter().enumerate() {
        api.put(&format!("conversations/{number}"), json!({})).await;
        decider.done(Method::POST, &format!("conversations/{number}/pause"), json!({})).await;
        assert_eq!(
            api.each(&format!("streams/conversations/{number}"), "payload").await[1]["by"]["token"],
            recorded
        );
    }
}
