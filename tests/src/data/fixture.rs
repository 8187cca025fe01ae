//! A journal in each storage format, which every later build must open whole.
//!
//! `cargo test --workspace -- --ignored write_the_fixture` writes the current format's, if it has none.

use everturn_journal::FORMAT;
use std::{fs, path::PathBuf};

use everturn_fakes::ToolReply;
use reqwest::Method;
use serde_json::{Value, json};

use super::{DOMAINS, Site, Steps, attachment};
use crate::support::{api::Api, until};

fn path(format: u32, extension: &str) -> String {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    format!("{}/format-{format}.{extension}", folder.display())
}

/// Returns all that a client can read.
async fn contents(api: &Api) -> Value {
    let mut contents = json!({});
    for id in api.each("conversations", "id").await {
        let id = id.as_str().unwrap();
        contents[id] = json!({
            "events": api.history(id).await,
            "turns": api.get(&format!("conversations/{id}/turns")).await["items"],
            "calls": api.get(&format!("conversations/{id}/calls")).await["items"],
        });
    }
    let others =
        ["streams/conversations/removed", "agents/default", "tools/pay", "secrets/bank", "approvals"];
    for path in others {
        contents[path] = api.get(path).await;
    }
    contents
}

/// Asserts that `found` holds all of `stored`. A later build may add members to what it shows, but may change nothing.
fn assert_holds(found: &Value, stored: &Value, at: &str) {
    match (found, stored) {
        (Value::Object(_), Value::Object(members)) => {
            members
                .iter()
                .for_each(|(name, stored)| assert_holds(&found[name], stored, &format!("{at}/{name}")));
        }
        (Value::Array(found), Value::Array(items)) if found.len() == items.len() => {
            for (index, (found, stored)) in found.iter().zip(items).enumerate() {
                assert_holds(found, stored, &format!("{at}/{index}"));
            }
        }
        _ => assert_eq!(found, stored, "at {at}"),
    }
}

#[tokio::test]
async fn the_journal_of_each_format_opens_whole_and_its_conversations_go_on() {
    for format in 1..=FORMAT {
        let site = Site::new().await;
        site.run(&["restore", &path(format, "backup")]).await;
        Box::pin(open_and_go_on(site, format)).await;
    }
}

#[tokio::test]
async fn the_journal_of_the_first_format_opens_whole_after_it_has_grown_and_then_shrunk() {
    let (grown, shrunk, folder) = (Site::new().await, Site::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("backup").to_str().unwrap().to_owned();
    grown.restore_into(&path(1, "backup"), 256, 16).await;
    grown.run(&["backup", &file]).await;
    shrunk.restore_into(&file, 7, 2).await;
    Box::pin(open_and_go_on(shrunk, 1)).await;
}

async fn open_and_go_on(site: Site, format: u32) {
    let stored: Value = serde_json::from_slice(&fs::read(path(format, "json")).unwrap()).unwrap();
    let verified: Value = serde_json::from_str(&site.run(&["verify", "--json"]).await).unwrap();
    assert_holds(&verified, &stored["verified"], "verified");
    let running = site.start(&DOMAINS).await;
    let api = &running.api;
    assert_holds(&contents(api).await, &stored["contents"], "");
    assert!(!api.exists("removed").await);

    for (conversation, remembered) in [("plain", "the file's words"), ("long", "Summary")] {
        assert_eq!(api.ask(conversation, json!({"text": "again"})).await["text"], "echo: again");
        assert!(site.model_was_told(remembered), "{conversation}");
    }
    // The tool had another address when the fixture was written, so it is declared again. The secret is the stored one.
    let tool = json!({"kind": "http", "url": site.tool.url("/pay"), "headers": {"x-key": "{{secret:bank}}"}});
    api.put("tools/pay", tool).await;
    assert_eq!(api.ask("tools", json!({"text": "call pay 2"})).await["text"], "result: done");
    let [request] = &site.tool.requests()[..] else { panic!("not one request") };
    assert_eq!(request.header("x-key"), Some("s3cret-value"));
    site.run(&["verify"]).await;
}

#[tokio::test]
#[ignore = "writes a fixture"]
async fn write_the_fixture() {
    assert!(!fs::exists(path(FORMAT, "backup")).unwrap(), "a fixture is never rewritten");
    let site = Site::new().await;
    let running = site.start(&DOMAINS).await;
    let (api, model) = (&running.api, &site.installation.model);
    site.declare(api).await;
    api.ask("plain", json!({"text": "hello", "attachments": attachment("the file's words")})).await;
    site.tool.script([ToolReply::ok("a large result. ".repeat(1100))]);
    api.ask("tools", json!({"text": "call pay 1", "principal": {"user": "ada"}})).await;
    api.approve(&api.send("tools", "call ask 1").await).await;
    api.ask("tools", json!({"text": "call delegate a task"})).await;
    api.ask("removed", json!({"text": "forget me"})).await;
    api.call(Method::DELETE, "conversations/removed", json!({})).await;
    until("the purge", async || site.search("forget me").await.is_empty().then_some(())).await;

    model.respond_with(|_| everturn_fakes::Reply::text("Summary, or any other reply."));
    api.put("agents/forgetful", json!({"context_window": 2000})).await;
    let has = async |stage: &str| {
        api.history("long").await.iter().any(|it| it["type"] == format!("agent/compaction-{stage}"))
    };
    while !has("requested").await {
        api.ask("long", json!({"text": "word ".repeat(100), "agent": "forgetful"})).await;
    }
    until("the summary", async || has("settled").await.then_some(())).await;

    fs::create_dir_all(PathBuf::from(path(FORMAT, "backup")).parent().unwrap()).unwrap();
    site.run(&["backup", &path(FORMAT, "backup")]).await;
    let verified: Value = serde_json::from_str(&site.run(&["verify", "--json"]).await).unwrap();
    assert_eq!(verified["open_obligations"], 0);
    let stored = json!({"verified": verified, "contents": contents(api).await});
    fs::write(path(FORMAT, "json"), format!("{stored:#}\n")).unwrap();
}
