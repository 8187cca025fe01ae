//! A real MCP server that asks the user, reports its progress, and addresses a result to the user.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Shop,
    real_server::{over_http, program},
    text,
};
use crate::support::{program::Program, until};

const TIMEOUT: Duration = Duration::from_secs(3);

async fn equip(shop: &Shop, server: Value) {
    shop.declare("py", server).await;
    shop.api.reaches("tools/py/server", "up").await;
    shop.equip(&["py"]).await;
    until("the server to be listed", async || shop.say("c").await["warnings"].is_null().then_some(())).await;
}

/// Sends a message, and returns the question at which its turn stops.
async fn question_after(shop: &Shop, message: &str) -> Value {
    let turn = shop.api.ask("c", json!({"text": message})).await;
    assert_eq!(turn["waiting_for"][0]["kind"], "question", "{turn} {:?}", shop.calls("c").await.pop());
    turn["waiting_for"][0].clone()
}

/// Sends the last answer, and returns the call.
async fn call_after(shop: &Shop, message: &str) -> Value {
    let turn = shop.api.ask("c", json!({"text": message})).await;
    assert_eq!(turn["status"], "succeeded", "{turn}");
    shop.calls("c").await.pop().unwrap()
}

async fn ask_for_seats(shop: &Shop) {
    shop.script(&[("py__reserve", "{}")]);
    let question = question_after(shop, "go").await;
    assert_eq!(question["question"], "How many seats?");
    assert_eq!(question["schema"]["properties"]["seats"]["type"], "integer");
}

async fn finish_reserving(shop: &Shop) -> Value {
    let question = question_after(shop, "4").await;
    assert_eq!(
        (text(&question["question"]), &question["choices"]),
        ("Where do 4 sit?", &json!(["inside", "outside"]))
    );
    call_after(shop, "Outside").await["result"].clone()
}

async fn asks_and_reports(shop: &Shop) {
    ask_for_seats(shop).await;
    assert_eq!(finish_reserving(shop).await, "reservation 1: 4 outside");

    shop.script(&[("py__tip", "{}")]);
    question_after(shop, "go").await;
    assert_eq!(call_after(shop, "never mind").await["result"], "decline");

    shop.script(&[("py__summarize", "{}")]);
    let turn = shop.api.send("c", "go").await;
    let progress =
        until("progress", async || Some(shop.calls("c").await.pop()?.get("progress")?.clone())).await;
    assert_eq!(progress, json!({"message": "Reading", "fraction": 0.25}));
    shop.call("other", "py__wake", "{}").await;
    shop.api.reaches(&turn, "succeeded").await;
    let shown = Vec::from_iter(shop.calls("c").await.iter().map(|call| call["show_result"] == true));
    assert_eq!(shown, [false, false, true]);
}

fn crash(shop: &mut Shop) {
    shop.programs[2] = Program::spawn(&mut shop.site.keyed("everturn-tools"));
}

#[tokio::test]
async fn a_question_in_the_middle_of_a_call_is_outside_its_time_out_and_a_crash_never_repeats_the_call() {
    let (mut shop, server, _program) = over_http("2025-11-25").await;
    equip(&shop, server).await;
    asks_and_reports(&shop).await;

    shop.declare("py__tip", json!({"kind": "mcp", "timeout_seconds": TIMEOUT.as_secs()})).await;
    shop.script(&[("py__tip", "{}")]);
    question_after(&shop, "go").await;
    // The passing of time is what is tested here.
    tokio::time::sleep(TIMEOUT).await;
    assert_eq!(call_after(&shop, "yes").await["result"], "accept");

    ask_for_seats(&shop).await;
    crash(&mut shop);
    until("the call to be uncertain", async || {
        (shop.calls("c").await.pop()?["status"] == "uncertain").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_call_that_needs_input_in_the_stateless_revision_is_parked_and_survives_a_crash() {
    let (mut shop, server, _program) = over_http("2026-07-28").await;
    equip(&shop, server).await;
    asks_and_reports(&shop).await;

    ask_for_seats(&shop).await;
    crash(&mut shop);
    assert_eq!(finish_reserving(&shop).await, "reservation 2: 4 outside");

    // These are more questions than a call has tries.
    shop.script(&[("py__survey", "{}")]);
    for number in 0..6 {
        assert_eq!(question_after(&shop, "yes").await["question"], format!("Question {number}?"));
    }
    assert_eq!(call_after(&shop, "no").await["result"], "accept accept accept accept accept decline");
}

#[tokio::test]
async fn a_program_asks_too_and_is_told_when_the_turn_is_cancelled() {
    let (shop, mut server) = program().await;
    server["shared_session"] = true.into();
    equip(&shop, server).await;
    asks_and_reports(&shop).await;

    shop.script(&[("py__tip", "{}")]);
    let turn = shop.api.send("c", "go").await;
    shop.api.reaches(&turn, "waiting").await;
    shop.api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
    until("the server to be told", async || {
        (shop.calls("c").await.pop()?["result"] == "cancel").then_some(())
    })
    .await;
}
