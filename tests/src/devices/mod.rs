//! These tests send notifications and webhooks through the real programs.

mod morning_example;
mod notifying;
mod subscribing;

use std::process::Stdio;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::Host;
use everturn_fakes::{
    FakeModel, FakeTool, ToolRequest,
    expo::{FakeExpo, Served},
    webhook,
};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::{
    api::{Api, TOKEN},
    brokers::Brokers,
    installation::Installation,
    program::Program,
    until,
};

const ACCESS_TOKEN: &str = "an-access-token";

/// The site runs a broker and a gateway, with a fake Expo and a webhook receiver.
struct Site {
    api: Api,
    expo: FakeExpo,
    receiver: FakeTool,
    gateway: Program,
    served: Served,
    installation: Installation,
}

fn keyed(installation: &Installation, program: &str) -> Command {
    let mut command = installation.command(program);
    command.env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
    command
}

async fn installation() -> Installation {
    Installation { brokers: Brokers::single().await, model: FakeModel::start().await }
}

impl Site {
    async fn open() -> Self {
        Self::on(installation().await).await
    }

    async fn on(installation: Installation) -> Self {
        let (gateway, api) = Installation::serve(&mut keyed(&installation, "everturn-gateway")).await;
        let expo = FakeExpo::default();
        expo.require_access_token(ACCESS_TOKEN);
        Self {
            api,
            served: expo.serve().await,
            expo,
            receiver: FakeTool::start().await,
            gateway,
            installation,
        }
    }

    fn spawn(&self, domain: &str) -> Program {
        let mut command = keyed(&self.installation, &format!("everturn-{domain}"));
        Program::spawn(
            command.env("EVERTURN_EXPO_URL", &self.served.url).env("EXPO_ACCESS_TOKEN", ACCESS_TOKEN),
        )
    }

    async fn start<const N: usize>(&self, domains: [&str; N]) -> [Program; N] {
        let programs = domains.map(|domain| self.spawn(domain));
        for domain in domains {
            self.api.owned_by(domain, 1).await;
        }
        programs
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = keyed(&self.installation, "everturn");
        command.args(arguments).env("EVERTURN_URL", &self.api.url).env("EVERTURN_TOKEN", TOKEN);
        command
    }

    async fn everturn(&self, arguments: &[&str]) -> String {
        output(&mut self.command(arguments), "").await
    }

    /// Declares the webhook `w`.
    async fn subscribe(&self, mut fields: Value) {
        (fields["url"], fields["secret"]) = (json!(self.receiver.url("/in")), json!(webhook::secret(1)));
        self.api.put("webhooks/w", fields).await;
    }

    async fn webhook_is(&self, field: &str, value: Value) -> Value {
        until(field, async || Some(self.api.get("webhooks/w").await).filter(|it| it[field] == value)).await
    }

    async fn pushed(&self, count: usize) -> Vec<Value> {
        until("a push", async || Some(self.expo.messages()).filter(|it| it.len() >= count)).await
    }
}

async fn output(command: &mut Command, input: &str) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let ran = child.wait_with_output().await.unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

/// Checks a request's signature, and returns its body.
fn verified(request: &ToolRequest) -> Value {
    let now = Host::system().now().as_micros() / 1_000_000;
    assert!(webhook::is_genuine(&webhook::secret(1), |name| request.header(name), &request.body, now));
    assert_eq!(request.header("content-type"), Some("application/json"));
    request.body.parse().unwrap()
}
