//! Tests that the turn of an agent's code is an ordinary turn, with real services and a client of the worker protocol.

mod clients;
mod controls;
mod rules;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{
    api::{Api, answer},
    installation::Stack,
    program::Program,
    until,
    worker::Worker,
};

/// An installation whose agent `coded` is run by `worker`.
struct Shop {
    api: Api,
    worker: Worker,
    _domains: Vec<Program>,
    stack: Stack,
}

impl Shop {
    async fn open(domains: &[&str]) -> Self {
        let stack = Stack::start().await;
        let _domains = ["workers"].iter().chain(domains).map(|domain| stack.site.service(domain)).collect();
        let api = stack.api.clone();
        api.owned_by("workers", 1).await;
        Self { worker: Worker::new(&api, "w1").serving("coded").await, api, _domains, stack }
    }

    /// Sends the agent a message from the user `ann`, and returns the turn's path.
    async fn send(&self, conversation: &str, text: &str) -> String {
        let message = json!({"text": text, "agent": "coded", "principal": {"user": "ann"}});
        let turn =
            self.api.done(Method::POST, &format!("conversations/{conversation}/messages"), message).await;
        format!("conversations/{conversation}/turns/{}", turn["id"].as_str().unwrap())
    }
}

impl Worker {
    /// Begins a model step, and streams its first text.
    pub async fn stream(&self, lease: &Value, key: &str, text: &str) {
        assert_eq!(self.begin(lease, json!({"key": key, "kind": "model"})).await["status"], "run");
        assert_eq!(self.post(lease, "deltas", json!({"key": key, "at": 0, "text": text})).await.0, 200);
    }

    /// Begins a step that has to wait, and parks the turn.
    pub async fn park_at(&self, lease: &Value, step: &Value) {
        assert_eq!(self.begin(lease, step.clone()).await["status"], "wait");
        let waited = self.post(lease, "wait", json!({"keys": [step["key"]], "may_park": true})).await;
        assert_eq!(waited.1["status"], "parked");
        self.forget(lease);
    }
}

#[tokio::test]
async fn a_turn_is_traced_approved_counted_forked_and_erased() {
    let shop = Shop::open(&["projects", "scheduler"]).await;
    let Shop { api, worker, .. } = &shop;
    let trace = "1".repeat(32);
    let message = json!({"text": "Pay it", "agent": "coded", "principal": {"user": "ann"}});
    let sending = api.request(Method::POST, "conversations/c/messages").json(&message);
    let sent = answer(sending.header("traceparent", format!("00-{trace}-00f067aa0ba902b7-01"))).await.1;
    let turn = format!("conversations/c/turns/{}", sent["id"].as_str().unwrap());
    assert_eq!(
        api.reaches(&turn, "waiting").await["waiting_for"],
        json!([{"kind": "worker", "name": "coded"}])
    );

    let charge = json!({"key": "charge", "kind": "tool", "name": "charge", "arguments": {"cents": 5}, "approval": true});
    let (mut viewer, lease) = (api.watch(&turn).await, worker.take().await);
    assert_eq!(lease["traceparent"].as_str().unwrap().split('-').nth(1), Some(trace.as_str()));
    let first_lease = async {
        worker.stream(&lease, "ask", "Look").await;
        viewer.sees("Look").await;
        let usage = json!({"input_tokens": 7, "output_tokens": 3, "cost_usd": 0.5});
        worker
            .finish(&lease, json!({"key": "ask", "text": "Looking.", "usage": usage, "model": "openai/m"}))
            .await;
        worker.park_at(&lease, &charge).await;
    };
    worker.claiming_during(first_lease).await;
    let approval = api.awaited("approvals?status=pending", 1).await.remove(0);
    assert_eq!((&approval["tool"], &approval["arguments"]), (&json!("charge"), &json!({"cents": 5})));
    let id = approval["id"].as_str().unwrap();
    api.done(Method::POST, &format!("approvals/{id}"), json!({"verdict": "approve"})).await;

    let lease = worker.take().await;
    let second_lease = async {
        assert_eq!(worker.begin(&lease, charge.clone()).await["approved"], true);
        let end = json!({"finish": [{"key": "charge", "result": "receipt"}], "text": "Paid."});
        worker.end(&lease, end).await;
    };
    worker.claiming_during(second_lease).await;
    let ended = viewer.done().await;
    assert_eq!(
        json!([ended["status"], ended["text"], ended["usage"]["cost_usd"], viewer.resets]),
        json!(["succeeded", "Looking.\n\nPaid.", 0.5, 0])
    );
    let timeline = api.get(&format!("{turn}/timeline")).await;
    let lanes = timeline["lanes"].as_array().unwrap().iter().map(|lane| json!([lane["kind"], lane["name"]]));
    assert_eq!(
        (Value::from_iter(lanes), &timeline["trace_id"]),
        (
            json!([["queue", null], ["code", "coded"], ["model", "openai/m"], ["tool", "charge"]]),
            &json!(trace)
        )
    );
    let spent = api.awaited("usage?group_by=agent,user", 1).await.remove(0);
    assert_eq!(json!([spent["agent"], spent["user"], spent["cost_usd"]]), json!(["coded", "ann", 0.5]));
    assert_eq!(api.each("conversations?search=looking", "excerpt").await, ["Looking."]);

    // A schedule sends the fork's next message, and nothing that was copied is offered to a worker before it.
    let changed = json!({"turn": sent["id"], "instructions": "Be brief."});
    assert_eq!(api.call(Method::POST, "conversations/c/fork", changed).await.1["field"], "instructions");
    api.done(Method::POST, "conversations/c/fork", json!({"turn": sent["id"], "conversation": "copy"})).await;
    let schedule =
        json!({"at": "2020-01-01T00:00:00Z", "conversation": "copy", "agent": "coded", "text": "Report"});
    api.put("schedules/report", schedule).await;
    let lease = worker.take().await;
    assert_eq!(
        json!([lease["conversation"], lease["text"], lease["history"][0]["reply"]]),
        json!(["copy", "Report", "Looking.\n\nPaid."])
    );
    worker.claiming_during(worker.end(&lease, json!({"text": "All is paid."}))).await;
    let has_fired =
        async || (api.each("schedules/report/history", "outcome").await == ["succeeded"]).then_some(());
    until("the schedule's outcome", has_fired).await;

    api.ask("copy", json!({"text": "Sum up", "agent": "default"})).await;
    let asked = shop.stack.site.model.requests().remove(0).body.to_string();
    assert!(asked.contains("Pay it") && asked.contains("All is paid."), "{asked}");

    shop.send("c", "Once more").await;
    let lease = worker.take().await;
    let erasing = async {
        let erasure = api.done(Method::POST, "erasures", json!({"principal": {"user": "ann"}})).await;
        api.reaches(&format!("erasures/{}", erasure["id"].as_str().unwrap()), "done").await
    };
    assert_eq!(worker.claiming_during(erasing).await["conversations"], 2);
    assert_eq!(worker.post(&lease, "end", json!({"text": "Too late."})).await.1["code"], "lease_lost");
    api.awaited("conversations", 0).await;
}
