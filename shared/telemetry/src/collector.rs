//! The variables that say where spans are sent, and how.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use url::Url;

use crate::settings::{switch, variable};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    Grpc,
    Http,
}

impl Protocol {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Grpc, Self::Http].into_iter().find(|protocol| name.eq_ignore_ascii_case(protocol.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::Http => "http/protobuf",
        }
    }

    fn usual_port(self) -> u16 {
        match self {
            Self::Grpc => 4317,
            Self::Http => 4318,
        }
    }

    /// Returns what to tell an operator whose collector is on the other protocol's usual port.
    fn advice_on(self, port: Option<u16>) -> Option<String> {
        let other = if self == Self::Grpc { Self::Http } else { Self::Grpc };
        (port == Some(other.usual_port())).then(|| {
            format!(
                "spans are sent as {}, but port {} usually takes {}; set OTEL_EXPORTER_OTLP_PROTOCOL={2}, or use port {}",
                self.name(),
                other.usual_port(),
                other.name(),
                self.usual_port()
            )
        })
    }
}

pub(crate) struct Collector {
    pub url: Url,
    pub protocol: Protocol,
    pub timeout: Duration,
}

/// The contents of PEM files.
pub(crate) struct Tls {
    /// The authorities to trust in place of the system's.
    pub authorities: Option<Vec<u8>>,
    /// This service's own certificate, and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Collector {
    pub fn read() -> Result<Option<Self>> {
        let protocol = option("PROTOCOL").and_then(|(_, name)| Protocol::named(&name));
        let protocol = protocol.unwrap_or(Protocol::Http);
        let usual = format!("http://localhost:{}", protocol.usual_port());
        let is_chosen =
            variable("OTEL_TRACES_EXPORTER").map(|list| list.split(',').any(|it| it.trim() == "otlp"));
        let (name, mut address) = match (is_chosen, option("ENDPOINT")) {
            (Some(false), _) | (None, None) => return Ok(None),
            (_, Some(given)) => given,
            (Some(true), None) => (String::new(), usual.clone()),
        };
        if protocol == Protocol::Http && !name.contains("TRACES") {
            address = format!("{}/v1/traces", address.trim_end_matches('/'));
        }
        if protocol == Protocol::Grpc && !address.contains("://") {
            let is_insecure = option("INSECURE").map_or(Ok(false), |(name, _)| switch(&name))?;
            address = format!("{}://{address}", if is_insecure { "http" } else { "https" });
        }
        let url = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("{name} must be a URL such as {usual}"))?;
        let timeout = option("TIMEOUT").and_then(|(_, milliseconds)| milliseconds.parse().ok());
        Ok(Some(Self { url, protocol, timeout: timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis) }))
    }

    /// Returns what is doubtful about the choice of protocol.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unknown = option("PROTOCOL").filter(|(_, value)| Protocol::named(value).is_none());
        let unknown = unknown.map(|(name, value)| {
            format!("{name} is {value:?}, but only grpc and http/protobuf are supported; spans are sent as http/protobuf")
        });
        unknown.into_iter().chain(self.protocol.advice_on(self.url.port()))
    }
}

impl Tls {
    pub fn read() -> Result<Self> {
        let file = |suffix| {
            let read = |(name, path): (String, String)| -> Result<Vec<u8>> {
                let pem = std::fs::read_to_string(&path)
                    .with_context(|| format!("{name} must be the path of a PEM file"))?;
                ensure!(pem.contains("-----BEGIN "), "{name} names {path}, which is not a PEM file");
                Ok(pem.into_bytes())
            };
            option(suffix).map(read).transpose()
        };
        let (certificate, key) = (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?);
        ensure!(
            certificate.is_some() == key.is_some(),
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together"
        );
        Ok(Self { authorities: file("CERTIFICATE")?, identity: certificate.zip(key) })
    }
}

/// Returns the name and the value of the variable that decides an option: the one for traces comes first.
pub(crate) fn option(suffix: &str) -> Option<(String, String)> {
    [format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"), format!("OTEL_EXPORTER_OTLP_{suffix}")]
        .into_iter()
        .find_map(|name| variable(&name).map(|value| (name, value)))
}

#[cfg(test)]
mod tests {
    use super::Protocol;

    #[test]
    fn the_other_protocols_port_gets_advice() {
        let advice = Protocol::Http.advice_on(Some(4317)).unwrap();
        assert!(advice.ends_with("set OTEL_EXPORTER_OTLP_PROTOCOL=grpc, or use port 4318"), "{advice}");
        let advice = Protocol::Grpc.advice_on(Some(4318)).unwrap();
        assert!(advice.ends_with("=http/protobuf, or use port 4317"), "{advice}");
        assert_eq!([Protocol::Grpc.advice_on(Some(4317)), Protocol::Http.advice_on(None)], [None, None]);
    }
}
