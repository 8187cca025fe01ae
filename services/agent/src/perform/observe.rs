//! The spans and metrics of model calls, by OpenTelemetry's GenAI conventions.

use everturn_contracts::limits;
use everturn_contracts::{
    cloud::CloudKind,
    model::{Api, Finish, ModelName, Usage},
};
use everturn_sdk::StreamId;
use everturn_telemetry::{captures_content, is_exporting, record_content, record_error, record_list};
use metrics::{counter, histogram};
use tokio::time::Instant;
use tracing::{Instrument, Span, field::Empty};

use super::{Meter, TextCollector, memory::CallMemory, transcript};
use crate::{
    model::{Completion, Hosted, Listener, ModelError, Models, Progress, Prompt, ReplyIdentity, STALLED},
    provider::Endpoint,
};

const CALLS: &str = "everturn_model_calls_total";
const TOKENS: &str = "everturn_model_tokens_total";
const FIRST_TOKEN: &str = "everturn_model_time_to_first_token_seconds";
const DURATION: &str = "gen_ai_client_operation_duration_seconds";
const FIRST_CHUNK: &str = "gen_ai_client_operation_time_to_first_chunk_seconds";
const TOKEN_USAGE: &str = "gen_ai_client_token_usage";
const OPERATION: &str = "gen_ai_operation_name";
const PROVIDER: &str = "gen_ai_provider_name";
const PROVIDERS: [&str; 5] = ["openai", "anthropic", "gcp.gemini", "demo", "other"];

/// Returns the provider's label, and the model's own name. Projects choose the names of models and of their own
/// providers, so those must be no metric's label.
fn names(model: &ModelName) -> (&'static str, &str) {
    let [openai, anthropic, gemini, demo, other] = PROVIDERS;
    let ModelName::Hosted { provider, name } = model else { return (demo, demo) };
    let label = match Api::named(provider) {
        Some(Api::OpenAi | Api::OpenAiResponses) => openai,
        Some(Api::Anthropic) => anthropic,
        Some(Api::Gemini) => gemini,
        None => other,
    };
    (label, name)
}

/// Returns the names of a model's provider and of the model, for a span. There a project's own provider has its name.
pub(crate) fn model_names(model: &ModelName) -> (&str, &str) {
    match model {
        ModelName::Hosted { provider, name } if Api::named(provider).is_none() => (provider, name),
        _ => names(model),
    }
}

/// Registers each metric, so that it shows as zero before the first call.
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

/// Counts the tokens of one request, whether or not its reply was used.
pub(crate) fn count_tokens(model: &ModelName, usage: &Usage) {
    count(TOKENS, names(model).0, ("type", "input"), usage.input_tokens);
    count(TOKENS, names(model).0, ("type", "output"), usage.output_tokens);
}

/// Counts and logs a call that failed. The provider's message is left out, because it may quote the prompt.
pub(super) fn report_failure(stream: &StreamId, model: &ModelName, status: Option<u16>, code: &str) {
    count(CALLS, names(model).0, ("outcome", "failed"), 1);
    tracing::warn!(%stream, provider = model_names(model).0, %model, status, code, "a model call failed");
}

fn chat_span(stream: &StreamId, endpoint: Option<&Endpoint>, prompt: &Prompt) -> Span {
    if !is_exporting() {
        return Span::none();
    }
    let (provider, model) = model_names(&prompt.model);
    let cloud = endpoint.and_then(Endpoint::declaration).and_then(|declared| declared.cloud.as_ref());
    let provider = cloud.map_or(provider, |cloud| match cloud.kind {
        CloudKind::Azure => "azure.ai.openai",
        CloudKind::Bedrock | CloudKind::BedrockMantle => "aws.bedrock",
        CloudKind::Vertex => "gcp.vertex_ai",
    });
    let (address, port) = endpoint.and_then(Endpoint::server).unzip();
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
        gen_ai.request.top_p = prompt.top_p,
        gen_ai.request.seed = prompt.seed,
        "gen_ai.output.type" = if prompt.response_schema.is_some() { "json" } else { "text" },
        server.address = address,
        server.port = port.map(i64::from),
        everturn.project = stream.project(),
        http.response.status_code = Empty,
        gen_ai.response.id = Empty,
        gen_ai.response.model = Empty,
        gen_ai.response.time_to_first_chunk = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
    );
    if captures_content() && !prompt.stop.is_empty() {
        record_list(&span, "gen_ai.request.stop_sequences", prompt.stop.iter().cloned());
    }
    if !prompt.functions.is_empty() {
        record_content(&span, "gen_ai.tool.definitions", || transcript::tools(&prompt.functions));
    }
    if let Some(instructions) = &prompt.instructions {
        record_content(&span, "gen_ai.system_instructions", || transcript::instructions(instructions));
    }
    record_content(&span, "gen_ai.input.messages", || transcript::input(&prompt.messages));
    span
}

