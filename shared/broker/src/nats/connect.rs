use std::time::Duration;

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use everturn_base::{Host, retry::Backoff};
use futures::StreamExt;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;

use super::{NatsBroker, unavailable};
use crate::{Error, Result};

/// A dead link is noticed after three of these, in time to reach another server within a lease.
const PING_INTERVAL: Duration = Duration::from_millis(500);

impl NatsBroker {
    /// Connects to one of the comma-separated `urls`, and from then on reconnects by itself.
    pub async fn connect(host: &Host, urls: &str, replicas: Option<usize>) -> Result<Self> {
        let servers: std::result::Result<Vec<ServerAddr>, _> = urls.split(',').map(|url| url.trim().parse()).collect();
        // The parser's message could quote the password.
        let servers = servers.map_err(|_| Error::Refused("its address is not like nats://HOST:PORT".to_owned()))?;
        let disruptions = watch::Sender::new(());
        let disrupted = disruptions.clone();
        let mut options = ConnectOptions::new()
            .name("everturn")
            .ping_interval(PING_INTERVAL)
            .connection_timeout(Duration::from_secs(1))
            .reconnect_delay_callback(|attempts| Backoff::BROKER.delay(u32::try_from(attempts).unwrap_or(u32::MAX)))
            .event_callback(move |event| {
                if event == Event::Disconnected {
                    tracing::warn!("lost the broker; reconnecting");
                }
                if matches!(event, Event::Connected | Event::SlowConsumer(_)) {
                    disrupted.send_replace(());
                }
                std::future::ready(())
            });
        if let Some((user, password)) = servers.iter().find_map(|server| Some((server.username()?, server.password()?))) {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = options.user_and_password(decode(user), decode(password));
        }
        let client = options.connect(servers).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => Error::Refused(error.to_string()),
            _ => unavailable(error),
        })?;
        if !client.is_server_compatible(2, 15, 0) {
            let version = client.server_info().version;
            return Err(Error::Refused(format!("it is nats-server {version}, and Everturn needs 2.15 or newer")));
        }

        let broker = Self { client, replicas, disruptions, fleeting: Default::default() };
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
        Ok(broker)
    }
}
