//! This processor keeps one Socket Mode connection open for each declared connection that has an `app_token`.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_channel::ConnectionState;
use everturn_contracts::connection::Connection;
use everturn_descriptor::hooks::{Health, RECEIVING, Verified};
use everturn_http::{Connections, Reach, Url};
use everturn_sdk::{Definition, Failure, Fault, Keeper, Keeps, Nothing, Plan, Processor, Streams};
use everturn_slack_contract::{APP_TOKEN, KIND, sort};
use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use crate::{
    api::{Api, Slack},
    status,
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// After this much silence the client pings, and after as much again it gives up the socket.
const SILENCE: Duration = Duration::from_secs(15);
/// At least this much time passes between two sockets, however soon Slack asks for another.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const CLOSING_TIME: Duration = Duration::from_millis(500);
const SHARED_APP: &str = "another program has a socket open for this Slack app, and gets some of its messages; \
    stop it, or give it an app of its own";

type WebSocket = WebSocketStream<reqwest::Upgraded>;

pub(crate) struct Sockets(pub Slack);

/// The job holds the revision's seal, so that a change to the connection opens a new socket.
#[derive(PartialEq)]
struct Listen(String);

#[derive(Deserialize)]
struct Envelope {
    r#type: String,
    envelope_id: Option<String>,
    payload: Option<Box<RawValue>>,
    /// The greeting says how many sockets the app has open, including this one.
    num_connections: Option<u32>,
}

impl Processor for Sockets {
    const NAME: &'static str = "sockets";
    const STREAMS: Streams = Streams::Kind(Connection::KIND);

    type State = ConnectionState;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, declared: &ConnectionState, plan: &mut Plan<Self>) {
        if let Some(connection) = declared.of_kind(KIND)
            && connection.credentials.iter().any(|name| name == APP_TOKEN)
        {
            plan.keep(Listen(connection.seal.clone()));
        }
    }
}

impl Keeps<Listen> for Sockets {
    async fn keep(&self, keeper: &Keeper<Self>, _: &Listen) -> Result<(), Failure> {
        let id = keeper.stream().id();
        let api = self.0.open(keeper.store(), id.project(), id.name()).await?;
        loop {
            let reach = everturn_channel::reach_of(keeper.store(), &api.connected).await?;
            let connected = connect(&api, reach).await;
            if let Err(
                Failure::Transient { fault, .. } | Failure::Permanent(fault) | Failure::Unknown(fault),
            ) = &connected
            {
                status::report(&api, RECEIVING, Health::Failing(fault)).await;
            }
            let (socket, least_life) = (connected?, sleep(SHORTEST_LIFE));
            tracing::info!(connection = %id, "connected to Slack in Socket Mode");
            listen(keeper, &api, socket, reach).await?;
            least_life.await;
        }
    }
}

/// Opens a socket. Its URL holds a ticket, so no error may repeat the URL.
async fn connect(api: &Api, reach: Reach) -> Result<WebSocket, Failure> {
    let opened = api.call_with(APP_TOKEN, "apps.connections.open", &json!({})).await?;
    let url = match opened["url"].as_str().and_then(|url| url.split_once("://")) {
        Some(("wss", rest)) => format!("https://{rest}"),
        Some(("ws", rest)) if api.base().starts_with("http://") => format!("http://{rest}"),
        _ => return Err(broken("Slack gave no usable address")),
    };
    let url = Url::parse(&url).map_err(broken)?;
    let client = client_within(reach, &url, &api.slack.socket_client)?;
    // The handshake goes through the HTTP client, so that its TLS settings and its proxies apply.
    let request = client.get(url).header("Connection", "Upgrade").header("Upgrade", "websocket");
    let key = BASE64_STANDARD.encode(api.host.random::<16>());
    let request = request.header("Sec-WebSocket-Version", "13").header("Sec-WebSocket-Key", key);
    let upgrading = timeout(HANDSHAKE_TIME, async { request.send().await?.upgrade().await });
    let upgraded = upgrading.await.map_err(broken)?.map_err(|error| broken(error.without_url()))?;
    Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await)
}