pub(super) async fn chat(
    models: &dyn Models,
    endpoint: Option<&Endpoint>,
    stream: &StreamId,
    meter: &Meter,
    memory: &mut CallMemory,
    prompt: &Prompt,
    listener: &mut dyn Listener,
) -> Result<Completion, ModelError> {
    let mut observer = ObservingListener {
        listener,
        meter,
        memory,
        span: chat_span(stream, endpoint, prompt),
        provider: names(&prompt.model).0,
        began: Instant::now(),
        has_output: false,
        status: None,
        text: captures_content().then(|| TextCollector::keeping(limits::SPAN_CONTENT_BYTES)),
    };
    let span = observer.span.clone();
    let mut ended = models.stream(endpoint, prompt, &mut observer).instrument(span).await;
    let error = ended.as_ref().err().map_or("", ModelError::code);
    histogram!(DURATION, OPERATION => "chat", PROVIDER => observer.provider, "error_type" => error)
        .record(observer.began.elapsed());
    match &mut ended {
        Ok(completion) => {
            completion.usage = meter.complete(completion.usage);
            observer.succeeded(completion);
        }
        Err(error) => observer.failed(stream, &prompt.model, error.code()),
    }
    ended
}

/// Passes a reply on, and notes what the meter, spans and metrics need of it.
struct ObservingListener<'a> {
    listener: &'a mut dyn Listener,
    meter: &'a Meter,
    memory: &'a mut CallMemory,
    span: Span,
    provider: &'static str,
    began: Instant,
    has_output: bool,
    /// The HTTP status with which the provider refused the request.
    status: Option<u16>,
    text: Option<TextCollector>,
}

impl ObservingListener<'_> {
    fn note_output(&mut self) {
        if std::mem::replace(&mut self.has_output, true) {
            return;
        }
        let waited = self.began.elapsed();
        histogram!(FIRST_CHUNK, OPERATION => "chat", PROVIDER => self.provider).record(waited);
        histogram!(FIRST_TOKEN, "domain" => "agent", "provider" => self.provider).record(waited);
        self.span.record("gen_ai.response.time_to_first_chunk", waited.as_secs_f64());
    }

    fn succeeded(self, completion: &Completion) {
        let Self { span, provider, text, .. } = self;
        count(CALLS, provider, ("outcome", "succeeded"), 1);
        if let Some(usage) = completion.usage.filter(|usage| !usage.estimated) {
            span.record(
                "gen_ai.usage.cache_read.input_tokens",
                i64::try_from(usage.cached_input_tokens).ok(),
            );
            span.record(
                "gen_ai.usage.cache_creation.input_tokens",
                i64::try_from(usage.cache_write_tokens).ok(),
            );
            for (kind, tokens) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
                histogram!(TOKEN_USAGE, OPERATION => "chat", PROVIDER => provider, "gen_ai_token_type" => kind)
                    .record(tokens as f64);
            }
            span.record("gen_ai.usage.reasoning.output_tokens", i64::try_from(usage.reasoning_tokens).ok());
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
        record_list(&span, "gen_ai.response.finish_reasons", [reason]);
        if let Some(kept) = text {
            record_content(&span, "gen_ai.output.messages", || {
                transcript::output(&kept.text, &completion.calls, reason)
            });
        }
    }

    fn failed(self, stream: &StreamId, model: &ModelName, code: &str) {
        // A provider that was silent may have been at work all the time.
        if code != STALLED {
            self.meter.refused();
        }
        self.span.in_scope(|| report_failure(stream, model, self.status, code));
        self.span.record("http.response.status_code", self.status.map(i64::from));
        record_error(&self.span, code);
    }
}

#[async_trait::async_trait]
impl Listener for ObservingListener<'_> {
    fn text(&mut self, delta: &str) {
        self.note_output();
        if let Some(kept) = &mut self.text {
            kept.text(delta);
        }
        self.meter.count_text(delta);
        self.memory.count_text(delta);
        self.listener.text(delta);
    }

    fn progress(&mut self, progress: Progress) {
        self.meter.progress(progress);
        self.memory.note_progress(progress.hidden_bytes);
    }

    fn identified(&mut self, ReplyIdentity { id, model }: ReplyIdentity) {
        self.span.record("gen_ai.response.id", id);
        self.span.record("gen_ai.response.model", model);
    }

    fn refused(&mut self, status: u16) {
        self.status = Some(status);
    }

    async fn make_room(&mut self) {
        self.memory.make_room().await;
    }

    async fn hosted(&mut self, update: Hosted) {
        self.note_output();
        self.meter.count_text("");
        self.listener.hosted(update).await;
    }
}
