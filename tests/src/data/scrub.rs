//! Tests that `everturn scrub` takes what was erased off the brokers' disks.

use std::collections::BTreeSet;

use everturn_base::Host;
use everturn_broker::Upkeep;
use reqwest::Method;
use serde_json::{Value, json};

use super::{DOMAINS, Site, Steps, attachment, loss::comes_to_fail, succeeded};
use crate::support::{
    brokers::{Brokers, eventually, request},
    until,
};

const ERASED: &str = "heliotrope";
const KEPT: &str = "marigold";

impl Site {
    /// Returns the logs in whose files any broker has this text. The files of Raft count as one.
    fn logs_with(&self, text: &str) -> BTreeSet<String> {
        let brokers = &self.installation.brokers;
        let files = (0..brokers.len()).flat_map(|node| brokers.volume(node).files_with(text));
        let log = |file: String| match file.split('/').collect::<Vec<_>>()[..] {
            ["$G", "streams", log, ..] => {
                log.trim_end_matches(|c: char| c == '_' || c.is_numeric()).to_owned()
            }
            _ => "raft".to_owned(),
        };
        files.map(log).collect()
    }

    /// Scrubs until that succeeds, since the broker takes a moment to notice that the services are gone.
    async fn scrub(&self) {
        let scrubbing = || async {
            let output = self.command(&["scrub"]).output().await?;
            anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        eventually(scrubbing).await.unwrap();
    }
}

async fn a_scrub_leaves_no_erased_text_and_changes_nothing_else(size: usize) {
    let mut site = Site::on(Brokers::on_volumes(size, "").await).await;
    site.shards = Some("1");
    let running = site.start(&DOMAINS).await;
    let api = &running.api;
    // Most of each block stays in use, so the server has no reason to rewrite it.
    for (id, text, times) in [("kept", KEPT, 9000), ("erased", ERASED, 1), ("later", KEPT, 1)] {
        // A file of several chunks is written as a batch.
        api.ask(id, json!({"text": text.repeat(times), "attachments": attachment(text.repeat(60_000))}))
            .await;
        let aside =
            json!({"type": "conversation/message-received", "payload": {"text": text, "policy": "context"}});
        api.done(Method::POST, &format!("streams/conversations/{id}"), json!({"events": vec![aside; 300]}))
            .await;
        api.get(&format!("conversations/{id}")).await;
    }
    api.put("secrets/kept", json!({"value": KEPT})).await;
    api.put("secrets/erased", json!({"value": ERASED})).await;
    let sealed = site.journal().await.secrets().get("default.secret.erased").await.unwrap().value.unwrap();
    let sealed: Value = serde_json::from_slice(&sealed).unwrap();
    let ciphertext = sealed["ciphertext"].as_str().unwrap();
    until("a checkpoint", async || site.logs_with(ERASED).contains("everturn_checkpoints").then_some(()))
        .await;
    assert_eq!(api.call(Method::DELETE, "secrets/erased", json!(null)).await.0, 204);
    succeeded(api.client(&site, &["erase", "--conversation", "erased"]).output().await.unwrap());
    let history = api.history("kept").await;

    let left = site.logs_with(ERASED);
    assert!(left.contains("everturn_journal") && left.contains("everturn_blobs"), "{left:?}");
    assert!(site.logs_with(ciphertext).contains("KV_everturn_secrets"));
    comes_to_fail(|| site.command(&["scrub"]), "stop them all").await;
    drop(running);
    site.scrub().await;

    // A follower removes its files a moment after the leader has answered.
    let is_gone = |text| site.logs_with(text).is_empty();
    until("the old files to go", async || (is_gone(ERASED) && is_gone(ciphertext)).then_some(())).await;
    let running = site.start(&["agent"]).await;
    assert_eq!(running.api.history("kept").await, history);
    assert_eq!(running.api.ask("kept", json!({"text": "again"})).await["status"], "succeeded");
    assert!(site.journal().await.secrets().get("default.secret.kept").await.unwrap().value.is_some());
    assert!(site.logs_with(KEPT).contains("everturn_blobs"));
    site.run(&["verify"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scrub_leaves_no_erased_text_on_one_broker() {
    a_scrub_leaves_no_erased_text_and_changes_nothing_else(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scrub_leaves_no_erased_text_on_three_brokers() {
    a_scrub_leaves_no_erased_text_and_changes_nothing_else(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scrub_that_died_with_a_log_deleted_keeps_services_waiting_and_is_finished_by_the_next() {
    let mut site = Site::on(Brokers::single().await).await;
    site.shards = Some("1");
    let running = site.start(&["agent"]).await;
    running.api.ask("chat", json!({"text": "hi"})).await;
    let history = running.api.history("chat").await;
    drop(running);

    // These are the scrub's own steps, up to the moment when only its copy is left.
    let (url, log, copy) =
        (site.installation.brokers.urls(), "everturn_journal_0", "everturn_journal_0_scrub");
    let call = async |call: String, body: Value| {
        let (subject, body) = (format!("$JS.API.STREAM.{call}"), body.to_string());
        eventually(|| request(&url, &subject, &body)).await.unwrap()
    };
    let bucket = site.journal().await.bucket();
    bucket.put("scrubbing", b"true".to_vec(), bucket.get("scrubbing").await.unwrap().revision).await.unwrap();
    let original = call(format!("INFO.{log}"), json!({})).await;
    call(format!("CREATE.{copy}"), json!({"name": copy, "mirror": {"name": log}})).await;
    until("the copy", async || {
        let copied = call(format!("INFO.{copy}"), json!({})).await;
        (copied["state"]["last_seq"] == original["state"]["last_seq"]).then_some(())
    })
    .await;
    let metadata = json!({"everturn.settings": original["config"].to_string()});
    call(format!("UPDATE.{copy}"), json!({"name": copy, "metadata": metadata})).await;
    site.installation.brokers.connect(&Host::system()).await.delete(log).await.unwrap();

    let waiting = site.worker("agent");
    waiting.says("is being scrubbed").await;
    site.scrub().await;
    waiting.says("joining the fleet").await;
    assert_eq!(site.start(&[]).await.api.history("chat").await, history);
    site.run(&["verify"]).await;
}
