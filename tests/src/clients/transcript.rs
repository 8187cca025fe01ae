//! The transcript, as a page with a chat token reads it.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{Gate, Reply};
use reqwest::Method;
use serde_json::{Value, json};

use super::shop::{PNG, REWRITTEN, Shop, asking, browser, rewrite};
use crate::{
    api::desk::{holding, text},
    support::api::{Api, Events},
};

const MESSAGES: &str = "conversations/c/messages";

/// Reads events until one of this name passes the check. It returns that one, and all that it has read.
async fn until_event(events: &mut Events, name: &str, check: impl Fn(&Value) -> bool) -> (Value, String) {
    let mut read = String::new();
    loop {
        let (event, data) = events.next().await.expect("the stream ended");
        read += &event.data;
        if event.event == name && check(&data) {
            return (data, read);
        }
    }
}

async fn download(api: &Api, item: &Value) -> reqwest::Response {
    api.request(Method::GET, &format!("{MESSAGES}/{}/files/0", text(&item["id"]))).send().await.unwrap()
}

#[tokio::test]
async fn a_user_reads_what_was_said_and_shown_but_not_what_was_meant_for_the_model() {
    let shop = Shop::open().await;
    let (backend, model) = (&shop.desk.api, &shop.desk.site.model);
    let api = &browser(backend, "c", "default").await;
    let file = json!([{"name": "a.html", "media_type": "text/html", "data": BASE64_STANDARD.encode("<b>")}]);
    backend.ask("c", json!({"text": "A hard customer.", "policy": "context", "attachments": file})).await;
    model.script(asking());
    api.ask("c", json!({"text": "A shirt", "attachments": file})).await;
    shop.script_chart();
    api.ask("c", json!({"text": "M"})).await;
    model.script(Reply::status(401));
    let failed = api.ask("c", json!({"text": "More"})).await;
    model.script(Reply::text("**Sure.**"));
    api.done(
        Method::POST,
        &format!("conversations/c/turns/{}/retry?wait=true", text(&failed["id"])),
        json!({}),
    )
    .await;
    backend.done(Method::POST, "conversations/c/replies", json!({"text": "Ann here.", "name": "Ann"})).await;

    let page = api.get(&format!("{MESSAGES}?markdown=true")).await;
    let items = page["items"].as_array().unwrap();
    let said = Vec::from_iter(
        items.iter().map(|item| format!("{}: {}", &text(&item["role"])[..1], text(&item["text"]))),
    );
    let expected = [
        "u: A shirt",
        "a: One thing.",
        "a: Which size?",
        "u: M",
        "a: ",
        "a: Here.",
        "u: More",
        "a: ",
        "a: **Sure.**",
        "a: Ann here.",
    ];
    assert_eq!(said, expected);
    assert_eq!((&items[2]["question"]["choices"], &items[5]["turn"]), (&json!(["S", "M"]), &items[0]["id"]));
    assert_eq!(
        items[7]["error"],
        json!({"code": "model_unauthorized", "message": "the agent could not answer"})
    );
    assert_eq!(
        (&items[8]["markdown"][0]["children"][0]["tag"], &items[9]["person"]),
        (&json!("strong"), &json!({"name": "Ann"}))
    );

    let own = download(api, &items[0]).await;
    assert_eq!(own.headers()["content-security-policy"], "sandbox");
    assert_eq!(own.text().await.unwrap(), "<b>");
    assert_eq!(download(api, &items[4]).await.bytes().await.unwrap(), PNG);
    let context = &backend.get(&format!("{MESSAGES}?limit=1")).await["items"][0];
    assert_eq!(context["is_context"], true);
    for (reader, item, status) in [(backend, context, 200), (api, context, 404), (api, &items[1], 404)] {
        assert_eq!(download(reader, item).await.status(), status);
    }

    let latest = api.get(&format!("{MESSAGES}?markdown=true&latest=true&limit=3")).await;
    let earlier =
        api.get(&format!("{MESSAGES}?markdown=true&latest=true&cursor={}", text(&latest["next"]))).await;
    assert_eq!(
        (&latest["items"], &earlier["items"], &earlier["next"]),
        (&json!(items[7..]), &json!(items[..7]), &Value::Null)
    );

    let token = async |wanted| holding(backend, &backend.done(Method::POST, "tokens", wanted).await);
    assert_eq!(token(json!({"scope": "run", "name": "r"})).await.get(MESSAGES).await["items"][0], *context);
    let (tenant, stranger) = (
        token(json!({"scope": "operate", "name": "t", "tenant": "t"})).await,
        browser(backend, "d", "default").await,
    );
    for route in [String::new(), "/stream".to_owned(), format!("/{}/files/0", text(&items[0]["id"]))] {
        let path = format!("{MESSAGES}{route}");
        assert_eq!(tenant.refused(Method::GET, &path, json!(null)).await, "conversation_not_found");
        assert_eq!(stranger.refused(Method::GET, &path, json!(null)).await, "forbidden");
    }
    assert_eq!(
        api.refused(Method::GET, &format!("{MESSAGES}/stream?after=x"), json!(null)).await,
        "invalid_request"
    );
}

