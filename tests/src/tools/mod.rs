//! Tools from end to end: real services, a fake model, and real or fake servers.

mod accounts;
mod data;
mod files;
mod many;
mod questions;
mod real_server;
mod rest_apis;
pub mod server;
mod sessions;
mod warnings;

use std::process::Output;

use everturn_fakes::{FakeModel, Reply, Request};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    api::{Api, TOKEN},
    brokers::Brokers,
    installation::Installation,
    program::{Program, command},
};

const DOMAINS: [&str; 3] = ["agent", "projects", "tools"];
/// A PNG's signature, followed by bytes that are not UTF-8.
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\xff\xfe pixels";

/// The gateway and the domains that tools need.
struct Shop {
    api: Api,
    /// The workers in the order of [`DOMAINS`], and then the gateway.
    programs: Vec<Program>,
    site: Installation,
}

impl Shop {
    async fn start() -> Self {
        Self::with(&[]).await
    }

    /// Starts the services, and gives these variables to the workers.
    async fn with(variables: &[(&str, &str)]) -> Self {
        let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
        let worker =
            |domain| Program::spawn(site.keyed(&format!("everturn-{domain}")).envs(variables.to_vec()));
        let mut programs = Vec::from(DOMAINS.map(worker));
        let (gateway, api) = Installation::serve(&mut site.keyed("everturn-gateway")).await;
        programs.push(gateway);
        for domain in DOMAINS {
            api.owned_by(domain, 1).await;
        }
        Self { api, programs, site }
    }

    /// Declares a tool, and returns the gateway's answer.
    async fn declare(&self, name: &str, tool: Value) -> Value {
        self.api.put(&format!("tools/{name}"), tool).await
    }

    async fn equip(&self, tools: &[&str]) -> Value {
        self.api.put("agents/default", json!({"tools": tools})).await
    }

    /// Has the model make these calls, one in each step, with arguments exactly as they are written here.
    fn script(&self, calls: &[(&str, &str)]) {
        for (tool, arguments) in calls {
            self.site.model.script(Reply::stream().raw_call("", *tool, *arguments).finish());
        }
    }

    /// Runs a turn with one call, and returns the call.
    async fn call(&self, conversation: &str, tool: &str, arguments: &str) -> Value {
        self.script(&[(tool, arguments)]);
        self.say(conversation).await;
        self.calls(conversation).await.into_iter().rfind(|call| call["script"].is_null()).unwrap()
    }

    async fn say(&self, conversation: &str) -> Value {
        let turn = self.api.ask(conversation, json!({"text": "go"})).await;
        assert_eq!(turn["status"], "succeeded", "{turn}");
        turn
    }

    async fn calls(&self, conversation: &str) -> Vec<Value> {
        self.api.get(&format!("conversations/{conversation}/calls")).await["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Waits for the one pending approval.
    async fn pending(&self) -> Value {
        self.api.awaited("approvals?status=pending", 1).await.remove(0)
    }

    async fn approve(&self, approval: &Value) {
        let path = format!("approvals/{}", text(&approval["id"]));
        self.api.done(Method::POST, &path, json!({"verdict": "approve"})).await;
    }

    async fn download(&self, path: &str) -> Vec<u8> {
        let response = self.api.request(Method::GET, path).send().await.unwrap();
        response.error_for_status().unwrap().bytes().await.unwrap().into()
    }

    async fn file(&self, conversation: &str, call: &Value) -> Vec<u8> {
        self.download(&format!("conversations/{conversation}/calls/{}/files/0", text(&call["id"]))).await
    }

    fn last_request(&self) -> Request {
        self.site.model.requests().pop().unwrap()
    }

    /// Runs `everturn` against the gateway, and returns all that it printed.
    async fn everturn(&self, arguments: &[&str]) -> String {
        let mut everturn = command("everturn");
        printed(everturn.args(arguments).env("EVERTURN_URL", &self.api.url).env("EVERTURN_TOKEN", TOKEN))
            .await
    }
}

async fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().await.unwrap();
    let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(status.success(), "{printed}");
    printed
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
