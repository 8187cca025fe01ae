//! Socket Mode. An envelope goes to one open socket, and again to another if that closes with no acknowledgement.

use std::collections::BTreeMap;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc::{UnboundedSender, unbounded_channel},
    task::JoinSet,
};
use tokio_tungstenite::tungstenite::Message;

use super::{FakeSlack, Workspace};

const MOST_SOCKETS: usize = 10;

#[derive(Default)]
pub(super) struct Sockets {
    pub url: String,
    open: BTreeMap<usize, UnboundedSender<Value>>,
    opened: usize,
    /// Other programs have this many sockets open for the same app.
    others: usize,
    envelopes: usize,
    /// Each envelope and the socket that it went to, by the envelope's id.
    unacknowledged: BTreeMap<usize, (Value, Option<usize>)>,
}

impl Sockets {
    fn dispatch(&mut self) {
        let Some((id, socket)) = self.open.last_key_value() else { return };
        for (envelope, sent_to) in self.unacknowledged.values_mut() {
            if !sent_to.is_some_and(|earlier| self.open.contains_key(&earlier)) {
                *sent_to = socket.send(envelope.clone()).ok().map(|()| *id);
            }
        }
    }
}

impl FakeSlack {
    /// Sends an event or a click over a socket, once there is one.
    pub fn push(&self, payload: &Value) {
        let sockets = &mut self.workspace.state.lock().sockets;
        sockets.envelopes += 1;
        let kind = if payload["type"] == "event_callback" { "events_api" } else { "interactive" };
        let envelope =
            json!({"type": kind, "envelope_id": sockets.envelopes.to_string(), "payload": payload});
        sockets.unacknowledged.insert(sockets.envelopes, (envelope, None));
        sockets.dispatch();
    }

    /// Asks the app to replace its sockets, as Slack does every few hours.
    pub fn refresh_sockets(&self) {
        for socket in self.workspace.state.lock().sockets.open.values() {
            let _closed_meanwhile = socket.send(json!({"type": "disconnect", "reason": "refresh_requested"}));
        }
    }

    /// Makes later greetings count this many sockets of other programs.
    pub fn set_other_sockets(&self, count: usize) {
        self.workspace.state.lock().sockets.others = count;
    }

    /// Returns the open sockets, numbered from 1 in the order in which they came.
    pub fn sockets(&self) -> Vec<usize> {
        self.workspace.state.lock().sockets.open.keys().copied().collect()
    }

    pub fn unacknowledged(&self) -> usize {
        self.workspace.state.lock().sockets.unacknowledged.len()
    }
}

pub(super) async fn serve(listener: TcpListener, workspace: Workspace) {
    let mut links = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        if workspace.state.lock().sockets.open.len() < MOST_SOCKETS {
            links.spawn(link(stream, workspace.clone()));
        }
    }
}

async fn link(stream: TcpStream, workspace: Workspace) {
    let Ok(mut socket) = tokio_tungstenite::accept_async(stream).await else { return };
    let (sender, mut outgoing) = unbounded_channel();
    let id = {
        let sockets = &mut workspace.state.lock().sockets;
        let hello = json!({"type": "hello", "num_connections": sockets.open.len() + sockets.others + 1});
        sender.send(hello).expect("the receiver is here");
        sockets.opened += 1;
        sockets.open.insert(sockets.opened, sender);
        sockets.dispatch();
        sockets.opened
    };
    loop {
        tokio::select! {
            // A failure shows on the reading side too.
            Some(frame) = outgoing.recv() => {
                let _ = socket.send(Message::text(frame.to_string())).await;
            }
            frame = socket.next() => {
                let Some(Ok(frame)) = frame else { break };
                if frame.is_close() {
                    break;
                }
                let answer: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
                if let Some(envelope) = answer["envelope_id"].as_str().and_then(|id| id.parse().ok()) {
                    workspace.state.lock().sockets.unacknowledged.remove(&envelope);
                }
            }
        }
    }
    let sockets = &mut workspace.state.lock().sockets;
    sockets.open.remove(&id);
    sockets.dispatch();
}
