//! `Providers` against the fake model, over real sockets.

mod demo;
mod failures;
mod requests;
mod settings;
mod streams;

use std::time::Duration;

use everturn_contracts::model::{ModelName, Provider};
use everturn_fakes::{FakeModel, Format, Reply};

use super::{Completion, Message, ModelError, Models, Prompt, ProviderSettings, Providers, Role};

type Outcome = Result<Completion, ModelError>;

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
        let mut text = String::new();
        let outcome = self.providers.stream(prompt, &mut |delta| text.push_str(delta)).await;
        (text, outcome)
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
        temperature: None,
        max_output_tokens: None,
        stall_timeout: Duration::from_secs(600),
    }
}

fn user(text: &str) -> Message {
    Message { role: Role::User, text: text.into() }
}

fn assistant(text: &str) -> Message {
    Message { role: Role::Assistant, text: text.into() }
}

/// An error's kind and code, as one string to compare.
fn verdict(error: &ModelError) -> String {
    match error {
        ModelError::Transient { code, .. } => format!("transient {code}"),
        ModelError::Overflow { .. } => "overflow".to_owned(),
        ModelError::Permanent { code, .. } => format!("permanent {code}"),
    }
}
