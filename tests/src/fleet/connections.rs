//! What real brokers tell of a client that has hung up, and what a client does when its broker loses its peers.

use std::{io::Write, sync::Arc};

use everturn_base::Host;
use everturn_broker::{Broker, Bucket};

use crate::support::{
    brokers::{Brokers, connect, eventually},
    relay::Relay,
    until,
};

#[tokio::test]
async fn a_client_has_hung_up_only_while_it_stays_away_from_a_broker_that_still_runs() {
    let (brokers, host) = (Brokers::single().await, Host::system());
    let relay = Relay::before(&brokers.urls()).await;
    let (client, observer) = (connect(&host, &relay.url).await, brokers.connect(&host).await);
    let first = client.connection().unwrap();
    let becomes = async |wanted: bool| {
        until("the verdict", async || (observer.has_hung_up(&first).await == wanted).then_some(())).await;
    };
    relay.sever();
    becomes(true).await;
    relay.mend();
    until("another connection", async || (client.connection().unwrap() != first).then_some(())).await;
    becomes(false).await;
    relay.sever();
    becomes(true).await;

    // The client is as absent as before, but now it may only be waiting for the broker.
    brokers.kill(0).await;
    brokers.start(0).await;
    until("the broker", async || (observer.connection().unwrap().server != first.server).then_some(())).await;
    assert!(!observer.has_hung_up(&first).await);
}

#[tokio::test]
async fn a_client_leaves_a_broker_that_is_parted_from_its_peers() {
    let (brokers, host) = (Brokers::cluster_on_disks(64).await, Host::system());
    if brokers.network().is_none() {
        // Unlike `eprintln!`, this is not captured by the test runner.
        return std::io::stderr().write_all(b"\nNOTE: only a broker in a container can be parted\n").unwrap();
    }
    let client = Arc::new(brokers.connect(&host).await);
    let bucket = Bucket::new(client.clone(), "parting");
    eventually(|| async { Ok(client.ensure(&bucket.spec(1 << 20), false).await?) }).await.unwrap();

    let (own_server, mut parted) = (client.connection().unwrap().server, None);
    for (url, node) in brokers.urls().split(',').zip(0..) {
        if connect(&host, url).await.connection().unwrap().server == own_server {
            parted = brokers.container(node);
        }
    }
    parted.unwrap().part().await;
    let writing = eventually(|| async {
        let revision = bucket.get("key").await?.revision;
        Ok(bucket.put("key", b"value".to_vec(), revision).await?)
    });
    writing.await.unwrap();
    assert_ne!(client.connection().unwrap().server, own_server);
}
