//! A support desk: every domain, a model that calls what it is told to, and a tool.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, FakeTool, Reply};
use reqwest::Method;
use serde_json::{Value, json};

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
    _programs: Vec<Program>,
    pub site: Installation,
}

/// The same gateway, with another token.
pub fn holding(api: &Api, token: &Value) -> Api {
    Api { token: text(&token["token"]).to_owned(), ..api.clone() }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

impl Api {
    /// The answer to a request that must succeed.
    pub async fn done(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body).await;
        assert!(status < 300, "{path}: {answer}");
        answer
    }

    /// The code of a request that must be refused.
    pub async fn refused(&self, method: Method, path: &str, body: Value) -> String {
        let (status, problem) = answer(self.request(method, path).json(&body)).await;
        assert!(status >= 400, "{path}: {problem}");
        text(&problem["code"]).to_owned()
    }

    /// The items of a list, once there are this many.
    pub async fn awaited(&self, path: &str, count: usize) -> Vec<Value> {
        until(path, async || {
            self.get(path).await["items"].as_array().filter(|items| items.len() == count).cloned()
        })
        .await
    }

    /// The thing at a path, once it has this status.
    pub async fn reaches(&self, path: &str, status: &str) -> Value {
        until(status, async || Some(self.get(path).await).filter(|found| found["status"] == status)).await
    }
}

impl Desk {
    pub async fn start() -> Self {
        let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
        let keyed = |name: &str| {
            let mut command = site.command(&format!("everturn-{name}"));
            command.env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
            command
        };
        let mut programs = Vec::from(DOMAINS.map(|domain| Program::spawn(&mut keyed(domain))));
        let (gateway, api) = Installation::serve(&mut keyed("gateway")).await;
        programs.push(gateway);
        for domain in DOMAINS {
            api.owned_by(domain, 1).await;
        }
        Self { api, tool: FakeTool::start().await, _programs: programs, site }
    }

    /// With the tool `refund`, which has these settings.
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

    /// What the model was last told of its calls.
    pub fn told(&self) -> String {
        self.site.model.requests().pop().unwrap().results().join("\n")
    }
}
