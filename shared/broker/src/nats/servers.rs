//! Asks the servers of a cluster about their connections. Every account may ask about its own.

use std::time::Duration;

use futures::{Stream, StreamExt, future::ready};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::NatsBroker;

const CONNECTIONS: &str = "$SYS.REQ.ACCOUNT.PING.CONNZ";

/// What one server says about a connection.
#[derive(Deserialize)]
pub(super) struct Report {
    pub server_id: String,
    /// This is empty unless the connection is open at this server.
    pub connections: Vec<IgnoredAny>,
}

impl NatsBroker {
    /// Returns the report of each server that can be reached about its connection number `client`. Nothing marks
    /// the last report, so the stream ends after `patience`.
    pub(super) async fn ask_servers(
        &self,
        client: u64,
        patience: Duration,
    ) -> Option<impl Stream<Item = Report> + Send + use<>> {
        #[derive(Deserialize)]
        struct Reply {
            data: Report,
        }
        self.require_connection().ok()?;
        let (inbox, question) = (self.client.new_inbox(), json!({"cid": client, "limit": 1}).to_string());
        let replies = self.client.subscribe(inbox.clone()).await.ok()?;
        self.client.publish_with_reply(CONNECTIONS, inbox, question.into()).await.ok()?;
        let reports = replies.filter_map(|reply| {
            ready(serde_json::from_slice::<Reply>(&reply.payload).ok().map(|it| it.data))
        });
        Some(reports.take_until(tokio::time::sleep(patience)))
    }
}
