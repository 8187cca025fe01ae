//! Tests the limits on messages. Most run no agent, so that every message stays queued.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, Reply};
use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{holding, text};
use crate::support::{
    api::{Api, answer},
    brokers::Brokers,
    installation::{Installation, Stack},
    program::Program,
};

const SHOP: &str = "/v1/projects/shop";

async fn gateways<const N: usize>(storage_mib: u32) -> (Installation, Vec<Program>, [Api; N]) {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let (mut programs, mut apis) = (Vec::new(), Vec::new());
    for _ in 0..N {
        let mut command = site.command("everturn-gateway");
        let (program, api) =
            Installation::serve(command.env("EVERTURN_STORAGE_MIB", storage_mib.to_string())).await;
        programs.push(program);
        apis.push(api);
    }
    (site, programs, apis.try_into().ok().unwrap())
}

async fn chat_token(api: &Api, project: &str, conversation: &str) -> Value {
    let wanted = json!({"scope": "chat", "conversation": conversation});
    api.done(Method::POST, &format!("/v1/projects/{project}/tokens"), wanted).await
}

async fn say(api: &Api, project: &str, conversation: &str, message: Value) -> (u16, Value) {
    api.call(Method::POST, &format!("/v1/projects/{project}/conversations/{conversation}/messages"), message)
        .await
}

fn hello() -> Value {
    json!({"text": "hello"})
}

fn with_file(number: usize, bytes: usize) -> Value {
    let data = BASE64_STANDARD.encode(format!("{number:08}").repeat(bytes / 8));
    json!({"text": "look", "attachments": [{"name": "a.txt", "media_type": "text/plain", "data": data}]})
}

/// Returns the status of a refusal, and the limit that it names.
fn met((status, problem): &(u16, Value)) -> (u16, &str) {
    (*status, problem["limit"].as_str().unwrap_or_default())
}

/// Returns the number of blobs' chunks that were ever written, and each conversation with its number of events.
async fn written(site: &Installation, api: &Api) -> (Value, BTreeMap<String, usize>) {
    let mut conversations = BTreeMap::new();
    for id in api.each("conversations", "id").await {
        let events = api.each(&format!("streams/conversations/{}", text(&id)), "offset").await;
        conversations.insert(text(&id).to_owned(), events.len());
    }
    (site.logs(0).await["blobs"]["state"]["last_seq"].clone(), conversations)
}

#[tokio::test]
async fn a_chat_token_that_floods_attachments_through_two_gateways_is_refused_and_nobody_else_notices() {
    const FILE_BYTES: usize = 32_000;
    let (site, _programs, apis) = gateways::<2>(8).await;
    let (api, token) = (&apis[0], chat_token(&apis[0], "default", "c").await);
    let chats = apis.each_ref().map(|api| holding(api, &token));
    let flood = (0..225).map(|number| say(&chats[number % 2], "default", "c", with_file(number, FILE_BYTES)));
    let answers: Vec<_> = stream::iter(flood).buffer_unordered(16).collect().await;
    let (accepted, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|(status, _)| *status == 202);
    // The chat tokens' part of this storage holds seven, and the second gateway may let one more through.
    assert!((7..=8).contains(&accepted.len()), "{}", accepted.len());
    for refusal in refused {
        assert_eq!(met(refusal), (507, "limits.chat_mib"), "{}", refusal.1);
        assert_eq!(refusal.1["raised_by"], "root");
    }
    assert_eq!(site.blobs().await, accepted.len());

    let renewed = holding(api, &chat_token(api, "default", "c").await);
    assert_eq!(say(&renewed, "default", "c", with_file(0, FILE_BYTES)).await.0, 507);
    api.put(SHOP, json!({})).await;
    for (project, conversation) in [("default", "d"), ("shop", "c")] {
        let other = holding(api, &chat_token(api, project, conversation).await);
        // What the backend sends does not count against the chat token.
        assert_eq!(say(api, project, conversation, with_file(0, 7 * FILE_BYTES)).await.0, 202);
        assert_eq!(say(&other, project, conversation, with_file(1, FILE_BYTES)).await.0, 202);
    }
}

#[tokio::test]
async fn a_paused_conversations_queue_is_bounded_for_all_but_the_operators_own_backend() {
    let (_site, _programs, [api]) = gateways(256).await;
    api.put(SHOP, json!({})).await;
    let chat = holding(&api, &chat_token(&api, "default", "c").await);
    api.put("conversations/c", json!({})).await;
    assert_eq!(api.done(Method::POST, "conversations/c/pause", json!({})).await["paused"], true);
    let flood = (0..40).map(|_| say(&chat, "default", "c", hello()));
    let answers: Vec<_> = stream::iter(flood).buffer_unordered(16).collect().await;
    let refused = Vec::from_iter(answers.iter().filter(|(status, _)| *status != 202));
    assert_eq!(refused.len(), 8);
    for refusal in refused {
        assert_eq!((met(refusal), text(&refusal.1["code"])), ((429, "limits.queued_messages"), "queue_full"));
    }

    let batch = |count| json!({"events": vec![json!({"type": "conversation/message-received", "payload": hello()}); count]});
    api.done(Method::POST, "streams/conversations/c", batch(200)).await;
    let guests = format!("{SHOP}/streams/conversations/c");
    api.done(Method::POST, &guests, batch(99)).await;
    assert_eq!(api.refused(Method::POST, &guests, batch(2)).await, "queue_full");
    assert_eq!(say(&api, "shop", "c", hello()).await.0, 202);
    assert_eq!(say(&api, "shop", "c", hello()).await.0, 429);
    assert_eq!(say(&api, "shop", "c", json!({"text": "never queued", "policy": "context"})).await.0, 202);
}

