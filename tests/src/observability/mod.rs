//! Tests traces, metrics, logs and `everturn doctor`, on real processes.

mod collector;
mod doctor;
mod gauges;
mod metrics;
pub mod scrape;
mod settings;
mod traces;
mod transports;
mod turns;

use everturn_fakes::{FakeModel, FakeTool};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    api::{Api, answer},
    brokers::Brokers,
    installation::Installation,
    program::Program,
};

const SECRET_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const SECRET: &str = "sealed-value-7f3a";
/// The span of whoever calls the gateway.
const CALLER: &str = "00f067aa0ba902b7";

/// A gateway, an agent and a tools worker, each with the same extra variables.
struct Observed {
    api: Api,
    gateway: Program,
    agent: Program,
    tools: Program,
    tool: FakeTool,
    site: Installation,
    variables: Vec<(&'static str, String)>,
}

impl Observed {
    /// Starts the services. The agent `default` has the tool `lookup`, which is sent a secret, and the task tool
    /// `delegate`.
    async fn start(variables: Vec<(&'static str, String)>) -> Self {
        let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
        let [agent, tools] =
            ["agent", "tools"].map(|name| Program::spawn(&mut service(&site, name, &variables)));
        let (gateway, api) = Installation::serve(&mut service(&site, "gateway", &variables)).await;
        let tool = FakeTool::start().await;
        api.put("secrets/key", json!({"value": SECRET, "origins": [tool.url("")]})).await;
        let lookup = json!({
            "kind": "http", "url": tool.url("/lookup"), "description": "Looks up", "parameters": {"type": "object"},
            "headers": {"x-key": "{{secret:key}}"},
        });
        api.put("tools/lookup", lookup).await;
        api.put("agents/helper", json!({})).await;
        api.put("tools/delegate", json!({"kind": "agent", "agent": "helper", "description": "Helps"})).await;
        api.put("agents/default", json!({"instructions": "Be terse.", "tools": ["lookup", "delegate"]}))
            .await;
        api.owned_by("agent", 1).await;
        api.owned_by("tools", 1).await;
        Self { api, gateway, agent, tools, tool, site, variables }
    }

    fn another(&self, name: &str) -> Program {
        Program::spawn(&mut service(&self.site, name, &self.variables))
    }

    /// Sends a message in a caller's trace, and returns the ended turn.
    async fn ask_in(&self, trace: &str, text: &str) -> Value {
        let request = self.api.request(Method::POST, &format!("conversations/{trace}/messages?wait=true"));
        let request = request.header("traceparent", format!("00-{trace}-{CALLER}-01"));
        answer(request.json(&json!({"text": text}))).await.1
    }
}

/// Returns the command of a service, or that of `everturn` itself if the name is empty.
fn service(site: &Installation, name: &str, variables: &[(&'static str, String)]) -> Command {
    let mut command = site.command(format!("everturn-{name}").trim_end_matches('-'));
    command.env("EVERTURN_SECRET_KEY", SECRET_KEY).env("EVERTURN_OPS_LISTEN", "127.0.0.1:0");
    command.envs(variables.iter().cloned());
    command
}

fn trace_id(digit: char) -> String {
    digit.to_string().repeat(32)
}
