//! Answers one HTTP request: record it, check it, and play its reply.

use std::{future::pending, io};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Path, State},
    http::{HeaderMap, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures::Stream;

use super::{
    Format, Reply, Request, Shared, StreamBuilder,
    events::{self, Events},
    refusal::Refusal,
    reply::{Ending, Kind, Step},
    rules,
};

pub(super) fn router(shared: Shared) -> Router {
    let in_format = |format| {
        post(move |State(shared): State<Shared>, uri: Uri, headers: HeaderMap, body: Bytes| {
            answer(shared, uri, Request::parse(format, None, headers, &body))
        })
    };
    Router::new()
        .route("/v1/chat/completions", in_format(Format::OpenAi))
        .route("/v1/responses", in_format(Format::Responses))
        .route("/v1/responses/{id}", get(read_back))
        .route("/v1/models", get(list_models))
        .route("/v1beta/models", get(list_models))
        .route("/v1/messages", in_format(Format::Anthropic))
        .route("/v1beta/models/{call}", post(gemini))
        .route("/v1/models/{call}", post(gemini))
        .layer(DefaultBodyLimit::disable())
        .with_state(shared)
}

/// OpenAI and Anthropic share the path, so the headers tell the format.
async fn list_models(uri: Uri, headers: HeaderMap) -> Response {
    let (format, header, scheme) = match uri.path() {
        "/v1beta/models" => (Format::Gemini, "x-goog-api-key", ""),
        _ if headers.contains_key("anthropic-version") => (Format::Anthropic, "x-api-key", ""),
        _ => (Format::OpenAi, "authorization", "Bearer "),
    };
    if headers.get(header).is_none_or(|key| *key != format!("{scheme}{}", format.key())) {
        return refuse(format, &Refusal::new(401, "the API key is not valid"));
    }
    let list = if format == Format::Gemini { "models" } else { "data" };
    Json(serde_json::json!({list: []})).into_response()
}

async fn gemini(
    State(shared): State<Shared>,
    Path(call): Path<String>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    match call.strip_suffix(":streamGenerateContent") {
        Some(model) => answer(shared, uri, Request::parse(Format::Gemini, Some(model), headers, &body)).await,
        None => refuse(Format::Gemini, &Refusal::new(404, "this server only has streamGenerateContent")),
    }
}

async fn read_back(State(shared): State<Shared>, Path(id): Path<String>, headers: HeaderMap) -> Response {
    let found = rules::check_key(&Request::parse(Format::Responses, None, headers, b"")).and_then(|()| {
        let stored = shared.borrow().stored.get(&id).cloned();
        stored.ok_or_else(|| Refusal::new(404, format!("Response with id '{id}' not found.")))
    });
    match found {
        Ok(response) => Json(response).into_response(),
        Err(refusal) => refuse(Format::Responses, &refusal),
    }
}

async fn answer(shared: Shared, uri: Uri, mut request: Request) -> Response {
    let (format, size) = (request.format, request.text_bytes());
    let verdict = {
        let state = shared.borrow();
        rules::check(&request, &uri, &state.setup).and_then(|()| match state.window {
            Some(window) if size > window => Err(Refusal::overflow(format, size, window)),
            _ => Ok(()),
        })
    };
    request.refusal = verdict.as_ref().err().map(|refusal| refusal.message.clone());
    let model = shared.borrow().setup.model(&request).to_owned();
    // The request is recorded and its reply is drawn in one step, so that a test which has seen the request
    // can script the next one.
    let (mut scripted, mut serial) = (None, 0);
    shared.send_modify(|state| {
        state.requests.push(request.clone());
        serial = state.requests.len();
        if verdict.is_ok() {
            scripted = state.script.pop_front().or_else(|| Some(state.responder.as_mut()?(&request)));
        }
    });
    if let Err(refusal) = verdict {
        return refuse(format, &refusal);
    }

    let reply = scripted.unwrap_or_else(|| echo(&request));
    let mut response = match reply.kind {
        Kind::Stream(script, ending) => {
            if request.body["background"] == true {
                let stored = events::stored(&model, serial, &script);
                shared.send_modify(|state| drop(state.stored.insert(format!("resp_{serial}"), stored)));
            }
            let events = events::events(&request, model, serial, &script);
            let events = play(events, script, ending, Unfinished(Some(shared)));
            ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
        }
        Kind::Status(status) => refuse(format, &Refusal::scripted(status)),
        Kind::Overflow => refuse(format, &Refusal::overflow(format, size, size / 2)),
        Kind::Raw { status, chunks } => {
            let chunks = futures::stream::iter(chunks.into_iter().map(io::Result::Ok));
            (status_code(status), Body::from_stream(chunks)).into_response()
        }
        Kind::Silence => {
            let _unfinished = Unfinished(Some(shared));
            pending().await
        }
    };
    for (name, value) in reply.headers {
        response.headers_mut().insert(name, value.parse().expect("a scripted header is valid"));
    }
    response
}

fn echo(request: &Request) -> Reply {
    match &request.last_results()[..] {
        [] => Reply::text(format!("echo: {}", request.last_user_text())),
        results => Reply::text(format!("echo: {}", results.join(", "))),
    }
}

fn play(
    mut events: Box<dyn Events>,
    script: StreamBuilder,
    ending: Ending,
    unfinished: Unfinished,
) -> impl Stream<Item = io::Result<String>> {
    async_stream::stream! {
        yield Ok(events.start());
        for step in script.steps {
            match step {
                Step::Delta(text) => yield Ok(events.delta(&text)),
                Step::Thought { text, is_signed } => yield Ok(events.thought(&text, is_signed)),
                Step::Call(call) => yield Ok(events.call(&call)),
                Step::Begin(hosted) => yield Ok(events.begin(&hosted)),
                Step::End { hosted, result, is_streamed: true } => yield Ok(events.end(&hosted, &result)),
                Step::End { .. } => {}
                Step::Wait(gate) => gate.opened().await,
                Step::Pause(time) => tokio::time::sleep(time).await,
            }
        }
        let last = match ending {
            Ending::Finish(stop) => Ok(events.finish(stop)),
            Ending::Error(status) => Ok(events.error(status)),
            Ending::Close => Ok(String::new()),
            Ending::Cut => Err(io::Error::other("scripted cut")),
            Ending::Hang => pending().await,
        };
        unfinished.finish();
        // hyper flushes when the body is pending, and discards its buffer when the body fails.
        tokio::task::yield_now().await;
        yield last;
        if let Some(gate) = script.trailing {
            gate.opened().await;
        }
    }
}

fn refuse(format: Format, refusal: &Refusal) -> Response {
    (status_code(refusal.status), Json(refusal.body(format))).into_response()
}

fn status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).expect("a scripted status is valid")
}

/// Counts a disconnect if dropped early, which hyper does to a reply whose client has gone.
struct Unfinished(Option<Shared>);

impl Unfinished {
    fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            shared.send_modify(|state| state.disconnects += 1);
        }
    }
}
