use everturn_fakes::{Reply, ToolReply};
use reqwest::Method;
use serde_json::json;

use super::{MESSAGES, browser};
use crate::{
    api::desk::{Desk, text},
    support::api::answer,
};

#[tokio::test]
async fn a_waiter_is_shown_the_question_and_a_late_or_unfit_answer_is_refused() {
    let desk = Desk::start().await;
    let user = browser(&desk.api).await;
    desk.api.put("agents/default", json!({"tools": ["ask_user"]})).await;
    let schema = json!({"type": "object", "properties": {"seats": {"type": "integer"}}});
    desk.site.model.script(Reply::call("ask_user", json!({"question": "How many?", "schema": schema})));
    desk.site.model.script(Reply::text("Booked."));

    let asking = user.ask("c", json!({"text": "book"})).await;
    let question = &asking["waiting_for"][0];
    assert_eq!(
        json!([asking["status"], question["kind"], question["question"]]),
        json!(["waiting", "question", "How many?"])
    );
    let (status, problem) =
        user.call(Method::POST, MESSAGES, json!({"text": "lots", "answers": question["id"]})).await;
    assert!(status == 400 && text(&problem["detail"]).contains("integer"), "{problem}");

    let answering = json!({"text": "4", "answers": question["id"]});
    assert_eq!(user.ask("c", answering.clone()).await["text"], "Booked.");
    assert_eq!(desk.told(), r#"{"seats":4}"#);
    assert_eq!(user.refused(Method::POST, MESSAGES, answering).await, "question_closed");
    assert_eq!(
        user.refused(Method::POST, MESSAGES, json!({"text": "x", "result_of": 3})).await,
        "invalid_request"
    );
}

#[tokio::test]
async fn a_job_in_the_background_reports_its_progress_and_its_result_starts_a_turn() {
    let desk = Desk::open(json!({"background": true})).await;
    let api = &desk.api;
    desk.tool.otherwise(ToolReply::status(202, ""));
    let turn = desk.refund("c", &[1, 2]).await;
    api.reaches(&turn, "succeeded").await;
    let requests = desk.tool.received(2).await;
    let report = async |job: usize, path: &str, body| {
        let (_, token) =
            requests[job].header("everturn-callback").unwrap().split_once("/callbacks/").unwrap();
        answer(api.http.post(format!("{}/callbacks/{token}{path}", api.url)).json(&body)).await.0
    };

    let progress = json!({"message": "half way", "fraction": 0.5});
    assert_eq!(report(0, "/progress", json!({"fraction": 50})).await, 400);
    assert_eq!(report(0, "/progress", progress.clone()).await, 200);
    assert!(api.each("conversations/c/calls", "progress").await.contains(&progress));
    assert_eq!(report(0, "", json!({"result": "report.csv"})).await, 200);
    api.awaited("conversations/c/turns?status=succeeded", 2).await;
    assert!(desk.site.model.requests().pop().unwrap().last_user_text().contains("report.csv"));

    api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
    assert_eq!(report(1, "/progress", progress).await, 409);
}
