//! Tests `store: false` when the client or the gateway goes away before the answer is complete.

use everturn_fakes::{Gate, Reply};
use reqwest::Method;
use serde_json::json;

use crate::support::{api::Api, installation::Stack};

async fn begin(api: &Api) -> reqwest::Response {
    let body = json!({"model": "default", "input": "a secret", "store": false, "stream": true});
    api.request(Method::POST, "openai/responses")
        .json(&body)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
}

#[tokio::test]
async fn the_gateway_removes_the_conversation_of_a_client_that_has_hung_up() {
    let (Stack { api, site, .. }, gate) = (&Stack::start().await, Gate::new());
    site.model.script(Reply::stream().delta("so").wait(&gate).delta(" be it").finish());
    drop(begin(api).await);
    site.model.wait_for_requests(1).await;
    api.awaited("conversations", 1).await;
    gate.open();
    api.awaited("conversations", 0).await;
}

#[tokio::test]
async fn the_projects_domain_removes_the_conversation_of_a_gateway_that_has_died() {
    let (Stack { api, site, .. }, gate) = (&Stack::start().await, Gate::new());
    let (mut doomed, doomed_api) = site.gateway().await;
    site.model.script(Reply::stream().wait(&gate).delta("so be it").finish());
    let _listening = begin(&doomed_api).await;
    site.model.wait_for_requests(1).await;
    doomed.kill().await;
    gate.open();
    api.ask("kept", json!({"text": "hi"})).await;
    api.awaited("conversations", 2).await;

    let _projects = site.service("projects");
    assert_eq!(api.awaited("conversations", 1).await[0]["id"], "kept");
}