/// Returns a client that connects only within the project's reach. Slack's answer names the address, so no check of
/// the connection's declaration has seen it.
fn client_within(
    reach: Reach,
    url: &Url,
    unrestricted: &reqwest::Client,
) -> Result<reqwest::Client, Failure> {
    reach.check_url(url).map_err(broken)?;
    match reach {
        Reach::Any => Ok(unrestricted.clone()),
        Reach::PublicOnly => reach.restrict(Connections::default().client_builder()).build().map_err(broken),
    }
}

/// Stores events until Slack asks for a new socket. Slack sends again whatever was not acknowledged by then.
async fn listen(
    keeper: &Keeper<Sockets>,
    api: &Api,
    mut socket: WebSocket,
    reach: Reach,
) -> Result<(), Failure> {
    let mut has_pinged = false;
    loop {
        let frame = timeout(SILENCE, socket.next()).await;
        everturn_channel::check_reach_kept(keeper.store(), &api.connected, reach).await?;
        let Ok(frame) = frame else {
            if std::mem::replace(&mut has_pinged, true) {
                return Err(broken("Slack does not answer a ping"));
            }
            send(&mut socket, Message::Ping(Default::default())).await?;
            continue;
        };
        has_pinged = false;
        let Message::Text(text) = frame.ok_or_else(|| broken("Slack closed it"))?.map_err(broken)? else {
            continue;
        };
        let Ok(Envelope { r#type, envelope_id, payload, num_connections }) = serde_json::from_str(&text)
        else {
            continue;
        };
        if let Some(sockets @ 2..) = num_connections {
            tracing::warn!(connection = %keeper.stream().id(), num_connections = sockets, "{SHARED_APP}");
            status::report(api, RECEIVING, Health::Warning(&Fault::new("too_many_sockets", SHARED_APP)))
                .await;
        } else if r#type == "hello" {
            status::report(api, RECEIVING, Health::Working).await;
        }
        if r#type == "disconnect" {
            // Slack would count this socket in its next greeting if it had not seen it close.
            let closing = async {
                let _closed_already = socket.close(None).await;
                while let Some(Ok(_)) = socket.next().await {}
            };
            let _either_way = timeout(CLOSING_TIME, closing).await;
            return Ok(());
        }
        match payload.map(|payload| sort(payload.get().to_owned().into())) {
            Some(Ok(Verified::Deliver(delivery))) => {
                everturn_channel::store_delivery(keeper.store(), &api.connected, &delivery).await?;
            }
            Some(Err(_)) => {
                tracing::warn!(connection = %keeper.stream().id(), "skipped a payload that makes no sense")
            }
            _ => {}
        }
        if let Some(id) = envelope_id {
            send(&mut socket, Message::text(json!({"envelope_id": id}).to_string())).await?;
        }
    }
}

async fn send(socket: &mut WebSocket, frame: Message) -> Result<(), Failure> {
    timeout(SILENCE, socket.send(frame)).await.map_err(broken)?.map_err(broken)
}

fn broken(cause: impl std::fmt::Display) -> Failure {
    Failure::transient("socket_broken", format!("Slack's socket: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::error::Error;

    use super::*;

    #[tokio::test]
    async fn a_socket_at_a_private_address_is_refused_by_its_number_and_by_its_name() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let [numbered, named] =
            ["127.0.0.1", "localhost"].map(|host| Url::parse(&format!("http://{host}:{port}/")).unwrap());
        let unrestricted = Connections::default().client_builder().no_proxy().build().unwrap();
        assert!(client_within(Reach::Any, &numbered, &unrestricted).is_ok());
        assert!(client_within(Reach::PublicOnly, &numbered, &unrestricted).is_err());

        let client = client_within(Reach::PublicOnly, &named, &unrestricted).unwrap();
        let error = client.get(named).timeout(HANDSHAKE_TIME).send().await.unwrap_err();
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        assert!(causes.any(|cause| cause.to_string().contains("not a public one")), "{error:?}");
    }
}
