//! These tests run the Slack domain end to end, with real processes, a real broker and a fake Slack.

mod connections;
mod socket;
mod threads;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{
    FakeModel,
    slack::{BOT_USER, FakeSlack, Message},
};
use reqwest::RequestBuilder;
use serde_json::Value;

use crate::support::{
    api::{Api, answer},
    brokers::Brokers,
    installation::Installation,
    program::Program,
    until,
};

/// The office runs a gateway and an agent. Each test starts the other domains that it needs.
struct Office {
    api: Api,
    slack: FakeSlack,
    gateway: Program,
    _agent: Program,
    site: Installation,
}

fn keyed(site: &Installation, service: &str) -> tokio::process::Command {
    let mut command = site.command(&format!("everturn-{service}"));
    command.env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
    command
}

fn ts(event: &Value) -> &str {
    event["event"]["ts"].as_str().unwrap()
}

/// Returns an API path under the conversation of a thread in `C1`.
fn in_thread(ts: &str, rest: &str) -> String {
    format!("conversations/work:C1:{ts}{rest}?channel=slack")
}

impl Office {
    async fn open(settings: Value) -> Self {
        let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
        let agent = site.agent();
        let (gateway, api) = Installation::serve(&mut keyed(&site, "gateway")).await;
        let office = Self { api, slack: FakeSlack::start().await, gateway, _agent: agent, site };
        office.api.put("connections/work", office.connection(settings)).await;
        office
    }

    fn connection(&self, settings: Value) -> Value {
        let mut connection = self.slack.connection();
        connection.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        connection
    }

    fn start(&self, domain: &str) -> Program {
        Program::spawn(&mut keyed(&self.site, domain))
    }

    /// Returns a webhook request that was signed `age` seconds ago.
    fn signed(&self, body: String, age: i64) -> RequestBuilder {
        let request = self.api.http.post(format!("{}/hooks/default/work", self.api.url));
        let headers = self.slack.sign(body.as_bytes(), age).into_iter();
        headers.fold(request, |request, (name, value)| request.header(name, value)).body(body)
    }

    async fn deliver(&self, event: &Value) {
        assert_eq!(answer(self.signed(event.to_string(), 0)).await.0, 200);
    }

    fn mention(&self, text: &str) -> Value {
        self.slack.say("C1", None, "UANN", &format!("<@{BOT_USER}> {text}"))
    }

    /// Waits for a message of the bot that ends in this text, and returns it.
    async fn posted(&self, text: &str) -> Message {
        until(text, async || self.slack.posts().into_iter().find(|post| post.text.ends_with(text))).await
    }
}
