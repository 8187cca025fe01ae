//! Tests that a trace reads as its turn.

use everturn_fakes::Reply;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    CALLER, Observed,
    collector::{Collector, Span, assert_has},
    service, trace_id,
};
use crate::support::{
    api::{Api, answer},
    brokers::Brokers,
    installation::Installation,
    program::Program,
    until,
    worker::Worker,
};

const MOST_SPANS_WITH_ONE_TOOL: usize = 20;
const REQUEST: &str = "POST /v1/projects/{project}/conversations/{id}/messages";
const TURN: &str = "invoke_agent default";

/// Returns the path of each span in the manual's first tree.
fn documented_paths() -> Vec<Vec<String>> {
    let manual = include_str!("../../../docs/operations/observability.md");
    let tree = manual.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let (mut path, mut paths) = (Vec::new(), Vec::new());
    for line in tree.lines() {
        let name = line.trim_start_matches(['├', '└', '│', ' ']);
        path.truncate((line.chars().count() - name.chars().count()) / 2);
        path.push(name.split("  ").next().unwrap().replace("gpt-5.6", "fake"));
        paths.push(path.clone());
    }
    paths.sort();
    paths
}

/// Posts in a caller's trace.
async fn post_in(api: &Api, trace: &str, path: &str, body: Value) -> Value {
    let request = api.request(Method::POST, path).header("traceparent", format!("00-{trace}-{CALLER}-01"));
    let (status, body) = answer(request.json(&body)).await;
    assert!(status < 300, "{path}: {body}");
    body
}

/// Sends a message to the conversation that is named after the trace, and returns the turn's path.
async fn send_in(api: &Api, trace: &str, message: Value) -> String {
    let turn = post_in(api, trace, &format!("conversations/{trace}/messages"), message).await;
    format!("conversations/{trace}/turns/{}", turn["id"].as_str().unwrap())
}

