//! Tests an agent's code behind OpenAI's routes and the AI SDK's.

use everturn_fakes::Reply;
use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};

use super::Shop;
use crate::support::{api::events_in, worker::Worker};

impl Shop {
    async fn streamed(&self, path: &str, body: Value) -> Vec<Value> {
        let response = self.api.request(Method::POST, path).json(&body).send().await.unwrap();
        let events = events_in(response.error_for_status().unwrap()).collect::<Vec<_>>().await;
        events.into_iter().filter_map(|event| serde_json::from_str(&event.unwrap().data).ok()).collect()
    }

    /// Posts a request, answers its turn with a model step and a tool, and returns the lease and the streamed chunks.
    async fn chunks(&self, path: &str, body: Value) -> (Value, Vec<Value>) {
        let answering = async {
            let (worker, lease) = (&self.worker, self.worker.take().await);
            let running = async {
                worker.stream(&lease, "ask", "Look").await;
                worker.finish(&lease, json!({"key": "ask", "text": "Looking."})).await;
                worker
                    .begin(&lease, json!({"key": "find", "kind": "tool", "name": "find", "arguments": {}}))
                    .await;
                worker
                    .end(&lease, json!({"finish": [{"key": "find", "result": 17}], "text": "Found."}))
                    .await;
            };
            worker.claiming_during(running).await;
            lease
        };
        tokio::join!(answering, self.streamed(path, body))
    }
}

#[tokio::test]
async fn openais_route_and_the_ai_sdks_stream_the_codes_steps() {
    let shop = Shop::open(&["projects"]).await;
    let said = |role: &str, content: &str| json!({"role": role, "content": content});
    let messages =
        [said("system", "Be brief."), said("user", "Hi"), said("assistant", "Hello"), said("user", "Find")];
    let mut request = json!({"model": "coded", "messages": messages, "stream": true});
    let (lease, chunks) = shop.chunks("openai/chat/completions", request.clone()).await;
    assert_eq!(
        json!([lease["instructions"], lease["history"][0]["reply"], lease["text"]]),
        json!(["Be brief.", "Hello", "Find"])
    );
    let text =
        String::from_iter(chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()));
    assert_eq!(text, "Looking.\n\nFound.");
    assert_eq!(chunks.last().unwrap()["choices"][0]["finish_reason"], "stop");

    request["tools"] =
        json!([{"type": "function", "function": {"name": "own", "parameters": {"type": "object"}}}]);
    let refused =
        shop.api.request(Method::POST, "openai/chat/completions").json(&request).send().await.unwrap();
    assert_eq!(refused.status(), 400);
    assert_eq!(refused.json::<Value>().await.unwrap()["error"]["param"], "tools");

    let message = json!({"id": "m", "role": "user", "parts": [{"type": "text", "text": "Find"}]});
    let (_, chunks) = shop.chunks("ai-sdk/coded", json!({"id": "page", "messages": [message]})).await;
    let each =
        |field: &str| Vec::from_iter(chunks.iter().map(|chunk| &chunk[field]).filter(|it| !it.is_null()));
    assert_eq!(String::from_iter(each("delta").into_iter().filter_map(Value::as_str)), "Looking.Found.");
    assert_eq!(
        json!([each("toolName"), each("output"), each("finishReason")]),
        json!([["find"], [17], ["stop"]])
    );

    // A page may answer an approval only for a call that it does not take to be the provider's.
    let worker = Worker::new(&shop.api, "w2").declare(json!({"tools": [{"name": "wipe"}]})).await;
    shop.api.put("agents/default", json!({"tools": ["wipe"]})).await;
    shop.stack.site.model.script(Reply::call("wipe", json!({})));
    let asking = async {
        let call = worker.take().await;
        worker
            .claiming_during(worker.begin(&call, json!({"key": "call", "kind": "tool", "approval": true})))
            .await
    };
    let (_, chunks) =
        tokio::join!(asking, shop.streamed("ai-sdk/default", json!({"id": "other", "messages": [message]})));
    let last_with = |field: &str| &chunks.iter().rfind(|chunk| !chunk[field].is_null()).unwrap()[field];
    assert_eq!(last_with("providerExecuted"), false);
    assert_eq!(last_with("approvalId"), &shop.api.awaited("approvals?status=pending", 1).await[0]["id"]);
}
