//! Sends a load's messages, and sees that their turns end.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use everturn_contracts::turns::{Status, Turn};
use futures::{StreamExt, stream};
use reqwest::{Method, RequestBuilder};

use super::Tally;
use crate::client::Client;

const ASK_EVERY: Duration = Duration::from_secs(1);
const ASKED_AT_ONCE: usize = 8;
/// A turn has failed if it is still open this long after the load's earlier turns have ended.
const TURN_TIME: Duration = Duration::from_secs(30 * 60);

pub fn post(client: &Client, conversation: u32, body: &Bytes) -> RequestBuilder {
    let request = client.request(Method::POST, &format!("conversations/c{conversation}/messages"));
    request.header("content-type", "application/json").body(body.clone())
}

/// Sends a message, and returns the path of its turn.
pub async fn send(client: &Client, conversation: u32, body: &Bytes) -> Result<String> {
    let turn: Turn = client.json(post(client, conversation, body)).await?;
    Ok(format!("conversations/c{conversation}/turns/{}", turn.id))
}

/// Waits for the turns that [`send`] has started. A message counts as failed unless its turn succeeds.
pub async fn all_succeed(client: &Client, sent: Vec<Result<String>>) -> Tally {
    let ending = stream::iter(sent).map(async |path| {
        tokio::time::timeout(TURN_TIME, succeeds(client, &path?)).await.context("a turn did not end")?
    });
    ending.buffered(ASKED_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

async fn succeeds(client: &Client, path: &str) -> Result<()> {
    loop {
        let turn: Turn = client.json(client.request(Method::GET, path)).await?;
        if !turn.status.is_open() {
            ensure!(turn.status == Status::Succeeded, "a turn ended as {:?}: {:?}", turn.status, turn.error);
            return Ok(());
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}
