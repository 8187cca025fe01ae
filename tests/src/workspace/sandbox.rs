use std::fs;

use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::{Value, json};

use super::fetch;
use crate::support::{installation::Stack, program::Program, until};

fn runs(stack: &Stack, command: &str) {
    stack.site.model.script(Reply::stream().call("exec", json!({"command": command})).finish());
}

fn told(stack: &Stack) -> String {
    stack.site.model.requests().pop().unwrap().results().join("\n")
}

/// Returns how many processes of this machine have this word in their command line.
fn processes_with(word: &str) -> usize {
    let lines =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| line.split(|byte| *byte == 0).any(|given| given == word.as_bytes())).count()
}

#[tokio::test]
async fn an_agent_runs_a_command_on_an_attachment_only_once_it_is_given_the_tool() {
    let stack = Stack::start().await;
    let (api, _workspace) = (&stack.api, stack.site.service("workspace"));
    api.put("agents/default", json!({"tools": ["files"]})).await;
    runs(&stack, "touch ran");
    let attachments = json!([{"name": "a.txt", "media_type": "text/plain", "data": "aGk="}]);
    api.ask("c", json!({"text": "Shout this", "attachments": attachments})).await;
    assert!(told(&stack).contains("there is no such tool; the tools are: read_file,"), "{}", told(&stack));
    assert_eq!(api.refused(Method::GET, "conversations/c/sandbox", json!({})).await, "sandbox_not_found");

    api.put("agents/default", json!({"tools": ["files", "exec"]})).await;
    api.done(Method::PATCH, "conversations/c/sandbox", json!({"variables": {"END": "!"}})).await;
    runs(&stack, r#"(cat attachments/*/a.txt | tr a-z A-Z; printf $END$EVERTURN_NATS_URL) >out"#);
    stack.site.model.script(Reply::stream().call("read_file", json!({"path": "out"})).finish());
    assert_eq!(api.ask("c", json!({"text": "Try again"})).await["status"], "succeeded");
    assert!(told(&stack).ends_with("HI!"), "{}", told(&stack));
    assert_eq!(fetch(api, "conversations/c/files/out").await, b"HI!");
    assert_eq!(api.get("conversations/c/sandbox").await["running"], true);
}

#[tokio::test]
async fn no_process_outlives_a_cancelled_turn_a_removed_conversation_or_a_killed_worker() {
    let stack = Stack::start().await;
    let (api, mut worker) = (&stack.api, stack.site.service("workspace"));
    api.put("agents/default", json!({"tools": ["exec"]})).await;
    // The command sleeps for a length of time that no other process has, by which its processes are found.
    let seconds = format!("900.{}", worker.pid().as_raw_pid());
    let reach = async |count| {
        until("the processes", async || (processes_with(&seconds) == count).then_some(())).await
    };
    let begin = async |conversation| {
        let command = format!("printf x >>count; setsid sleep {seconds} & sleep {seconds}");
        let arguments = json!({"command": command, "timeout_seconds": 600});
        stack.site.model.script(Reply::stream().call("exec", arguments).finish());
        let turn = api.send(conversation, "Wait").await;
        reach(2).await;
        turn
    };
    let calls = async |wanted: Value| {
        until("the calls to end", async || {
            (json!(api.each("conversations/c/calls", "status").await) == wanted).then_some(())
        })
        .await;
    };

    api.done(Method::POST, &format!("{}/cancel", begin("c").await), json!({})).await;
    reach(0).await;
    calls(json!(["succeeded"])).await;

    begin("d").await;
    api.done(Method::DELETE, "conversations/d", json!({})).await;
    reach(0).await;

    let turn = begin("c").await;
    worker.kill().await;
    reach(0).await;
    let _successor = stack.site.service("workspace");
    api.reaches(&turn, "succeeded").await;
    assert_eq!(api.get("conversations/c").await["uncertain_calls"].as_array().unwrap().len(), 1);
    assert_eq!((fetch(api, "conversations/c/files/count").await, processes_with(&seconds)), (b"x".into(), 0));
}

#[tokio::test]
async fn a_command_whose_turn_is_cancelled_while_it_waits_for_a_sandbox_is_never_run() {
    let stack = Stack::start().await;
    let api = &stack.api;
    let _worker = Program::spawn(stack.site.command("everturn-workspace").env("EVERTURN_SANDBOXES", "1"));
    api.put("agents/default", json!({"tools": ["exec"]})).await;
    let reach = async |stream: &str, event_type: &str| {
        until(event_type, async || api.each(stream, "type").await.contains(&json!(event_type)).then_some(()))
            .await
    };
    runs(&stack, "sleep 600");
    api.send("busy", "Wait").await;
    reach("streams/conversations/busy", "sandbox/started").await;
    runs(&stack, "touch ran");
    let turn = api.send("c", "Go").await;
    reach("streams/conversations/c", "tool/call-started").await;

    api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
    reach("streams/conversations/c", "tool/call-settled").await;
    assert_eq!(api.each("conversations/c/calls", "status").await, ["cancelled"]);
    assert_eq!(api.refused(Method::GET, "conversations/c/sandbox", json!({})).await, "sandbox_not_found");
}
