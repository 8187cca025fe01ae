//! Tests files that are uploaded before their messages.

use everturn_workspace_contract::limits::FILE_BYTES;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    desk::{Desk, text},
    user_tokens::token_for,
};
use crate::support::{
    api::{Api, answer},
    installation::Stack,
};

pub async fn upload(
    api: &Api,
    conversation: &str,
    media_type: &str,
    bytes: impl Into<Vec<u8>>,
) -> (u16, Value) {
    let request = api.request(Method::POST, &format!("conversations/{conversation}/uploads?name=file"));
    answer(request.header("Content-Type", media_type).body(bytes.into())).await
}

pub fn with_upload((status, upload): &(u16, Value)) -> Value {
    assert_eq!(*status, 201, "{upload}");
    json!({"text": "Look", "attachments": [{"upload": upload["id"]}]})
}

#[tokio::test]
async fn an_upload_serves_messages_replies_and_forks_of_its_conversation_and_is_erased_with_it() {
    let Desk { api, site, .. } = &Desk::start().await;
    let user = token_for(api, &json!({"user": "ann"})).await;
    let shown = || site.model.requests().pop().unwrap().last_user_text().to_owned();
    let (table, unused) =
        (upload(&user, "c", "text/csv", "a;b").await, upload(&user, "c", "text/plain", "for later").await);
    assert_eq!(
        table.1,
        json!({"id": text(&table.1["id"]), "name": "file", "media_type": "text/csv", "bytes": 3})
    );
    assert_eq!(upload(&user, "c", "text/csv", "a;b").await, table);
    let turn = user.ask("c", with_upload(&table)).await;
    assert!(shown().contains("a;b"));

    let draft = upload(api, "c", "text/plain", "an offer").await;
    let not_an_upload = (201, json!({"id": turn["id"]}));
    for (conversation, wanted) in [("c", &draft), ("c", &not_an_upload), ("d", &table)] {
        let path = format!("conversations/{conversation}/messages");
        let (_, problem) = user.call(Method::POST, &path, with_upload(wanted)).await;
        assert_eq!(
            (text(&problem["code"]), text(&problem["field"])),
            ("upload_not_found", "attachments[0].upload")
        );
    }
    api.done(Method::POST, "conversations/c/replies", with_upload(&draft)).await;
    assert_eq!(
        api.each("streams/conversations/c", "payload").await.pop().unwrap()["files"][0]["blob"]["bytes"],
        8
    );

    api.done(Method::POST, "conversations/c/fork", json!({"turn": turn["id"], "conversation": "f"})).await;
    api.done(Method::DELETE, "conversations/c", json!({})).await;
    user.ask("f", with_upload(&unused)).await;
    assert!(shown().contains("for later"));
    assert_eq!(
        user.refused(Method::POST, "conversations/c/messages", with_upload(&table)).await,
        "upload_not_found"
    );

    let erasure = api.done(Method::POST, "erasures", json!({"principal": {"user": "ann"}})).await;
    api.reaches(&format!("erasures/{}", text(&erasure["id"])), "done").await;
    crate::support::until("the blobs to go", async || (site.blobs().await == 0).then_some(())).await;
}

#[tokio::test]
async fn a_file_that_is_too_large_or_is_not_what_it_claims_is_refused_with_the_cause() {
    let Stack { api, site, .. } = &Stack::start().await;
    for (media_type, bytes, status, cause) in [
        ("application/zip", vec![1; FILE_BYTES + 1], 413, "larger than 16777216 bytes"),
        ("image/png", b"<html>".to_vec(), 400, "says image/png, but the file's content is not of that type"),
        ("image/jpeg", b"%PDF-1.7".to_vec(), 400, "content is application/pdf"),
        ("application/pdf", b"\x89PNG\r\n".to_vec(), 400, "content is image/png"),
        ("text/plain", b"\xFF\xD8\xFF\0".to_vec(), 400, "content is image/jpeg"),
        ("multipart/form-data; boundary=x", b"--x".to_vec(), 400, "no form"),
        ("image", b"x".to_vec(), 400, "must be a type"),
        ("text/plain", Vec::new(), 400, "must not be empty"),
    ] {
        let (found, problem) = upload(api, "c", media_type, bytes).await;
        assert!(found == status && text(&problem["detail"]).contains(cause), "{problem}");
    }
    assert_eq!((api.each("conversations", "id").await.len(), site.blobs().await), (0, 0));

    for (stated, bytes, stored) in [
        ("image/png", &b"\xFF\xD8\xFF"[..], "image/jpeg"),
        ("application/x-www-form-urlencoded", b"%PDF-1.7", "application/pdf"),
        ("text/plain", b"GIF8 is how they begin", "text/plain"),
        ("image/svg+xml", b"<svg/>", "image/svg+xml"),
    ] {
        assert_eq!(upload(api, "c", stated, bytes).await.1["media_type"], stored);
    }
    let largest = upload(api, "c", "application/zip", vec![1; FILE_BYTES]).await;
    let turn = api.ask("c", with_upload(&largest)).await;
    assert_eq!((text(&turn["status"]), text(&turn["warnings"][0]["code"])), ("succeeded", "file_unreadable"));
}

#[tokio::test]
async fn an_upload_counts_against_the_limits_once_whether_or_not_a_message_uses_it() {
    let Stack { api, site, .. } = &Stack::start().await;
    api.put("/v1/projects/default", json!({"limits": {"chat_mib": 1, "chat_messages_per_minute": 4}})).await;
    let user = token_for(api, &json!({"user": "ann"})).await;
    let send =
        async |fill: u8, kib: usize| upload(&user, "c", "application/zip", vec![fill; kib << 10]).await;
    let (used, _unused) = (send(1, 450).await, send(2, 450).await);
    let blobs = site.blobs().await;
    assert_eq!(send(3, 450).await.1["limit"], "limits.chat_mib");
    assert_eq!((send(1, 450).await, site.blobs().await), (used.clone(), blobs));
    assert_eq!(user.ask("c", with_upload(&used)).await["status"], "succeeded");
    assert_eq!(send(4, 1).await.0, 201);
    assert_eq!(send(5, 1).await.1["limit"], "limits.chat_messages_per_minute");
}
