//! Tests OTLP over gRPC, against the service that tonic generates.

use std::{fs, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use super::{
    collector::Collector,
    settings::{lone_gateway, request_in},
    trace_id,
};

const GRPC: (&str, &str) = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
const SPAN: &str = "GET /v1/projects/{project}/agents";

#[tokio::test(flavor = "multi_thread")]
async fn spans_go_over_grpc_with_headers_and_compression() {
    let (collector, trace) = (Collector::over_grpc(None).await, &trace_id('1'));
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_INSECURE", "true"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ];
    let (mut gateway, api, _port) =
        lone_gateway(collector.url.trim_start_matches("http://"), &variables).await;
    request_in(&api, trace, "01").await;
    assert_eq!(collector.named(trace, SPAN).await.attributes["service.name"], "everturn-gateway");
    assert_eq!(
        [collector.header("authorization"), collector.header("grpc-encoding")],
        ["Bearer abc", "gzip"]
    );
    gateway.signal(Signal::TERM);
    assert!(gateway.ended().await.success());
    assert!(!gateway.output().contains("not supported"));
}

/// Writes an authority, and a certificate and a key for `server` and for `client`.
fn write_certificates(folder: &Path) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fs::write(folder.join("ca.pem"), authority.pem()).unwrap();
    for name in ["server", "client"] {
        let (key, params) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".to_owned()]).unwrap());
        fs::write(folder.join(format!("{name}.pem")), params.signed_by(&key, &authority).unwrap().pem())
            .unwrap();
        fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_behind_mutual_tls_gets_spans_and_one_that_is_not_trusted_gets_none() {
    let (folder, strangers) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    write_certificates(folder.path());
    write_certificates(strangers.path());
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let read = |name: &str| fs::read(path(name)).unwrap();
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(read("server.pem"), read("server.key")))
        .client_ca_root(Certificate::from_pem(read("ca.pem")));
    let collector = Collector::over_grpc(Some(tls)).await;
    let (certificate, key) = (path("client.pem"), path("client.key"));
    let start = async |authority: &str| {
        let variables = [
            GRPC,
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", authority),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", certificate.as_str()),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", key.as_str()),
        ];
        lone_gateway(&collector.url, &variables).await
    };

    let (gateway, api, _port) = start(strangers.path().join("ca.pem").to_str().unwrap()).await;
    request_in(&api, &trace_id('2'), "01").await;
    gateway.says("the collector takes no spans").await;
    assert!(collector.spans().is_empty());

    let (_gateway, api, _port) = start(&path("ca.pem")).await;
    request_in(&api, &trace_id('3'), "01").await;
    collector.named(&trace_id('3'), SPAN).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_of_the_other_protocol_is_reported_with_the_setting() {
    let collector = Collector::over_grpc(None).await;
    let (gateway, api, _port) = lone_gateway(&collector.url, &[]).await;
    request_in(&api, &trace_id('4'), "01").await;
    gateway.says("and OTEL_EXPORTER_OTLP_PROTOCOL").await;
}
