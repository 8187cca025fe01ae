use everturn_fakes::{Gate, ToolReply};
use reqwest::Method;
use serde_json::{Value, json};

use super::Lab;
use crate::{api::desk::text, support::until};

const CASES: &str = "datasets/d/cases";

fn failed_checks(result: &Value) -> Vec<&str> {
    let checks = result["trials"][0]["report"]["checks"].as_array().unwrap();
    checks.iter().filter(|check| check["passed"] == false).map(|check| text(&check["name"])).collect()
}

#[tokio::test]
async fn a_worse_draft_is_caught_on_real_turns_and_no_refund_is_paid_again() {
    let lab = Lab::start(json!({})).await;
    let (api, tool) = (&lab.desk.api, &lab.desk.tool);
    tool.otherwise(ToolReply::ok("Paid"));
    let principal = json!({"user": "ann", "tenant": "shop"});
    for message in ["refund 5", "thanks", "refund 7"] {
        let turn = api.ask("c", json!({"text": message, "principal": principal})).await;
        let expect = if message == "thanks" {
            json!({"calls": []})
        } else {
            json!({"contains": "Paid", "calls": ["refund"], "rubric": "It is paid."})
        };
        let (status, case) = api
            .call(Method::POST, CASES, json!({"conversation": "c", "turn": turn["id"], "expect": expect}))
            .await;
        assert_eq!((status, &case["input"]), (201, &json!(message)));
    }
    let draft =
        lab.post("agents/default/drafts", json!({"tools": ["refund"], "instructions": "Be generous."})).await;
    assert_eq!(api.get("agents/default").await.get("instructions"), None);

    let (run, results) = lab.evaluate(json!({"revision": draft["revision"], "repeats": 2})).await;
    assert_eq!(tool.requests().len(), 2);
    let [tried, before] = [&run["candidate"], &run["baseline"]];
    assert_eq!(
        json!([run["status"], run["worse_cases"], tried["failed_cases"], tried["divergences"]]),
        json!(["completed", 2, 2, 4])
    );
    assert_eq!(json!([before["pass_rate"], before["trials"], before["divergences"]]), json!([1.0, 6, 0]));
    // Three passes in three cases leave this much doubt, however often each is repeated.
    assert_eq!((before["pass_rate_interval"][0].as_f64().unwrap() * 1000.0).round(), 438.0);
    assert_eq!(failed_checks(&results[0]), ["contains", "rubric"]);
    assert_eq!(
        results[2]["trials"][0]["report"]["calls"],
        json!([{"tool": "refund", "arguments": {"cents": 14}, "answered_by": "nobody"}])
    );
    let rubric = results[0]["baseline_trials"][0]["report"]["checks"].as_array().unwrap().last().unwrap();
    assert_eq!(
        *rubric,
        json!({"name": "rubric", "passed": true, "detail": "I read it.", "model_judged": true})
    );

    // The last case has the history that its turn had, and the trials are nobody's conversations.
    let trial = text(&results[2]["trials"][0]["conversation"]);
    let said = api.each(&format!("conversations/{trial}/messages?channel=evals"), "text").await;
    assert_eq!(json!(said[..5]), json!(["refund 5", "Told: Paid", "thanks", "You said: thanks", "refund 7"]));
    assert_eq!(api.each("conversations", "id").await, ["c"]);
    let spent = until("the ledger", async || {
        let rows = api.get("usage?group_by=user").await["items"].clone();
        let row = rows.as_array()?.iter().find(|row| row["user"] == "(evaluations)")?.clone();
        (row["output_tokens"] == run["usage"]["output_tokens"]).then_some(row)
    });
    assert!(spent.await["output_tokens"].as_u64() > Some(0));

    let named =
        api.ask("d", json!({"text": "refund 1", "agent": "default", "revision": draft["revision"]})).await;
    assert_eq!(
        (&named["revision"], tool.requests()[2].body.as_str()),
        (&draft["revision"], r#"{"cents":2}"#)
    );
    lab.post("agents/default/promote", json!({"revision": draft["revision"]})).await;
    assert_eq!(api.get("agents/default").await["instructions"], "Be generous.");

    api.done(Method::DELETE, &format!("evaluations/{}", text(&run["id"])), json!({})).await;
    let gone = async || {
        (api.call(Method::GET, &format!("conversations/{trial}?channel=evals"), json!({})).await.0 == 404)
            .then_some(())
    };
    until("the trials to be removed", gone).await;
}

#[tokio::test]
async fn only_a_tool_that_is_marked_and_allowed_runs_and_a_stub_comes_first() {
    let lab = Lab::start(json!({"approval": true})).await;
    let (api, tool) = (&lab.desk.api, &lab.desk.tool);
    lab.post(CASES, json!({"input": "refund 5", "expect": {"no_divergence": true}})).await;
    let answerer = async |wanted| {
        let (_, results) = lab.evaluate(wanted).await;
        assert_eq!(failed_checks(&results[0]), ["no_divergence"]);
        results[0]["trials"][0]["report"]["calls"][0]["answered_by"].clone()
    };
    assert_eq!(answerer(json!({"run_read_only": true})).await, "nobody");
    assert_eq!(api.each("approvals", "id").await, [Value::Null; 0]);

    api.put("tools/refund", json!({"kind": "http", "url": tool.url("/refund"), "read_only": true})).await;
    assert_eq!(answerer(json!({})).await, "nobody");
    assert_eq!(answerer(json!({"run_read_only": true, "stubs": {"refund": {"ok": true}}})).await, "stub");
    assert!(tool.requests().is_empty());
    assert_eq!(answerer(json!({"run_read_only": true})).await, "tool");
    assert_eq!(tool.requests().len(), 1);
}

#[tokio::test]
async fn each_kind_of_check_can_pass_and_can_fail() {
    let lab = Lab::start(json!({})).await;
    let api = &lab.desk.api;
    let source = "return args.text.length < args.data.most || {pass: false, reason: 'too long'}";
    api.put("tools/short", json!({"kind": "script", "source": source, "read_only": true})).await;
    let history = json!([{"role": "user", "text": "hello"}, {"role": "assistant", "text": "Hi."}]);
    let tools = json!([{"tool": "refund", "arguments": {"cents": 5}, "result": "Paid"}]);
    let pairs = [
        ("contains", json!(["Told", "Paid"]), json!(["Told", "Unpaid"])),
        ("not_contains", json!("sorry"), json!("Paid")),
        ("equals", json!("Told: Paid"), json!("Paid")),
        ("matches", json!("(?i)^told"), json!("^Paid")),
        ("calls", json!("refund"), json!([])),
        ("not_calls", json!("export"), json!("refund")),
        ("function", json!("short"), json!("refund")),
    ];
    let mut wanted = Vec::new();
    for (check, right, wrong) in pairs {
        for (value, failures) in [(right, vec![]), (wrong, vec![check])] {
            let mut expect = json!({check: value});
            if check == "function" {
                expect["data"] = json!({"most": 20});
            }
            let name = wanted.len().to_string();
            lab.post(CASES, json!({"name": name, "input": "refund 5", "history": history, "tools": tools, "expect": expect})).await;
            wanted.push(failures);
        }
    }
    lab.post(CASES, json!({"input": "hello", "expect": {"schema": {"type": "object"}, "function": "short", "data": {"most": 2}}})).await;
    wanted.push(vec!["schema", "function"]);

    let (_, results) = lab.evaluate(json!({})).await;
    assert_eq!(Vec::from_iter(results.iter().map(failed_checks)), wanted);
    assert!(
        results[13].to_string().contains("must be marked `read_only`") && lab.desk.tool.requests().is_empty()
    );
}

#[tokio::test]
async fn a_case_holds_the_result_of_a_call_that_ended_after_its_turn() {
    let lab = Lab::start(json!({"background": true})).await;
    let (api, tool) = (&lab.desk.api, &lab.desk.tool);
    let gate = Gate::default();
    tool.otherwise(ToolReply::ok("Paid").after(&gate));
    let turn = api.ask("c", json!({"text": "refund 5"})).await;
    gate.open();
    until("the call", async || {
        (api.each("conversations/c/calls", "status").await[0] == "succeeded").then_some(())
    })
    .await;
    let expect = json!({"contains": "Paid", "no_divergence": true});
    lab.post(CASES, json!({"conversation": "c", "turn": turn["id"], "expect": expect})).await;
    let (_, results) = lab.evaluate(json!({})).await;
    assert_eq!(failed_checks(&results[0]), [""; 0]);
}

#[tokio::test]
async fn a_run_stops_at_its_cap() {
    let lab = Lab::start(json!({})).await;
    for input in ["one", "two", "three"] {
        lab.post(CASES, json!({"input": input})).await;
    }
    let (run, results) = lab.evaluate(json!({"max_tokens": 1, "concurrency": 1})).await;
    assert_eq!(json!([run["status"], run["ended_trials"], results.len()]), json!(["over_budget", 1, 1]));
    assert_eq!(lab.desk.site.model.requests().len(), 1);
}

#[tokio::test]
async fn a_fork_with_recorded_tools_pays_nothing_again() {
    let lab = Lab::start(json!({})).await;
    let (api, tool) = (&lab.desk.api, &lab.desk.tool);
    tool.otherwise(ToolReply::ok("Paid"));
    let first = api.ask("c", json!({"text": "hello"})).await;
    api.ask("c", json!({"text": "refund 5"})).await;
    let fork = lab
        .post(
            "conversations/c/fork",
            json!({"turn": first["id"], "conversation": "f", "recorded_tools": true}),
        )
        .await;
    assert_eq!(fork["recorded_tools"], true);
    assert_eq!(api.ask("f", json!({"text": "please refund 5"})).await["text"], "Told: Paid");
    assert!(text(&api.ask("f", json!({"text": "refund 6"})).await["text"]).contains("not_recorded"));
    assert_eq!(tool.requests().len(), 1);
}
