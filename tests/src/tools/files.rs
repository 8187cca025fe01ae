//! Images and other files in results.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeTool, ToolReply};
use reqwest::Method;
use serde_json::json;

use super::{PNG, Shop, printed, server::Server, text};
use crate::support::{brokers::Brokers, installation::Installation, until};

#[tokio::test]
async fn a_file_is_stored_whole_and_follows_its_conversation_everywhere() {
    let (shop, tool, folder) = (Shop::start().await, FakeTool::start().await, tempfile::tempdir().unwrap());
    let (api, pdf) = (&shop.api, [&b"%PDF-1.7\n"[..], &b"\xff\0\x80".repeat(300_000)].concat());
    shop.declare("print", json!({"kind": "http", "url": tool.url("/")})).await;
    shop.equip(&["print"]).await;
    tool.script([
        ToolReply::ok(&pdf).with_header("content-disposition", "attachment; filename=\"../May.pdf\"")
    ]);
    let call = shop.call("c", "print", "{}").await;
    assert_eq!(
        call["files"],
        json!([{"name": "May.pdf", "media_type": "application/pdf", "bytes": pdf.len()}])
    );
    assert!(shop.file("c", &call).await == pdf);
    let path = format!("conversations/c/calls/{}/files", text(&call["id"]));
    assert_eq!(api.refused(Method::GET, &format!("{path}/1"), json!({})).await, "file_not_found");
    let listed = api.each("conversations/c/files?recursive=true", "path").await;
    let received = listed.iter().map(text).find(|path| path.ends_with("/May.pdf")).unwrap();
    assert!(received.starts_with("tool-results/"));
    assert!(shop.download(&format!("conversations/c/files/{received}")).await == pdf);

    api.done(Method::POST, "conversations/c/fork", json!({"turn": call["turns"][0], "conversation": "fork"}))
        .await;
    let [export, backup] =
        ["c.jsonl", "backup"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let everturn =
        async |site: &Installation, arguments: &[&str]| printed(site.keyed("everturn").args(arguments)).await;
    everturn(&shop.site, &["stream", "export", "conversations/c", "--output", &export]).await;
    everturn(&shop.site, &["stream", "import", &export, "--as", "conversations/copy"]).await;
    everturn(&shop.site, &["backup", &backup]).await;
    api.done(Method::DELETE, "conversations/c", json!({})).await;
    for conversation in ["fork", "copy"] {
        assert!(shop.file(conversation, &call).await == pdf);
        shop.everturn(&["erase", "--conversation", conversation]).await;
    }
    let is_erased = async || (shop.site.blobs().await == 0).then_some(());
    until("no blob to be left", is_erased).await;

    let site =
        Installation { brokers: Brokers::single().await, model: everturn_fakes::FakeModel::start().await };
    everturn(&site, &["restore", &backup]).await;
    let (gateway, api) = Installation::serve(&mut site.keyed("everturn-gateway")).await;
    assert!(Shop { api, programs: vec![gateway], site }.file("c", &call).await == pdf);
}

#[tokio::test]
async fn a_file_that_holds_a_secret_is_withheld() {
    let (shop, tool) = tokio::join!(Shop::start(), FakeTool::start());
    shop.api.put("secrets/key", json!({"value": "sesame-1234"})).await;
    shop.declare(
        "draw",
        json!({"kind": "http", "url": tool.url("/"), "headers": {"x-key": "{{secret:key}}"}}),
    )
    .await;
    shop.equip(&["draw"]).await;
    let in_utf_16: Vec<_> = "sesame-1234".bytes().flat_map(|byte| [byte, 0]).collect();
    for reply in [
        ToolReply::ok([PNG, b"sesame-1234"].concat()),
        ToolReply::ok(&in_utf_16),
        ToolReply::ok(PNG).with_header("content-disposition", "inline; filename=sesame-1234"),
    ] {
        tool.script([reply]);
        let call = shop.call("c", "draw", "{}").await;
        assert!(call["files"].is_null() && text(&call["result"]).contains("withheld"), "{call}");
        assert!(!call.to_string().contains("sesame"), "{call}");
    }
    tool.script([ToolReply::status(400, in_utf_16)]);
    assert!(!text(&shop.call("c", "draw", "{}").await["error"]["message"]).contains("begins"));
}

#[tokio::test]
async fn each_kind_of_part_in_an_mcp_result_is_kept_or_named() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    shop.declare("web", server.tool()).await;
    shop.equip(&["web"]).await;
    let data = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let result = json!({"content": [
        {"type": "image", "mimeType": "image/jpeg", "data": data(PNG)},
        {"type": "audio", "mimeType": "audio/wav", "data": data(b"RIFF")},
        {"type": "resource", "resource": {"uri": "file:///a/b.zip", "mimeType": "application/zip", "blob": data(b"PK")}},
        {"type": "resource", "resource": {"uri": "file:///notes", "text": "the notes"}},
        {"type": "resource_link", "uri": "file:///far.txt", "name": "far"},
        {"type": "image", "mimeType": "image/png", "data": "?"},
    ]});
    let call = shop.call("c", "web__give", &result.to_string()).await;
    let files =
        call["files"].as_array().unwrap().iter().map(|file| (text(&file["name"]), text(&file["media_type"])));
    let wanted = [("give-1.png", "image/png"), ("give-2.wav", "audio/wav"), ("b.zip", "application/zip")];
    assert_eq!(files.collect::<Vec<_>>(), wanted);
    assert_eq!(shop.file("c", &call).await, PNG);
    for part in ["the notes", "file:///far.txt", "is not base64"] {
        assert!(text(&call["result"]).contains(part), "{call}");
    }
}

#[tokio::test]
async fn read_file_gives_an_image_as_a_file_and_marked_text_as_text() {
    let shop = Shop::start().await;
    let _workspace = shop.site.service("workspace");
    shop.api.owned_by("workspace", 1).await;
    shop.equip(&["files"]).await;
    for (name, bytes) in [("dot", PNG), ("sheet.csv", b"\xff\xfea\0;\0\xe9\0")] {
        let put = shop.api.request(Method::PUT, &format!("conversations/c/files/in/{name}")).body(bytes);
        put.send().await.unwrap().error_for_status().unwrap();
    }
    assert_eq!(shop.call("c", "read_file", r#"{"path": "in/sheet.csv"}"#).await["result"], "a;é");
    let call = shop.call("c", "read_file", r#"{"path": "in/dot"}"#).await;
    assert_eq!(call["files"][0]["media_type"], "image/png");
    assert_eq!(shop.file("c", &call).await, PNG);
}
