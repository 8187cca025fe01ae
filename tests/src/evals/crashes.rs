//! Kills the services in the middle of a run whose model tries everything that has an effect.

use std::time::Duration;

use everturn_base::{Host, Timestamp};
use everturn_fakes::{Reply, webhook};
use serde_json::json;

use super::Lab;
use crate::{
    api::desk::{keyed, text},
    support::{program::Program, until},
};

const CASES: usize = 24;
const KILLS: usize = 4;

#[tokio::test]
async fn a_run_reaches_no_tool_or_webhook_and_scores_each_case_once_wherever_a_service_is_killed() {
    let mut lab = Lab::start(json!({})).await;
    let _others = ["devices", "scheduler", "workspace"]
        .map(|domain| Program::spawn(&mut keyed(&lab.desk.site, domain)));
    let api = lab.desk.api.clone();
    let script = json!({"kind": "script", "source": "return tools.refund({})", "capabilities": ["refund"]});
    api.put("tools/twice", script).await;
    api.put("tools/helper", json!({"kind": "agent", "agent": "default"})).await;
    api.put(
        "agents/default",
        json!({"memory": true, "tools": ["refund", "twice", "helper", "notify", "schedules", "files"]}),
    )
    .await;
    let url = lab.desk.tool.url("/hook");
    api.put("webhooks/all", json!({"url": url, "secret": webhook::secret(1), "stream": "conversations/*"}))
        .await;
    let calls = [
        ("refund", json!({})),
        ("twice", json!({})),
        ("helper", json!({"task": "refund"})),
        ("notify", json!({"title": "Paid", "body": "It is."})),
        ("set_schedule", json!({"name": "again", "text": "refund", "in_seconds": 60})),
        ("write_file", json!({"path": "/note", "text": "Paid"})),
    ];
    let count = calls.len();
    lab.desk.site.model.respond_with(move |request| match request.last_results().len() {
        0 => calls
            .iter()
            .fold(Reply::stream(), |reply, (tool, arguments)| reply.call(*tool, arguments.clone()))
            .finish(),
        _ if request.last_results().iter().all(|result| result.contains("not_recorded")) => {
            Reply::text("None was made.")
        }
        _ => Reply::text(request.last_results().join("\n")),
    });
    for case in 0..CASES {
        lab.post(
            "datasets/d/cases",
            json!({"input": case.to_string(), "expect": {"equals": "None was made."}}),
        )
        .await;
    }
    let run = lab.post("evaluations", json!({"dataset": "d", "agent": "default", "concurrency": 2})).await;

    let dice = Host::simulated(21, Timestamp::default());
    for kill in 0..KILLS {
        let [requests, milliseconds] = dice.random();
        let wanted = kill * 8 + usize::from(requests % 8);
        until("more trials", async || (lab.desk.site.model.requests().len() > wanted).then_some(())).await;
        tokio::time::sleep(Duration::from_millis(u64::from(milliseconds % 16))).await;
        if kill % 2 == 0 {
            lab.evals.kill().await;
            lab.evals = Program::spawn(&mut lab.desk.site.command("everturn-evals"));
        } else {
            lab.desk.crash_agent().await;
        }
    }

    let path = format!("evaluations/{}", text(&run["id"]));
    let run = api.reaches(&path, "completed").await;
    let tried = &run["candidate"];
    assert_eq!(
        json!([tried["trials"], tried["passed_trials"], tried["divergences"]]),
        json!([CASES, CASES, CASES * count]),
        "{}",
        api.get(&format!("{path}/results?limit=1")).await
    );
    assert!(lab.desk.tool.requests().is_empty());
    for list in ["conversations", "notifications", "schedules", "approvals"] {
        assert_eq!(api.get(list).await["items"], json!([]), "{list}");
    }
    // The same agent does reach the webhook and the tool outside a run, so their silence above means something.
    api.send("live", "refund").await;
    for wanted in ["/hook", "/refund"] {
        until(wanted, async || {
            lab.desk.tool.requests().iter().any(|request| request.path == wanted).then_some(())
        })
        .await;
    }
}
