//! These tests cover an open response in a backup and in an export.

use everturn_fakes::{Gate, Reply, github::FakeGitHub};
use reqwest::Method;
use serde_json::json;

use super::{ISSUE, Site, installation};
use crate::support::until;

#[tokio::test]
async fn a_restore_puts_no_fallback_over_a_reply_and_an_import_writes_nothing() {
    let (old, thinking, folder) =
        (Site::open(FakeGitHub::connection).await, Gate::new(), tempfile::tempdir().unwrap());
    let [backup, export] = ["backup", "export"].map(|name| folder.path().join(name).display().to_string());
    old.installation.model.script(Reply::stream().wait(&thinking).delta("In the lost time.").finish());
    old.deliver(&old.github.say(1, "ann", "@helper why?")).await;
    let worker = old.worker();
    until("the acknowledgement", async || old.posted().pop()).await;
    assert!(old.run(&["backup", &backup]).await.0);
    assert!(old.run(&["stream", "export", ISSUE, "--output", &export]).await.0);
    thinking.open();
    old.settled(ISSUE, 1).await;
    let github = old.github.clone();
    drop((worker, old));

    let restored = installation().await;
    assert!(restored.keyed("everturn").args(["restore", &backup]).output().await.unwrap().status.success());
    restored.model.script(Reply::text(""));
    let new = Site::on(restored, github).await;
    let _worker = new.worker();
    assert_eq!(new.settled(ISSUE, 1).await, [json!({"succeeded": "reply"})]);
    assert_eq!(new.posted(), ["In the lost time."]);

    let copy = "conversations/github/copy";
    let (is_imported, said) = new.run(&["stream", "import", &export, "--as", copy]).await;
    assert!(is_imported, "{said}");
    new.installation.model.script(Reply::text("In the copy."));
    new.api.call(Method::POST, "conversations/copy/messages?channel=github", json!({"text": "hi"})).await;
    new.settled(copy, 2).await;
    assert_eq!(new.posted(), ["In the lost time.", "In the copy."]);
}
