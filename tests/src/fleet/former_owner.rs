//! The owner is frozen or loses its connection, another worker takes over, and then the former owner comes back.

use everturn_fakes::{FakeTool, Gate, Reply, ToolReply};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{api::Api, installation::Stack, program::Program, relay::Relay, until};

/// Wakes a frozen worker, and waits until it has learnt that it is dead.
async fn wake(former: &Program) {
    former.signal(Signal::CONT);
    former.says("marked dead").await;
}

/// A worker that comes back under a new id would get partitions again, as of right. In standby it does
/// not, so whatever it does is done as the former owner.
async fn freeze(owner: &Program) {
    owner.freeze().await;
    owner.signal(Signal::USR2);
}

#[tokio::test]
async fn a_former_owner_dispatches_no_provider() {
    let Stack { api, site, agent, .. } = &Stack::start().await;
    // It wakes with a retry that is due and a message that it has not seen.
    site.model.script(Reply::status(503).retry_after(2));
    let retried = api.send("retried", "hi").await;
    until("the failure", async || api.get(&retried).await.get("last_error").cloned()).await;
    freeze(agent).await;
    let unseen = api.send("unseen", "hi").await;

    let _successor = site.agent();
    for turn in [&retried, &unseen] {
        assert_eq!(api.watch(turn).await.done().await["status"], "succeeded");
    }
    let calls = site.model.requests().len();
    wake(agent).await;
    api.ask("later", json!({"text": "hi"})).await;
    assert_eq!(site.model.requests().len(), calls + 1);
    assert_eq!(api.get(&unseen).await["attempts"], 1);
}

#[tokio::test]
async fn a_former_owner_publishes_no_streamed_output() {
    let Stack { api, site, agent, .. } = &Stack::start().await;
    let (stale, finish) = (Gate::new(), Gate::new());
    site.model.script(Reply::stream().delta("old").wait(&stale).delta(" and stale").finish());
    site.model.script(Reply::stream().delta("new").wait(&finish).finish());
    let mut viewer = api.watch(&api.send("c", "hi").await).await;
    viewer.sees("old").await;
    freeze(agent).await;
    let _successor = site.agent();
    viewer.sees("new").await;

    stale.open();
    wake(agent).await;
    finish.open();
    assert_eq!((viewer.done().await["text"].take(), viewer.resets), (json!("new"), 1));
    assert_eq!(site.logs(0).await["live"]["state"]["messages"], 2);
}

/// A tool, an agent that has it, and a model that calls it once a turn.
async fn with_tool(stack: &Stack) -> FakeTool {
    let tool = FakeTool::start().await;
    stack.api.put("tools/pay", json!({"kind": "http", "url": tool.url("/")})).await;
    stack.api.put("tools/check", json!({"kind": "http", "url": tool.url("/")})).await;
    stack.api.put("agents/default", json!({"tools": ["pay", "check"]})).await;
    stack.site.model.respond_with(|request| match request.last_results()[..] {
        [] => Reply::call(request.last_user_text(), json!({})),
        _ => Reply::text("done"),
    });
    tool
}

async fn statuses_become(api: &Api, wanted: &[&str]) {
    until("the calls", async || (api.each("conversations/c/calls", "status").await == wanted).then_some(()))
        .await;
}

#[tokio::test]
async fn a_former_owner_starts_no_tool() {
    let stack = Stack::start().await;
    let (Stack { api, site, .. }, tool) = (&stack, with_tool(&stack).await);
    let former = site.service("tools");
    api.owned_by("tools", 1).await;
    freeze(&former).await;
    // The request waits in the frozen worker's socket, and no successor has marked the stream yet.
    api.send("c", "pay").await;
    statuses_become(api, &["running"]).await;
    let successor = Program::spawn(site.command("everturn-tools").arg("--standby"));
    api.owned_by("tools", 0).await;
    wake(&former).await;
    assert_eq!(api.each("streams/conversations/c", "type").await.last().unwrap(), "tool/call-requested");

    successor.signal(Signal::USR1);
    statuses_become(api, &["succeeded"]).await;
    assert_eq!(tool.requests().len(), 1);
}

#[tokio::test]
async fn a_former_owner_fails_no_interrupted_tool() {
    let stack = Stack::start().await;
    let (Stack { api, site, .. }, tool, gate) = (&stack, with_tool(&stack).await, Gate::new());
    tool.otherwise(ToolReply::ok("receipt").after(&gate));
    let former = site.service("tools");
    api.send("c", "pay").await;
    tool.received(1).await;
    freeze(&former).await;
    let _successor = site.service("tools");
    statuses_become(api, &["uncertain"]).await;
    // To the former owner, the successor's attempt looks like one whose worker is gone.
    api.send("c", "check").await;
    tool.received(2).await;
    wake(&former).await;

    gate.open();
    statuses_become(api, &["uncertain", "succeeded"]).await;
    assert_eq!(tool.requests().len(), 2);
}

#[tokio::test]
async fn a_former_owner_whose_connection_closed_only_at_the_broker_settles_and_starts_nothing() {
    let stack = Stack::start().await;
    let (Stack { api, site, .. }, tool) = (&stack, with_tool(&stack).await);
    let (paid, checked) = (Gate::new(), Gate::new());
    let relay = Relay::before(&site.brokers.urls()).await;
    let former = Program::spawn(site.command("everturn-tools").env("EVERTURN_NATS_URL", &relay.url));
    api.owned_by("tools", 1).await;
    tool.otherwise(ToolReply::ok("receipt").after(&paid));
    api.send("c", "pay").await;
    tool.received(1).await;

    // To the broker and the successor, this looks just like `kill -9`.
    relay.sever();
    former.signal(Signal::USR2);
    let _successor = site.service("tools");
    statuses_become(api, &["uncertain"]).await;
    paid.open();
    tool.otherwise(ToolReply::ok("balance").after(&checked));
    api.send("c", "check").await;
    tool.received(2).await;
    relay.mend();
    former.says("marked dead").await;

    checked.open();
    statuses_become(api, &["uncertain", "succeeded"]).await;
    assert_eq!(tool.requests().len(), 2);
}
