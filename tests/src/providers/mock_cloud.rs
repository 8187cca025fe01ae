//! A cloud's token endpoint and its services, in front of the fake model, whose rules therefore still hold.

use std::sync::Arc;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, Format};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

#[derive(Clone)]
pub struct Seen {
    /// The path, with its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn form(&self) -> Value {
        Value::from_iter(form_urlencoded::parse(&self.body).into_owned())
    }
}

pub struct Shared {
    pub model: FakeModel,
    pub exchanges: Mutex<Vec<Seen>>,
    pub calls: Mutex<Vec<Seen>>,
    /// How long the tokens last that are issued from now on.
    pub token_seconds: Mutex<u64>,
    /// The answer to the next request of either kind.
    pub next: Mutex<Option<Response>>,
}

pub struct MockCloud {
    pub url: String,
    pub state: Arc<Shared>,
    server: JoinHandle<()>,
}

impl MockCloud {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Shared {
            model: FakeModel::start().await,
            exchanges: Mutex::default(),
            calls: Mutex::default(),
            token_seconds: Mutex::new(3600),
            next: Mutex::default(),
        });
        let router = Router::new().fallback(answer).with_state(state.clone());
        Self { url, state, server: tokio::spawn(async { axum::serve(listener, router).await.unwrap() }) }
    }

    pub fn last_call(&self) -> Seen {
        self.state.calls.lock().last().unwrap().clone()
    }

    pub fn exchanges(&self) -> Vec<Seen> {
        self.state.exchanges.lock().clone()
    }

    pub fn answer_next(&self, response: impl IntoResponse) {
        *self.state.next.lock() = Some(response.into_response());
    }
}

impl Drop for MockCloud {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(State(state): State<Arc<Shared>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let (seen, is_exchange) = (Seen { path: uri.to_string(), headers, body }, uri.path().ends_with("/token"));
    if is_exchange { &state.exchanges } else { &state.calls }.lock().push(seen.clone());
    if let Some(scripted) = state.next.lock().take() {
        return scripted;
    }
    if is_exchange {
        let token = format!("short-lived-{}", state.exchanges.lock().len());
        let seconds = *state.token_seconds.lock();
        return Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": seconds}))
            .into_response();
    }
    let (mut body, last) = (seen.json(), uri.path().rsplit('/').next().unwrap());
    let (format, path, key_header) = match last {
        "completions" => (Format::OpenAi, "v1/chat/completions", "authorization"),
        "responses" => (Format::Responses, "v1/responses", "authorization"),
        _ if last.ends_with(":streamGenerateContent") => {
            (Format::Gemini, "v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key")
        }
        _ => (Format::Anthropic, "v1/messages", "x-api-key"),
    };
    if format == Format::Anthropic {
        body.as_object_mut().unwrap().retain(|field, _| !field.starts_with("anthropic_"));
        (body["model"], body["stream"]) = (json!("m"), json!(true));
    }
    let scheme = if key_header == "authorization" { "Bearer " } else { "" };
    let http = everturn_http::client_builder().no_proxy().build().unwrap();
    let request =
        http.post(format!("{}/{path}", state.model.url())).header("anthropic-version", "2023-06-01");
    let reply =
        request.header(key_header, format!("{scheme}{}", format.key())).json(&body).send().await.unwrap();
    let (status, text) = (reply.status(), reply.text().await.unwrap());
    if status != StatusCode::OK || last != "invoke-with-response-stream" {
        return (status, text).into_response();
    }
    let chunk =
        |event| frame(("event", "chunk"), &json!({"bytes": BASE64_STANDARD.encode(event), "p": "abc"}));
    frames(text.lines().filter_map(|line| line.strip_prefix("data: ")).flat_map(chunk).collect())
}

/// Encodes one frame. `kind` is `event` or `exception`.
pub fn frame((kind, name): (&str, &str), payload: &Value) -> Vec<u8> {
    let header =
        |name: &str, value: &str| Header::new(name.to_owned(), HeaderValue::String(value.to_owned().into()));
    let message = Message::new(payload.to_string())
        .add_header(header(":message-type", kind))
        .add_header(header(&format!(":{kind}-type"), name));
    let mut bytes = Vec::new();
    write_message_to(&message, &mut bytes).unwrap();
    bytes
}

/// Sends the frames in pieces that end anywhere within a frame.
pub fn frames(bytes: Vec<u8>) -> Response {
    let pieces = Vec::from_iter(bytes.chunks(7).map(|piece| std::io::Result::Ok(piece.to_vec())));
    let body = Body::from_stream(futures::stream::iter(pieces));
    ([("content-type", "application/vnd.amazon.eventstream")], body).into_response()
}
