//! The brokers that other tests rely on do what they promise.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use testcontainers::core::client::docker_client_instance;
use tokio::net::TcpStream;

use crate::support::brokers::{Brokers, eventually, request};

fn url(brokers: &Brokers, node: usize) -> String {
    brokers.urls().split(',').nth(node).unwrap().to_owned()
}

async fn monitor(brokers: &Brokers, node: usize, path: &str) -> anyhow::Result<Value> {
    let http = everturn_http::client_builder().no_proxy().timeout(Duration::from_secs(2)).build()?;
    Ok(http.get(format!("{}{path}", brokers.monitor_url(node))).send().await?.json().await?)
}

/// Sends a request to one node, and retries through elections and on a busy machine.
async fn ask(brokers: &Brokers, node: usize, subject: &str, body: &str) -> Value {
    let answered = eventually(|| async {
        let reply = request(&url(brokers, node), subject, body).await?;
        ensure!(reply["error"].is_null(), "{reply}");
        Ok(reply)
    });
    answered.await.unwrap()
}

async fn create_stream(brokers: &Brokers) {
    let stream = json!({"name": "notes", "num_replicas": brokers.len(), "max_bytes": 32_u64 << 30});
    ask(brokers, 0, "$JS.API.STREAM.CREATE.notes", &stream.to_string()).await;
}

async fn append(brokers: &Brokers, node: usize) -> u64 {
    ask(brokers, node, "notes", "a note").await["seq"].as_u64().unwrap()
}

#[tokio::test]
async fn a_killed_broker_returns_with_its_data_at_the_same_address() {
    let brokers = Brokers::single().await;
    create_stream(&brokers).await;
    let before = append(&brokers, 0).await;

    brokers.kill(0).await;
    assert!(monitor(&brokers, 0, "/varz").await.is_err());
    brokers.start(0).await;
    assert!(append(&brokers, 0).await > before);
}

#[tokio::test]
async fn a_broker_syncs_every_write_and_wants_its_password() {
    let brokers = Brokers::single().await;
    let varz = eventually(|| monitor(&brokers, 0, "/varz")).await.unwrap();
    assert_eq!(varz["jetstream"]["config"]["sync_always"], true);
    assert_eq!(varz["auth_required"], true);
}

#[tokio::test]
async fn a_paused_broker_is_silent_until_it_is_resumed() {
    let brokers = Brokers::single().await;
    let id = || eventually(|| async { Ok(monitor(&brokers, 0, "/varz").await?["server_id"].take()) });
    let before = id().await.unwrap();

    brokers.pause(0).await;
    let error = monitor(&brokers, 0, "/varz").await.unwrap_err();
    assert!(error.downcast_ref::<reqwest::Error>().unwrap().is_timeout(), "{error:#}");
    brokers.resume(0).await;
    assert_eq!(id().await.unwrap(), before);
}

#[tokio::test]
async fn a_cluster_outlives_one_node_and_takes_it_back() {
    let brokers = Brokers::cluster().await;
    create_stream(&brokers).await;
    let first = append(&brokers, 0).await;
    let varz = eventually(|| monitor(&brokers, 0, "/varz")).await.unwrap();
    assert!(varz["connect_urls"].is_null(), "clients would learn of {}", varz["connect_urls"]);

    brokers.kill(0).await;
    let second = append(&brokers, 1).await;
    // From here a write needs the node that came back.
    brokers.start(0).await;
    brokers.kill(1).await;
    let third = append(&brokers, 0).await;
    assert!(first < second && second < third);
}

#[tokio::test]
async fn a_panic_leaves_nothing_behind_whatever_state_the_nodes_are_in() {
    let brokers = Brokers::cluster().await;
    brokers.kill(0).await;
    brokers.pause(1).await;
    let (urls, network) = (brokers.urls(), brokers.network().map(str::to_owned));
    let failing_test = tokio::spawn(async move {
        let _brokers = brokers;
        panic!("on purpose");
    });
    assert!(failing_test.await.unwrap_err().is_panic());

    for url in urls.split(',') {
        let closed = eventually(|| async {
            ensure!(TcpStream::connect(url.split_once('@').unwrap().1).await.is_err(), "{url} still listens");
            Ok(())
        });
        closed.await.unwrap();
    }
    if let Some(network) = network {
        let docker = docker_client_instance().await.unwrap();
        assert!(docker.inspect_network(&network, None).await.is_err());
        for node in 0..3 {
            assert!(docker.inspect_container(&format!("{network}-n{node}"), None).await.is_err());
        }
    }
}
