//! Idle is free, as counted at the broker.
//!
//! `EVERTURN_QUIET=CONVERSATIONS,SECONDS` makes it a longer run.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use serde_json::json;

use crate::support::{installation::Stack, until};

#[tokio::test(flavor = "multi_thread")]
async fn finished_conversations_cause_no_read_no_write_and_no_vendor_call() {
    let size = std::env::var("EVERTURN_QUIET").unwrap_or_else(|_| "200,12".to_owned());
    let (conversations, seconds) =
        size.split_once(',').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap())).unwrap();
    let Stack { api, site, .. } = &Stack::start().await;
    let ask = async |number| {
        assert_eq!(api.ask(&format!("c{number}"), json!({"text": "hi"})).await["status"], "succeeded")
    };
    futures::stream::iter(0..conversations).for_each_concurrent(32, ask).await;

    // A plain subscriber is sent a copy of every request that any client makes.
    let server: async_nats::ServerAddr = site.brokers.urls().parse().unwrap();
    let (user, password) = (server.username().unwrap().to_owned(), server.password().unwrap().to_owned());
    let observer =
        async_nats::ConnectOptions::with_user_and_password(user, password).connect(server).await.unwrap();
    let mut commits = observer.subscribe("everturn.w.>").await.unwrap();
    observer.request("$JS.API.INFO", "".into()).await.unwrap();
    ask(conversations).await;
    assert!(
        tokio::time::timeout(Duration::from_secs(120), commits.next()).await.is_ok(),
        "the observer sees nothing"
    );
    let requests_during = async |span| {
        let mut requests = BTreeMap::<String, usize>::new();
        let mut seen = observer.subscribe(">").await.unwrap().take_until(tokio::time::sleep(span)).boxed();
        while let Some(message) = seen.next().await {
            // A watch asks for more after each batch of heartbeats.
            let uncounted = ["_INBOX.", "$JS.EVENT.", "$JS.API.CONSUMER.MSG.NEXT.KV_everturn_fleet."];
            if !uncounted.iter().any(|prefix| message.subject.starts_with(prefix)) {
                *requests.entry(message.subject.to_string()).or_default() += 1;
            }
        }
        requests
    };
    let is_idle = |requests: &BTreeMap<String, usize>| {
        !requests.is_empty()
            && requests.keys().all(|subject| subject.starts_with("$KV.everturn_fleet.worker.agent."))
    };
    // The ledger is written up to a second after the last turn, and the witness up to two.
    until("the last turn's late writes", async || {
        is_idle(&requests_during(Duration::from_secs(3)).await).then_some(())
    })
    .await;

    let idle = requests_during(Duration::from_secs(seconds)).await;
    println!("{conversations} conversations, {seconds} idle seconds: {idle:?}");
    assert!(is_idle(&idle));
    assert_eq!(site.model.requests().len(), conversations + 1);
}
