//! Brokers that are set up in ways that could keep the services from working.

use everturn_fakes::FakeModel;
use futures::future::join_all;
use serde_json::json;

use crate::support::{
    brokers::{Brokers, Port, eventually, request},
    installation::{Installation, Stack},
    program::Program,
    until,
};

async fn site_with(settings: &str) -> Installation {
    Installation { brokers: Brokers::on_volumes(1, settings).await, model: FakeModel::start().await }
}

fn account(limits: &str) -> String {
    format!("accounts {{ LIMITED {{ users: [LOGIN], {limits} }} }}")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_that_is_too_low_is_refused_at_the_start_with_the_value_that_is_needed() {
    let cases = [
        ("max_payload: 64KB".to_owned(), vec!["max_payload is 65536, and must be at least 1048576"]),
        (
            account("limits { max_payload: 64KB }, jetstream { max_consumers: 4, max_streams: 5 }"),
            vec![
                "max_payload is 65536, and must be at least 1048576",
                "max_consumers is 4, and must be at least 256",
                "max_streams is 5, and must be at least 13",
            ],
        ),
        (
            account(
                "jetstream { max_file: 1G, max_mem: 1M, disk_max_stream_bytes: 2M, mem_max_stream_bytes: 3M }",
            ),
            vec!["max_file is 1", "max_mem is 1", "disk_max_stream_bytes is 2", "mem_max_stream_bytes is 3"],
        ),
    ];
    let check = async |(settings, causes): (String, Vec<&str>)| {
        let site = site_with(&settings).await;
        let mut agent = site.agent();
        assert!(!agent.ended().await.success());
        assert!(causes.iter().all(|cause| agent.output().contains(cause)), "{}", agent.output());
    };
    join_all(cases.map(check)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_on_consumers_that_is_reached_later_is_logged_and_fails_the_doctor() {
    let site = site_with(&account("jetstream { max_consumers: 256 }")).await;
    let (_gateway, _api) = site.gateway().await;
    let (url, log) = (site.brokers.urls(), "everturn_journal_2");
    let take = async |number| {
        let config = json!({"durable_name": format!("c{number}"), "mem_storage": true});
        let body = json!({"stream_name": log, "config": config}).to_string();
        let subject = format!("$JS.API.CONSUMER.CREATE.{log}.c{number}");
        assert!(eventually(|| request(&url, &subject, &body)).await.unwrap()["error"].is_null());
    };
    for number in 0..256 {
        take(number).await;
    }

    let agent = site.agent();
    agent.says("raise its max_consumers").await;
    until("the doctor to fail", async || {
        let output = site.command("everturn").arg("doctor").output().await.unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        let is_named =
            |line: &str| line.starts_with("FAILED") && line.contains(log) && line.contains("max_consumers");
        (!output.status.success() && said.lines().any(is_named)).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_leaf_node_gets_one_replica_and_refuses_more() {
    let port = Port::reserve();
    let _hub =
        Brokers::on_volumes(1, &format!(r#"leafnodes {{ listen: "127.0.0.1:{}" }}"#, port.number)).await;
    let remote = format!(r#"leafnodes {{ remotes: [{{ url: "nats://127.0.0.1:{}" }}] }}"#, port.number);
    let Stack { api, site, .. } = &Stack::on(Brokers::on_volumes(1, &remote).await).await;
    assert_eq!(api.ask("c", json!({"text": "hi"})).await["text"], "echo: hi");

    let mut command = site.command("everturn-agent");
    let mut agent = Program::spawn(command.env("EVERTURN_NAMESPACE", "other").env("EVERTURN_REPLICAS", "3"));
    assert!(!agent.ended().await.success() && agent.output().contains("EVERTURN_REPLICAS must be 1"));
}
