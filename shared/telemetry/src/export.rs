//! Sends spans to a collector, from a thread of their own and a queue that drops what does not fit.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{
    WithExportConfig, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tokio::runtime::Runtime;

use crate::{
    collector::{Collector, Protocol, Tls},
    past::Ids,
    settings::{Settings, variable},
};

/// A gRPC server refuses a request of more than 4 MiB by default, which a few spans with content would fill.
const REQUEST_BYTES: usize = 3 << 20;
/// A span takes less than this besides the values of its attributes.
const SPAN_BYTES: usize = 2048;

pub(crate) fn provider(service: &str, settings: &Settings) -> Result<SdkTracerProvider> {
    let builder =
        SdkTracerProvider::builder().with_sampler(settings.sampler.clone()).with_id_generator(Ids::default());
    let Some(collector) = &settings.collector else { return Ok(builder.build()) };
    let tls = Tls::read()?;
    let built = match collector.protocol {
        Protocol::Grpc => over_grpc(collector, tls).map(|(exporter, runtime)| (exporter, Some(runtime))),
        Protocol::Http => over_http(collector, tls).map(|exporter| (exporter, None)),
    };
    let (exporter, runtime) = built.context("the OTEL_EXPORTER_OTLP settings are unusable")?;
    let exporter = Exporter {
        exporter,
        runtime,
        protocol: collector.protocol,
        collector: collector.url.origin().ascii_serialization(),
        is_failing: AtomicBool::new(false),
    };
    Ok(builder.with_resource(resource(service)).with_batch_exporter(exporter).build())
}

fn over_http(collector: &Collector, tls: Tls) -> Result<opentelemetry_otlp::SpanExporter> {
    let mut client = reqwest::blocking::Client::builder().timeout(collector.timeout);
    if let Some(authorities) = tls.authorities {
        client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&authorities)?);
    }
    if let Some((certificate, key)) = tls.identity {
        client = client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    // A blocking client cannot be built on a thread that runs asynchronous tasks, as the caller's may.
    let client =
        std::thread::spawn(|| client.build()).join().ok().context("no HTTP client could be made")??;
    Ok(opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
        .with_http_client(client)
        .with_endpoint(collector.url.as_str())
        .with_timeout(collector.timeout)
        .build()?)
}

/// The connection gets a runtime of its own, because the last spans are sent after the service's has ended.
fn over_grpc(collector: &Collector, tls: Tls) -> Result<(opentelemetry_otlp::SpanExporter, Runtime)> {
    let mut builder = opentelemetry_otlp::SpanExporter::builder()
        .with_tonic()
        .with_endpoint(collector.url.origin().ascii_serialization())
        .with_timeout(collector.timeout);
    if collector.url.scheme() == "https" {
        let mut config = match tls.authorities {
            Some(authorities) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = tls.identity {
            config = config.identity(Identity::from_pem(certificate, key));
        }
        builder = builder.with_tls_config(config.timeout(collector.timeout));
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("otlp")
        .enable_all()
        .build()?;
    let exporter = {
        let _entered = runtime.enter();
        builder.build()?
    };
    Ok((exporter, runtime))
}

/// Describes the service. Each source of attributes overrides those before it.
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

/// Sends batches. It says once that spans are being lost, and once that they no longer are.
#[derive(Debug)]
struct Exporter {
    exporter: opentelemetry_otlp::SpanExporter,
    runtime: Option<Runtime>,
    protocol: Protocol,
    /// The collector's origin. The rest of its URL, like the exporter's error, may hold credentials.
    collector: String,
    is_failing: AtomicBool,
}

impl Exporter {
    async fn send(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        while !batch.is_empty() {
            let mut bytes = 0;
            let fitting = batch.iter().take_while(|span| {
                bytes += SPAN_BYTES + span.attributes.iter().map(|it| it.value.as_str().len()).sum::<usize>();
                bytes <= REQUEST_BYTES
            });
            let count = fitting.count().max(1);
            let request: Vec<_> = batch.drain(..count).collect();
            // The SDK calls this on a thread that does nothing else, so it may block.
            match &self.runtime {
                Some(runtime) => runtime.block_on(self.exporter.export(request))?,
                None => self.exporter.export(request).await?,
            }
        }
        Ok(())
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = self.send(batch).await;
        match (self.is_failing.swap(exported.is_err(), Ordering::Relaxed), &exported) {
            (false, Err(_)) => tracing::warn!(
                collector = self.collector,
                protocol = self.protocol.name(),
                "the collector takes no spans; check its address, its certificate, its headers, and OTEL_EXPORTER_OTLP_PROTOCOL"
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
