//! The providers that projects declare, through HTTP.

mod apply;
mod calls;
mod clouds;
mod credentials;
mod mock_cloud;
mod resource;

use everturn_fakes::{FakeModel, Format};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{api::Api, brokers::Brokers, installation::Installation, program::Program};

/// The key that a fake takes in OpenAI's formats.
const KEY: &str = "fake-openai-key";

/// A gateway and an agent that can open credentials. The operator's providers are at `site.model`.
struct Keyed {
    api: Api,
    agent: Program,
    gateway: Program,
    site: Installation,
}

impl Keyed {
    async fn start() -> Self {
        Self::on(site().await).await
    }

    async fn on(site: Installation) -> Self {
        let agent = Program::spawn(&mut site.keyed("everturn-agent"));
        let (gateway, api) = Installation::serve(&mut site.keyed("everturn-gateway")).await;
        api.owned_by("agent", 1).await;
        Self { api, agent, gateway, site }
    }

    /// Checks the list of providers, the events of the provider `own` and the conversation `c`, and both logs.
    async fn assert_nothing_shows(&self, secrets: &[&str]) {
        let mut seen = self.agent.output() + &self.gateway.output();
        for path in ["providers", "streams/providers/own?limit=100", "streams/conversations/c?limit=100"] {
            seen += &self.api.get(path).await.to_string();
        }
        assert!(seen.contains("provider/revised") && seen.contains("model_unauthorized"), "{seen}");
        for secret in secrets {
            assert!(!seen.contains(secret), "{secret} is shown in {seen}");
        }
    }
}

async fn site() -> Installation {
    Installation { brokers: Brokers::single().await, model: FakeModel::start().await }
}

/// Returns the declaration of a fake in Chat Completions, with more fields.
fn at(fake: &FakeModel, more: Value) -> Value {
    with(
        json!({"api": "openai", "base_url": format!("{}/v1", fake.url()), "api_key": Format::OpenAi.key()}),
        more,
    )
}

fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// Returns a turn of the default agent, which has been given this model.
async fn turn_with(api: &Api, model: &str) -> Value {
    api.put("agents/default", json!({"model": model})).await;
    api.ask("c", json!({"text": "hi"})).await
}

fn assert_answered(turn: &Value) {
    assert_eq!(turn["status"], "succeeded", "{turn}");
    assert!(turn["text"].as_str().unwrap().starts_with("echo: "), "{turn}");
}

fn assert_failed(turn: &Value, code: &str, words: &str) {
    assert_eq!(turn["error"]["code"], code, "{turn}");
    assert!(turn["error"]["message"].as_str().unwrap().contains(words), "{turn}");
}

/// Returns the problem, which must be a 400 that names the field.
async fn assert_refused(api: &Api, path: &str, body: Value, field: &str) -> Value {
    let (status, problem) = api.call(Method::PUT, path, body).await;
    assert_eq!((status, problem["field"].as_str()), (400, Some(field)), "{problem}");
    problem
}
