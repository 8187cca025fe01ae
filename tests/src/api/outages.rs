use everturn_fakes::{FakeModel, Gate, Reply};
use reqwest::Method;
use serde_json::json;

use crate::support::{
    api::{Api, TOKEN, first_answer},
    brokers::Brokers,
    installation::{Installation, Stack},
    program::Program,
    until,
};

async fn send_once(api: &Api, key: &str) -> u16 {
    let request = api.request(Method::POST, "conversations/other/messages").header("Idempotency-Key", key);
    first_answer(request.json(&json!({"text": key}))).await.0
}

#[tokio::test]
async fn with_the_broker_away_calls_get_503_and_a_running_reply_is_neither_aborted_nor_lost() {
    let Stack { api, site, .. } = &Stack::start().await;
    for (round, is_frozen) in [false, true].into_iter().enumerate() {
        let (gate, key) = (Gate::new(), round.to_string());
        site.model.script(Reply::stream().delta("before ").wait(&gate).delta("during").finish());
        let mut viewer = api.watch(&api.send("c", "hi").await).await;
        viewer.sees("before ").await;

        if is_frozen {
            site.brokers.pause(0).await
        } else {
            site.brokers.kill(0).await
        }
        assert_eq!(send_once(api, &key).await, 503);
        until("the gateway to be unready", async || (api.probe("/readyz").await == 503).then_some(())).await;
        assert_eq!(
            (first_answer(api.request(Method::GET, "conversations")).await.0, api.probe("/healthz").await),
            (503, 200)
        );
        tokio::time::sleep(everturn_fleet::LEASE).await;
        gate.open();
        if is_frozen {
            site.brokers.resume(0).await
        } else {
            site.brokers.start(0).await
        }

        let turn = viewer.done().await;
        assert_eq!((&turn["text"], &turn["attempts"]), (&json!("before during"), &json!(1)));
        until("a message to be taken", async || (send_once(api, &key).await == 202).then_some(())).await;
        until("its answer", async || {
            (api.each("conversations/other/turns?status=succeeded", "id").await.len() == round + 1)
                .then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn recovery_goes_on_when_the_broker_restarts_under_a_successor() {
    let Stack { api, site, agent, .. } = &mut Stack::start().await;
    site.model.script(Reply::stream().delta("cut").hang());
    let mut viewer = api.watch(&api.send("c", "hi").await).await;
    viewer.sees("cut").await;
    agent.kill().await;
    let successor = site.agent();
    successor.says("joining the fleet").await;
    site.brokers.kill(0).await;
    site.brokers.start(0).await;
    assert_eq!((viewer.done().await["text"].take(), viewer.resets), (json!("echo: hi"), 1));
}

#[tokio::test]
async fn services_that_start_before_the_broker_wait_for_it() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    site.brokers.kill(0).await;
    let agent = Program::spawn(site.command("everturn-agent").env("EVERTURN_OPS_LISTEN", "127.0.0.1:0"));
    let gateway = Program::spawn(
        site.command("everturn-gateway").env("EVERTURN_TOKEN", TOKEN).env("EVERTURN_LISTEN", "127.0.0.1:0"),
    );
    let api = Api::new(format!("http://{}", gateway.word_after("listening address=").await));
    let ops = Api::new(format!("http://{}", agent.word_after("serving probes address=").await));
    assert_eq!(
        (send_once(&api, "k").await, ops.probe("/healthz").await, ops.probe("/readyz").await),
        (503, 200, 503)
    );
    site.brokers.start(0).await;
    tokio::join!(api.ready(), ops.ready());
    assert_eq!(api.ask("c", json!({"text": "hi"})).await["text"], "echo: hi");
    let metrics = ops.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(metrics.contains(r#"everturn_attempts_total{domain="agent"} 1"#), "{metrics}");
}

#[tokio::test]
async fn a_nearly_full_journal_refuses_new_work_and_a_removal_makes_room() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let (_gateway, api) =
        Installation::serve(site.command("everturn-gateway").env("EVERTURN_STORAGE_MIB", "8")).await;
    let _agent = site.agent();
    let append = async |key: u32| {
        let event = json!({"type": "t", "payload": "x".repeat(100_000), "idempotency_key": key.to_string()});
        api.call(Method::POST, "streams/app/s", json!({"events": [event]})).await.0
    };
    for key in 0..11 {
        assert_eq!(append(key).await, 200);
    }
    assert_eq!((append(11).await, append(10).await), (507, 200), "a repeat still gets its first answer");
    assert_eq!(api.call(Method::DELETE, "streams/app/s", json!(null)).await.0, 204);
    until("room", async || (append(11).await == 200).then_some(())).await;
}
