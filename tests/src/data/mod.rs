//! Tests backups, exports, erasure and retention.

pub mod archive;
mod backups;
mod chains;
mod erasure;
mod fixture;
mod loss;
mod lost_time;
mod memories;
mod resharding;
mod restore;
mod restored_work;
mod scrub;
mod stores;
mod transfer;
mod undone;
mod usage;

use std::{process::Output, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{Host, Sequence};
use everturn_broker::{Broker, NatsBroker};
use everturn_fakes::{FakeModel, FakeTool, Reply, Request, ToolReply};
use everturn_journal::{Config, Journal};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    api::{Api, TOKEN},
    brokers::Brokers,
    installation::Installation,
    program::Program,
};

const DOMAINS: [&str; 3] = ["agent", "tools", "projects"];

/// A broker, with vendors of its own.
struct Site {
    installation: Installation,
    tool: FakeTool,
    shards: Option<&'static str>,
}

struct Running {
    api: Api,
    workers: Vec<Program>,
    _gateway: Program,
}

/// Acts as the model: `call TOOL TEXT` calls that tool once, and anything else is echoed.
fn obey(request: &Request) -> Reply {
    let order = request.messages.iter().rfind(|(role, text)| role == "user" && !text.starts_with('['));
    let words: Vec<_> = order.map_or("", |(_, text)| text).splitn(3, ' ').collect();
    match (&words[..], request.last_results().first()) {
        (_, Some(result)) => Reply::text(format!("result: {}", &result[..result.floor_char_boundary(200)])),
        (["call", tool, text], None) if !request.functions.is_empty() => {
            Reply::call(*tool, json!({"task": text}))
        }
        _ => Reply::text(format!("echo: {}", words.join(" ").chars().take(200).collect::<String>())),
    }
}

fn attachment(content: impl AsRef<[u8]>) -> Value {
    json!([{"name": "note.txt", "media_type": "text/plain", "data": BASE64_STANDARD.encode(content)}])
}

impl Site {
    async fn new() -> Self {
        Self::on(Brokers::single().await).await
    }

    async fn on(brokers: Brokers) -> Self {
        let (model, tool) = (FakeModel::start().await, FakeTool::start().await);
        model.respond_with(obey);
        tool.otherwise(ToolReply::ok("done"));
        Self { installation: Installation { brokers, model }, tool, shards: None }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.installation.command("everturn");
        command.envs(self.shards.map(|shards| ("EVERTURN_SHARDS", shards)));
        command.args(arguments).env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
        command
    }

    fn worker(&self, domain: &str) -> Program {
        Program::spawn(&mut self.command(&["serve", domain]))
    }

    async fn start(&self, domains: &[&str]) -> Running {
        let workers = domains.iter().map(|domain| self.worker(domain)).collect();
        let (gateway, api) = Installation::serve(&mut self.command(&["serve", "gateway"])).await;
        for domain in domains {
            api.owned_by(domain, 1).await;
        }
        Running { api, workers, _gateway: gateway }
    }

    async fn run(&self, arguments: &[&str]) -> String {
        succeeded(self.command(arguments).output().await.unwrap())
    }

    async fn restore_into(&self, file: &str, partitions: u32, shards: u32) {
        let mut command = self.command(&["restore", file]);
        command.env("EVERTURN_PARTITIONS", partitions.to_string()).env("EVERTURN_SHARDS", shards.to_string());
        let said = succeeded(command.output().await.unwrap());
        assert!(said.contains(&format!("Partitions: {partitions}. Shards: {shards}.")), "{said}");
    }

    async fn refusal(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().await.unwrap();
        assert!(!output.status.success(), "{arguments:?} succeeded");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Declares the tools: `pay` is dangerous, `ask` needs approval, `look` is repeatable, and `delegate` hands out a
    /// task.
    async fn declare(&self, api: &Api) {
        api.put("secrets/bank", json!({"value": "s3cret-value"})).await;
        for (name, flag) in [("pay", None), ("ask", Some("approval")), ("look", Some("repeatable"))] {
            let mut tool = json!({
                "kind": "http", "url": self.tool.url(&format!("/{name}")), "description": name,
                "parameters": {"type": "object"}, "headers": {"x-key": "{{secret:bank}}"},
            });
            flag.inspect(|flag| tool[flag] = json!(true));
            api.put(&format!("tools/{name}"), tool).await;
        }
        api.put("agents/helper", json!({})).await;
        api.put(
            "tools/delegate",
            json!({"kind": "agent", "agent": "helper", "description": "Hands out a task"}),
        )
        .await;
        api.put("agents/default", json!({"tools": ["pay", "ask", "look", "delegate"]})).await;
    }

    /// Returns the idempotency key of each request to a tool.
    fn calls(&self, tool: &str) -> Vec<String> {
        let requests = self.tool.requests().into_iter().filter(|request| request.path[1..] == *tool);
        requests.map(|request| request.header("idempotency-key").unwrap().to_owned()).collect()
    }

    /// Returns whether a user message in the last prompt holds this text.
    fn model_was_told(&self, text: &str) -> bool {
        let request = self.installation.model.requests().pop().unwrap();
        request.messages.iter().any(|(role, said)| role == "user" && said.contains(text))
    }

    async fn broker(&self) -> Arc<NatsBroker> {
        Arc::new(self.installation.brokers.connect(&Host::system()).await)
    }

    async fn journal(&self) -> Journal {
        Journal::open_existing(Host::system(), self.broker().await, &Config::new("everturn")).await.unwrap()
    }

    /// Returns the subject of each message, in every JetStream stream of the broker, that holds this text.
    async fn search(&self, text: &str) -> Vec<String> {
        let (broker, mut found) = (self.broker().await, Vec::new());
        for log in self.installation.logs(0).await.values() {
            let (log, mut from) = (log["name"].as_str().unwrap(), Sequence::FIRST);
            while let messages = broker.read(log, ">", from, 256).await.unwrap()
                && let Some(last) = messages.last()
            {
                from = last.sequence.next();
                let holding =
                    messages.into_iter().filter(|it| String::from_utf8_lossy(&it.payload).contains(text));
                found.extend(holding.map(|message| message.subject));
            }
        }
        found
    }
}

fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

trait Steps {
    async fn approve(&self, turn: &str);
    async fn exists(&self, conversation: &str) -> bool;
    async fn history(&self, conversation: &str) -> Vec<Value>;
    fn client(&self, site: &Site, arguments: &[&str]) -> Command;
}

impl Steps for Api {
    async fn approve(&self, turn: &str) {
        let waiting = self.reaches(turn, "waiting").await;
        let path = format!("approvals/{}", waiting["waiting_for"][0]["id"].as_str().unwrap());
        assert_eq!(self.call(Method::POST, &path, json!({"verdict": "approve"})).await.0, 200);
        self.reaches(turn, "succeeded").await;
    }

    async fn exists(&self, conversation: &str) -> bool {
        let request = self.request(Method::GET, &format!("conversations/{conversation}"));
        let status = request.send().await.unwrap().status().as_u16();
        assert!([200, 404].contains(&status), "{status}");
        status == 200
    }

    async fn history(&self, conversation: &str) -> Vec<Value> {
        self.get(&format!("streams/conversations/{conversation}?limit=1000")).await["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn client(&self, site: &Site, arguments: &[&str]) -> Command {
        let mut command = site.command(arguments);
        command.env("EVERTURN_URL", &self.url).env("EVERTURN_TOKEN", TOKEN);
        command
    }
}
