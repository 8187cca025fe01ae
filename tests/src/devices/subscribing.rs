use std::collections::{BTreeMap, BTreeSet};

use everturn_fakes::{Gate, ToolReply};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Site, installation, keyed, output, verified};
use crate::support::until;

async fn append(site: &Site, stream: &str, payloads: impl IntoIterator<Item = Value>) {
    let events: Vec<_> =
        payloads.into_iter().map(|it| json!({"type": "shop/placed", "payload": it})).collect();
    assert_eq!(
        site.api.call(Method::POST, &format!("streams/app/{stream}"), json!({"events": events})).await.0,
        200
    );
}

/// Returns each stream's offsets in the order in which they first arrived.
fn firsts(site: &Site) -> BTreeMap<String, Vec<u64>> {
    let (mut ids, mut streams) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    for request in
        site.receiver.requests().iter().filter(|it| ids.insert(it.header("webhook-id").unwrap().to_owned()))
    {
        let data = &verified(request)["data"];
        streams
            .entry(data["stream"].as_str().unwrap().to_owned())
            .or_default()
            .push(data["offset"].as_u64().unwrap());
    }
    streams
}

#[tokio::test]
async fn each_streams_events_come_in_order_through_kill_9_parking_and_resuming() {
    let (site, gate) = (Site::open().await, Gate::new());
    site.subscribe(json!({"types": ["shop/*"]})).await;
    site.receiver.script(vec![ToolReply::ok(""); 5]);
    site.receiver.otherwise(ToolReply::ok("").after(&gate));
    let mut worker = site.spawn("devices");
    for round in 0..3 {
        for stream in 0..8 {
            // The large event goes through a blob.
            let bytes = if (round, stream) == (1, 1) { 600_000 } else { 1 };
            append(&site, &stream.to_string(), [json!("x".repeat(bytes)), json!(2)]).await;
        }
    }
    site.receiver.received(6).await;
    worker.kill().await;

    site.receiver.otherwise(ToolReply::status(410, ""));
    let _successor = site.spawn("devices");
    site.webhook_is("status", json!("parked")).await;
    assert!(site.everturn(&["webhooks", "list"]).await.contains("the receiver answered 410"));
    site.receiver.otherwise(ToolReply::ok(""));
    site.everturn(&["webhooks", "resume", "w"]).await;
    until("every event", async || (firsts(&site).values().flatten().count() == 48).then_some(())).await;
    assert!(firsts(&site).values().all(|offsets| *offsets == [1, 2, 3, 4, 5, 6]), "{:?}", firsts(&site));
    assert_eq!(site.api.get("webhooks/w").await["status"], "active");
}

#[tokio::test]
async fn a_restored_webhook_delivers_its_backlog_and_nothing_from_before_it_began() {
    let old = Site::open().await;
    append(&old, "early", [json!(1)]).await;
    old.subscribe(json!({"stream": "app/*"})).await;
    append(&old, "late", [json!(1), json!(2)]).await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("backup");
    old.everturn(&["backup", file.to_str().unwrap()]).await;

    let empty = installation().await;
    output(keyed(&empty, "everturn").arg("restore").arg(&file), "").await;
    let new = Site::on(empty).await;
    let _worker = new.spawn("devices");
    append(&new, "late", [json!(3)]).await;
    new.webhook_is("delivered", json!(3)).await;
    assert_eq!(firsts(&old), [("app/late".to_owned(), vec![1, 2, 3])].into());
}
