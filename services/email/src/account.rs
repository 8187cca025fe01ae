//! An account is an opened connection, together with the means to reach its servers.

use everturn_sdk::{
    Failure, Store,
    http::{Client, Reach},
};
use std::{fmt::Debug, io, sync::Arc, time::Duration};

use everturn_descriptor::hooks::{Connected, Health, report_status};
use everturn_email_contract::{KIND, Security, Server, Settings};
use everturn_secrets::Keyring;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OnceCell,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, ServerName, pem::PemObject},
    },
};

use crate::oauth::Tokens;

/// This limit applies to connecting and logging in, and to each later command.
pub(crate) const COMMAND_TIME: Duration = Duration::from_secs(60);
/// This limit applies to sending or fetching one whole mail.
pub(crate) const TRANSFER_TIME: Duration = Duration::from_secs(10 * 60);

pub trait Socket: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin> Socket for T {}

/// Opens sockets. It is a trait so that a simulation can replace the network.
#[async_trait::async_trait]
pub trait Dial: Send + Sync + 'static {
    async fn dial(&self, host: &str, port: u16, reach: Reach) -> io::Result<Box<dyn Socket>>;
}

pub struct Network;

#[async_trait::async_trait]
impl Dial for Network {
    async fn dial(&self, host: &str, port: u16, reach: Reach) -> io::Result<Box<dyn Socket>> {
        let addresses = reach.resolve(host, port).await.map_err(io::Error::other)?;
        Ok(Box::new(TcpStream::connect(&addresses[..]).await?))
    }
}

/// The domain's processors share this.
#[derive(Clone)]
pub(crate) struct Accounts {
    pub keyring: Keyring,
    pub http: Client,
    pub tokens: Arc<Tokens>,
    dial: Arc<dyn Dial>,
    /// This is cached because loading the system's certificate authorities is slow.
    system_tls: Arc<OnceCell<TlsConnector>>,
}

pub(crate) struct Account {
    pub accounts: Accounts,
    pub store: Store,
    pub connected: Connected,
    pub settings: Settings,
    /// The addresses that its project could reach when it was opened.
    pub reach: Reach,
}

impl Accounts {
    pub fn new(keyring: Keyring, dial: Arc<dyn Dial>, http: Client) -> Self {
        Self { keyring, http, tokens: Arc::default(), dial, system_tls: Arc::default() }
    }

    pub async fn open(&self, store: &Store, project: &str, name: &str) -> Result<Account, Failure> {
        let connected = everturn_channel::open_connection(store, &self.keyring, KIND, project, name).await?;
        let settings = connected.settings().map_err(unusable)?;
        let reach = everturn_channel::reach_of(store, &connected).await?;
        Ok(Account { accounts: self.clone(), store: store.clone(), connected, settings, reach })
    }
}

impl Account {
    /// Records in the connection's status how an activity has gone.
    pub async fn report(&self, activity: &str, health: Health<'_>) {
        report_status(self.store.raw(), &self.connected, activity, health).await;
    }

    pub async fn report_failure(&self, activity: &str, failure: &Failure) {
        if let Some(fault) = failure.fault() {
            self.report(activity, Health::Failing(fault)).await;
        }
    }

    /// Connects to a server. With STARTTLS the socket is not encrypted yet.
    pub async fn dial(&self, server: &Server) -> Result<Box<dyn Socket>, Failure> {
        let Server { host, port, security } = server;
        let socket = self.accounts.dial.dial(host, *port, self.reach).await;
        let socket = socket
            .map_err(|error| Failure::transient("mail_unreachable", format!("{host}:{port}: {error}")))?;
        if *security == Security::Tls { self.encrypt(server, socket).await } else { Ok(socket) }
    }

    pub async fn encrypt(
        &self,
        server: &Server,
        socket: Box<dyn Socket>,
    ) -> Result<Box<dyn Socket>, Failure> {
        let connector = match &self.settings.ca_certificate {
            Some(pem) => connector(Some(pem))?,
            None => self.accounts.system_tls.get_or_try_init(|| async { connector(None) }).await?.clone(),
        };
        let name = ServerName::try_from(server.host.clone()).map_err(unusable)?;
        match connector.connect(name, socket).await {
            Ok(socket) => Ok(Box::new(socket)),
            Err(error) => Err(Failure::transient("tls_failed", format!("TLS with {}: {error}", server.host))),
        }
    }
}

fn connector(authorities: Option<&str>) -> Result<TlsConnector, Failure> {
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
    let builder = match authorities {
        None => builder.with_platform_verifier().map_err(unusable)?,
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
                roots.add(certificate.map_err(unusable)?).map_err(unusable)?;
            }
            builder.with_root_certificates(roots)
        }
    };
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

/// Makes the error transient, because an operator can fix the connection and waiting mail should not be lost.
pub(crate) fn unusable(cause: impl std::fmt::Display) -> Failure {
    Failure::transient("connection_unusable", cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_mail_server_at_a_private_address_is_dialled_only_if_the_project_may_reach_it() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        for host in ["127.0.0.1", "localhost"] {
            let refusal = Network.dial(host, port, Reach::PublicOnly).await.unwrap_err();
            assert!(refusal.to_string().contains("not a public one"), "{host}: {refusal}");
        }
        assert!(Network.dial("127.0.0.1", port, Reach::Any).await.is_ok());
    }
}
