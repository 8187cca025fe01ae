//! Tests what stops the turn of an agent's code: a cancel, a pause and the budgets.

use reqwest::Method;
use serde_json::{Value, json};

use super::Shop;
use crate::support::until;

#[tokio::test]
async fn a_cancel_a_pause_and_each_budget_stop_the_code() {
    let shop = Shop::open(&[]).await;
    shop.a_cancel_keeps_the_streamed_text().await;
    shop.a_cancel_closes_a_sleep().await;
    shop.a_pause_parks_the_turn().await;
    shop.budgets_refuse_model_steps().await;
    let verified = shop.stack.site.command("everturn").arg("verify").output().await.unwrap();
    let said = String::from_utf8_lossy(&verified.stdout);
    assert!(verified.status.success() && said.contains("1 settled, 0 open"), "{verified:?}");
}

impl Shop {
    async fn a_cancel_keeps_the_streamed_text(&self) {
        let Self { api, worker, .. } = self;
        let turn = self.send("cancelled", "Write").await;
        let (mut viewer, lease) = (api.watch(&turn).await, worker.take().await);
        let cancelling = async {
            worker.stream(&lease, "ask", "So far").await;
            api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
            viewer.done().await
        };
        let ended = worker.claiming_during(cancelling).await;
        assert_eq!(json!([ended["status"], ended["text"]]), json!(["cancelled", "So far"]));
        assert_eq!(ended["usage"], json!({"input_tokens": 0, "output_tokens": 1, "estimated": true}));
        worker.hears("cancelled", &lease).await;
        worker.claiming_during(worker.end(&lease, json!({"text": "Unwanted"}))).await;
        assert!(!self.feed("cancelled").await.to_string().contains("Unwanted"));
    }

    async fn feed(&self, conversation: &str) -> Value {
        self.api.get(&format!("feed/conversations/{conversation}")).await["items"].take()
    }

    async fn a_cancel_closes_a_sleep(&self) {
        let Self { api, worker, .. } = self;
        let (turn, lease) = (self.send("asleep", "Rest").await, worker.take().await);
        worker
            .claiming_during(worker.park_at(&lease, &json!({"key": "nap", "kind": "sleep", "seconds": 3600})))
            .await;
        assert_eq!(api.get("conversations/asleep").await["waiting_for"][0]["kind"], "sleep");
        assert_eq!(api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await["status"], "cancelled");
        until("the sleep's row to close", async || {
            let rows = self.feed("asleep").await;
            rows.as_array()?.iter().any(|row| row["kind"] == "wait" && row["is_open"] == false).then_some(())
        })
        .await;
    }

    async fn a_pause_parks_the_turn(&self) {
        let Self { api, worker, .. } = self;
        let (turn, lease) = (self.send("paused", "Pay").await, worker.take().await);
        let step = json!({"key": "pay", "kind": "step", "name": "pay", "arguments": {}});
        let pausing = async {
            api.done(Method::POST, "conversations/paused/pause", json!({})).await;
            worker.park_at(&lease, &step).await;
        };
        worker.claiming_during(pausing).await;
        assert_eq!(api.get(&turn).await["waiting_for"], json!([{"kind": "resume", "reason": "paused"}]));
        api.done(Method::POST, "conversations/paused/resume", json!({})).await;
        let lease = worker.take().await;
        let going_on = async {
            assert_eq!(worker.begin(&lease, step).await["status"], "run");
            worker.end(&lease, json!({"finish": [{"key": "pay"}], "text": "Paid."})).await;
        };
        worker.claiming_during(going_on).await;
        api.reaches(&turn, "succeeded").await;
    }

    /// Runs a turn of model steps that use 10 tokens and a dollar each, and returns how many ran before one was refused.
    async fn spend(&self, conversation: &str, after_each: impl AsyncFn(u64)) -> u64 {
        let worker = &self.worker;
        self.send(conversation, "Think").await;
        let lease = worker.take().await;
        let spending = async {
            for ran in 0..5 {
                let key = format!("ask#{ran}");
                let begun = worker.begin(&lease, json!({"key": key, "kind": "model"})).await;
                if begun["status"] != "run" {
                    assert!(begun["error"]["code"].as_str().unwrap().ends_with("budget_exceeded"));
                    worker.end(&lease, json!({"error": begun["error"]})).await;
                    return ran;
                }
                let usage = json!({"input_tokens": 7, "output_tokens": 3, "cost_usd": 1});
                worker.finish(&lease, json!({"key": key, "usage": usage})).await;
                after_each(ran + 1).await;
            }
            panic!("no budget stopped the turn");
        };
        worker.claiming_during(spending).await
    }

    async fn budgets_refuse_model_steps(&self) {
        let api = &self.api;
        let budgets = json!({"worker": true, "turn_token_budget": 20, "conversation_token_budget": 30});
        api.put("agents/coded", budgets).await;
        assert_eq!(
            [self.spend("spent", async |_| {}).await, self.spend("spent", async |_| {}).await],
            [2, 1]
        );
        let refused = api.reaches(&self.send("spent", "More").await, "failed").await;
        assert_eq!(refused["error"]["code"], "token_budget_exceeded");

        api.put("/v1/projects/default", json!({"limits": {"monthly_budget_usd": 4}})).await;
        let is_over = async || {
            let message = json!({"text": "Is there money?", "policy": "context"});
            (api.call(Method::POST, "conversations/probe/messages", message).await.0 == 402).then_some(())
        };
        assert_eq!(self.spend("paid", async |_| until("the ledger", &is_over).await).await, 1);
    }
}
