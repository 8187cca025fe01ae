use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::FakeModel;
use reqwest::Method;
use serde_json::json;

use super::desk::Desk;
use crate::support::{api::answer, brokers::Brokers, installation::Installation, program::Program};

#[tokio::test]
async fn a_secret_reaches_its_tool_is_audited_and_is_in_no_answer() {
    let desk = Desk::open(json!({"headers": {"authorization": "Bearer {{secret:bank}}"}})).await;
    let (api, origins) = (&desk.api, json!([desk.tool.url("")]));
    let mut seen = vec![api.put("secrets/bank", json!({"value": "sesame", "origins": origins})).await];
    api.reaches(&desk.refund("c", &[1]).await, "succeeded").await;
    assert_eq!(desk.tool.requests()[0].header("authorization"), Some("Bearer sesame"));
    assert_eq!(api.each("secrets", "origins").await, [origins]);
    assert_eq!(api.each("secrets/bank/audit", "tool").await, ["refund"]);
    for path in
        ["secrets", "secrets/bank", "secrets/bank/audit", "streams/secrets/bank", "streams/conversations/c"]
    {
        seen.push(api.get(path).await);
    }
    for body in [
        r#""sesame""#,
        r#"{"sesame": 1}"#,
        r#"{"sesame"}"#,
        r#"{"value": "sesame"#,
        r#"{"value": 471147114711}"#,
        r#"{"value": "x", "sesame": 1}"#,
        r#"{"value": "x", "origins": "sesame"}"#,
        r#"{"value": "x", "origins": ["sesame"]}"#,
        r#"{"value": ""}"#,
    ] {
        let (status, problem) = answer(api.request(Method::PUT, "secrets/bank").body(body)).await;
        assert_eq!(status, 400, "{body}");
        seen.push(problem);
    }
    let seen = json!(seen).to_string();
    assert!(!seen.contains("sesame") && !seen.contains("471147114711"), "{seen}");

    api.done(Method::DELETE, "secrets/bank", json!({})).await;
    assert_eq!(api.refused(Method::GET, "secrets/bank", json!({})).await, "secret_not_found");
    assert_eq!(api.each("secrets/bank/audit", "tool").await.len(), 1);
}

#[tokio::test]
async fn the_projects_domain_reseals_and_says_when_the_previous_key_can_be_dropped() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let with_keys = |name: &str, keys: &[u8]| {
        let mut command = site.command(name);
        command.env_remove("EVERTURN_SECRET_KEY");
        let names = ["EVERTURN_SECRET_KEY", "EVERTURN_SECRET_KEY_PREVIOUS"];
        command.envs(names.into_iter().zip(keys.iter().map(|byte| BASE64_STANDARD.encode([*byte; 32]))));
        command
    };
    let (_gateway, keyless) = Installation::serve(&mut with_keys("everturn-gateway", &[])).await;
    assert_eq!(
        keyless.refused(Method::PUT, "secrets/bank", json!({"value": "x"})).await,
        "secret_key_unusable"
    );
    let (_gateway, old) = Installation::serve(&mut with_keys("everturn-gateway", &[1])).await;
    let (_gateway, new) = Installation::serve(&mut with_keys("everturn-gateway", &[2])).await;
    old.put("secrets/bank", json!({"value": "sesame"})).await;
    let signing_keys = old.get("/jwks/default").await;
    assert_eq!(new.refused(Method::GET, "/jwks/default", json!({})).await, "secret_key_unusable");

    Program::spawn(&mut with_keys("everturn-projects", &[2, 3])).says("under neither key").await;
    let projects = Program::spawn(&mut with_keys("everturn-projects", &[2, 1]));
    projects.says("can be dropped resealed=2").await;
    assert_eq!(new.get("/jwks/default").await, signing_keys);
}
