//! Tests that no project fills the storage, and that cleaning up works when it is full.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{Author, Host, Payload, StreamId};
use everturn_fakes::{FakeModel, Reply};
use everturn_journal::{Append, Config, Error, Journal, NewEvent};
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::support::{api::Api, brokers::Brokers, installation::Installation, program::Program, until};

const SHOP: &str = "/v1/projects/shop";
const BANK: &str = "/v1/projects/bank";

/// Starts a gateway, an agent and the projects domain on 8 MiB of storage.
async fn start(shards: &str) -> (Installation, [Program; 3], Api) {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let command = |name: &str| {
        let mut command = site.keyed(name);
        command.env("EVERTURN_STORAGE_MIB", "8").env("EVERTURN_SHARDS", shards);
        command
    };
    let (gateway, api) = Installation::serve(&mut command("everturn-gateway")).await;
    let [agent, projects] =
        ["everturn-agent", "everturn-projects"].map(|name| Program::spawn(&mut command(name)));
    for domain in ["agent", "projects"] {
        api.owned_by(domain, 1).await;
    }
    (site, [gateway, agent, projects], api)
}

impl Api {
    async fn post_under(&self, project: &str, path: &str, body: Value) -> (u16, Value) {
        self.call(Method::POST, &format!("{project}/{path}"), body).await
    }

    async fn stored_bytes(&self, project: &str) -> u64 {
        self.get(&format!("{project}/storage")).await["bytes"].as_u64().unwrap()
    }
}

fn assert_over((status, problem): (u16, Value), limit: &str) {
    let found = (status, &problem["code"], &problem["limit"], &problem["raised_by"]);
    assert_eq!(found, (507, &json!("storage_limit_reached"), &json!(limit), &json!("root")), "{problem}");
}

