use std::{path::PathBuf, sync::Arc, time::Duration};

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use everturn_base::{Host, retry::Backoff};
use futures::StreamExt;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;

use super::{NatsBroker, parting::Parting, presence, unavailable};
use crate::{Error, Result};

/// A dead link is noticed after three of these, in time to reach another server within a lease.
const PING_INTERVAL: Duration = Duration::from_millis(500);

/// How to reach the broker.
#[derive(Clone, Default)]
pub struct Access {
    /// The servers' addresses are separated by commas. One of them may hold `user:password@`.
    pub urls: String,
    pub token: Option<String>,
    pub credentials_file: Option<PathBuf>,
    /// This certificate is trusted in place of the system's roots. It makes TLS required, as a `tls://` address
    /// does.
    pub ca_file: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    /// New logs get this many replicas. The default is three on a cluster, and one otherwise.
    pub replicas: Option<usize>,
}

impl Access {
    pub fn new(urls: impl Into<String>) -> Self {
        Self { urls: urls.into(), ..Self::default() }
    }

    async fn options(&self, servers: &[ServerAddr]) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new();
        if let Some((user, password)) =
            servers.iter().find_map(|server| Some((server.username()?, server.password()?)))
        {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = options.user_and_password(decode(user), decode(password));
        }
        if let Some(token) = &self.token {
            options = options.token(token.clone());
        }
        let unusable =
            |path: &PathBuf, error| Error::Refused(format!("{} is unusable: {error}", path.display()));
        if let Some(path) = &self.credentials_file {
            options = options.credentials_file(path).await.map_err(|error| unusable(path, error))?;
        }
        // The client reads these at each connection, and would take a missing one for an outage.
        for path in self
            .ca_file
            .iter()
            .chain(self.certificate_and_key.iter().flat_map(|(certificate, key)| [certificate, key]))
        {
            tokio::fs::read(path).await.map_err(|error| unusable(path, error))?;
            options = options.require_tls(true);
        }
        if let Some(path) = &self.ca_file {
            options = options.add_root_certificates(path.clone());
        }
        if let Some((certificate, key)) = self.certificate_and_key.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        Ok(options)
    }
}

impl NatsBroker {
    /// Connects once, and from then on reconnects by itself.
    pub async fn connect(host: &Host, access: &Access) -> Result<Self> {
        let servers: std::result::Result<Vec<ServerAddr>, _> =
            access.urls.split(',').map(|url| url.trim().parse()).collect();
        // The parser's message could quote the password.
        let servers =
            servers.map_err(|_| Error::Refused("its address is not like nats://HOST:PORT".to_owned()))?;
        let disruptions = watch::Sender::new(());
        let disrupted = disruptions.clone();
        let parting = Arc::<Parting>::default();
        let chooser = parting.clone();
        let options = access
            .options(&servers)
            .await?
            .name("everturn")
            .ping_interval(PING_INTERVAL)
            .connection_timeout(Duration::from_secs(1))
            .reconnect_delay_callback(|attempts| {
                Backoff::BROKER.delay(u32::try_from(attempts).unwrap_or(u32::MAX))
            })
            .reconnect_to_server_callback(move |servers, _| std::future::ready(chooser.choose(&servers)))
            .event_callback(move |event| {
                if event == Event::Disconnected {
                    tracing::warn!("lost the broker; reconnecting");
                }
                // The client's own log is never shown, because it holds what is published.
                if matches!(event, Event::ServerError(_) | Event::SlowConsumer(_) | Event::LameDuckMode) {
                    tracing::warn!(%event, "the broker reports trouble");
                }
                if matches!(event, Event::Connected | Event::SlowConsumer(_)) {
                    disrupted.send_replace(());
                }
                std::future::ready(())
            });
        let client = options.connect(servers).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                Error::Refused(error.to_string())
            }
            _ => unavailable(error),
        })?;
        if !client.is_server_compatible(2, 15, 0) {
            let version = client.server_info().version;
            return Err(Error::Refused(format!(
                "it is nats-server {version}, and Everturn needs 2.15 or newer"
            )));
        }

        let subject = client.new_inbox();
        let roll_calls = client.subscribe(subject.clone()).await.map_err(unavailable)?;
        host.spawn(presence::answer_roll_calls(client.clone(), roll_calls)).detach();

        let broker = Self {
            client,
            host: host.clone(),
            replicas: access.replicas,
            disruptions,
            fleeting: Default::default(),
            presence: subject.into(),
            parting,
        };
        // Only a leader republishes, so an election can swallow a notice.
        let elections = broker.client.subscribe("$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.>").await;
        let (mut elections, disrupted) = (elections.map_err(unavailable)?, broker.disruptions.clone());
        host.spawn(async move {
            while elections.next().await.is_some() {
                disrupted.send_replace(());
            }
        })
        .detach();
        host.spawn(broker.clone().restore_fleeting_logs()).detach();
        host.spawn(broker.clone().leave_parted_servers()).detach();
        Ok(broker)
    }
}
