//! One replica of a service, in a container or as a child process.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use testcontainers::core::IntoContainerPort;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ImageExt, NetworkAttachment};

use super::Service;
use super::process::Process;
use crate::support::brokers::{Brokers, Container, Mode, Port, confine, eventually, lend};

/// The usual places of the root certificates. An HTTP client refuses to start without them, even for plain HTTP.
const ROOTS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

pub struct Site<'a> {
    pub brokers: &'a Brokers,
    pub outside: Option<&'a str>,
    pub programs: &'a Path,
}

pub struct Replica {
    pub service: Service,
    pub name: String,
    body: Body,
    /// The port of a gateway's API, or of a worker's probes.
    port: Port,
}

enum Body {
    Container(Box<Container>),
    Process(Box<Process>),
}

const SECRET_KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

impl Replica {
    pub(super) async fn launch(
        site: &Site<'_>,
        service: Service,
        index: usize,
        env: &[(&str, String)],
    ) -> Self {
        let (name, port) = (format!("{}-{index}", service.program()), Port::reserve());
        let program = site.programs.join(service.program());
        let env_with = |ip: &str, brokers: String, folder: &Path| {
            let listen = if service == Service::Gateway { "EVERTURN_LISTEN" } else { "EVERTURN_OPS_LISTEN" };
            [
                env,
                &[
                    (listen, format!("{ip}:{}", port.number)),
                    ("EVERTURN_NATS_URL", brokers),
                    ("EVERTURN_SECRET_KEY", SECRET_KEY.to_owned()),
                    ("EVERTURN_SEARCH_DIR", folder.join(&name).display().to_string()),
                ],
            ]
            .concat()
        };
        let body = match Mode::get().await {
            Mode::Containers(image) => {
                let network = NetworkAttachment::new(site.brokers.network().unwrap());
                let roots = ROOTS.into_iter().find(|path| Path::new(path).exists()).expect("CA roots");
                let mut request = (lend(image, &[&program, Path::new(roots)]).await)
                    .with_container_name(format!("{}-{name}", network.name()))
                    .with_hostname(&name)
                    .with_network(site.outside.unwrap())
                    .add_network(&network)
                    .with_mapped_port(port.number, port.number.tcp())
                    .with_host_config_modifier(confine)
                    .with_env_var("SSL_CERT_FILE", roots);
                for (name, value) in env_with("0.0.0.0", site.brokers.network_urls(), Path::new("/tmp")) {
                    request = request.with_env_var(name, value);
                }
                Body::Container(Box::new(Container::new(request.start().await.unwrap(), network)))
            }
            Mode::Processes(_) => {
                let log = site.programs.join(format!("{name}.log"));
                Body::Process(Box::new(Process::launch(
                    program,
                    env_with("127.0.0.1", site.brokers.urls(), site.programs),
                    log,
                )))
            }
        };
        Self { service, name, body, port }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port.number)
    }

    /// Waits until the replica is ready. Nothing restarts a replica that has died by itself, so this also catches a
    /// crash.
    pub async fn ready(&self) -> Result<()> {
        let http = everturn_http::client_builder().no_proxy().timeout(Duration::from_secs(5)).build()?;
        let ready =
            eventually(|| async { Ok(http.get(self.url() + "/readyz").send().await?.error_for_status()?) });
        ready.await.map(drop).with_context(|| format!("{} does not become ready", self.name))
    }

    pub async fn kill(&self) {
        match &self.body {
            Body::Container(container) => container.stop_by("SIGKILL").await,
            Body::Process(process) => _ = process.stop_by(Signal::KILL).await,
        }
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub async fn drain(&self) -> Result<()> {
        let code = match &self.body {
            Body::Container(container) => {
                container.stop_by("SIGTERM").await;
                container.exit_code().await
            }
            Body::Process(process) => process.stop_by(Signal::TERM).await,
        };
        ensure!(code == Some(0), "{} answered SIGTERM with the exit code {code:?}", self.name);
        Ok(())
    }

    pub async fn start(&self) {
        match &self.body {
            Body::Container(container) => container.start().await,
            Body::Process(process) => process.start().await,
        }
    }

    pub async fn pause(&self) {
        match &self.body {
            Body::Container(container) => container.pause().await,
            Body::Process(process) => process.signal(Signal::STOP).await,
        }
    }

    pub async fn resume(&self) {
        match &self.body {
            Body::Container(container) => container.resume().await,
            Body::Process(process) => process.signal(Signal::CONT).await,
        }
    }

    pub fn container(&self) -> Option<&Container> {
        match &self.body {
            Body::Container(container) => Some(container),
            Body::Process(_) => None,
        }
    }

    pub async fn log(&self) -> String {
        match &self.body {
            Body::Container(container) => container.log().await,
            Body::Process(process) => process.log(),
        }
    }
}
