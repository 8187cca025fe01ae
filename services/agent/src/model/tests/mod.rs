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

use std::time::Duration;

use everturn_contracts::{
    model::{AskedCall, Finish, ModelName, Provider, Usage},
    mounts::Function,
};
use everturn_fakes::{FakeModel, Format, Gate, Reply, Stop};
use serde_json::{Value, json};

use super::{
    Completion, Exchange, File, Hosted, Listener, Message, ModelError, Models, Prompt, ProviderSettings,
    Providers, Said,
};

type Outcome = Result<Completion, ModelError>;

#[derive(Default)]
struct Heard {
    deltas: Vec<String>,
    hosted: Vec<Hosted>,
    /// Opened by the first thing that is heard.
    gate: Gate,
}

#[async_trait::async_trait]
impl Listener for Heard {
    fn text(&mut self, delta: &str) {
        self.deltas.push(delta.to_owned());
        self.gate.open();
    }

    async fn hosted(&mut self, news: Hosted) {
        self.hosted.push(news);
        self.gate.open();
    }
}

struct Rig {
    fake: FakeModel,
    providers: Providers,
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
        };
        adjust(&mut settings);
        Self { providers: Providers::new(&settings).unwrap(), fake }
    }

    async fn ask(&self, prompt: &Prompt) -> (String, Outcome) {
        let mut heard = Heard::default();
        let outcome = self.providers.stream(prompt, &mut heard).await;
        (heard.deltas.concat(), outcome)
    }

    async fn play(&self, format: Format, reply: Reply) -> (String, Outcome) {
        self.fake.script(reply);
        self.ask(&prompt(format)).await
    }

    /// Plays a reply, and adds it to the prompt with the result `ok` for each of its calls.
    async fn step(&self, prompt: &mut Prompt, reply: Reply) -> Completion {
        self.fake.script(reply);
        let (text, outcome) = self.ask(prompt).await;
        let completion = outcome.unwrap();
        let answer =
            |call: &AskedCall| Exchange { call: call.clone().into(), result: "ok".into(), is_error: false };
        prompt.messages.push(Message::Assistant(Said {
            text: text.into(),
            exchanges: completion.calls.iter().map(answer).collect(),
            model: Some(prompt.model.clone()),
            native: completion.native.clone().into(),
        }));
        completion
    }

    /// The request that this prompt makes, which the fake must accept.
    async fn accepted(&self, prompt: &Prompt) -> everturn_fakes::Request {
        self.ask(prompt).await.1.unwrap();
        self.fake.requests().pop().unwrap()
    }

    async fn fail(&self, format: Format, reply: Reply) -> ModelError {
        self.play(format, reply).await.1.unwrap_err()
    }
}

fn provider(format: Format) -> Provider {
    match format {
        Format::OpenAi => Provider::OpenAi,
        Format::Responses => Provider::OpenAiResponses,
        Format::Anthropic => Provider::Anthropic,
        Format::Gemini => Provider::Gemini,
    }
}

fn model(format: Format, name: &str) -> ModelName {
    ModelName::Hosted { provider: provider(format), name: name.to_owned() }
}

fn prompt(format: Format) -> Prompt {
    Prompt {
        model: model(format, "small"),
        instructions: None,
        messages: vec![user("hi")],
        functions: Vec::new(),
        must_call: false,
        hosted_tools: Vec::new(),
        response_schema: None,
        thinking_tokens: None,
        temperature: None,
        max_output_tokens: None,
        stall_timeout: Duration::from_secs(600),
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
    Message::User { text: text.into(), files: Vec::new() }
}

fn assistant(text: &str) -> Message {
    Message::Assistant(Said { text: text.into(), exchanges: Vec::new(), model: None, native: [].into() })
}

fn plain(finish: Finish, usage: Option<Usage>) -> Outcome {
    Ok(Completion { finish, usage, calls: Vec::new(), native: Vec::new() })
}

/// An error's kind and code, as one string to compare.
fn verdict(error: &ModelError) -> String {
    match error {
        ModelError::Transient { code, .. } => format!("transient {code}"),
        ModelError::Overflow { .. } => "overflow".to_owned(),
        ModelError::Permanent { code, .. } => format!("permanent {code}"),
    }
}
