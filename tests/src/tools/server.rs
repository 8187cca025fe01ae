//! A stateful MCP server that does what no sound server would, on demand.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::{any, post},
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

/// `open` keeps its arguments in the session, and `read` gives them back. `break` and `look` answer the
/// error -32603, and `look` is read-only. `give` answers with its arguments as the whole result.
const FUNCTIONS: [&str; 5] = ["open", "read", "break", "look", "give"];

#[derive(Default)]
pub struct Record {
    pub started: usize,
    /// The page that each live session has open.
    pub sessions: BTreeMap<String, Value>,
    /// The body of each call.
    pub calls: Vec<String>,
    /// The server accepts requests, and never answers them.
    pub is_silent: bool,
    /// The server also has this many functions, named `f0` and so on.
    pub more_functions: usize,
    listings: usize,
}

pub struct Server {
    origin: String,
    record: Arc<Mutex<Record>>,
    serving: JoinHandle<()>,
}

impl Server {
    pub async fn start() -> Self {
        let (record, listener) =
            (Arc::<Mutex<Record>>::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = listener.local_addr().unwrap();
        // The same server by another name is another origin.
        let elsewhere = format!("http://localhost:{}/mcp", address.port());
        let router = Router::new()
            .route("/mcp", post(answer).delete(close))
            .route("/moved", any(async || Redirect::temporary("/mcp")))
            .route("/away", any(async move || Redirect::temporary(&elsewhere)))
            .with_state(record.clone());
        let serving = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { origin: format!("http://{address}"), record, serving }
    }

    pub fn tool(&self) -> Value {
        self.tool_at("/mcp")
    }

    pub fn tool_at(&self, path: &str) -> Value {
        json!({"kind": "mcp", "url": format!("{}{path}", self.origin)})
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

fn session_of(headers: &HeaderMap) -> String {
    headers.get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned()).unwrap_or_default()
}

async fn close(State(record): State<Arc<Mutex<Record>>>, headers: HeaderMap) {
    record.lock().sessions.remove(&session_of(&headers));
}

async fn answer(State(record): State<Arc<Mutex<Record>>>, headers: HeaderMap, body: String) -> Response {
    if record.lock().is_silent {
        return std::future::pending().await;
    }
    let (mut record, message) = (record.lock(), body.parse::<Value>().unwrap());
    let reply =
        |member: &str, value: Value| Json(json!({"jsonrpc": "2.0", "id": message["id"], member: value}));
    let (params, session) = (&message["params"], session_of(&headers));
    if message["method"] == "initialize" {
        record.started += 1;
        let id = record.started.to_string();
        record.sessions.insert(id.clone(), "blank".into());
        let about = json!({"name": "fake", "version": "1"});
        let result =
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about});
        return ([("mcp-session-id", id)], reply("result", result)).into_response();
    }
    let Some(page) = record.sessions.get(&session).cloned() else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let result = match message["method"].as_str().unwrap() {
        "tools/list" => json!({"tools": record.functions()}),
        "tools/call" => {
            record.calls.push(body.clone());
            match params["name"].as_str().unwrap() {
                "break" | "look" => {
                    return reply("error", json!({"code": -32603, "message": "it broke"})).into_response();
                }
                "give" => params["arguments"].clone(),
                "read" => json!({"content": [{"type": "text", "text": page.to_string()}]}),
                name => {
                    record.sessions.insert(session, params["arguments"].clone());
                    json!({"content": [{"type": "text", "text": format!("{name} is done")}]})
                }
            }
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    reply("result", result).into_response()
}

impl Record {
    /// Returns the functions, in another order each time.
    fn functions(&mut self) -> Vec<Value> {
        let more = (0..self.more_functions).map(|number| format!("f{number}"));
        let function = |name: String| {
            let (description, hints) =
                (format!("Does the job {name}x."), json!({"readOnlyHint": name == "look"}));
            json!({"name": name, "description": description, "inputSchema": {"type": "object"}, "annotations": hints})
        };
        let mut functions: Vec<_> =
            FUNCTIONS.map(str::to_owned).into_iter().chain(more).map(function).collect();
        self.listings += 1;
        functions.rotate_left(self.listings % FUNCTIONS.len());
        functions
    }
}
