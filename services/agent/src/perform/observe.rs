//! The spans and metrics of model calls, by OpenTelemetry's GenAI conventions.

use everturn_base::{StreamId, limits};
use everturn_contracts::{
    conversation::{ModelCall, TOO_LARGE},
    model::{Finish, ModelName, Provider},
};
use everturn_telemetry::{captures_content, is_exporting, record_content, record_error, record_list};
use metrics::{counter, histogram};
use tokio::time::Instant;
use tracing::{Instrument, Span, field::Empty};

use super::{Quiet, transcript};
use crate::model::{Completion, Hosted, Listener, ModelError, Models, Prompt};

const CALLS: &str = "everturn_model_calls_total";
const TOKENS: &str = "everturn_model_tokens_total";
const FIRST_TOKEN: &str = "everturn_model_time_to_first_token_seconds";
const PROVIDERS: [&str; 4] = ["openai", "anthropic", "gcp.gemini", "demo"];

/// The provider, of which there are few, and the model's own name, which must be no metric's label.
fn names(model: &ModelName) -> (&'static str, &str) {
    let [openai, anthropic, gemini, demo] = PROVIDERS;
    match model {
        ModelName::Demo => (demo, demo),
        ModelName::Hosted { provider: Provider::OpenAi | Provider::OpenAiResponses, name } => (openai, name),
        ModelName::Hosted { provider: Provider::Anthropic, name } => (anthropic, name),
        ModelName::Hosted { provider: Provider::Gemini, name } => (gemini, name),
    }
}

/// Each metric is there, at zero, from this call on.
pub(crate) fn declare_metrics() {
    for provider in PROVIDERS {
        let _registered = histogram!(FIRST_TOKEN, "domain" => "agent", "provider" => provider);
        for outcome in ["succeeded", "failed"] {
            count(CALLS, provider, ("outcome", outcome), 0);
        }
        for direction in ["input", "output"] {
            count(TOKENS, provider, ("type", direction), 0);
        }
    }
}

fn count(name: &'static str, provider: &'static str, (label, value): (&'static str, &'static str), by: u64) {
    counter!(name, "domain" => "agent", "provider" => provider, label => value).increment(by);
}

/// One step of an agent, with its fallbacks. No process sees a whole turn, so no span can.
pub(super) fn agent_span(stream: &StreamId, call: &ModelCall) -> Span {
    if !is_exporting() {
        return Span::none();
    }
    tracing::info_span!(
        "invoke_agent",
        otel.name = format!("invoke_agent {}", call.agent),
        otel.kind = "internal",
        gen_ai.operation.name = "invoke_agent",
        gen_ai.provider.name = call.models.first().map(|model| names(model).0),
        gen_ai.agent.name = call.agent,
        gen_ai.agent.version = %call.revision,
        gen_ai.conversation.id = %stream,
    )
}

fn chat_span(stream: &StreamId, prompt: &Prompt) -> Span {
    if !is_exporting() {
        return Span::none();
    }
    let (provider, model) = names(&prompt.model);
    let span = tracing::info_span!(
        "chat",
        otel.name = format!("chat {model}"),
        otel.kind = "client",
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = provider,
        gen_ai.conversation.id = %stream,
        gen_ai.request.model = model,
        gen_ai.request.stream = true,
        gen_ai.request.temperature = prompt.temperature,
        gen_ai.request.max_tokens = prompt.max_output_tokens.map(i64::from),
        gen_ai.response.time_to_first_chunk = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
    );
    if let Some(instructions) = &prompt.instructions {
        record_content(&span, "gen_ai.system_instructions", || transcript::instructions(instructions));
    }
    record_content(&span, "gen_ai.input.messages", || transcript::input(&prompt.messages));
    span
}

pub(super) async fn chat(
    models: &dyn Models,
    stream: &StreamId,
    prompt: &Prompt,
    listener: &mut dyn Listener,
) -> Result<Completion, ModelError> {
    let mut watcher = Watcher {
        listener,
        span: chat_span(stream, prompt),
        provider: names(&prompt.model).0,
        waiting_since: Some(Instant::now()),
        text: captures_content().then(|| Quiet::keeping(limits::SPAN_CONTENT_BYTES)),
    };
    let span = watcher.span.clone();
    let ended = models.stream(prompt, &mut watcher).instrument(span).await;
    match &ended {
        Ok(completion) => watcher.succeeded(completion),
        Err(ModelError::Transient { code, .. } | ModelError::Permanent { code, .. }) => watcher.failed(code),
        Err(ModelError::Overflow { .. }) => watcher.failed(TOO_LARGE),
    }
    ended
}

/// Passes a reply on, and notes what spans and metrics need of it.
struct Watcher<'a> {
    listener: &'a mut dyn Listener,
    span: Span,
    provider: &'static str,
    /// Until the first output.
    waiting_since: Option<Instant>,
    text: Option<Quiet>,
}

impl Watcher<'_> {
    fn note_output(&mut self) {
        let Some(waited) = self.waiting_since.take().map(|since| since.elapsed()) else { return };
        histogram!(FIRST_TOKEN, "domain" => "agent", "provider" => self.provider).record(waited);
        self.span.record("gen_ai.response.time_to_first_chunk", waited.as_secs_f64());
    }

    fn succeeded(self, completion: &Completion) {
        let Self { span, provider, text, .. } = self;
        count(CALLS, provider, ("outcome", "succeeded"), 1);
        if let Some(usage) = completion.usage {
            count(TOKENS, provider, ("type", "input"), usage.input_tokens);
            count(TOKENS, provider, ("type", "output"), usage.output_tokens);
            span.record("gen_ai.usage.input_tokens", i64::try_from(usage.input_tokens).ok());
            span.record("gen_ai.usage.output_tokens", i64::try_from(usage.output_tokens).ok());
        }
        let reason = match completion.finish {
            Finish::Length => "length",
            Finish::Refusal => "content_filter",
            Finish::Paused => "paused",
            Finish::Stop | Finish::Silent if completion.calls.is_empty() => "stop",
            Finish::Stop | Finish::Silent | Finish::Calls => "tool_call",
        };
        record_list(&span, "gen_ai.response.finish_reasons", &[reason]);
        if let Some(kept) = text {
            record_content(&span, "gen_ai.output.messages", || {
                transcript::output(&kept.text, &completion.calls, reason)
            });
        }
    }

    fn failed(self, code: &str) {
        count(CALLS, self.provider, ("outcome", "failed"), 1);
        record_error(&self.span, code);
    }
}

#[async_trait::async_trait]
impl Listener for Watcher<'_> {
    fn text(&mut self, delta: &str) {
        self.note_output();
        self.text.iter_mut().for_each(|kept| kept.text(delta));
        self.listener.text(delta);
    }

    async fn hosted(&mut self, news: Hosted) {
        self.note_output();
        self.listener.hosted(news).await;
    }
}
