//! Workers that meet what they cannot understand.

use everturn_base::Host;
use everturn_broker::{Broker, Write};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{installation::Stack, until};

#[tokio::test]
async fn a_worker_that_is_too_old_for_a_commit_parks_that_stream_and_loses_nothing() {
    let Stack { api, site, agent, .. } = &mut Stack::start().await;
    let broker = site.brokers.connect(&Host::system()).await;
    agent.signal(Signal::TERM);
    agent.ended().await;
    // A shard's first commit must stay as it is, so each shard gets another before the one that is rewritten below.
    for number in 0..16 {
        let events = json!({"events": [{"type": "noted", "payload": 1}]});
        api.call(reqwest::Method::POST, &format!("streams/app/{number}"), events).await;
    }
    let turn = api.send("c", "hi").await;

    // A commit's first field is the oldest format that can read it.
    let (mut found, subject) = (None, "everturn.*.*.conversations.>");
    for shard in (0..4).map(|shard| format!("everturn_journal_{shard}")) {
        found = found.or(broker.last(&shard, subject).await.unwrap().map(|commit| (shard, commit)));
    }
    let (shard, commit) = found.unwrap();
    let rewrite = async |format: u8| {
        broker.purge(&shard, subject, None).await.unwrap();
        let payload = [&[0x08, format], &commit.payload[2..]].concat().into();
        broker
            .write(Write { subject: commit.subject.replacen(".", ".w.", 1), payload, ..Write::default() })
            .await
            .unwrap();
    };
    rewrite(99).await;
    let mut old = site.agent();
    let owed = until("the stream to be parked", async || {
        api.get("/v1/fleet").await["domains"][0]["owed"].get(0).cloned()
    })
    .await;
    assert_eq!((&owed["path"], &owed["waiting_for"]), (&json!("conversations/c"), &json!("newer_build")));
    assert_eq!(api.ask("neighbour", json!({"text": "hi"})).await["text"], "echo: hi");
    assert_eq!(site.model.requests().len(), 1);

    // There is no newer build to hand, so the commit is made readable instead. The old one must have
    // neither skipped it nor written after it.
    old.signal(Signal::TERM);
    old.ended().await;
    assert_eq!(broker.last(&shard, &commit.subject).await.unwrap().unwrap().payload[1], 99);
    rewrite(commit.payload[1]).await;
    let (_newer, (_gateway, api)) = (site.agent(), site.gateway().await);
    assert_eq!(api.watch(&turn).await.done().await["text"], "echo: hi");
    until("nothing to be owed", async || {
        (api.get("/v1/fleet").await["domains"][0]["owed_count"] == 0).then_some(())
    })
    .await;
}
