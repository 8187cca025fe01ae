//! The variables that set up telemetry. The SDK passes over a bad value in silence, so they are checked here.
//!
//! A malformed value is refused. One that merely is not supported gets a warning, since a platform may set it for all its pods.

use anyhow::{Context, Result, bail, ensure};
use opentelemetry_sdk::trace::Sampler;

use crate::collector::{Collector, option};

const CAPTURE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
const SAMPLERS: [&str; 3] = ["always_on", "always_off", "traceidratio"];
/// OpenTelemetry's SDK reads these numeric variables itself.
const NUMBERS: [&str; 7] = [
    "OTEL_BSP_SCHEDULE_DELAY",
    "OTEL_BSP_MAX_QUEUE_SIZE",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_SPAN_LINK_COUNT_LIMIT",
    "OTEL_EXPORTER_OTLP_TIMEOUT",
    "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT",
];
const OTHERS: [&str; 5] = [
    CAPTURE,
    "OTEL_SDK_DISABLED",
    "OTEL_SERVICE_NAME",
    "OTEL_RESOURCE_ATTRIBUTES",
    "OTEL_TRACES_SAMPLER_ARG",
];

pub(crate) struct Settings {
    pub logs_json: bool,
    /// Where spans are sent, if anywhere.
    pub collector: Option<Collector>,
    pub sampler: Sampler,
    pub captures_content: bool,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let logs_json = match variable("EVERTURN_LOG_FORMAT").as_deref() {
            None | Some("text") => false,
            Some("json") => true,
            Some(other) => bail!("EVERTURN_LOG_FORMAT is {other:?}, and must be json or text"),
        };
        let collector = if switch("OTEL_SDK_DISABLED")? { None } else { Collector::read()? };
        if collector.is_some() {
            check_exporter()?;
        }
        Ok(Self { logs_json, collector, sampler: sampler()?, captures_content: captures_content()? })
    }
}

/// Reads an environment variable. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Returns the `OTEL_*` variables that ask for something which nothing here does.
pub(crate) fn unsupported() -> Vec<String> {
    let is_met = |name: &str, value: &str| match name {
        "OTEL_METRICS_EXPORTER" => matches!(value, "none" | "prometheus"),
        "OTEL_LOGS_EXPORTER" => value == "none",
        "OTEL_PROPAGATORS" => value == "tracecontext",
        "OTEL_TRACES_EXPORTER" => matches!(value, "otlp" | "none"),
        "OTEL_TRACES_SAMPLER" => SAMPLERS.contains(&value.trim_start_matches("parentbased_")),
        _ => match name.trim_start_matches("OTEL_EXPORTER_OTLP_").trim_start_matches("TRACES_") {
            "COMPRESSION" => matches!(value, "none" | "gzip"),
            "ENDPOINT" | "HEADERS" | "PROTOCOL" | "INSECURE" => true,
            "CERTIFICATE" | "CLIENT_CERTIFICATE" | "CLIENT_KEY" => true,
            _ => NUMBERS.contains(&name) || OTHERS.contains(&name),
        },
    };
    std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with("OTEL_") && variable(name).is_some_and(|value| !is_met(name, &value)))
        .collect()
}

fn captures_content() -> Result<bool> {
    match variable(CAPTURE).map(|mode| mode.to_uppercase()).as_deref() {
        Some("SPAN_ONLY" | "SPAN_AND_EVENT") => Ok(true),
        Some("NO_CONTENT" | "EVENT_ONLY") => Ok(false),
        _ => switch(CAPTURE),
    }
}

pub(crate) fn switch(name: &str) -> Result<bool> {
    let Some(value) = variable(name) else { return Ok(false) };
    value
        .to_lowercase()
        .parse()
        .ok()
        .with_context(|| format!("{name} is {value:?}, and must be true or false"))
}

fn check_exporter() -> Result<()> {
    let attributes = "OTEL_RESOURCE_ATTRIBUTES".to_owned();
    let attributes = variable(&attributes).map(|value| (attributes, value));
    for (name, pairs) in option("HEADERS").into_iter().chain(attributes) {
        // The value may hold a credential, so it is not quoted.
        let is_list = pairs.split_terminator(',').all(|pair| pair.contains('='));
        ensure!(is_list, "{name} must be like key=value,key=value");
    }
    for name in NUMBERS {
        ensure!(variable(name).is_none_or(|it| it.parse::<u32>().is_ok()), "{name} must be a whole number");
    }
    Ok(())
}

fn sampler() -> Result<Sampler> {
    let name = variable("OTEL_TRACES_SAMPLER").unwrap_or_default();
    let root = name.strip_prefix("parentbased_");
    let sampler = match root.unwrap_or(&name) {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => {
            let ratio = variable("OTEL_TRACES_SAMPLER_ARG").map_or(Some(1.0), |ratio| ratio.parse().ok());
            let ratio = ratio.filter(|ratio| (0.0..=1.0).contains(ratio));
            Sampler::TraceIdRatioBased(ratio.context("OTEL_TRACES_SAMPLER_ARG must be from 0 to 1")?)
        }
        _ => return Ok(Sampler::ParentBased(Box::new(Sampler::AlwaysOn))),
    };
    Ok(if root.is_some() { Sampler::ParentBased(Box::new(sampler)) } else { sampler })
}
