use everturn_fakes::{Gate, Reply};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{api::Viewer, brokers::Brokers, installation::Stack, program::Program, until};

/// Replies in several partitions, each stopped halfway until the gate opens.
async fn half_replies(stack: &Stack, gate: &Gate) -> Vec<Viewer> {
    let mut viewers = Vec::new();
    for number in 0..12 {
        stack.site.model.script(Reply::stream().delta("half").wait(gate).delta(" and whole").finish());
        let mut viewer = stack.api.watch(&stack.api.send(&format!("c{number}"), "hi").await).await;
        viewer.sees("half").await;
        viewers.push(viewer);
    }
    viewers
}

async fn all_whole(viewers: Vec<Viewer>) {
    for mut viewer in viewers {
        let turn = viewer.done().await;
        assert_eq!(
            (&turn["text"], &turn["attempts"], viewer.resets),
            (&json!("half and whole"), &json!(1), 0)
        );
    }
}

#[tokio::test]
async fn only_the_partitions_that_must_move_do() {
    let Stack { api, site, .. } = &Stack::start().await;
    let _second = site.agent();
    let two = api.owned_by("agent", 2).await;
    let mut third = site.agent();
    let newcomer = third.word_after("worker=").await.replace('"', "");
    let three = api.owned_by("agent", 3).await;
    assert!(two.iter().zip(&three).all(|(before, after)| after == before || *after == newcomer));
    third.signal(Signal::TERM);
    assert!(third.ended().await.success());
    let again = api.owned_by("agent", 2).await;
    assert!(three.iter().zip(&again).all(|(before, after)| after == before || *before == newcomer));
    let share = |owners: &[Value], of: &Value| owners.iter().filter(|owner| *owner == of).count();
    assert_eq!(
        [share(&two, &two[0]), share(&three, &json!(newcomer)), share(&again, &again[0])],
        [32, 21, 32]
    );
}

#[tokio::test]
async fn a_draining_worker_gives_up_its_partitions_at_once_and_finishes_its_replies() {
    let (mut stack, gate) = (Stack::on(Brokers::cluster().await).await, Gate::new());
    let before = stack.api.owned_by("agent", 1).await;
    let mut viewers = half_replies(&stack, &gate).await;
    let _successor = stack.site.agent();
    stack.agent.signal(Signal::TERM);
    until("the handover", async || (stack.api.owned_by("agent", 1).await != before).then_some(())).await;
    assert_eq!(stack.api.ask("fresh", json!({"text": "hi"})).await["text"], "echo: hi");

    let queued = stack.api.send("c0", "next").await;
    stack.api.call(reqwest::Method::POST, "conversations/c11/turns/2/cancel", json!(null)).await;
    assert_eq!(
        viewers.pop().unwrap().done().await["status"],
        "cancelled",
        "a lingering attempt can still be stopped"
    );
    assert!(stack.agent.is_running() && stack.api.get(&queued).await["status"] == "queued");
    gate.open();
    all_whole(viewers).await;
    assert!(stack.agent.ended().await.success());
    assert_eq!(stack.api.watch(&queued).await.done().await["text"], "echo: next");
}

#[tokio::test]
async fn a_standby_is_ready_owns_nothing_and_the_work_is_kept() {
    let Stack { api, site, agent, .. } = &mut Stack::start().await;
    let standby = Program::spawn(
        site.command("everturn-agent").env("EVERTURN_STANDBY", "1").env("EVERTURN_OPS_LISTEN", "127.0.0.1:0"),
    );
    crate::support::api::Api::new(format!("http://{}", standby.word_after("serving probes address=").await))
        .ready()
        .await;
    agent.signal(Signal::TERM);
    assert!(agent.ended().await.success());
    let turn = api.send("c", "hi").await;
    api.owned_by("agent", 0).await;
    let fleet = api.get("/v1/fleet").await["domains"][0].take();
    let lag =
        fleet["partitions"].as_array().unwrap().iter().map(|it| it["lag"].as_u64().unwrap()).sum::<u64>();
    assert_eq!(
        (&fleet["workers"][0]["mode"], lag, api.get(&turn).await["status"].take()),
        (&json!("standby"), 1, json!("queued"))
    );
    standby.signal(Signal::USR1);
    assert_eq!(api.watch(&turn).await.done().await["text"], "echo: hi");
}

#[tokio::test]
async fn losing_each_broker_in_turn_aborts_no_running_reply() {
    let (stack, gate) = (Stack::on(Brokers::cluster().await).await, Gate::new());
    let _second = stack.site.agent();
    stack.api.owned_by("agent", 2).await;
    let viewers = half_replies(&stack, &gate).await;
    for node in 0..3 {
        stack.site.brokers.kill(node).await;
        stack.api.owned_by("agent", 2).await;
        stack.site.brokers.start(node).await;
        until("the broker to catch up", async || {
            (stack.site.monitor(node, "/healthz").await["status"] == "ok").then_some(())
        })
        .await;
    }
    gate.open();
    all_whole(viewers).await;
    assert_eq!(stack.site.model.requests().len(), 12);
}
