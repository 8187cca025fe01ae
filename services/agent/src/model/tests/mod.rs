//! `Providers` against the fake model, over real sockets.

mod demo;
mod failures;
mod requests;
mod settings;
mod streams;

use std::time::Duration;

use everturn_contracts::model::{Finish, ModelName, Provider, Usage};
use everturn_fakes::{FakeModel, Format, Gate, Reply};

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
        hosted_tools: Vec::new(),
        response_schema: None,
        thinking_tokens: None,
        temperature: None,
        max_output_tokens: None,
        stall_timeout: Duration::from_secs(600),
    }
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
