//! MCP over streamable HTTP, against a server that follows the protocol's rules for sessions.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use everturn_contracts::{calls::ToolCall, mounts::Listing};
use everturn_sdk::Outcome;
use everturn_tools::ToolsSettings;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    live::{Live, function, until},
    world::fault,
};

#[derive(Default)]
struct Record {
    started: usize,
    sessions: Vec<String>,
    /// The parameters of each call that was carried out.
    calls: Vec<Value>,
}

type Shared = Arc<Mutex<Record>>;

fn session_of(headers: &HeaderMap) -> String {
    headers.get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned()).unwrap_or_default()
}

async fn answer(State(record): State<Shared>, headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let reply = |result: Value| Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}));
    let (params, key) = (&message["params"], headers["x-key"].to_str().unwrap());
    if message["method"] == "initialize" {
        let mut record = record.lock();
        record.started += 1;
        let id = record.started.to_string();
        record.sessions.push(id.clone());
        let about = json!({"name": "fake", "version": "1"});
        let result =
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about});
        return ([("mcp-session-id", id)], reply(result)).into_response();
    }
    if !record.lock().sessions.contains(&session_of(&headers)) {
        return StatusCode::NOT_FOUND.into_response();
    }
    let offer =
        |name, schema| json!({"name": name, "description": format!("for {key}"), "inputSchema": schema});
    let result = match message["method"].as_str().unwrap() {
        "tools/list" if params["cursor"].is_null() => {
            let broken = offer("broken", json!({"type": "object", "required": 7}));
            json!({"tools": [offer("echo", json!({"type": "object"})), broken], "nextCursor": "2"})
        }
        "tools/list" => {
            json!({"tools": [offer("other", json!({}))], "_meta": {"padding": "x".repeat(50_000)}})
        }
        "tools/call" => {
            record.lock().calls.push(params.clone());
            let content = json!([{"type": "text", "text": format!("{} {key}", params["arguments"])}]);
            match params["name"].as_str().unwrap() {
                "hang" => std::future::pending().await,
                "crash" => return StatusCode::BAD_GATEWAY.into_response(),
                "forbid" => return (StatusCode::FORBIDDEN, "not you").into_response(),
                name => json!({"content": content, "isError": name == "refuse"}),
            }
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    reply(result).into_response()
}

async fn close(State(record): State<Shared>, headers: HeaderMap) {
    record.lock().sessions.retain(|id| *id != session_of(&headers));
}

/// Starts the domain and a server. The last value is the server's definition.
async fn start(settings: ToolsSettings) -> (Live, Shared, Listing, Value) {
    let (record, listener) = (Shared::default(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let router = Router::new().route("/mcp", post(answer).delete(close)).with_state(record.clone());
    tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
    let (live, definition) =
        (Live::start(settings).await, json!({"url": url, "headers": {"x-key": "{{secret:key}}"}}));
    live.put_secret("key", "sesame-1234").await;
    let server = live.server(definition.clone()).await;
    (live, record, server, definition)
}

#[tokio::test]
async fn a_listing_is_paged_filtered_and_scrubbed_and_leaves_out_unusable_schemas() {
    let (live, _, server, mut definition) = start(ToolsSettings::default()).await;
    let offer =
        |name| json!({"name": name, "description": "for [redacted]", "parameters": {"type": "object"}});
    assert_eq!(
        json!(live.run("c", &server).await),
        json!(Outcome::Succeeded([offer("echo"), offer("other")]))
    );
    definition["functions"] = json!(["other"]);
    let server = live.server(definition).await;
    assert_eq!(json!(live.run("c", &server).await), json!(Outcome::Succeeded([offer("other")])));
}

#[tokio::test]
async fn an_expired_session_is_started_again_and_the_refused_call_is_made_once() {
    let (live, record, server, _) = start(ToolsSettings::default()).await;
    let call = function(&server, "echo", json!({"n": 1}));
    assert_eq!(live.call(&call).await, r#"{"n":1} [redacted]"#);
    record.lock().sessions.clear();
    let again = live.call(&call).await;
    assert!(again.contains("was lost") && again.ends_with(r#"{"n":1} [redacted]"#), "{again}");
    let record = record.lock();
    assert_eq!((record.started, record.calls.len()), (2, 2));
    assert_eq!(record.calls[0]["_meta"]["everturn/signature"].as_str().unwrap().split('.').count(), 3);
}

#[tokio::test]
async fn a_call_that_timed_out_or_got_a_5xx_is_uncertain_and_is_not_repeated() {
    let (live, record, server, _) = start(ToolsSettings::default()).await;
    let hanging = ToolCall { timeout_seconds: 1, ..function(&server, "hang", json!({})) };
    assert_eq!(live.call(&hanging).await, "uncertain tool_timeout");
    for (name, wanted) in [
        ("crash", "uncertain tool_failed"),
        ("forbid", "failed tool_refused"),
        ("refuse", "failed tool_refused"),
    ] {
        assert_eq!(live.call(&function(&server, name, json!({}))).await, wanted);
    }
    until("each call has arrived", || record.lock().calls.len() >= 4).await;
    assert_eq!(record.lock().calls.len(), 4);
}

#[tokio::test]
async fn projects_share_no_session_and_a_new_secret_starts_a_new_one() {
    let (mut live, record, server, definition) = start(ToolsSettings::default()).await;
    live.call(&function(&server, "echo", json!({}))).await;
    live.enter("other").await;
    let call = function(&live.server(definition).await, "echo", json!({}));
    assert!(fault(live.run("c", &call).await).message.contains("no secret named key"));
    for (secret, sessions) in [("sesame-1234", 2), ("sesame-5678", 3)] {
        live.put_secret("key", secret).await;
        live.call(&call).await;
        assert_eq!(record.lock().started, sessions);
    }
}

#[tokio::test]
async fn an_idle_session_is_closed() {
    let (live, record, server, _) =
        start(ToolsSettings { mcp_idle_seconds: Some(0), ..Default::default() }).await;
    assert_eq!(live.call(&function(&server, "echo", json!({}))).await, "{} [redacted]");
    until("the session is closed", || record.lock().sessions.is_empty()).await;
}

#[tokio::test]
async fn a_script_calls_a_servers_function() {
    let (live, ..) = start(ToolsSettings::default()).await;
    let script =
        json!({"kind": "script", "capabilities": ["server"], "source": "return tools.server__echo({n: 2})"});
    assert_eq!(live.call(&live.declare("job", script, json!({})).await).await, r#"{"n":2} [redacted]"#);
}

#[tokio::test]
async fn a_large_answer_waits_for_memory_and_a_small_one_does_not() {
    let (live, record, server, _) = start(ToolsSettings::default()).await;
    live.host().memory().set_capacity(1 << 20);
    let full = crate::memory::exhaust(live.host().budget()).await;
    assert_eq!(live.call(&function(&server, "echo", json!({}))).await, "{} [redacted]");

    let large = function(&server, "echo", json!({"text": "x".repeat(50_000)}));
    let freeing = async {
        until("the answer waits for memory", || live.host().memory().waiting() == 1).await;
        drop(full);
    };
    let (Outcome::Succeeded(result), ()) = tokio::join!(live.run("c", &large), freeing) else {
        panic!("it failed")
    };
    assert!(result.whole.unwrap().bytes > 50_000);
    assert_eq!(record.lock().calls.len(), 2);
}

#[tokio::test]
async fn a_large_page_of_a_listing_waits_for_memory_and_gives_it_back() {
    let (live, _, server, _) = start(ToolsSettings::default()).await;
    live.host().memory().set_capacity(1 << 20);
    let full = crate::memory::exhaust(live.host().budget()).await;
    let freeing = async {
        until("the page waits for memory", || live.host().memory().waiting() == 1).await;
        drop(full);
    };
    let (listed, ()) = tokio::join!(live.run("c", &server), freeing);
    assert!(matches!(listed, Outcome::Succeeded(functions) if functions.len() == 2));
    until("the memory is given back", || live.host().memory().held() == 0).await;
}
