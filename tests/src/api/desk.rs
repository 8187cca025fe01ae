//! A support desk: every domain, a model that calls what it is told to, and a tool.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, FakeTool, Reply};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    api::{Api, answer},
    brokers::Brokers,
    installation::Installation,
    program::Program,
    until,
};

const DOMAINS: [&str; 3] = ["agent", "tools", "projects"];

pub struct Desk {
    pub api: Api,
    pub tool: FakeTool,
    programs: Vec<Program>,
    pub site: Installation,
}

/// Returns a client of the same gateway that uses another token.
pub fn holding(api: &Api, token: &Value) -> Api {
    Api { token: text(&token["token"]).to_owned(), ..api.clone() }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

impl Api {
    /// Sends a request that must succeed, and returns its answer.
    pub async fn done(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body).await;
        assert!(status < 300, "{path}: {answer}");
        answer
    }

    /// Sends a request that must be refused, and returns the error's code.
    pub async fn refused(&self, method: Method, path: &str, body: Value) -> String {
        let (status, problem) = answer(self.request(method, path).json(&body)).await;
        assert!(status >= 400, "{path}: {problem}");
        text(&problem["code"]).to_owned()
    }

    /// Waits until a list has this many items, and returns them.
    pub async fn awaited(&self, path: &str, count: usize) -> Vec<Value> {
        until(path, async || {
            self.get(path).await["items"].as_array().filter(|items| items.len() == count).cloned()
        })
        .await
    }

    /// Waits until the resource at a path has this status, and returns it.
    pub async fn reaches(&self, path: &str, status: &str) -> Value {
        until(status, async || Some(self.get(path).await).filter(|found| found["status"] == status)).await
    }
}

/// Returns the command of a service that can seal values.
pub fn keyed(site: &Installation, service: &str) -> Command {
    let mut command = site.command(&format!("everturn-{service}"));
    command.env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
    command
}

impl Desk {
    /// Kills the agent domain, and starts it again.
    pub async fn crash_agent(&mut self) {
        self.programs[0].kill().await;
        self.programs[0] = Program::spawn(&mut keyed(&self.site, DOMAINS[0]));
    }

    pub async fn start() -> Self {
        let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
        let keyed = |name| keyed(&site, name);
        let mut programs = Vec::from(DOMAINS.map(|domain| Program::spawn(&mut keyed(domain))));
        let (gateway, api) = Installation::serve(&mut keyed("gateway")).await;
        programs.push(gateway);
        for domain in DOMAINS {
            api.owned_by(domain, 1).await;
        }
        Self { api, tool: FakeTool::start().await, programs, site }
    }

    /// Starts a desk whose agent has the tool `refund`, with these settings.
    pub async fn open(mut settings: Value) -> Self {
        let desk = Self::start().await;
        (settings["kind"], settings["url"]) = (json!("http"), json!(desk.tool.url("/refund")));
        desk.api.put("agents/default", json!({"tools": ["refund"]})).await;
        desk.api.put("tools/refund", settings).await;
        desk
    }

    /// Makes the model call `refund` once for each amount. Returns the turn's path.
    pub async fn refund(&self, conversation: &str, amounts: &[u32]) -> String {
        let calls = amounts
            .iter()
            .fold(Reply::stream(), |reply, cents| reply.call("refund", json!({"cents": cents})));
        self.site.model.script(calls.finish());
        self.api.send(conversation, "my money, please").await
    }

    /// Returns the tool results in the last request to the model.
    pub fn told(&self) -> String {
        self.site.model.requests().pop().unwrap().results().join("\n")
    }
}
