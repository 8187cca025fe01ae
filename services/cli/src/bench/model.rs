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
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::HeaderMap,
    response::IntoResponse,
    routing::post,
    serve::ListenerExt,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};
use tokio::{
    sync::{RwLock, broadcast},
    time::Instant,
};

pub const REPLY_BYTES: usize = 400;
/// The tool that the model calls, if [`Tally::calls`] says so.
pub const TOOL: &str = "report";
pub const TOKEN_INTERVAL: Duration = Duration::from_millis(50);

pub struct Model {
    pub url: String,
    /// Broadcasts the API key of each request. Each worker has its own key, so this identifies the caller.
    pub callers: broadcast::Sender<String>,
    /// Each streamed token is the number of microseconds since this instant, followed by a space.
    pub origin: Instant,
    /// The model answers nothing while this is locked for writing.
    pub pause: RwLock<()>,
    hasher: RandomState,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    pub delay: Duration,
    /// How many tokens to stream. If it is 0, the model answers with `reply_bytes` in one piece.
    pub tokens: u32,
    pub reply_bytes: usize,
    /// How many calls of [`TOOL`] the model answers a user with, if it is offered any tool.
    pub calls: u32,
    /// How many results the model has been shown that begin with the name of [`TOOL`].
    pub results: usize,
    pub repeats: usize,
    pub streaming: usize,
    pub most_streaming: usize,
    asked: HashSet<u64>,
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<Said>,
    tools: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Said {
    role: String,
    content: Box<RawValue>,
}

impl Model {
    pub async fn start() -> Result<Arc<Self>> {
        let listener = everturn_service::listen(([127, 0, 0, 1], 0).into())?;
        let model = Arc::new(Self {
            url: format!("http://{}/v1", listener.local_addr()?),
            callers: broadcast::Sender::new(16),
            origin: Instant::now(),
            pause: RwLock::default(),
            hasher: RandomState::new(),
            tally: Mutex::new(Tally { reply_bytes: REPLY_BYTES, ..Tally::default() }),
        });
        let routes = Router::new()
            .route("/v1/chat/completions", post(answer))
            .layer(DefaultBodyLimit::disable())
            .with_state(model.clone());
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

fn calling(calls: u32) -> String {
    let call = |index| {
        let function = json!({"name": TOOL, "arguments": json!({"part": index}).to_string()});
        json!({"index": index, "id": format!("call{index}"), "type": "function", "function": function})
    };
    let delta = json!({"tool_calls": Vec::from_iter((0..calls).map(call))});
    let event = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]});
    format!("data: {event}\n\ndata: [DONE]\n\n")
}

async fn answer(
    State(model): State<Arc<Model>>,
    headers: HeaderMap,
    Json(request): Json<Request>,
) -> impl IntoResponse {
    let (delay, tokens, reply_bytes, calls) = {
        let Request { messages, tools } = request;
        let mut tally = model.tally();
        let question = messages.last().map(|last| model.hasher.hash_one(last.content.get()));
        tally.repeats += usize::from(question.is_some_and(|question| !tally.asked.insert(question)));
        let results = messages.iter().filter(|said| said.role == "tool");
        tally.results += results.filter(|said| said.content.get()[1..].starts_with(TOOL)).count();
        let may_call = tools.is_some() && messages.last().is_some_and(|last| last.role == "user");
        (tally.delay, tally.tokens, tally.reply_bytes, if may_call { tally.calls } else { 0 })
    };
    let key = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let _unheard = model.callers.send(key.unwrap_or_default().to_owned());
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    drop(model.pause.read().await);
    let body = match (calls, tokens) {
        (0, 0) => ending(&"x".repeat(reply_bytes)).into(),
        (0, _) => model.stream(tokens),
        _ => calling(calls).into(),
    };
    ([("content-type", "text/event-stream")], body)
}
