//! A loopback model in OpenAI's format.

use std::{
    collections::HashSet,
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Json, Router, body::Body, extract::State, http::HeaderMap, response::IntoResponse, routing::post,
    serve::ListenerExt,
};
use serde::Deserialize;
use tokio::{sync::broadcast, time::Instant};

pub const REPLY_BYTES: usize = 400;
pub const TOKEN_INTERVAL: Duration = Duration::from_millis(50);

pub struct Model {
    pub url: String,
    /// For each request, the key that it came with. Each worker has its own.
    pub callers: broadcast::Sender<String>,
    /// A streamed token is the microseconds since then, and a space.
    pub origin: Instant,
    hasher: RandomState,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    pub delay: Duration,
    /// With none, it answers [`REPLY_BYTES`] in one piece.
    pub tokens: u32,
    pub repeats: usize,
    pub streaming: usize,
    pub most_streaming: usize,
    asked: HashSet<u64>,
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
        let listener = everturn_service::listen(([127, 0, 0, 1], 0).into())?;
        let model = Arc::new(Self {
            url: format!("http://{}/v1", listener.local_addr()?),
            callers: broadcast::Sender::new(16),
            origin: Instant::now(),
            hasher: RandomState::new(),
            tally: Mutex::default(),
        });
        let routes = Router::new().route("/v1/chat/completions", post(answer)).with_state(model.clone());
        tokio::spawn(
            axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes.into_make_service())
                .into_future(),
        );
        Ok(model)
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stream(self: Arc<Self>, tokens: u32) -> Body {
        Body::from_stream(async_stream::stream! {
            {
                let mut tally = self.tally();
                tally.streaming += 1;
                tally.most_streaming = tally.most_streaming.max(tally.streaming);
            }
            let mut pace = tokio::time::interval(TOKEN_INTERVAL);
            for _ in 0..tokens {
                pace.tick().await;
                let token = self.origin.elapsed().as_micros();
                yield Ok::<_, Infallible>(format!("data: {{\"choices\":[{{\"index\":0,\"delta\":{{\"content\":\"{token} \"}}}}]}}\n\n"));
            }
            self.tally().streaming -= 1;
            yield Ok(ending(""));
        })
    }
}

fn ending(text: &str) -> String {
    let choice = format!(r#"{{"index":0,"delta":{{"content":"{text}"}},"finish_reason":"stop"}}"#);
    format!("data: {{\"choices\":[{choice}]}}\n\ndata: [DONE]\n\n")
}

async fn answer(
    State(model): State<Arc<Model>>,
    headers: HeaderMap,
    Json(mut request): Json<Request>,
) -> impl IntoResponse {
    let (delay, tokens) = {
        let mut tally = model.tally();
        let question = request.messages.pop().map(|last| model.hasher.hash_one(last.content));
        tally.repeats += usize::from(question.is_some_and(|question| !tally.asked.insert(question)));
        (tally.delay, tally.tokens)
    };
    let key = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let _unheard = model.callers.send(key.unwrap_or_default().to_owned());
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let body = if tokens == 0 { ending(&"x".repeat(REPLY_BYTES)).into() } else { model.stream(tokens) };
    ([("content-type", "text/event-stream")], body)
}
