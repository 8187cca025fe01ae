//! A loopback model in OpenAI's format that answers 400 bytes.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Json, Router, extract::State, http::HeaderMap, response::IntoResponse, routing::post, serve::ListenerExt,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::broadcast;

pub struct Model {
    pub url: String,
    /// For each request, the key that it came with. Each worker has its own.
    pub callers: broadcast::Sender<String>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    pub delay: Duration,
    pub repeats: usize,
    asked: HashSet<String>,
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<Said>,
}

#[derive(Deserialize)]
struct Said {
    content: String,
}

impl Model {
    pub async fn start() -> Result<Arc<Self>> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/v1", listener.local_addr()?);
        let model = Arc::new(Self { url, callers: broadcast::Sender::new(16), tally: Mutex::default() });
        let routes = Router::new().route("/v1/chat/completions", post(answer)).with_state(model.clone());
        tokio::spawn(
            axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).into_future(),
        );
        Ok(model)
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn answer(
    State(model): State<Arc<Model>>,
    headers: HeaderMap,
    Json(mut request): Json<Request>,
) -> impl IntoResponse {
    let delay = {
        let mut tally = model.tally();
        let is_new = request.messages.pop().is_none_or(|last| tally.asked.insert(last.content));
        tally.repeats += usize::from(!is_new);
        tally.delay
    };
    let key = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let _unheard = model.callers.send(key.unwrap_or_default().to_owned());
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let chunk =
        json!({"choices": [{"index": 0, "delta": {"content": "x".repeat(400)}, "finish_reason": "stop"}]});
    ([("content-type", "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}