#[tokio::test]
async fn the_stream_brings_live_text_progress_and_late_results_and_no_text_before_its_verdict() {
    let shop = Shop::open().await;
    let (backend, model) = (&shop.desk.api, &shop.desk.site.model);
    let api = &browser(backend, "c", "default").await;
    let position = api.get(MESSAGES).await["position"].clone();
    let path = format!("{MESSAGES}/stream?markdown=true&after={}", text(&position));
    let events = &mut api.events(&path, "").await;

    let (first, second) = (Gate::new(), Gate::new());
    model.script(Reply::stream().delta("One\n\n*T").wait(&first).delta("wo*").wait(&second).finish());
    api.send("c", "hi").await;
    let (open, _) = until_event(events, "message", |it| it["role"] == "assistant").await;
    assert_eq!((&open["text"], &open["is_open"]), (&json!("One\n\n*T"), &json!(true)));
    first.open();
    let (delta, _) = until_event(events, "delta", |_| true).await;
    let block = json!({"tag": "p", "children": [{"tag": "em", "children": ["Two"]}]});
    assert_eq!(delta, json!({"id": open["id"], "text": "wo*", "kept": 1, "markdown": [block]}));
    second.open();
    until_event(events, "turn", |it| it["status"] == "succeeded").await;

    shop.script_export().open();
    let exporting = api.ask("c", json!({"text": "export"})).await;
    shop.report(1, "/progress", json!({"fraction": 0.5})).await;
    until_event(events, "call", |it| it["progress"]["fraction"] == 0.5).await;
    let reloaded = &mut api.events(&format!("{MESSAGES}/stream"), "").await;
    let (_, opening) = until_event(reloaded, "conversation", |it| it["paused"] == false).await;
    assert!(opening.contains(r#""progress":{"fraction":0.5}"#), "{opening}");

    // A fork ends the call that its source still has open, and starts no turn for it.
    backend
        .done(Method::POST, "conversations/c/fork", json!({"turn": exporting["id"], "conversation": "f"}))
        .await;
    backend.ask("f", json!({"text": "and?"})).await;
    assert_eq!(backend.each("conversations/f/turns", "status").await, ["succeeded"; 3]);
    // The turn may have ended before its background call started, or after that.
    let statuses = backend.each("conversations/f/calls", "status").await;
    assert!(statuses == ["uncertain"] || statuses == ["cancelled"], "{statuses:?}");

    model.script(Reply::text("It is ready."));
    shop.report(1, "", json!({"result": "9 rows"})).await;
    let (_, read) = until_event(reloaded, "message", |it| it["text"] == "It is ready.").await;
    assert!(read.contains("9 rows") && !read.contains("Runtime note"), "{read}");

    let verdict = Gate::new();
    shop.guard.script([rewrite().after(&verdict)]);
    backend.done(Method::POST, "conversations/c/handoffs", json!({"agent": "guarded"})).await;
    model.script(Reply::text("A secret."));
    api.send("c", "tell me").await;
    shop.guard.received(1).await;
    let (of_backend, position) = (backend.get(MESSAGES).await, text(&position));
    let late = &mut backend.events(&format!("{MESSAGES}/stream"), position).await;
    verdict.open();
    for events in [events, late] {
        let (_, read) = until_event(events, "message", |it| it["text"] == REWRITTEN).await;
        assert!(
            !format!("{read}{of_backend}").contains("secret") && read.contains(r#""agent":"guarded""#),
            "{read}"
        );
    }
}
