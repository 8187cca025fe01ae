//! A restore on real brokers, after the original has gone on.

use std::{fs, os::unix::fs::PermissionsExt};

use everturn_fakes::{Gate, ToolReply};
use serde_json::json;

use super::{DOMAINS, Site, Steps, attachment};
use crate::support::until;

#[tokio::test]
async fn a_restore_repeats_nothing_dangerous_that_happened_after_the_backup() {
    let (old, new, folder) = (Site::new().await, Site::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("backup").to_str().unwrap().to_owned();
    let mut before = old.start(&DOMAINS).await;
    let api = before.api.clone();
    old.declare(&api).await;
    api.ask("plain", json!({"text": "hello", "attachments": attachment("the file's words")})).await;

    // Each conversation is caught at another stage.
    let gate = Gate::new();
    old.tool.script([ToolReply::ok("done").after(&gate), ToolReply::ok("done").after(&gate)]);
    let (started, repeatable) =
        (api.send("started", "call pay 1").await, api.send("repeatable", "call look 1").await);
    old.tool.received(2).await;
    let waiting = api.send("waiting", "call ask 1").await;
    api.reaches(&waiting, "waiting").await;
    before.workers[1].signal(rustix::process::Signal::STOP);
    let unstarted = api.send("unstarted", "call pay 2").await;
    until("the request", async || api.each("conversations/unstarted/calls", "id").await.pop()).await;
    before.workers[0].kill().await;
    let unanswered = api.send("unanswered", "call pay 3").await;
    old.run(&["backup", &file]).await;
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("s3cret-value"));

    // The time that will be lost.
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

    new.run(&["restore", &file]).await;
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
