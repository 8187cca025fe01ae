//! A connection, and the way to its servers.

use std::{fmt::Debug, io, sync::Arc, time::Duration};

use everturn_hooks::{
    Connected,
    email::{KIND, Security, Server, Settings},
};
use everturn_journal::Journal;
use everturn_processor::Failure;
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

/// For connecting and logging in, and for each command after that.
pub(crate) const COMMAND_TIME: Duration = Duration::from_secs(60);
/// For a whole mail to go one way or the other.
pub(crate) const TRANSFER_TIME: Duration = Duration::from_secs(10 * 60);

pub trait Socket: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin> Socket for T {}

/// Opens sockets, so that a simulation can stand in for the network.
#[async_trait::async_trait]
pub trait Dial: Send + Sync + 'static {
    async fn dial(&self, host: &str, port: u16) -> io::Result<Box<dyn Socket>>;
}

pub struct Network;

#[async_trait::async_trait]
impl Dial for Network {
    async fn dial(&self, host: &str, port: u16) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(TcpStream::connect((host, port)).await?))
    }
}

/// What the domain's processors share.
#[derive(Clone)]
pub(crate) struct Accounts {
    keyring: Keyring,
    dial: Arc<dyn Dial>,
    /// Loading the system's authorities is slow.
    system_tls: Arc<OnceCell<TlsConnector>>,
}

pub(crate) struct Account {
    accounts: Accounts,
    pub connected: Connected,
    pub settings: Settings,
}

impl Accounts {
    pub fn new(keyring: Keyring, dial: Arc<dyn Dial>) -> Self {
        Self { keyring, dial, system_tls: Arc::default() }
    }

    pub async fn open(&self, journal: &Journal, project: &str, name: &str) -> Result<Account, Failure> {
        let connected = everturn_channel::connect(journal, &self.keyring, KIND, project, name).await?;
        let settings = connected.settings().map_err(unusable)?;
        Ok(Account { accounts: self.clone(), connected, settings })
    }
}

impl Account {
    /// With STARTTLS it is not encrypted yet.
    pub async fn dial(&self, server: &Server) -> Result<Box<dyn Socket>, Failure> {
        let Server { host, port, security } = server;
        let socket = self.accounts.dial.dial(host, *port).await;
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

/// An operator can mend it, and what waits meanwhile should not be lost.
pub(crate) fn unusable(cause: impl std::fmt::Display) -> Failure {
    Failure::transient("connection_unusable", cause)
}
