//! `Providers` against the fake model, over real sockets.

mod bounds;
mod calls;
mod demo;
mod failures;
mod files;
mod histories;
mod hosted;
mod requests;
mod settings;
mod stalls;
mod streams;
mod thinking;
mod usage;
mod workarounds;

use std::{sync::Arc, time::Duration};

use everturn_contracts::{
    model::{Api, AskedCall, Effort, Finish, ModelName, Usage},
    mounts::Function,
};
use everturn_fakes::{FakeModel, Format, Gate, Reply, Stop};
use serde_json::{Value, json};

use super::{
    AssistantMessage, Client, Completion, File, Hosted, Listener, Message, ModelError, Models, Progress,
    Prompt, ToolExchange,
};
use crate::provider::{Endpoint, ProviderSettings, Providers};

type Outcome = Result<Completion, ModelError>;

#[derive(Default)]
struct Heard {
    deltas: Vec<String>,
    hosted: Vec<Hosted>,
    progress: Option<Progress>,
    /// The gate opens at the first output.
    gate: Gate,
}

#[async_trait::async_trait]
impl Listener for Heard {
    fn text(&mut self, delta: &str) {
        self.deltas.push(delta.to_owned());
        self.gate.open();
    }

    fn progress(&mut self, progress: Progress) {
        self.progress = Some(progress);
    }

    async fn hosted(&mut self, news: Hosted) {
        self.hosted.push(news);
        self.gate.open();
    }
}

struct Rig {
    fake: FakeModel,
    providers: Providers,
    client: Client,
}

impl Rig {
    async fn start() -> Self {
        Self::with(|_| {}).await
    }

    async fn with(adjust: impl FnOnce(&mut ProviderSettings)) -> Self {
        let fake = FakeModel::start().await;
        let env = fake.env();
        let var = |name| env.iter().find(|(given, _)| *given == name).map(|(_, value)| value.clone());
        let mut settings = ProviderSettings {
            openai_base_url: var("OPENAI_BASE_URL"),
            openai_api_key: var("OPENAI_API_KEY"),
            anthropic_base_url: var("ANTHROPIC_BASE_URL"),
            anthropic_api_key: var("ANTHROPIC_API_KEY"),
            gemini_base_url: var("GEMINI_BASE_URL"),
            gemini_api_key: var("GEMINI_API_KEY"),
            model_table: None,
        };
        adjust(&mut settings);
        Self { providers: providers(&settings).unwrap(), client: Client::new().unwrap(), fake }
    }

    fn endpoint(&self, model: &ModelName) -> Option<Arc<Endpoint>> {
        let ModelName::Hosted { provider, .. } = model else { return None };
        self.providers.operators(provider)
    }

    /// Streams a reply. Its provenance is left out, so that outcomes are easy to compare.
    async fn stream(&self, prompt: &Prompt, heard: &mut Heard) -> Outcome {
        let completion = self.client.stream(self.endpoint(&prompt.model).as_deref(), prompt, heard).await?;
        Ok(Completion { provenance: None, ..completion })
    }

    async fn ask(&self, prompt: &Prompt) -> (String, Outcome) {
        let mut heard = Heard::default();
        let outcome = self.stream(prompt, &mut heard).await;
        (heard.deltas.concat(), outcome)
    }

    async fn play(&self, format: Format, reply: Reply) -> (String, Outcome) {
        self.fake.script(reply);
        self.ask(&prompt(format)).await
    }

    /// Plays a reply, and adds it to the prompt with the result `ok` for each of its calls.
    async fn step(&self, prompt: &mut Prompt, reply: Reply) -> Completion {
        self.fake.script(reply);
        let mut heard = Heard::default();
        let completion =
            self.client.stream(self.endpoint(&prompt.model).as_deref(), prompt, &mut heard).await.unwrap();
        let answer = |call: &AskedCall| ToolExchange::new(call.clone(), "ok");
        prompt.messages.push(Message::Assistant(AssistantMessage {
            text: heard.deltas.concat().into(),
            exchanges: completion.calls.iter().map(answer).collect(),
            model: Some(prompt.model.clone()),
            native: completion.native.clone().into(),
            provenance: completion.provenance.clone(),
        }));
        completion
    }

    /// Returns the request that this prompt makes, which the fake must accept.
    async fn accepted(&self, prompt: &Prompt) -> everturn_fakes::Request {
        self.ask(prompt).await.1.unwrap();
        self.fake.requests().pop().unwrap()
    }

    async fn fail(&self, format: Format, reply: Reply) -> ModelError {
        self.play(format, reply).await.1.unwrap_err()
    }
}

fn providers(settings: &ProviderSettings) -> anyhow::Result<Providers> {
    Providers::new(settings, &Default::default(), Default::default())
}

fn api(format: Format) -> Api {
    match format {
        Format::OpenAi => Api::OpenAi,
        Format::Responses => Api::OpenAiResponses,
        Format::Anthropic => Api::Anthropic,
        Format::Gemini => Api::Gemini,
    }
}

fn model(format: Format, name: &str) -> ModelName {
    ModelName::Hosted { provider: api(format).as_str().to_owned(), name: name.to_owned() }
}

fn prompt(format: Format) -> Prompt {
    Prompt {
        model: model(format, "small"),
        messages: vec![user("hi")],
        stall_timeout: Duration::from_secs(600),
        ..Prompt::default()
    }
}

fn function(name: &str) -> Function {
    let parameters = json!({ "type": "object", "properties": { "city": { "type": "string" } } });
    Function { name: name.to_owned(), description: "Looks it up.".to_owned(), parameters }
}

fn with_tools(format: Format) -> Prompt {
    Prompt { functions: vec![function("get_weather"), function("get_time")], ..prompt(format) }
}

fn events(data: impl IntoIterator<Item = impl std::fmt::Display>) -> Reply {
    Reply::raw(200, data.into_iter().map(|data| format!("data: {data}\n\n")))
}

fn user(text: &str) -> Message {
    Message::User { text: text.into(), files: Vec::new(), time: None }
}

fn assistant(text: &str) -> Message {
    Message::Assistant(AssistantMessage { text: text.into(), ..AssistantMessage::default() })
}

fn plain(finish: Finish, usage: Option<Usage>) -> Outcome {
    Ok(Completion { finish, usage, ..Completion::default() })
}

/// Returns an error's kind and code, as one string to compare.
fn verdict(error: &ModelError) -> String {
    match error {
        ModelError::Transient { code, .. } => format!("transient {code}"),
        ModelError::Overflow { .. } => "overflow".to_owned(),
        ModelError::Permanent { code, .. } => format!("permanent {code}"),
    }
}
