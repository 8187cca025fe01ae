//! Tests a restore on real brokers, after the original installation has done more work.

use std::{fs, os::unix::fs::PermissionsExt};

use everturn_base::{Host, Timestamp};
use everturn_fakes::{Gate, Reply, ToolReply};
use serde_json::json;

use super::{DOMAINS, Site, Steps, attachment};
use crate::support::{api::Api, brokers::Brokers, until};

#[tokio::test]
async fn a_restore_repeats_nothing_dangerous_that_happened_after_the_backup() {
    let (old, new, folder) = (Site::new().await, Site::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("backup").to_str().unwrap().to_owned();
    let mut before = old.start(&DOMAINS).await;
    let api = before.api.clone();
    old.declare(&api).await;
    api.ask("plain", json!({"text": "hello", "attachments": attachment("the file's words")})).await;

    // The backup catches each conversation at a different stage.
    let gate = Gate::new();
    old.tool.script([ToolReply::ok("done").after(&gate), ToolReply::ok("done").after(&gate)]);
    let (started, repeatable) =
        (api.send("started", "call pay 1").await, api.send("repeatable", "call look 1").await);
    old.tool.received(2).await;
    let waiting = api.send("waiting", "call ask 1").await;
    api.reaches(&waiting, "waiting").await;
    before.workers[1].freeze().await;
    let unstarted = api.send("unstarted", "call pay 2").await;
    until("the request", async || api.each("conversations/unstarted/calls", "id").await.pop()).await;
    before.workers[0].kill().await;
    let unanswered = api.send("unanswered", "call pay 3").await;
    old.run(&["backup", &file]).await;
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("s3cret-value"));

    // What happens from here on is not in the backup, so the restore will lose it.
    before.workers[0] = old.worker("agent");
    before.workers[1].signal(rustix::process::Signal::CONT);
    gate.open();
    api.approve(&waiting).await;
    for turn in [&started, &repeatable, &unstarted, &unanswered] {
        api.reaches(turn, "succeeded").await;
    }
    api.ask("plain", json!({"text": "call pay 4"})).await;
    assert_eq!((old.calls("pay").len(), old.calls("ask").len()), (4, 1));
    assert!(old.refusal(&["restore", &file]).await.contains("is not empty"));
    let looks = old.calls("look").len();
    drop(before);

    // Every stream gets another partition, and each new shard draws on all the old ones.
    new.restore_into(&file, 67, 3).await;
    let after = new.start(&DOMAINS).await;
    let api = &after.api;
    for (conversation, turn) in [("started", started), ("waiting", waiting), ("unstarted", unstarted)] {
        api.reaches(&turn, "succeeded").await;
        let calls = api.get(&format!("conversations/{conversation}/calls")).await;
        assert_eq!(calls["items"][0]["status"], "uncertain", "{calls}");
        assert_eq!(calls["items"][0]["error"]["code"], "restored");
    }
    api.reaches(&unanswered, "waiting").await;
    api.reaches(&repeatable, "succeeded").await;
    assert_eq!((old.calls("pay").len(), old.calls("ask").len()), (4, 1));
    assert_eq!(old.calls("look"), vec![old.calls("look")[0].clone(); looks + 1]);
    let listed =
        async || Some(api.each("calls?status=uncertain", "id").await.len()).filter(|count| *count == 3);
    until("the uncertain calls to be listed", listed).await;

    // New work runs at once, at the offset of a lost call and under another key.
    assert_eq!(api.ask("plain", json!({"text": "call pay 5"})).await["text"], "result: done");
    api.approve(&unanswered).await;
    let mut keys = old.calls("pay");
    keys.sort();
    keys.dedup();
    assert_eq!((keys.len(), old.calls("pay").len()), (6, 6));
    assert_eq!(old.tool.requests().last().unwrap().header("x-key"), Some("s3cret-value"));
    api.ask("plain", json!({"text": "again"})).await;
    assert!(new.model_was_told("the file's words"));
    new.run(&["verify"]).await;
}

/// Takes a turn in each of twelve conversations, and waits until the ledger has this many tokens in all.
async fn spend(site: &Site, api: &Api, each: usize, total: u64) {
    site.installation.model.respond_with(move |_| Reply::stream().delta("ok").usage(each, 1).finish());
    for number in 0..12 {
        api.ask(&format!("c{number}"), json!({"text": "hi"})).await;
    }
    let yesterday = Timestamp::from_micros(Host::system().now().as_micros() - 86_400_000_000).to_string();
    let path = format!("usage?from={}", &yesterday[..10]);
    let has_total = async || {
        let counted = api.each(&path, "input_tokens").await;
        (counted == [total]).then_some(())
    };
    until(&format!("the ledger to have {total} tokens"), has_total).await;
}

#[tokio::test]
async fn two_restores_at_once_fill_more_shards_on_three_replicas_and_usage_is_counted_once() {
    let (old, mut new, folder) = (Site::new().await, Site::new().await, tempfile::tempdir().unwrap());
    new.installation.brokers = Brokers::cluster().await;
    let file = folder.path().join("backup").to_str().unwrap().to_owned();
    let before = old.start(&["agent"]).await;
    spend(&old, &before.api, 1000, 12_000).await;
    let history = before.api.history("c0").await;
    old.run(&["backup", &file]).await;
    drop(before);

    tokio::join!(new.restore_into(&file, 32, 8), new.restore_into(&file, 32, 8));
    let layout = new.journal().await.layout();
    assert_eq!((layout.partitions, layout.shards), (32, 8));
    let after = new.start(&["agent"]).await;
    assert_eq!(after.api.history("c0").await, history);
    spend(&new, &after.api, 1, 12_012).await;

    let history = after.api.history("c0").await;
    new.run(&["restore", &file]).await;
    assert_eq!(after.api.history("c0").await, history);
    new.run(&["verify"]).await;
}
