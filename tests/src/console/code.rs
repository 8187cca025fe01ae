//! Tests what the console shows of an agent's code, and of the workers that run it.

use reqwest::Method;
use serde_json::json;

use super::Scene;
use crate::support::worker::Worker;

impl Scene {
    pub(super) async fn a_turn_of_code_shows_its_steps_its_waits_and_its_worker(&self) {
        let (api, browser) = (&self.api, &self.browser);
        let worker = Worker::new(api, "web-1").serving("billing").await;
        api.done(Method::POST, "conversations/bill/messages", json!({"text": "Bill me", "agent": "billing"}))
            .await;
        self.go("conversations/bill").await;
        browser.sees(".progress", "Waiting for a worker that runs billing").await;
        self.go("fleet").await;
        browser.sees(".your-workers .notice", "No worker has taken 1 turn for billing").await;

        let (lease, signal) = (worker.take().await, json!({"key": "paid", "kind": "signal", "name": "paid"}));
        let running = async {
            browser.sees(".your-workers .table", "web-1").await;
            self.go("conversations/bill").await;
            worker.stream(&lease, "ask", "Sending").await;
            browser.sees(".reply[aria-busy]", "Sending").await;
            worker.finish(&lease, json!({"key": "ask", "text": "Sending the bill."})).await;
            worker
                .begin(&lease, json!({"key": "send", "kind": "step", "name": "send_bill", "arguments": {}}))
                .await;
            worker.finish(&lease, json!({"key": "send", "result": "sent"})).await;
            worker.park_at(&lease, &signal).await;
        };
        worker.claiming_during(running).await;
        browser.sees(".call", "send_bill").await;
        browser.sees(".progress", "Waiting for the signal paid").await;

        api.done(Method::POST, "conversations/bill/signals", json!({"name": "paid"})).await;
        let lease = worker.take().await;
        let ending = async {
            worker.begin(&lease, signal).await;
            worker.end(&lease, json!({"text": "Thank you."})).await;
        };
        worker.claiming_during(ending).await;
        browser.sees(".wait .badge", "received").await;
        browser.lacks(".progress").await;
        browser.shows(".reply", json!(["Sending the bill.", "Thank you."])).await;
        browser.press(".turn button", "Timeline").await;
        browser.sees(".timeline .is-code[title*=web-1]", "").await;
        browser.sees(".timeline .legend", "parked").await;
    }
}
