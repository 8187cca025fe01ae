//! The real transport, against loopback servers that the tests start.

use everturn_contracts::egress::Egress;
use everturn_contracts::limits;
use everturn_fakes::{FakeTool, ToolReply};
use everturn_tools::ToolsSettings;
use serde_json::json;

use crate::live::Live;

#[tokio::test]
async fn a_request_reaches_a_declared_loopback_address_and_is_never_resent() {
    let (live, fake) = (Live::start(ToolsSettings::default()).await, FakeTool::start().await);
    let call =
        live.declare("refund", json!({"kind": "http", "url": fake.url("/refund")}), json!({"n": 1})).await;
    assert_eq!(live.call(&call).await, r#"done: {"n":1}"#);
    fake.script([ToolReply::cut()]);
    assert_eq!(live.call(&call).await, "uncertain tool_interrupted");
    let requests = fake.requests();
    assert_eq!((requests.len(), requests[0].header("content-type")), (2, Some("application/json")));
}

#[tokio::test]
async fn a_chosen_address_never_reaches_loopback_by_name_or_by_number() {
    let (live, fake) = (Live::start(ToolsSettings::default()).await, FakeTool::start().await);
    let anywhere: Egress =
        serde_json::from_value(json!({"rules": [{"action": "allow", "host": "*"}]})).unwrap();
    live.append("egress/rules", &anywhere).await;
    let by_name = fake.url("/").replace("127.0.0.1", "localhost");
    for url in [fake.url("/"), by_name.clone()] {
        let call = live.declare("web", json!({"kind": "fetch"}), json!({"url": url})).await;
        assert_eq!(live.call(&call).await, "failed address_forbidden");
    }
    assert_eq!(fake.requests().len(), 0);
    fake.script([ToolReply::status(307, "").with_header("location", &by_name)]);
    let call = live.declare("refund", json!({"kind": "http", "url": fake.url("/")}), json!({})).await;
    assert_eq!((live.call(&call).await.as_str(), fake.requests().len()), ("uncertain address_forbidden", 1));
}

#[tokio::test]
async fn a_result_that_is_over_the_limit_or_finds_no_room_is_still_a_success() {
    let (live, fake) =
        (Live::with_storage(ToolsSettings::default(), Some(8 << 20)).await, FakeTool::start().await);
    let call = live.declare("dump", json!({"kind": "http", "url": fake.url("/")}), json!({})).await;
    for (bytes, note) in [(limits::RESULT_BYTES + 1, "is larger than"), (4_000_000, "could not be stored")] {
        fake.script([ToolReply::ok("x".repeat(bytes))]);
        let text = live.call(&call).await;
        assert!(text.starts_with("xxx") && text.contains(note) && text.len() <= limits::EXCERPT_BYTES);
    }
    assert_eq!(fake.requests().len(), 2);
}
