//! These tests run the GitHub domain end to end, with real processes, a real broker and a fake GitHub.

mod data;
mod repositories;
mod responses;

use everturn_fakes::{
    FakeModel,
    github::{FakeGitHub, Webhook},
};
use serde_json::Value;

use crate::support::{
    api::{Api, TOKEN, answer},
    brokers::Brokers,
    installation::Installation,
    program::Program,
    until,
};

const ISSUE: &str = "conversations/github/hub:77:1";

/// The site runs a gateway and an agent. Each test starts the GitHub workers that it needs.
struct Site {
    api: Api,
    github: FakeGitHub,
    gateway: Program,
    _agent: Program,
    installation: Installation,
}

async fn installation() -> Installation {
    Installation { brokers: Brokers::single().await, model: FakeModel::start().await }
}

impl Site {
    /// Opens a site in which Ann may write to the repository.
    async fn open(connection: fn(&FakeGitHub) -> Value) -> Self {
        let site = Self::on(installation().await, FakeGitHub::start().await).await;
        site.github.grant("ann", "write");
        site.api.put("connections/hub", connection(&site.github)).await;
        site
    }

    async fn on(installation: Installation, github: FakeGitHub) -> Self {
        let agent = installation.agent();
        let (gateway, api) = Installation::serve(&mut installation.keyed("everturn-gateway")).await;
        Self { api, github, gateway, _agent: agent, installation }
    }

    /// Starts a worker that logs everything, including the HTTP client's own lines.
    fn worker(&self) -> Program {
        Program::spawn(self.installation.keyed("everturn-github").env("RUST_LOG", "trace"))
    }

    /// Runs `everturn` against the gateway, and returns whether it succeeded and what it printed.
    async fn run(&self, arguments: &[&str]) -> (bool, String) {
        let mut command = self.installation.keyed("everturn");
        command.args(arguments).env("EVERTURN_URL", &self.api.url).env("EVERTURN_TOKEN", TOKEN);
        let output = command.output().await.unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    async fn post(&self, webhook: &Webhook, body: String) -> u16 {
        let request = self.api.http.post(format!("{}/hooks/default/hub", self.api.url));
        answer(request.headers(webhook.headers()).body(body)).await.0
    }

    async fn deliver(&self, webhook: &Webhook) {
        assert_eq!(self.post(webhook, webhook.body()).await, 200);
    }

    fn posted(&self) -> Vec<String> {
        self.github.posts().iter().map(|post| post.text().to_owned()).collect()
    }

    /// Waits for this many calls whose line holds `part`.
    async fn called(&self, part: &str, count: usize) {
        until(part, async || (self.github.calls(part).len() >= count).then_some(())).await;
    }

    /// Waits until this many of a conversation's responses are settled, and returns their outcomes.
    async fn settled(&self, path: &str, count: usize) -> Vec<Value> {
        let outcomes = async || {
            let events = self.api.get(&format!("streams/{path}?limit=1000")).await["items"].take();
            let settled =
                events.as_array()?.iter().filter(|event| event["type"] == "github/response-settled");
            let outcomes: Vec<_> = settled.map(|event| event["payload"]["outcome"].clone()).collect();
            (outcomes.len() >= count).then_some(outcomes)
        };
        until("the responses' settlements", outcomes).await
    }
}
