//! Sending spans to a collector, from a thread of their own and a queue that drops what does not fit.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use opentelemetry::KeyValue;
use opentelemetry_otlp::WithExportConfig;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};

use crate::settings::{Settings, variable};

pub(crate) fn provider(service: &str, settings: &Settings) -> anyhow::Result<SdkTracerProvider> {
    let builder = SdkTracerProvider::builder().with_sampler(settings.sampler.clone());
    let Some(endpoint) = &settings.endpoint else { return Ok(builder.build()) };
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_endpoint(endpoint.as_str())
        .build()
        .context("the OTEL_EXPORTER_OTLP settings are unusable")?;
    let exporter = Reporting {
        exporter,
        collector: endpoint.origin().ascii_serialization(),
        is_failing: AtomicBool::new(false),
    };
    Ok(builder.with_resource(resource(service)).with_batch_exporter(exporter).build())
}

/// Each source overrides those before it.
fn resource(service: &str) -> Resource {
    Resource::builder_empty()
        .with_service_name(service.to_owned())
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("process.pid", i64::from(std::process::id())))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// Says once that spans are being lost, and once that they no longer are.
#[derive(Debug)]
struct Reporting {
    exporter: opentelemetry_otlp::SpanExporter,
    /// Its origin only: the rest of a URL, like the exporter's error, may hold credentials.
    collector: String,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = self.exporter.export(batch).await;
        match (self.is_failing.swap(exported.is_err(), Ordering::Relaxed), &exported) {
            (false, Err(_)) => tracing::warn!(
                collector = self.collector,
                "the collector takes no spans; check its address, its headers, and that it speaks OTLP over HTTP"
            ),
            (true, Ok(())) => tracing::info!(collector = self.collector, "the collector takes spans again"),
            _ => {}
        }
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
