//! Tests erasure and retention.

use everturn_base::{
    Author, EventSet,
    system::{DependentAdded, ReferentRemoved, ReferrerAdded},
};
use everturn_fakes::ToolReply;
use everturn_journal::{Append, NewEvent};
use reqwest::Method;
use serde_json::json;

use super::{
    DOMAINS, Site, Steps,
    archive::{events, id},
    attachment, succeeded,
};
use crate::support::until;

const MARKER: &str = "heliotrope";

#[tokio::test]
async fn erasing_a_principal_leaves_no_copy_anywhere_on_the_broker() {
    let site = Site::new().await;
    let running = site.start(&DOMAINS).await;
    let api = &running.api;
    site.declare(api).await;
    site.tool.otherwise(ToolReply::ok(MARKER.repeat(5000)));
    let (ada, other_ada) = (json!({"tenant": "acme", "user": "ada"}), json!({"user": "ada"}));
    api.put("conversations/own", json!({"principal": ada, "title": MARKER})).await;
    api.ask("own", json!({"text": format!("call delegate {MARKER}"), "attachments": attachment(MARKER)}))
        .await;
    api.ask("own", json!({"text": format!("call pay {MARKER}")})).await;
    let external = json!({"text": "hi", "policy": "external"});
    let turn = api.done(Method::POST, "conversations/own/messages", external).await;
    let deltas = format!("conversations/own/turns/{}/deltas", turn["id"].as_str().unwrap());
    api.done(Method::POST, &deltas, json!({"at": 0, "text": MARKER})).await;
    // These are enough events for a view to be saved.
    let aside =
        json!({"type": "conversation/message-received", "payload": {"text": MARKER, "policy": "context"}});
    api.call(Method::POST, "streams/conversations/own", json!({"events": vec![aside; 300]})).await;
    api.get("conversations/own").await;
    api.reaches(&api.send("own", &format!("call ask {MARKER}")).await, "waiting").await;
    api.put("conversations/group", json!({"shared": true})).await;
    api.ask("group", json!({"text": MARKER, "principal": ada})).await;
    api.ask("group", json!({"text": "hello", "principal": {"user": "bob"}})).await;
    api.ask("spared", json!({"text": "hello", "principal": other_ada})).await;
    // The view and the frame are stored in the background.
    until("a copy in each kind of log", async || {
        let found = site.search(MARKER).await;
        let spaces = std::collections::BTreeSet::from_iter(found.iter().map(|subject| &subject[9..10]));
        spaces.into_iter().eq(["b", "j", "k", "l"]).then_some(())
    })
    .await;

    let said =
        succeeded(api.client(&site, &["erase", "--user", "ada", "--tenant", "acme"]).output().await.unwrap());

    assert!(said.contains("erased: 3"), "{said}");
    assert_eq!(site.search(MARKER).await, [""; 0]);
    assert_eq!(api.each("conversations", "id").await, ["spared"]);
    assert_eq!(api.each("approvals?status=pending", "id").await.len(), 0);
    site.run(&["verify"]).await;
}

#[tokio::test]
async fn an_erasure_outlives_its_command_and_follows_other_domains_ties() {
    let site = Site::new().await;
    let running = site.start(&[]).await;
    let (api, journal) = (&running.api, site.journal().await);
    api.send("chat", MARKER).await;
    let event = json!({"events": [{"type": "copy", "payload": MARKER}]});
    api.call(Method::POST, "streams/app/copy", event).await;
    api.call(Method::POST, "streams/app/router", json!({"events": [{"type": "route", "payload": "chat"}]}))
        .await;
    let author = || Author::Service("test".to_owned());
    let dependent = |path| NewEvent::new(author(), &DependentAdded { stream: id(path) }).unwrap();
    let referrer = NewEvent::new(author(), &ReferrerAdded { stream: id("app/router") }).unwrap();
    for (owner, tie) in [
        ("conversations/chat", dependent("app/copy")),
        ("conversations/chat", referrer),
        ("app/copy", dependent("conversations/chat")),
    ] {
        let _committed = journal.stream(&id(owner)).append(Append::of([tie])).await.unwrap();
    }
    let mut command =
        crate::support::program::Program::spawn(&mut api.client(&site, &["erase", "--conversation", "chat"]));
    let erasure = command.word_after("at work on ").await;
    command.kill().await;

    let _projects = site.worker("projects");
    assert_eq!(api.reaches(erasure.trim_end_matches(','), "done").await["conversations"], 1);
    assert_eq!(site.search(MARKER).await, [""; 0]);
    let told: Vec<_> = events(&journal, &id("app/router"))
        .await
        .iter()
        .filter_map(|it| ReferentRemoved::decode(it))
        .collect();
    assert!(matches!(&told[..], [Ok(notice)] if notice.stream == id("conversations/chat")));
}

#[tokio::test]
async fn retention_takes_old_and_new_finished_conversations_and_no_other() {
    let site = Site::new().await;
    let running = site.start(&DOMAINS).await;
    let api = &running.api;
    site.declare(api).await;
    let waiting = api.send("waiting", "call ask 1").await;
    api.reaches(&waiting, "waiting").await;
    site.tool.script([ToolReply::cut()]);
    api.ask("uncertain", json!({"text": "call pay 1"})).await;
    api.ask("finished", json!({"text": format!("call delegate {MARKER}")})).await;
    api.put("/v1/projects/other", json!({})).await;
    api.call(
        Method::POST,
        "/v1/projects/other/conversations/kept/messages?wait=true",
        json!({"text": "hello"}),
    )
    .await;
    assert_eq!(
        api.call(Method::PUT, "retention", json!({"finished_seconds": 0})).await.1["code"],
        "invalid_request"
    );

    api.put("retention", json!({"finished_seconds": 2})).await;
    until("the purge", async || site.search(MARKER).await.is_empty().then_some(())).await;
    api.send("later", "hello").await;
    until("a later one to go", async || (!api.exists("later").await).then_some(())).await;
    assert!(api.exists("waiting").await && api.exists("uncertain").await);
    api.get("/v1/projects/other/conversations/kept").await;

    let call = api.each("conversations/uncertain/calls", "id").await.remove(0);
    let resolve = format!("conversations/uncertain/calls/{}/resolve", call.as_str().unwrap());
    assert_eq!(api.call(Method::POST, &resolve, json!({"happened": true})).await.0, 200);
    until("the resolved one to go", async || (!api.exists("uncertain").await).then_some(())).await;
}
