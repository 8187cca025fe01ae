use std::collections::BTreeSet;

use everturn_fakes::{FakeTool, Gate, Reply, ToolReply};
use reqwest::Method;
use serde_json::{Value, json};

use super::{count, history};
use crate::support::{api::answer, installation::Stack, program::Program, until};

#[tokio::test]
async fn each_due_time_gives_one_turn_across_replicas_and_a_kill() {
    let stack = Stack::start().await;
    let (api, names) = (&stack.api, ["a", "b", "c", "d"]);
    let mut schedulers = [stack.site.service("scheduler"), stack.site.service("scheduler")];
    for name in names {
        let schedule = json!({"every_seconds": 1, "overlap": "allow", "conversation": name, "text": "tick"});
        api.put(&format!("schedules/{name}"), schedule).await;
    }
    api.owned_by("scheduler", 2).await;
    history(api, "a", |firings| count(firings, "status", "fired") > 0).await;
    schedulers[0].kill().await;

    for name in names {
        let before = history(api, name, |_| true).await.len();
        history(api, name, |firings| firings.len() > before).await;
        let stopped = json!({"at": "2999-01-01T00:00:00Z", "conversation": name, "text": "tick"});
        api.put(&format!("schedules/{name}"), stopped).await;
    }
    for name in names {
        let firings = history(api, name, |all| count(all, "outcome", "succeeded") == all.len()).await;
        let each = |field: &str| BTreeSet::from_iter(firings.iter().map(|firing| firing[field].to_string()));
        let turns = api.each(&format!("conversations/{name}/turns?limit=1000"), "id").await;
        assert_eq!(each("turn"), turns.iter().map(Value::to_string).collect());
        assert_eq!((each("due_at").len(), turns.len()), (firings.len(), firings.len()));
    }
}

#[tokio::test]
async fn an_agent_wakes_itself_and_its_schedule_goes_with_its_conversation() {
    let stack = Stack::start().await;
    let (api, model) = (&stack.api, &stack.site.model);
    let mut scheduler = stack.site.command("everturn-scheduler");
    let _scheduler = Program::spawn(scheduler.env("EVERTURN_AGENT_INTERVAL_SECONDS", "1"));
    api.put("agents/default", json!({"tools": ["schedules"]})).await;
    let gate = Gate::default();
    let arguments = json!({"name": "oven", "text": "Look at it", "every_seconds": 1});
    model.script(Reply::call("set_schedule", arguments));
    model.script(Reply::text("I will."));
    model.script(Reply::stream().wait(&gate).delta("It is done.").finish());
    let turn = api.ask("c", json!({"text": "Watch the oven", "principal": {"user": "u"}})).await;
    assert_eq!(turn["text"], "I will.");

    let schedule = api.get("schedules").await["items"][0].clone();
    assert_eq!((&schedule["set_by_agent"], &schedule["principal"]["user"]), (&json!(true), &json!("u")));
    let name = schedule["name"].as_str().unwrap();
    let firings = history(api, name, |firings| count(firings, "status", "skipped") > 0).await;
    assert_eq!((count(&firings, "status", "fired"), &firings[0]["outcome"]), (1, &json!("running")));
    gate.open();
    history(api, name, |firings| count(firings, "outcome", "succeeded") > 1).await;
    assert_eq!(model.requests()[2].last_user_text(), "[Your schedule \"oven\" is due] Look at it");

    assert_eq!(answer(api.request(Method::DELETE, "conversations/c")).await.0, 204);
    until("the schedule to go", async || api.each("schedules", "name").await.is_empty().then_some(())).await;
    assert_eq!(answer(api.request(Method::GET, "conversations/c")).await.0, 404);
}

#[tokio::test]
async fn a_scheduled_script_calls_a_gated_tool_once_a_person_approves() {
    let (stack, tool) = (Stack::start().await, FakeTool::start().await);
    let (api, _domains) =
        (&stack.api, ["scheduler", "tools", "projects"].map(|name| stack.site.service(name)));
    tool.otherwise(ToolReply::ok("swept"));
    api.put("tools/sweep", json!({"kind": "http", "url": tool.url("/sweep"), "approval": true})).await;
    let source = "return await tools.sweep({days: args.weeks * 7})";
    let script = json!({"source": source, "capabilities": ["sweep"], "arguments": {"weeks": 2}});
    api.put("schedules/s", json!({"at": "2020-01-01T00:00:00Z", "script": script})).await;

    let approval =
        until("an approval", async || api.each("approvals?status=pending", "id").await.pop()).await;
    assert_eq!(answer(api.request(Method::POST, "schedules/s/trigger")).await.0, 202);
    history(api, "s", |firings| count(firings, "status", "skipped") == 1).await;
    assert!(tool.requests().is_empty());
    let path = format!("approvals/{}", approval.as_str().unwrap());
    assert_eq!(api.call(Method::POST, &path, json!({"verdict": "approve"})).await.0, 200);

    let firings = history(api, "s", |firings| firings[0]["outcome"] == "succeeded").await;
    let call =
        api.get(&format!("conversations/schedule-s/calls/{}", firings[0]["call"].as_str().unwrap())).await;
    assert!(call["result"].as_str().unwrap().contains("swept"), "{call}");
    assert_eq!(Vec::from_iter(tool.requests().into_iter().map(|request| request.body)), [r#"{"days":14}"#]);
    assert_eq!(api.get("schedules/s").await["status"], "done");
}
