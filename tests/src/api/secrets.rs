use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::FakeModel;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use super::desk::Desk;
use crate::support::{
    api::{TOKEN, answer},
    brokers::Brokers,
    installation::Installation,
    program::Program,
    until,
};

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

struct Keys(Installation);

impl Keys {
    async fn start() -> Self {
        Self(Installation { brokers: Brokers::single().await, model: FakeModel::start().await })
    }

    /// Returns a command with this current key, and perhaps a previous one.
    fn command(&self, name: &str, keys: &[u8]) -> Command {
        let mut command = self.0.command(name);
        let names = ["EVERTURN_SECRET_KEY", "EVERTURN_SECRET_KEY_PREVIOUS"];
        command.envs(names.into_iter().zip(keys.iter().map(|byte| BASE64_STANDARD.encode([*byte; 32]))));
        command.env("EVERTURN_TOKEN", TOKEN).env("EVERTURN_LISTEN", "127.0.0.1:0");
        command
    }

    /// Returns whether `everturn` succeeded, and all that it printed.
    async fn everturn(&self, arguments: &[&str], keys: &[u8]) -> (bool, String) {
        let output = self.command("everturn", keys).args(arguments).output().await.unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    async fn doctor(&self) -> Value {
        let (_, printed) = self.everturn(&["doctor", "--json"], &[]).await;
        let mut findings = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        findings.find(|finding| finding["check"] == "keys").unwrap()
    }
}

async fn stop(mut program: Program) {
    program.signal(Signal::TERM);
    assert!(program.ended().await.success());
}

#[tokio::test]
async fn the_old_key_seals_until_the_last_old_gateway_has_stopped_and_only_then_may_go() {
    let site = Keys::start().await;
    let (old_gateway, old) = Installation::serve(&mut site.command("everturn-gateway", &[1])).await;
    let projects = Program::spawn(&mut site.command("everturn-projects", &[2, 1]));
    let (_gateway, new) = Installation::serve(&mut site.command("everturn-gateway", &[2, 1])).await;
    new.owned_by("projects", 1).await;
    let signing_keys = new.get("/jwks/default").await;
    assert_eq!(old.get("/jwks/default").await, signing_keys);
    old.put("secrets/bank", json!({"value": "sesame"})).await;
    let (_, advice) = site.everturn(&["keys"], &[]).await;
    assert!(advice.contains("Keep both keys") && advice.contains("gateway"), "{advice}");
    assert_eq!(site.doctor().await["status"], "warning");

    stop(old_gateway).await;
    projects.says("a key is retired").await;
    until("the previous key to be spare", async || {
        site.everturn(&["keys"], &[]).await.1.contains("can be removed").then_some(())
    })
    .await;
    let (_gateway, last) = Installation::serve(&mut site.command("everturn-gateway", &[2])).await;
    assert_eq!(last.get("/jwks/default").await, signing_keys);
    assert_eq!(last.get("/v1/keys").await["keys"][0]["values"], 2);
    assert_eq!(site.doctor().await["status"], "ok");
}

#[tokio::test]
async fn every_service_refuses_another_key_until_the_lost_one_is_given_up() {
    let site = Keys::start().await;
    let (gateway, api) = Installation::serve(&mut site.command("everturn-gateway", &[1])).await;
    api.put("secrets/bank", json!({"value": "sesame"})).await;
    let signing_keys = api.get("/jwks/default").await;
    let (keyless_gateway, keyless) = Installation::serve(&mut site.command("everturn-gateway", &[])).await;
    assert_eq!(keyless.refused(Method::PUT, "secrets/a", json!({"value": "x"})).await, "secret_key_unusable");
    assert_eq!(site.doctor().await["status"], "failed");
    stop(keyless_gateway).await;
    stop(gateway).await;

    for service in
        ["gateway", "agent", "tools", "projects", "devices", "email", "github", "slack", "telegram"]
    {
        let (has_run, printed) = site.everturn(&["serve", service], &[2]).await;
        assert!(!has_run && printed.contains("everturn keys abandon"), "{service}: {printed}");
    }
    let finding = site.doctor().await;
    assert!(
        finding["status"] == "failed" && finding["detail"].as_str().unwrap().contains("slack"),
        "{finding}"
    );

    // A service whose last word did not reach the broker counts as running for a while.
    let (is_done, listed) = until("the old key to count as lost", async || {
        Some(site.everturn(&["keys", "abandon"], &[2]).await)
            .filter(|(_, printed)| !printed.contains("is not lost"))
    })
    .await;
    assert!(!is_done && listed.contains("secret bank") && listed.contains("--yes"), "{listed}");
    assert!(site.everturn(&["keys", "abandon", "--yes"], &[2]).await.0);
    let (_gateway, api) = Installation::serve(&mut site.command("everturn-gateway", &[2])).await;
    assert_ne!(api.get("/jwks/default").await, signing_keys);
    assert!(api.each("secrets", "name").await.is_empty());
    assert_eq!(site.doctor().await["status"], "ok");
}