#[tokio::test]
async fn a_chat_tokens_rate_holds_across_gateways_and_a_repeat_still_gets_its_turn() {
    let (_site, _programs, apis) = gateways::<2>(256).await;
    apis[0].put(SHOP, json!({"limits": {"chat_messages_per_minute": 2, "conversation_mib": 1}})).await;
    let token = chat_token(&apis[0], "shop", "c").await;
    let send = async |gateway: usize, key: &str| {
        let request = holding(&apis[gateway], &token)
            .request(Method::POST, &format!("{SHOP}/conversations/c/messages"));
        request.header("Idempotency-Key", key).json(&hello()).send().await.unwrap()
    };
    for (gateway, key) in [(0, "a"), (0, "a"), (1, "b")] {
        assert_eq!(send(gateway, key).await.status(), 202);
    }
    for gateway in 0..2 {
        let refused = send(gateway, "c").await;
        let wait: u64 = refused.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert!(refused.status() == 429 && (1..=60).contains(&wait));
        assert_eq!(refused.json::<Value>().await.unwrap()["limit"], "limits.chat_messages_per_minute");
        assert_eq!(send(gateway, "a").await.status(), 202);
    }
    assert_eq!(say(&apis[0], "shop", "c", with_file(0, 600_000)).await.0, 202);
    assert_eq!(
        met(&say(&apis[1], "shop", "c", with_file(1, 600_000)).await),
        (507, "limits.conversation_mib")
    );
}

#[tokio::test]
async fn every_way_to_start_a_turn_meets_the_tenants_and_the_projects_rate_and_writes_nothing() {
    let mut stack = Stack::start().await;
    let (api, site) = (&stack.api, &stack.site);
    let ann = json!({"tenant": "acme", "user": "ann"});
    api.put("conversations/c", json!({"principal": ann})).await;
    let first = api
        .done(
            Method::POST,
            "openai/responses",
            json!({"model": "default", "input": "hi", "conversation": "c"}),
        )
        .await;
    site.model.script(Reply::status(401));
    let failed = api.ask("c", hello()).await;
    // The agent's ledger writes to the store for blobs some time after a turn, which would look like a refused file.
    stack.agent.kill().await;

    let file = json!({"type": "file", "url": "data:text/plain,hello"});
    let image = json!({"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]});
    let ways = [
        ("conversations/c/messages".to_owned(), with_file(0, 80)),
        ("conversations/new/messages".to_owned(), json!({"text": "hi", "principal": ann})),
        (format!("conversations/c/turns/{}/retry", text(&failed["id"])), json!({})),
        ("conversations/c/fork".to_owned(), json!({"turn": failed["id"]})),
        ("openai/responses".to_owned(), json!({"model": "default", "input": [image], "conversation": "c"})),
        // Another message follows that response, so this one would go to a fork.
        (
            "openai/responses".to_owned(),
            json!({"model": "default", "input": "hi", "previous_response_id": first["id"]}),
        ),
        (
            "openai/chat/completions".to_owned(),
            json!({"model": "default", "messages": [{"role": "user", "content": "hi"}]}),
        ),
        (
            "ai-sdk/default".to_owned(),
            json!({"id": "c", "messages": [{"id": "m", "role": "user", "parts": [file]}]}),
        ),
        (
            "streams/conversations/c".to_owned(),
            json!({"events": [{"type": "conversation/message-received", "payload": hello()}]}),
        ),
    ];
    let all_meet = async |limit: &str, raised_by: &str| {
        let before = written(site, api).await;
        for (path, body) in &ways {
            let request = api.request(Method::POST, path).header("Everturn-Conversation", "c").json(body);
            let refusal = answer(request).await;
            assert_eq!((met(&refusal), text(&refusal.1["raised_by"])), ((429, limit), raised_by), "{path}");
        }
        assert_eq!(written(site, api).await, before);
    };
    api.put("tenants/acme", json!({"messages_per_minute": 1})).await;
    // The user's own message uses up the tenant's minute. One of another tenant still passes.
    for tenant in ["acme", "other"] {
        let message = json!({"text": "hi", "principal": {"tenant": tenant, "user": "bob"}});
        assert_eq!(say(api, "default", tenant, message).await.0, 202);
    }
    all_meet("messages_per_minute", "admin").await;

    api.put("tenants/acme", json!({})).await;
    api.put("/v1/projects/default", json!({"limits": {"messages_per_minute": 1}})).await;
    api.send("other", "hi").await;
    all_meet("limits.messages_per_minute", "root").await;

    api.put("/v1/projects/default", json!({"limits": {"monthly_budget_usd": 0}})).await;
    let ((path, to_a_fork), before) = (&ways[5], api.each("conversations", "id").await.len());
    assert_eq!(api.call(Method::POST, path, to_a_fork.clone()).await.0, 402);
    assert_eq!(api.each("conversations", "id").await.len(), before);
}

#[tokio::test]
async fn a_chat_token_cannot_write_without_bound_by_cancelling() {
    let (site, _programs, [api]) = gateways(256).await;
    let chat = holding(&api, &chat_token(&api, "default", "c").await);
    let (cancel, before) =
        (format!("{}/cancel", chat.send("c", "hi").await), written(&site, &api).await.1["c"]);
    futures::future::join_all((0..10).map(|_| chat.done(Method::POST, &cancel, json!({})))).await;
    assert_eq!(written(&site, &api).await.1["c"], before + 1);
}
