use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::text;
use crate::support::{api::answer, installation::Stack};

const MESSAGES: &str = "conversations/c/messages?wait=true";

/// Returns base64 data with a PNG signature, because the agent shows a model only files that begin like an image.
fn png(pixels: &str) -> String {
    BASE64_STANDARD.encode([b"\x89PNG\r\n\x1a\n", pixels.as_bytes()].concat())
}

fn with_image(pixels: &str) -> Value {
    let image = json!({"name": "a.png", "media_type": "image/png", "data": png(pixels) + "\r\n"});
    json!({"text": "What is this?", "attachments": [image]})
}

#[tokio::test]
async fn an_attachment_reaches_the_model_once_a_key_survives_a_retry_and_is_not_stored_if_refused() {
    let Stack { api, site, .. } = &Stack::start().await;
    let send = async |body: Value| {
        answer(api.request(Method::POST, MESSAGES).header("Idempotency-Key", "k").json(&body)).await
    };
    site.model.script(Reply::status(401));
    let (_, failed) = send(with_image("pixels")).await;
    assert_eq!(send(with_image("pixels")).await, (200, failed.clone()));
    assert_eq!(send(with_image("other pixels")).await.1["code"], "idempotency_conflict");
    let mut to_nobody = with_image("more pixels");
    to_nobody["agent"] = json!("nobody");
    assert_eq!(api.refused(Method::POST, MESSAGES, to_nobody).await, "agent_not_found");
    assert_eq!(site.blobs().await, 1);

    let retry = format!("conversations/c/turns/{}/retry?wait=true", text(&failed["id"]));
    assert_eq!(api.done(Method::POST, &retry, json!({})).await["status"], "succeeded");
    assert!(site.model.requests().pop().unwrap().body.to_string().contains(&png("pixels")));

    let stored = api.each("streams/conversations/c", "payload").await.remove(1);
    assert_eq!(stored["files"][0]["name"], "a.png");
    let raw = json!({"events": [{"type": "conversation/message-received", "payload": stored}]});
    for (path, body, field) in
        [(MESSAGES, stored, "files"), ("streams/conversations/c", raw, "events[0].payload.files")]
    {
        assert_eq!(api.call(Method::POST, path, body).await.1["field"], field);
    }
}

#[tokio::test]
async fn a_files_type_keeps_its_character_set_through_every_way_in() {
    let Stack { api, .. } = &Stack::start().await;
    let data = BASE64_STANDARD.encode("a;b");
    let stored_type = async |conversation: &str| {
        api.each(&format!("streams/conversations/{conversation}"), "payload").await[1]["files"][0]["media_type"].take()
    };
    let types = [
        ("text/csv; charset=utf-8", "text/csv; charset=utf-8"),
        ("Text/CSV ;header=present;Charset=\"Shift_JIS\";", "text/csv; charset=\"shift_jis\""),
        ("application/vnd.ms-excel", "application/vnd.ms-excel"),
    ];
    for (number, (given, stored)) in types.into_iter().enumerate() {
        let [native, openai, page, stated] =
            ["native", "openai", "page", "stated"].map(|way| format!("{way}{number}"));
        let url = format!("data:{given};base64,{data}");
        api.ask(
            &native,
            json!({"text": "", "attachments": [{"name": "a.csv", "media_type": given, "data": data}]}),
        )
        .await;
        let input = json!([{"role": "user", "content": [{"type": "input_file", "file_data": url}]}]);
        api.done(
            Method::POST,
            "openai/responses",
            json!({"model": "default", "conversation": openai, "input": input}),
        )
        .await;
        let parts = [
            (&page, json!({"type": "file", "url": url})),
            (&stated, json!({"type": "file", "mediaType": given, "url": "data:,a%3Bb"})),
        ];
        for (id, part) in parts {
            let body = json!({"id": id, "messages": [{"id": "m", "role": "user", "parts": [part]}]});
            api.done(Method::POST, "ai-sdk/default", body).await;
        }
        for conversation in [native, openai, page, stated] {
            assert_eq!(stored_type(&conversation).await, stored, "{conversation}");
        }
    }
}
