//! The owner is frozen, another worker takes over, and then the former owner wakes.

use std::sync::{Arc, Mutex};

use axum::{Json, Router, routing::post};
use everturn_fakes::{Gate, Reply};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{api::Api, installation::Stack, program::Program, until};

/// Wakes a frozen worker, and waits until it has learnt that it is dead.
async fn wake(former: &Program) {
    former.signal(Signal::CONT);
    former.says("marked dead").await;
}

/// A worker that comes back under a new id would get partitions again, as of right. In standby it does
/// not, so whatever it does is done as the former owner.
fn freeze(owner: &Program) {
    owner.signal(Signal::STOP);
    owner.signal(Signal::USR2);
}

#[tokio::test]
async fn a_former_owner_dispatches_no_provider() {
    let Stack { api, site, agent, .. } = &Stack::start().await;
    // It wakes with a retry that is due and a message that it has not seen.
    site.model.script(Reply::status(503).retry_after(2));
    let retried = api.send("retried", "hi").await;
    until("the failure", async || api.get(&retried).await.get("last_error").cloned()).await;
    freeze(agent);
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
    freeze(agent);
    let _successor = site.agent();
    viewer.sees("new").await;

    stale.open();
    wake(agent).await;
    finish.open();
    assert_eq!((viewer.done().await["text"].take(), viewer.resets), (json!("new"), 1));
    assert_eq!(site.logs(0).await["live"]["state"]["messages"], 2);
}

/// Takes payments, and answers those over 100 cents only once its gate opens.
struct Bank {
    url: String,
    payments: Arc<Mutex<Vec<u64>>>,
    gate: Gate,
}

impl Bank {
    async fn start() -> Self {
        let (listener, gate) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Gate::new());
        let bank = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            payments: Arc::default(),
            gate: gate.clone(),
        };
        let payments = bank.payments.clone();
        let pay = async move |Json(refund): Json<Value>| {
            payments.lock().unwrap().push(refund["cents"].as_u64().unwrap());
            if refund["cents"].as_u64() > Some(100) {
                gate.opened().await;
            }
            "receipt"
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(pay))).into_future());
        bank
    }

    fn worker(&self, stack: &Stack) -> Program {
        Program::spawn(stack.site.command("refunds").env("BANK_URL", &self.url))
    }

    async fn has(&self, payments: &[u64]) {
        until("the payments", async || (*self.payments.lock().unwrap() == payments).then_some(())).await;
    }
}

async fn give_back(api: &Api, cents: u64) {
    let events = json!({"events": [{"type": "shop/item-returned", "payload": {"cents": cents}}]});
    assert_eq!(api.call(Method::POST, "streams/app/orders/1", events).await.0, 200);
}

async fn outcomes(api: &Api, count: usize) -> Vec<String> {
    until("the settlements", async || {
        let payloads = api.each("streams/app/orders/1", "payload").await;
        let outcomes =
            payloads.iter().filter_map(|payload| payload["outcome"].as_object()?.keys().next().cloned());
        Some(outcomes.collect::<Vec<_>>()).filter(|outcomes| outcomes.len() >= count)
    })
    .await
}

#[tokio::test]
async fn a_former_owner_starts_no_tool() {
    let (stack, bank) = (Stack::start().await, Bank::start().await);
    let former = bank.worker(&stack);
    stack.api.owned_by("shop", 1).await;
    freeze(&former);
    // The request waits in the frozen worker's socket, and no successor has marked the stream yet.
    give_back(&stack.api, 5).await;
    let successor = Program::spawn(stack.site.command("refunds").env("BANK_URL", &bank.url).arg("--standby"));
    stack.api.owned_by("shop", 0).await;
    wake(&former).await;
    assert_eq!(stack.api.each("streams/app/orders/1", "type").await, ["shop/item-returned"]);

    successor.signal(Signal::USR1);
    assert_eq!(outcomes(&stack.api, 1).await, ["succeeded"]);
    bank.has(&[5]).await;
}

#[tokio::test]
async fn a_former_owner_fails_no_interrupted_tool() {
    let (stack, bank) = (Stack::start().await, Bank::start().await);
    let former = bank.worker(&stack);
    give_back(&stack.api, 101).await;
    bank.has(&[101]).await;
    freeze(&former);
    let _successor = bank.worker(&stack);
    assert_eq!(outcomes(&stack.api, 1).await, ["uncertain"]);
    // To the former owner, the successor's attempt looks like one whose worker is gone.
    give_back(&stack.api, 102).await;
    bank.has(&[101, 102]).await;
    wake(&former).await;

    bank.gate.open();
    assert_eq!(outcomes(&stack.api, 2).await, ["uncertain", "succeeded"]);
    bank.has(&[101, 102]).await;
}
