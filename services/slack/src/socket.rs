//! Socket Mode: one connection to Slack for each declared connection that has an `app_token`.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_channel::Declared;
use everturn_contracts::connection::Connection;
use everturn_hooks::{
    Verified,
    slack::{APP_TOKEN, KIND, sort},
};
use everturn_processor::{Definition, Failure, Keeper, Keeps, Nothing, Plan, Processor, Streams};
use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use crate::api::{Api, Slack};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// After this much silence it pings, and after as much again it gives the socket up.
const SILENCE: Duration = Duration::from_secs(15);
/// The least time between two sockets, however soon Slack asks for another.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

type WebSocket = WebSocketStream<reqwest::Upgraded>;

pub(crate) struct Sockets(pub Slack);

/// It holds the revision's seal, so that a change opens a new socket.
#[derive(PartialEq)]
struct Listen(String);

#[derive(Deserialize)]
struct Envelope {
    r#type: String,
    envelope_id: Option<String>,
    payload: Option<Box<RawValue>>,
}

impl Processor for Sockets {
    const NAME: &'static str = "sockets";
    const STREAMS: Streams = Streams::Kind(Connection::KIND);

    type State = Declared;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, declared: &Declared, plan: &mut Plan<Self>) {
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
        let api = self.0.open(keeper.journal(), id.project(), id.name()).await?;
        loop {
            let (socket, least_life) = (connect(&api).await?, sleep(SHORTEST_LIFE));
            tracing::info!(connection = %id, "connected to Slack in Socket Mode");
            listen(keeper, &api, socket).await?;
            least_life.await;
        }
    }
}

/// The address holds a ticket, so no error repeats it.
async fn connect(api: &Api) -> Result<WebSocket, Failure> {
    let opened = api.call_with(APP_TOKEN, "apps.connections.open", &json!({})).await?;
    let url = match opened["url"].as_str().and_then(|url| url.split_once("://")) {
        Some(("wss", rest)) => format!("https://{rest}"),
        Some(("ws", rest)) if api.base().starts_with("http://") => format!("http://{rest}"),
        _ => return Err(broken("Slack gave no usable address")),
    };
    // Through the HTTP client, so that its TLS and its proxies apply.
    let request = api.slack.http.get(url).header("Connection", "Upgrade").header("Upgrade", "websocket");
    let key = BASE64_STANDARD.encode(api.host.random::<16>());
    let request = request.header("Sec-WebSocket-Version", "13").header("Sec-WebSocket-Key", key);
    let upgrading = timeout(HANDSHAKE_TIME, async { request.send().await?.upgrade().await });
    let upgraded = upgrading.await.map_err(broken)?.map_err(|error| broken(error.without_url()))?;
    Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await)
}

/// Returns when Slack asks for a new socket. What was not acknowledged by then, it sends again.
async fn listen(keeper: &Keeper<Sockets>, api: &Api, mut socket: WebSocket) -> Result<(), Failure> {
    let mut has_pinged = false;
    loop {
        let Ok(frame) = timeout(SILENCE, socket.next()).await else {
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
        let Ok(Envelope { r#type, envelope_id, payload }) = serde_json::from_str(&text) else { continue };
        if r#type == "disconnect" {
            return Ok(());
        }
        match payload.map(|payload| sort(payload.get().to_owned().into())) {
            Some(Ok(Verified::Deliver(delivery))) => {
                everturn_channel::store(keeper.journal(), &api.connected, &delivery).await?;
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
