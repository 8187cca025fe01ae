//! An HTTP tool that records what it is sent and answers from a script. It verifies nothing.

use std::{collections::VecDeque, io};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Method, Uri},
    response::Response,
};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::Gate;

/// The server accepts any method and path, and stops when this value is dropped.
pub struct FakeTool {
    origin: String,
    ledger: watch::Sender<Ledger>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Ledger {
    requests: Vec<ToolRequest>,
    script: VecDeque<ToolReply>,
    otherwise: Option<ToolReply>,
}

#[derive(Clone, Debug)]
pub struct ToolRequest {
    pub method: String,
    /// The path, with its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl ToolRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Clone, Debug)]
pub struct ToolReply {
    status: u16,
    headers: Vec<(String, String)>,
    /// With no body, the connection is cut.
    body: Option<Vec<u8>>,
    gate: Option<Gate>,
}

impl ToolReply {
    pub fn ok(body: impl AsRef<[u8]>) -> Self {
        Self::status(200, body)
    }

    pub fn status(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self { status, headers: Vec::new(), body: Some(body.as_ref().to_vec()), gate: None }
    }

    /// Takes the request, and cuts the connection.
    pub fn cut() -> Self {
        Self { body: None, ..Self::ok("") }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Holds the answer back until the gate opens. The request is recorded at once.
    pub fn after(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}

impl FakeTool {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port is free");
        let origin = format!("http://{}", listener.local_addr().expect("it is bound"));
        let ledger = watch::Sender::<Ledger>::default();
        let router =
            Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(ledger.clone());
        let server = tokio::spawn(async { axum::serve(listener, router).await.expect("it serves") });
        Self { origin, ledger, server }
    }

    /// Returns the address of `path`, which is empty or begins with `/`.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    /// Queues the answers to the next requests, in order.
    pub fn script(&self, replies: impl IntoIterator<Item = ToolReply>) {
        self.ledger.send_modify(|ledger| ledger.script.extend(replies));
    }

    /// Sets the answer once the script has run out. At first it is a 200 with `done: ` and the request's
    /// body.
    pub fn otherwise(&self, reply: ToolReply) {
        self.ledger.send_modify(|ledger| ledger.otherwise = Some(reply));
    }

    pub fn requests(&self) -> Vec<ToolRequest> {
        self.ledger.borrow().requests.clone()
    }

    /// Waits until there have been at least `count` requests.
    pub async fn received(&self, count: usize) -> Vec<ToolRequest> {
        let mut ledger = self.ledger.subscribe();
        let seen = ledger.wait_for(|ledger| ledger.requests.len() >= count).await;
        seen.expect("this fake holds the sender").requests.clone()
    }
}

impl Drop for FakeTool {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(
    State(ledger): State<watch::Sender<Ledger>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let mut reply = ToolReply::ok(format!("done: {body}"));
    ledger.send_modify(|ledger| {
        ledger.requests.push(ToolRequest {
            method: method.to_string(),
            path: uri.to_string(),
            headers,
            body,
        });
        if let Some(scripted) = ledger.script.pop_front().or_else(|| ledger.otherwise.clone()) {
            reply = scripted;
        }
    });
    if let Some(gate) = &reply.gate {
        gate.opened().await;
    }
    let cut = || Body::from_stream(futures::stream::iter([Err::<Bytes, _>(io::Error::other("cut"))]));
    let mut response = Response::builder().status(reply.status);
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    response.body(reply.body.map_or_else(cut, Body::from)).expect("the scripted reply is valid HTTP")
}