fn filler(bytes: usize) -> Value {
    json!({"events": [{"type": "filler", "payload": "x".repeat(bytes)}]})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_project_is_refused_at_each_entrance_and_nobody_else_notices() {
    let (site, _programs, api) = start("2").await;
    api.put(SHOP, json!({"limits": {"chat_mib": 8}})).await;
    api.put(BANK, json!({})).await;
    // An echo would repeat each file.
    site.model.respond_with(|_| Reply::text("ok"));
    let with_file = |byte: u8| {
        let data = BASE64_STANDARD.encode(vec![byte; 200_000]);
        json!({"text": "hi", "attachments": [{"name": "a.bin", "media_type": "application/octet-stream", "data": data}]})
    };

    // With no limit on its storage, the project gets half of the blobs' 1.36 MB.
    let wanted = json!({"scope": "chat", "conversation": "c"});
    let chat = holding(&api, &api.post_under(SHOP, "tokens", wanted).await.1);
    for byte in 0..3 {
        assert_eq!(chat.post_under(SHOP, "conversations/c/messages?wait=true", with_file(byte)).await.0, 200);
    }
    let before = api.get(&format!("{SHOP}/storage")).await["blob_bytes"].clone();
    assert_over(chat.post_under(SHOP, "conversations/c/messages", with_file(3)).await, "limits.storage_mib");
    assert_eq!(api.post_under(BANK, "conversations/c/messages?wait=true", with_file(3)).await.0, 200);

    let external = json!({"text": "hi", "policy": "external"});
    let (_, turn) = api.post_under(SHOP, "conversations/own/messages", external).await;
    let end = format!("conversations/own/turns/{}/end", text(&turn["id"]));
    assert_over(api.post_under(SHOP, &end, json!({"text": "x".repeat(600_000)})).await, "limits.storage_mib");
    assert_eq!(api.get(&format!("{SHOP}/storage")).await["blob_bytes"], before, "a refusal stores nothing");

    // Turns that were admitted stop calling the model once their replies have taken the project well over its limit.
    api.put(SHOP, json!({"limits": {"storage_mib": 1, "secrets": 1}})).await;
    api.put(&format!("{SHOP}/secrets/a"), json!({"value": "1"})).await;
    api.put(&format!("{SHOP}/secrets/a"), json!({"value": "2"})).await;
    assert_over(
        api.call(Method::PUT, &format!("{SHOP}/secrets/b"), json!({"value": "1"})).await,
        "limits.secrets",
    );
    assert_eq!(api.each(&format!("{SHOP}/secrets"), "name").await, ["a"]);
    api.put(&format!("{SHOP}/conversations/long"), json!({})).await;
    assert_eq!(api.post_under(SHOP, "conversations/long/pause", json!({})).await.0, 200);
    for _ in 0..4 {
        // A message of this size is answered alone.
        let message = json!({"text": "x".repeat(17_000)});
        assert_eq!(api.post_under(SHOP, "conversations/long/messages", message).await.0, 202);
    }
    site.model.respond_with(|_| Reply::stream().delta("y".repeat(300_000)).finish());
    assert_eq!(api.post_under(SHOP, "conversations/long/resume", json!({})).await.0, 200);
    let turns = until("the turns to end", async || {
        let turns = api.get(&format!("{SHOP}/conversations/long/turns")).await["items"].as_array()?.clone();
        turns.iter().all(|turn| turn["status"] == "succeeded" || turn["status"] == "failed").then_some(turns)
    })
    .await;
    let stopped = turns.iter().filter(|turn| turn["error"]["code"] == "storage_limit_reached");
    assert_eq!(stopped.count(), 2, "{:?}", Vec::from_iter(turns.iter().map(|turn| &turn["error"])));

    // The gateway learns of the agent's writes within about a second.
    let is_refused = async || api.post_under(SHOP, "streams/app/probe", filler(1)).await.0 == 507;
    until("the gateway to see the replies", async || is_refused().await.then_some(())).await;
    for (method, path, body) in [
        (Method::POST, "conversations/d/messages", json!({"text": "hi"})),
        (Method::POST, "streams/app/s", filler(1)),
        (Method::POST, "tokens", json!({"scope": "operate"})),
        (Method::PUT, "agents/clerk", json!({})),
        (Method::PUT, "secrets/a", json!({"value": "3"})),
        (Method::PUT, "conversations/c/files/empty", json!(null)),
    ] {
        assert_over(api.call(method, &format!("{SHOP}/{path}"), body).await, "limits.storage_mib");
    }
    assert_eq!(api.post_under(BANK, "tokens", json!({"scope": "operate"})).await.0, 201);
    assert_eq!(api.post_under(SHOP, &end, json!({"text": "Sorry."})).await.0, 200);

    api.done(Method::DELETE, &format!("{SHOP}/conversations/long"), json!({})).await;
    until("room", async || (api.post_under(SHOP, "streams/app/s", filler(1)).await.0 == 200).then_some(()))
        .await;
    let is_purged = async || (600_000..700_000).contains(&api.stored_bytes(SHOP).await);
    until("only the three files to be left", async || is_purged().await.then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn removing_erasing_cancelling_and_revoking_work_when_the_storage_is_full() {
    let (site, _programs, api) = start("1").await;
    api.put(SHOP, json!({})).await;
    assert_eq!(api.post_under(SHOP, "streams/app/s", filler(10_000)).await.0, 200);
    api.put("agents/clerk", json!({})).await;
    api.put("secrets/key", json!({"value": "sesame"})).await;
    api.done(Method::PUT, "conversations/files/files/note", json!("hi")).await;
    let token = api.done(Method::POST, "tokens", json!({"scope": "operate"})).await;
    let wanted = json!({"scope": "chat", "conversation": "files"});
    let issued = holding(&api, &holding(&api, &token).done(Method::POST, "tokens", wanted).await);
    api.ask("erased", json!({"text": "hi"})).await;
    // A reply that is larger than the room for blobs fails its turn, and does not wait for ever.
    site.model.script(Reply::stream().delta("y".repeat(1_500_000)).finish());
    assert_eq!(api.ask("large", json!({"text": "hi"})).await["error"]["code"], "storage_full");
    let external = json!({"text": "hi", "policy": "external"});
    let turn = api.done(Method::POST, "conversations/own/messages", external).await;

    // Admitted work uses up every reserve that it may, so that not even its smallest event is stored.
    let host = Host::system();
    let broker = Arc::new(site.brokers.connect(&host).await);
    let config = Config::new("everturn");
    let journal = Journal::open_existing(host, broker, &config).await.unwrap();
    let hog = journal.stream(&StreamId::parse("default", "app/hog").unwrap());
    for bytes in [400_000, 8000, 100] {
        let append = Append::of([NewEvent {
            event_type: "filler".to_owned(),
            payload: Payload::new(&"x".repeat(bytes)).unwrap(),
            key: None,
            author: Author::Client,
            chain: Vec::new(),
        }]);
        while hog.append(append.clone()).await != Err(Error::Full) {}
    }
    let is_refused =
        async || api.call(Method::POST, "streams/app/new", filler(1)).await.1["code"] == "storage_full";
    until("the gateway to find the storage full", async || is_refused().await.then_some(())).await;

    api.done(Method::POST, &format!("conversations/own/turns/{}/cancel", text(&turn["id"])), json!({})).await;
    let revoked = format!("tokens/{}", text(&token["id"]));
    api.done(Method::DELETE, &revoked, json!({})).await;
    assert_eq!(issued.refused(Method::GET, "conversations/files/turns", json!({})).await, "unauthorized");
    for path in [
        &revoked,
        "agents/clerk",
        "secrets/key",
        "conversations/files/files/note",
        "conversations/files",
        SHOP,
    ] {
        api.done(Method::DELETE, path, json!({})).await;
        assert_eq!(api.call(Method::GET, path, json!({})).await.0, 404, "{path}");
    }
    let erasure = api.done(Method::POST, "erasures", json!({"conversation": "erased"})).await;
    let erasure = format!("erasures/{}", text(&erasure["id"]));
    until("the erasure", async || (api.get(&erasure).await["conversations"] == 1).then_some(())).await;
    until("the project's purge", async || {
        (journal.storage_use("shop").await.ok()?.event_bytes < 1000).then_some(())
    })
    .await;
    assert!(is_refused().await);

    api.done(Method::DELETE, "streams/app/hog", json!({})).await;
    until("room", async || (!is_refused().await).then_some(())).await;
}
