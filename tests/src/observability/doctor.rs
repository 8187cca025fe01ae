use std::collections::BTreeMap;

use everturn_fakes::{FakeModel, FakeTool, ToolReply};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    api::TOKEN,
    brokers::{Brokers, Port},
    installation::{Installation, Stack},
    program::command,
    until,
};

#[derive(Debug)]
struct Findings(BTreeMap<String, Value>);

impl Findings {
    /// Runs `everturn doctor`. Each finding that is not `ok` must say what to do, and the exit code must tell whether
    /// any failed.
    async fn of(everturn: &mut Command) -> Self {
        let output = everturn.args(["doctor", "--json"]).output().await.unwrap();
        let lines = String::from_utf8(output.stdout).unwrap();
        let findings: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(findings.iter().all(|it| (it["status"] == "ok") != it["action"].is_string()), "{lines}");
        let has_failed = findings.iter().any(|it| it["status"] == "failed");
        assert_eq!(output.status.code(), Some(i32::from(has_failed)), "{lines}");
        Self(findings.into_iter().map(|it| (it["check"].as_str().unwrap().to_owned(), it)).collect())
    }

    fn say(&self, check: &str, status: &str, detail: &str) -> bool {
        self.0
            .get(check)
            .is_some_and(|it| it["status"] == status && it["detail"].as_str().unwrap().contains(detail))
    }

    #[track_caller]
    fn assert(&self, check: &str, status: &str, detail: &str) {
        assert!(self.say(check, status, detail), "{check} is not {status} with {detail:?}: {self:#?}");
    }
}

/// Runs `everturn doctor` until it reports this finding. On a loaded machine a replica or a heartbeat can be late, so
/// the first run may find more than is wrong.
async fn comes_to_say(everturn: impl Fn() -> Command, check: &str, status: &str, detail: &str) -> Findings {
    until(detail, async || {
        Some(Findings::of(&mut everturn()).await).filter(|it| it.say(check, status, detail))
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_finds_the_domains_that_have_work_and_no_worker() {
    let mut stack = Stack::start().await;
    let (api, site) = (&stack.api, &stack.site);
    let through_gateway = || {
        let mut everturn = command("everturn");
        everturn.env("EVERTURN_URL", &api.url).env("EVERTURN_TOKEN", TOKEN);
        everturn
    };
    let well = comes_to_say(through_gateway, "domain agent", "ok", "active workers: 1").await;
    well.assert("broker", "ok", "nats-server 2.");
    well.assert("replicas", "warning", "the only copy");
    well.assert("storage", "ok", "0%");
    well.assert("backup", "warning", "never");
    well.assert("domain tools", "ok", "nothing needs it");
    assert!(!well.0.contains_key("domain holder"), "a note on a sealing key is no domain: {well:#?}");
    well.assert("sync", "unknown", "monitoring port");
    well.assert("model", "unknown", "EVERTURN_MODEL");

    stack.agent.kill().await;
    Findings::of(&mut through_gateway()).await.assert("domain agent", "warning", "no worker");

    api.send("c", "hi").await;
    api.put("tools/read", json!({"kind": "fetch", "description": "Reads a page"})).await;
    let direct =
        Findings::of(site.command("everturn").env("EVERTURN_NATS_MONITOR_URL", site.brokers.monitor_url(0)))
            .await;
    direct.assert("domain agent", "failed", "work and no worker");
    direct.assert("domain tools", "failed", "never run");
    direct.assert("sync", "ok", "syncs every write");
    // In the agent's container, the gateway's address is set and its token is not.
    let mut in_a_container = site.command("everturn");
    in_a_container.env("EVERTURN_URL", &api.url).env_remove("EVERTURN_TOKEN");
    Findings::of(&mut in_a_container).await.assert("broker", "ok", "nats-server 2.");

    site.brokers.kill(0).await;
    Findings::of(&mut through_gateway()).await.assert("broker", "failed", "broker");
    Findings::of(&mut site.command("everturn")).await.assert("broker", "failed", "unavailable");
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_finds_a_missing_replica() {
    let site = Installation { brokers: Brokers::cluster().await, model: FakeModel::start().await };
    let _gateway = site.gateway().await;
    comes_to_say(|| site.command("everturn"), "replicas", "ok", "3 of each log").await;
    site.brokers.terminate(2).await;
    comes_to_say(|| site.command("everturn"), "replicas", "warning", "2 of").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_warns_of_storage_that_fills_and_fails_once_work_is_refused() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let (_gateway, api) =
        Installation::serve(site.command("everturn-gateway").env("EVERTURN_STORAGE_MIB", "8")).await;
    let append = async |bytes: usize| {
        let events = json!({"events": [{"type": "filler", "payload": "x".repeat(bytes)}]});
        api.call(Method::POST, "streams/app/filler", events).await.0
    };
    // The stream's shard holds 1,300,000 bytes.
    for _ in 0..10 {
        assert_eq!(append(104_000).await, 200);
    }
    Findings::of(&mut site.command("everturn")).await.assert("storage", "warning", "80%");
    while append(4_000).await == 200 {}
    Findings::of(&mut site.command("everturn")).await.assert("storage", "failed", "refused");
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_tries_the_model_without_asking_it_anything_and_reads_the_sync_setting() {
    let (model, other, closed) = (FakeModel::start().await, FakeTool::start().await, Port::reserve());
    let nowhere = format!("http://127.0.0.1:{}", closed.number);
    let examine = async |variables: &[(&str, &str)]| {
        let mut everturn = command("everturn");
        everturn.env("EVERTURN_NATS_URL", nowhere.replace("http", "nats")).env("EVERTURN_MODEL", "openai/m");
        Findings::of(everturn.envs(model.env()).envs(variables.iter().copied())).await
    };
    for name in ["openai/m", "openai-responses/m", "anthropic/m", "gemini/m"] {
        examine(&[("EVERTURN_MODEL", name)]).await.assert("model", "ok", name);
    }
    examine(&[("OPENAI_API_KEY", "wrong")]).await.assert("model", "failed", "OPENAI_API_KEY");
    examine(&[("OPENAI_BASE_URL", &nowhere)]).await.assert("model", "failed", "connection");
    examine(&[("OPENAI_BASE_URL", &model.url())]).await.assert("model", "unknown", "no list of models");
    assert!(model.requests().is_empty());

    // This is how nats-server answers with its default settings.
    other.script([ToolReply::ok(r#"{"jetstream": {"config": {"sync_interval": 120000000000}}}"#)]);
    examine(&[("EVERTURN_NATS_MONITOR_URL", &other.url(""))]).await.assert("sync", "failed", "power cut");
    examine(&[("EVERTURN_NATS_MONITOR_URL", &nowhere)]).await.assert("sync", "warning", "did not show");
}
