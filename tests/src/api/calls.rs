use everturn_fakes::{Gate, ToolReply};
use reqwest::Method;
use serde_json::{Value, json};

use super::desk::{Desk, text};
use crate::support::api::answer;

const UNCERTAIN: &str = "calls?status=uncertain";

fn path(call: &Value) -> String {
    format!("conversations/c/calls/{}", text(&call["id"]))
}

/// Reports as the job of the tool's `number`th request would: with no bearer token.
async fn call_back(desk: &Desk, number: usize, tamper: &str, report: Value) -> u16 {
    let request = desk.tool.received(number).await.remove(number - 1);
    let (_, rest) = request.header("everturn-callback").unwrap().split_once("/callbacks/default/").unwrap();
    let url = format!("{}/callbacks/default/{tamper}{rest}", desk.api.url);
    answer(desk.api.http.post(url).json(&report)).await.0
}

#[tokio::test]
async fn calls_are_listed_by_turn_and_status_and_a_large_result_is_read_whole() {
    let desk = Desk::open(json!({})).await;
    let (api, large) = (&desk.api, "é".repeat(400_000));
    desk.tool.script([ToolReply::ok(&large), ToolReply::status(422, "no"), ToolReply::status(422, "no")]);
    api.reaches(&desk.refund("c", &[1]).await, "succeeded").await;
    let second = api.reaches(&desk.refund("c", &[2, 3]).await, "succeeded").await;

    let calls = api.awaited("conversations/c/calls", 3).await;
    assert_eq!(api.get(&path(&calls[0])).await, calls[0]);
    assert_eq!(calls[0]["result_bytes"], large.len());
    let whole = api.request(Method::GET, &format!("{}/result", path(&calls[0]))).send().await.unwrap();
    assert!(whole.text().await.unwrap() == large);
    assert_eq!(
        api.refused(Method::GET, &format!("{}/result", path(&calls[1])), json!({})).await,
        "call_has_no_result"
    );
    let first_page = api.get("conversations/c/calls?limit=1").await;
    for filter in [
        "status=failed".to_owned(),
        format!("turn={}", text(&second["id"])),
        format!("cursor={}", text(&first_page["next"])),
    ] {
        assert_eq!(
            api.get(&format!("conversations/c/calls?{filter}")).await["items"],
            json!(calls[1..]),
            "{filter}"
        );
    }
}

#[tokio::test]
async fn an_uncertain_call_is_listed_until_an_operator_says_what_happened() {
    let desk = Desk::open(json!({})).await;
    let api = &desk.api;
    desk.tool.script([ToolReply::status(500, "oops")]);
    api.reaches(&desk.refund("c", &[100]).await, "succeeded").await;
    let call = api.awaited(UNCERTAIN, 1).await.remove(0);
    assert_eq!((&call["conversation"], &call["arguments"]), (&json!("c"), &json!({"cents": 100})));
    assert_eq!(api.get("conversations/c").await["uncertain_calls"], json!([call["id"]]));

    let resolve = format!("{}/resolve", path(&call));
    let too_long = json!({"happened": true, "result": "x".repeat(20_000)});
    assert_eq!(api.refused(Method::POST, &resolve, too_long).await, "invalid_request");
    let word = json!({"happened": true, "result": "receipt 7", "by": "bo"});
    let resolved = api.done(Method::POST, &resolve, word.clone()).await;
    assert_eq!(
        json!([resolved["status"], resolved["result"], resolved["resolved_by"]]),
        json!(["succeeded", "receipt 7", {"token": "admin", "user": "bo"}])
    );
    assert_eq!(api.done(Method::POST, &resolve, word).await, resolved);
    assert_eq!(api.refused(Method::POST, &resolve, json!({"happened": false})).await, "call_not_uncertain");
    assert!(api.each(UNCERTAIN, "id").await.is_empty());
}

#[tokio::test]
async fn a_job_may_report_before_its_202_and_may_repeat_itself() {
    let (desk, gate) = (Desk::open(json!({})).await, Gate::new());
    desk.tool.script([ToolReply::status(202, "").after(&gate), ToolReply::status(202, "")]);
    let turn = desk.refund("c", &[100]).await;
    let report = json!({"result": {"receipt": 7}});
    assert_eq!(call_back(&desk, 1, "A", report.clone()).await, 401);
    assert_eq!(call_back(&desk, 1, "", json!({})).await, 400);
    assert_eq!(call_back(&desk, 1, "", report.clone()).await, 200);
    gate.open();
    desk.api.reaches(&turn, "succeeded").await;
    assert_eq!(desk.told(), r#"{"receipt":7}"#);
    assert_eq!(call_back(&desk, 1, "", report).await, 200);
    assert_eq!(call_back(&desk, 1, "", json!({"error": "no funds"})).await, 409);

    let turn = desk.refund("c", &[200]).await;
    desk.tool.received(2).await;
    let call = desk.api.awaited("conversations/c/calls?status=running", 1).await.remove(0);
    let failed =
        desk.api.done(Method::POST, &format!("{}/result", path(&call)), json!({"error": "no funds"})).await;
    assert_eq!(failed["status"], "failed");
    desk.api.reaches(&turn, "succeeded").await;
    assert!(desk.told().contains("no funds"));
}

#[tokio::test]
async fn a_report_that_comes_late_resolves_the_call_and_none_can_stand_in_for_an_approval() {
    let desk = Desk::open(json!({"job_timeout_seconds": 1})).await;
    let api = &desk.api;
    desk.tool.script([ToolReply::status(202, "")]);
    api.reaches(&desk.refund("c", &[100]).await, "succeeded").await;
    let late = api.awaited(UNCERTAIN, 1).await.remove(0);

    desk.refund("c", &[100]).await;
    let again = api.awaited("conversations/c/calls?status=waiting", 1).await.remove(0);
    let result = format!("{}/result", path(&again));
    assert_eq!(api.refused(Method::POST, &result, json!({"result": "paid"})).await, "call_not_running");

    assert_eq!(call_back(&desk, 1, "", json!({"result": "paid"})).await, 200);
    let call = api.get(&path(&late)).await;
    assert_eq!(
        json!([call["status"], call["result"], call["resolved_by"]["token"]]),
        json!(["succeeded", "paid", "callback"])
    );
}

#[tokio::test]
async fn a_secret_that_a_job_echoes_in_its_report_is_not_stored() {
    let desk = Desk::open(json!({"headers": {"Key": "{{secret:key}}"}})).await;
    desk.api.put("secrets/key", json!({"value": "open-sesame"})).await;
    desk.tool.script([ToolReply::status(202, "")]);
    let turn = desk.refund("c", &[100]).await;
    assert_eq!(call_back(&desk, 1, "", json!({"result": "you sent open-sesame"})).await, 200);
    desk.api.reaches(&turn, "succeeded").await;
    assert_eq!(desk.api.each("conversations/c/calls", "result").await, ["you sent [redacted]"]);
}
