//! Finds out whether another client has hung up.

use std::pin::pin;

use async_nats::{Client, RequestErrorKind, Subscriber};
use bytes::Bytes;
use futures::StreamExt;

use super::{NatsBroker, REQUEST_TIMEOUT};
use crate::Connection;

/// Answers whoever asks whether this client is still connected.
pub(super) async fn answer_roll_calls(client: Client, mut calls: Subscriber) {
    while let Some(call) = calls.next().await {
        if let Some(reply) = call.reply {
            let _may_get_lost = client.publish(reply, Bytes::new()).await;
        }
    }
}

/// A subject also has no listener when its server has died, or is parted from ours. So the very server that had the
/// connection must say that it is closed.
pub(super) async fn has_hung_up(broker: &NatsBroker, connection: &Connection) -> bool {
    let asking = async {
        let answer = broker.client.request(connection.subject.clone(), Bytes::new()).await;
        answer.err().filter(|error| error.kind() == RequestErrorKind::NoResponders)?;
        let mut reports = pin!(broker.ask_servers(connection.client, REQUEST_TIMEOUT).await?);
        while let Some(report) = reports.next().await {
            if report.server_id == connection.server {
                return Some(report.connections.is_empty());
            }
        }
        None
    };
    tokio::time::timeout(REQUEST_TIMEOUT, asking).await == Ok(Some(true))
}
