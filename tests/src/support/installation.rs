//! A broker, a fake model, and the services on them.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::FakeModel;
use serde_json::Value;
use tokio::process::Command;

use super::{
    api::{Api, TOKEN},
    brokers::{Brokers, request},
    program::{Program, command},
    until,
};

pub struct Installation {
    pub brokers: Brokers,
    pub model: FakeModel,
}

/// One gateway and one agent on one broker.
pub struct Stack {
    pub api: Api,
    pub agent: Program,
    _gateway: Program,
    pub site: Installation,
}

impl Stack {
    pub async fn start() -> Self {
        Self::on(Brokers::single().await).await
    }

    pub async fn on(brokers: Brokers) -> Self {
        let site = Installation { brokers, model: FakeModel::start().await };
        let agent = site.agent();
        let (gateway, api) = site.gateway().await;
        api.owned_by("agent", 1).await;
        Self { api, agent, _gateway: gateway, site }
    }
}

impl Installation {
    pub fn command(&self, name: &str) -> Command {
        let mut command = command(name);
        command
            .env("EVERTURN_NATS_URL", self.brokers.urls())
            .env("EVERTURN_MODEL", "openai/fake")
            .envs(self.model.env());
        command
    }

    /// Returns the same command as `command`, with a key for secrets.
    pub fn keyed(&self, name: &str) -> Command {
        let mut command = self.command(name);
        command.env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
        command
    }

    pub fn agent(&self) -> Program {
        self.service("agent")
    }

    pub fn service(&self, domain: &str) -> Program {
        Program::spawn(&mut self.command(&format!("everturn-{domain}")))
    }

    pub async fn gateway(&self) -> (Program, Api) {
        Self::serve(&mut self.command("everturn-gateway")).await
    }

    pub async fn serve(gateway: &mut Command) -> (Program, Api) {
        let gateway =
            Program::spawn(gateway.env("EVERTURN_TOKEN", TOKEN).env("EVERTURN_LISTEN", "127.0.0.1:0"));
        let api = Api::new(format!("http://{}", gateway.word_after("listening address=").await));
        api.ready().await;
        (gateway, api)
    }

    /// Returns the broker's answer on a monitoring path.
    pub async fn monitor(&self, node: usize, path: &str) -> Value {
        let (http, url) =
            (everturn_http::client_builder().build().unwrap(), self.brokers.monitor_url(node) + path);
        until("the broker's monitor", async || http.get(&url).send().await.ok()?.json().await.ok()).await
    }

    /// Returns how many chunks of blobs are stored. The ledger's documents share their log, and are left out.
    pub async fn blobs(&self) -> usize {
        let (url, filter) = (self.brokers.urls(), r#"{"subjects_filter":"everturn.b.>"}"#);
        let asking = async || request(&url, "$JS.API.STREAM.INFO.everturn_blobs", filter).await.ok();
        let info = until("the blobs' subjects", asking).await;
        assert!(info["state"].is_object(), "{info}");
        let subjects = info["state"]["subjects"].as_object().into_iter().flatten();
        subjects.filter(|(subject, _)| !subject.contains(".tallies.")).count()
    }

    /// Returns each log's state, by its name without the namespace.
    pub async fn logs(&self, node: usize) -> serde_json::Map<String, Value> {
        let report = self.monitor(node, "/jsz?streams=true&config=true").await;
        let logs = report["account_details"][0]["stream_detail"].as_array().unwrap().iter();
        logs.map(|log| (log["name"].as_str().unwrap().replace("everturn_", ""), log.clone())).collect()
    }
}
