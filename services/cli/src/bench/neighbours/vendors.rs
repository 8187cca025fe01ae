//! A model that calls tools, and the HTTP tools that it calls.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use axum::{Json, Router, extract::State, response::IntoResponse, routing::post, serve::ListenerExt};
use serde_json::{Value, json};

pub struct Vendors {
    pub url: String,
    /// How many calls have reached the tool that never answers.
    pub hanging: AtomicUsize,
}

impl Vendors {
    pub fn start() -> Result<Arc<Self>> {
        let listener = everturn_service::listen(([127, 0, 0, 1], 0).into())?;
        let vendors = Arc::new(Self { url: format!("http://{}", listener.local_addr()?), hanging: 0.into() });
        let routes = Router::new()
            .route("/v1/chat/completions", post(model))
            .route("/answer", post(async || "ok"))
            .route("/hang", post(hang))
            .with_state(vendors.clone());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, routes.into_make_service()).into_future());
        Ok(vendors)
    }
}

async fn hang(State(vendors): State<Arc<Vendors>>) {
    vendors.hanging.fetch_add(1, Ordering::Relaxed);
    std::future::pending().await
}

/// Answers a user by calling the agent's one tool, as often as the model's name says. It answers a result by quoting it.
async fn model(Json(request): Json<Value>) -> impl IntoResponse {
    let last = request["messages"].as_array().and_then(|messages| messages.last()).unwrap_or(&Value::Null);
    let choice = if last["role"] == "user" {
        let count = request["model"].as_str().and_then(|name| name.parse().ok()).unwrap_or(1);
        let call = |index: usize| {
            let (name, arguments) = (&request["tools"][0]["function"]["name"], json!({"index": index}));
            let function = json!({"name": name, "arguments": arguments.to_string()});
            json!({"index": index, "id": format!("call-{index}"), "type": "function", "function": function})
        };
        json!({"index": 0, "delta": {"tool_calls": Vec::from_iter((0..count).map(call))}, "finish_reason": "tool_calls"})
    } else {
        json!({"index": 0, "delta": {"content": last["content"]}, "finish_reason": "stop"})
    };
    (
        [("content-type", "text/event-stream")],
        format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [choice]})),
    )
}
