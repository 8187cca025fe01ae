//! Arguments and results arrive as they were written.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use everturn_fakes::{FakeTool, ToolReply};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Shop, server::Server, text};

const WRITTEN: &str = r#"{"sort":{"year":-1,"author":1},"by":{"2024":1.10,"2023":[1e3,-0]},"id":123456789012345678901234567890}"#;

#[tokio::test]
async fn every_receiver_gets_the_order_and_the_numbers_that_the_model_wrote() {
    let (shop, tool, server) = tokio::join!(Shop::start(), FakeTool::start(), Server::start());
    shop.declare("find", json!({"kind": "http", "url": tool.url("/")})).await;
    shop.declare("ask", json!({"kind": "http", "url": tool.url("/"), "approval": true})).await;
    shop.declare("web", server.tool()).await;
    let source = "return tools.find(await tools.find(args))";
    shop.declare("relay", json!({"kind": "script", "capabilities": ["find"], "source": source})).await;
    shop.equip(&["find", "ask", "web", "relay"]).await;
    tool.otherwise(ToolReply::ok(WRITTEN));

    shop.call("c", "find", WRITTEN).await;
    assert_eq!(shop.call("c", "relay", WRITTEN).await["result"], WRITTEN);
    assert_eq!(tool.requests().into_iter().map(|request| request.body).collect::<Vec<_>>(), [WRITTEN; 3]);

    assert_eq!(shop.call("c", "web__open", WRITTEN).await["result"], "open is done");
    let sent = server.record().calls.remove(0);
    assert!(sent.contains(WRITTEN), "{sent}");
    let sent: Value = sent.parse().unwrap();
    let claims = text(&sent["params"]["_meta"]["everturn/signature"]).split('.').nth(1).unwrap();
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    let canonical = r#"{"by":{"2023":[1e3,-0],"2024":1.10},"id":123456789012345678901234567890,"sort":{"author":1,"year":-1}}"#;
    assert_eq!(claims["body_sha256"], hex::encode(Sha256::digest(canonical)));

    shop.script(&[("ask", WRITTEN)]);
    shop.api.send("c", "go").await;
    let shown = shop.download(&format!("approvals/{}", text(&shop.pending().await["id"]))).await;
    assert!(String::from_utf8(shown).unwrap().contains(WRITTEN));
}

#[tokio::test]
async fn of_a_repeated_key_only_the_value_that_was_validated_is_sent() {
    let (shop, tool) = tokio::join!(Shop::start(), FakeTool::start());
    let parameters = json!({"type": "object", "properties": {"cents": {"maximum": 10}}});
    shop.declare("pay", json!({"kind": "http", "url": tool.url("/"), "parameters": parameters})).await;
    shop.equip(&["pay"]).await;
    let refused = shop.call("c", "pay", r#"{"cents": 5, "cents": 5000}"#).await;
    assert_eq!(refused["error"]["code"], "invalid_arguments");
    assert_eq!(
        shop.call("c", "pay", r#"{"cents": 5000, "cents": 5}"#).await["result"],
        r#"done: {"cents":5}"#
    );
}

#[tokio::test]
async fn an_answer_is_read_by_its_character_set_or_else_kept_with_the_cause() {
    let (shop, tool) = tokio::join!(Shop::start(), FakeTool::start());
    shop.declare("look", json!({"kind": "http", "url": tool.url("/")})).await;
    shop.equip(&["look"]).await;
    let answered = async |status, media_type: &str, body: &[u8]| {
        tool.script([ToolReply::status(status, body).with_header("content-type", media_type)]);
        shop.call("c", "look", "{}").await
    };
    for (media_type, body, wanted) in [
        ("text/plain; charset=ISO-8859-1", &b"caf\xe9"[..], "café"),
        ("application/json; charset=Shift_JIS", b"\x93\xfa\x96\x7b", "日本"),
        ("text/csv; charset=utf-16", b"a\0;\0\xe9\0", "a;é"),
        ("application/vnd.ms-excel", b"\xff\xfea\0;\0\xe9\0", "a;é"),
    ] {
        assert_eq!(answered(200, media_type, body).await["result"], wanted);
        assert!(text(&answered(422, media_type, body).await["error"]["message"]).ends_with(wanted));
    }
    for (media_type, cause) in [("text/csv", "is not valid UTF-8"), ("text/csv; charset=runes", "runes")] {
        let call = answered(200, media_type, b"caf\xe9").await;
        assert!(text(&call["result"]).contains(cause), "{call}");
        assert_eq!(shop.file("c", &call).await, b"caf\xe9");
        let error = answered(422, media_type, b"caf\xe9").await["error"]["message"].take();
        assert!(text(&error).contains(cause) && text(&error).ends_with(r"caf\xe9"), "{error}");
    }
}

#[tokio::test]
async fn an_error_that_arrived_fails_a_harmless_call_and_leaves_a_dangerous_one_uncertain() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    shop.declare("web", server.tool()).await;
    shop.equip(&["web"]).await;
    for _ in 0..2 {
        assert_eq!(shop.call("c", "web__look", "{}").await["status"], "failed");
    }
    assert_eq!(shop.call("dangerous", "web__break", "{}").await["status"], "uncertain");
    shop.declare("web__break", json!({"kind": "mcp", "repeatable": true})).await;
    for _ in 0..2 {
        assert_eq!(shop.call("c", "web__break", "{}").await["status"], "failed");
    }
    assert_eq!(server.record().calls.len(), 5);
}