/// Gives the verdict on the approval that a turn waits for.
async fn decide_in(api: &Api, trace: &str, turn: &str, verdict: &str) {
    let waits = async || api.get(turn).await["waiting_for"][0]["id"].as_str().map(str::to_owned);
    let approval = format!("approvals/{}", until("an approval", waits).await);
    post_in(api, trace, &approval, json!({"verdict": verdict})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_with_one_tool_is_the_manuals_tree_of_at_most_twenty_spans() {
    let (collector, trace) = (Collector::start().await, &trace_id('1'));
    let mut stack = Observed::start(collector.variables()).await;
    // These domains see the turn's commits too, and have nothing to do for them.
    let mut others =
        ["projects", "devices", "scheduler", "workspace"].map(|name| (name, stack.another(name)));
    for (name, _) in &others {
        stack.api.owned_by(name, 1).await;
    }
    stack.api.put("tools/lookup", json!({"kind": "http", "url": stack.tool.url("/")})).await;
    stack.site.model.script(Reply::stream().call("lookup", json!({"city": "Paris"})).usage(100, 5).finish());
    stack.site.model.script(Reply::stream().delta("Done.").usage(120, 7).finish());
    assert_eq!(stack.ask_in(trace, "Go.").await["text"], "Done.");

    let documented = documented_paths();
    until("the documented spans", async || (collector.of(trace).len() >= documented.len()).then_some(()))
        .await;
    let others = others.iter_mut().map(|(_, program)| program);
    for program in others.chain([&mut stack.gateway, &mut stack.agent, &mut stack.tools]) {
        program.signal(Signal::TERM);
        program.ended().await;
    }
    let (spans, mut paths) = (collector.of(trace), Vec::new());
    println!("{}", collector.tree(trace));
    for span in &spans {
        paths.push(collector.path_to(span.clone()).await);
        assert_eq!(span.attributes["everturn.project"], "default", "{}", span.name);
    }
    paths.sort();
    assert_eq!(paths, documented);
    assert!(spans.len() <= MOST_SPANS_WITH_ONE_TOOL);

    let turn = collector.named(trace, TURN).await;
    assert_has(
        &turn,
        json!({
            "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "default", "gen_ai.provider.name": "openai",
            "gen_ai.usage.input_tokens": 220, "gen_ai.usage.output_tokens": 12, "everturn.outcome": "succeeded",
            "gen_ai.conversation.id": format!("default:conversations/{trace}"), "error.type": null,
        }),
    );
    for step in spans.iter().filter(|span| span.name == "chat fake" || span.name == "execute_tool lookup") {
        assert!(
            turn.nanos.contains(&step.nanos.start) && turn.nanos.contains(&step.nanos.end),
            "{}",
            step.name
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_that_fails_is_cancelled_or_hands_out_a_task_has_its_span() {
    let collector = Collector::start().await;
    let stack = Observed::start(collector.variables()).await;
    let (api, model) = (&stack.api, &stack.site.model);

    let trace = &trace_id('2');
    model.script(Reply::status(401));
    stack.ask_in(trace, "hi").await;
    let failed = collector.named(trace, TURN).await;
    assert_has(&failed, json!({"everturn.outcome": "failed", "error.type": "model_unauthorized"}));
    assert!(failed.is_error);

    let (trace, queued) = (&trace_id('3'), &trace_id('4'));
    model.script(Reply::silence());
    let running = send_in(api, trace, json!({"text": "hi"})).await;
    model.wait_for_requests(2).await;
    let second =
        post_in(api, queued, &format!("conversations/{trace}/messages"), json!({"text": "more"})).await;
    let second = format!("conversations/{trace}/turns/{}", second["id"].as_str().unwrap());
    for (turn, trace, name) in [(second, queued, "invoke_agent"), (running, trace, TURN)] {
        api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
        let cancelled = collector.named(trace, name).await;
        assert!(cancelled.attributes["everturn.outcome"] == "cancelled" && !cancelled.is_error);
    }

    let trace = &trace_id('5');
    model.script(Reply::call("delegate", json!({"task": "Count."})));
    model.script(Reply::stream().delta("Three.").usage(33, 3).finish());
    stack.ask_in(trace, "Go.").await;
    let is_tasks =
        |span: &Span| span.name == "chat fake" && span.attributes["gen_ai.usage.input_tokens"] == 33;
    let path = collector.path_to(collector.find(trace, "the task's call", is_tasks).await).await;
    println!("{}", collector.tree(trace));
    let task = ["execute_tool delegate", "invoke_agent helper", "attempt agent/model-call", "chat fake"];
    assert_eq!(path, [&[REQUEST, TURN][..], &task[..]].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_turn_of_a_users_worker_has_its_model_steps_its_tools_and_their_approvals() {
    let (collector, trace, verdicts) = (Collector::start().await, &trace_id('6'), &trace_id('7'));
    let stack = Observed::start(collector.variables()).await;
    let (api, _domains) = (&stack.api, ["workers", "projects"].map(|name| stack.another(name)));
    api.owned_by("workers", 1).await;
    let worker = Worker::new(api, "w1").serving("coded").await;
    let turn = send_in(api, trace, json!({"text": "Pay it", "agent": "coded"})).await;

    let charge =
        json!({"key": "charge", "kind": "tool", "name": "charge", "arguments": {}, "approval": true});
    let lease = worker.take().await;
    let first_lease = async {
        worker.stream(&lease, "ask", "Look").await;
        let usage = json!({"input_tokens": 7, "output_tokens": 3});
        worker
            .finish(&lease, json!({"key": "ask", "text": "Look.", "usage": usage, "model": "openai/m"}))
            .await;
        worker.park_at(&lease, &charge).await;
    };
    worker.claiming_during(first_lease).await;
    decide_in(api, verdicts, &turn, "approve").await;
    let lease = worker.take().await;
    let second_lease = async {
        worker.begin(&lease, charge.clone()).await;
        worker
            .end(&lease, json!({"finish": [{"key": "charge", "result": "receipt"}], "text": "Paid."}))
            .await;
    };
    worker.claiming_during(second_lease).await;

    let span = collector.named(trace, "invoke_agent coded").await;
    println!("{}", collector.tree(trace));
    assert_eq!(lease["traceparent"], format!("00-{trace}-{}-01", span.id));
    for name in ["chat m", "await_approval charge", "execute_tool charge"] {
        assert_eq!(collector.named(trace, name).await.parent, span.id, "{name}");
    }
    assert_has(&collector.named(trace, "chat m").await, json!({"gen_ai.usage.input_tokens": 7}));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approvals_wait_links_to_its_verdict_and_no_takeover_import_or_restore_sends_a_span_again() {
    let (collector, folder) = (Collector::start().await, tempfile::tempdir().unwrap());
    let (early, late, held, verdicts) = (&trace_id('8'), &trace_id('9'), &trace_id('a'), &trace_id('b'));
    let mut variables = collector.variables();
    variables.extend(["EVERTURN_PARTITIONS", "EVERTURN_SHARDS"].map(|name| (name, "1".to_owned())));
    let mut stack = Observed::start(variables).await;
    let (api, _projects) = (&stack.api.clone(), stack.another("projects"));
    api.put("tools/lookup", json!({"kind": "http", "url": stack.tool.url("/"), "approval": true})).await;

    // This call holds the only partition's cursor, so the successor runs the hooks for all that follows.
    stack.site.model.script(Reply::silence());
    send_in(api, held, json!({"text": "hi"})).await;
    stack.site.model.wait_for_requests(1).await;
    let mut turns = Vec::new();
    for trace in [early, late] {
        stack.site.model.script(Reply::call("lookup", json!({})));
        let turn = send_in(api, trace, json!({"text": "Look."})).await;
        api.reaches(&turn, "waiting").await;
        turns.push(turn);
    }
    decide_in(api, verdicts, &turns[0], "approve").await;
    let (turn, wait) =
        (collector.named(early, TURN).await, collector.named(early, "await_approval lookup").await);
    let verdict = collector.find(verdicts, "the verdict's request", |span| span.parent == CALLER).await;
    println!("{}", collector.tree(early));
    assert_eq!((&wait.parent, &wait.links), (&turn.id, &vec![format!("{verdicts}-{}", verdict.id)]));
    assert_has(&wait, json!({"everturn.outcome": "approved"}));
    assert_eq!(collector.named(early, "deliver approval/decided to tools").await.parent, turn.id);

    // No agent is there when the second verdict is given.
    stack.agent.kill().await;
    decide_in(api, verdicts, &turns[1], "reject").await;
    let _successor = stack.another("agent");
    assert_has(
        &collector.named(late, "await_approval lookup").await,
        json!({"everturn.outcome": "rejected"}),
    );
    collector.named(late, TURN).await;
    let (turn, attempt) =
        (collector.named(held, TURN).await, collector.named(held, "attempt agent/model-call").await);
    assert_eq!((&attempt.parent, &attempt.attributes["everturn.attempt"]), (&turn.id, &json!(2)));

    // A later turn's span is sent after any that folding its conversation would send.
    let goes_on = async |api: &Api, conversation: &str, trace: &str| {
        post_in(api, trace, &format!("conversations/{conversation}/messages"), json!({"text": "And?"})).await;
        collector.named(trace, TURN).await;
    };
    goes_on(api, early, &trace_id('c')).await;

    let run = async |site: &Installation, arguments: &[&str]| {
        let output = service(site, "", &stack.variables).args(arguments).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    let [export, backup] =
        ["export", "backup"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    std::fs::write(&export, run(&stack.site, &["stream", "export", &format!("conversations/{early}")]).await)
        .unwrap();
    run(&stack.site, &["stream", "import", &export, "--as", "conversations/copy"]).await;
    goes_on(api, "copy", &trace_id('d')).await;

    run(&stack.site, &["backup", &backup]).await;
    let restored =
        Installation { brokers: Brokers::single().await, model: everturn_fakes::FakeModel::start().await };
    run(&restored, &["restore", &backup]).await;
    let _agent = Program::spawn(&mut service(&restored, "agent", &stack.variables));
    let (_gateway, api) = Installation::serve(&mut service(&restored, "gateway", &stack.variables)).await;
    goes_on(&api, early, &trace_id('e')).await;

    let count = |name: &str| collector.spans().iter().filter(|span| span.name == name).count();
    assert_eq!([count("await_approval lookup"), count(TURN)], [2, 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chat_token_switches_sampling_neither_off_nor_on() {
    for (sampler, flags, is_kept) in
        [("parentbased_always_on", "00", true), ("parentbased_always_off", "01", false)]
    {
        let (collector, claimed, trusted) = (Collector::start().await, &trace_id('1'), &trace_id('2'));
        let mut variables = collector.variables();
        variables.push(("OTEL_TRACES_SAMPLER", sampler.to_owned()));
        let stack = Observed::start(variables).await;
        let token =
            stack.api.done(Method::POST, "tokens", json!({"scope": "chat", "conversation": "c"})).await;
        let chat = Api { token: token["token"].as_str().unwrap().to_owned(), ..stack.api.clone() };
        let request =
            chat.request(Method::POST, "conversations/c/messages?wait=true").json(&json!({"text": "hi"}));
        assert_eq!(
            answer(request.header("traceparent", format!("00-{claimed}-{CALLER}-{flags}"))).await.0,
            200
        );

        let stored = stack.api.each("streams/conversations/c", "traceparent").await.pop().unwrap();
        let [_, trace, _, flags] = stored.as_str().unwrap().split('-').collect::<Vec<_>>()[..] else {
            panic!("{stored}")
        };
        assert!(trace != claimed && (flags == "01") == is_kept, "{stored}");
        if is_kept {
            assert_eq!(collector.named(trace, REQUEST).await.links, [format!("{claimed}-{CALLER}")]);
            collector.named(trace, TURN).await;
        } else {
            stack.ask_in(trusted, "hi").await;
            collector.named(trusted, REQUEST).await;
            collector.named(trusted, TURN).await;
            assert!(collector.spans().iter().all(|span| span.trace == *trusted));
        }
    }
}
