//! A gateway, an agent and a tools worker, with tools and files to give to a model.

use axum::{Router, http::header::CONTENT_TYPE, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, Reply, Request};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::support::{api::Api, installation::Stack, program::Program};

pub const CLAUDE: &str = "anthropic/claude-opus-5-5";
pub const PDF: &[u8] = b"%PDF-1.4\n%%EOF\n";

/// Returns the header of a PNG that is one pixel high, which is all that the agent and the fake read.
pub fn png(width: u32) -> Vec<u8> {
    [b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR".as_slice(), &width.to_be_bytes(), b"\0\0\0\x01\x08\0\0\0\0"].concat()
}

pub fn attachment(name: &str, media_type: &str, bytes: &[u8]) -> Value {
    json!({"name": name, "media_type": media_type, "data": BASE64_STANDARD.encode(bytes)})
}

pub fn city_schema() -> Value {
    json!({
        "type": "object", "properties": {"city": {"type": "string"}},
        "required": ["city"], "additionalProperties": false,
    })
}

pub fn thought_and(text: &str) -> Reply {
    Reply::stream().thought("Hm.").delta(text).finish()
}

pub fn thought_and_call(tool: &str) -> Reply {
    Reply::stream().thought("A tool.").call(tool, json!({})).finish()
}

pub struct Rig {
    stack: Stack,
    _tools: Program,
    tool_server: JoinHandle<()>,
    pub tool_url: String,
}

impl Rig {
    /// Declares the tools `weather`, `chart` (a PNG), `report` (a PDF), `archive` (20 KB) and `stuck`.
    pub async fn start() -> Self {
        let routes = Router::new()
            .route("/weather", post(async || "Rain"))
            .route("/chart", post(async || ([(CONTENT_TYPE, "image/png")], png(8))))
            .route("/report", post(async || ([(CONTENT_TYPE, "application/pdf")], PDF)))
            .route("/archive", post(async || "A line of the archive.\n".repeat(900)))
            .route("/stuck", post(std::future::pending::<()>));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tool_url = format!("http://{}", listener.local_addr().unwrap());
        let tool_server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });

        let stack = Stack::start().await;
        let tools = stack.site.service("tools");
        for name in ["weather", "chart", "report", "archive", "stuck"] {
            let tool = json!({"kind": "http", "url": format!("{tool_url}/{name}")});
            stack.api.put(&format!("tools/{name}"), tool).await;
        }
        Self { stack, _tools: tools, tool_server, tool_url }
    }

    pub fn api(&self) -> &Api {
        &self.stack.api
    }

    pub fn model(&self) -> &FakeModel {
        &self.stack.site.model
    }

    /// Declares the agent that answers in the conversation of the same name.
    pub async fn declare(&self, name: &str, agent: Value) {
        self.api().put(&format!("agents/{name}"), agent).await;
    }

    /// Returns the turn, which must succeed.
    pub async fn say(&self, name: &str, text: &str) -> Value {
        self.send(name, json!({"text": text})).await
    }

    pub async fn send(&self, name: &str, mut message: Value) -> Value {
        message["agent"] = name.into();
        let turn = self.api().ask(name, message).await;
        assert_eq!(turn["status"], "succeeded", "{name}: {turn}\nrefused: {:#?}", self.refusals());
        turn
    }

    pub fn last_request(&self) -> Request {
        self.model().requests().pop().unwrap()
    }

    /// Returns the model's name and the message for each request that the fake has refused.
    pub fn refusals(&self) -> Vec<String> {
        let requests = self.model().requests().into_iter();
        requests.filter_map(|request| Some(format!("{}: {}", request.model, request.refusal?))).collect()
    }

    #[track_caller]
    pub fn assert_nothing_was_refused(&self) {
        assert_eq!(self.refusals(), [""; 0]);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.tool_server.abort();
    }
}
