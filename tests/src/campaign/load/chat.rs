//! A client that sends a message, and then reads the reply by polling or as a stream.

use anyhow::{Result, ensure};
use everturn_contracts::turns::Turn;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Ack, Client, reader, sendings};
use crate::campaign::gateways::{PATIENCE, PROJECT, RETRY_PAUSE};

/// Moving on to new conversations spreads the turns over the partitions.
const TURNS_A_CONVERSATION: u32 = 4;

impl Client {
    pub(super) async fn chat(&mut self, step: u32) -> Result<()> {
        let stream = format!("conversations/{}-{}", self.id, step / TURNS_A_CONVERSATION);
        // No other message has this word, so a search can ask for it.
        let (text, user) = (format!("message c{}s{step}", self.id), format!("user-{}", self.id));
        let turn = self.send(&stream, json!({"text": text, "principal": {"user": user}}), step).await?;
        self.told.conversations.entry(user).or_default().insert(stream.clone());
        let hang_up_every = match (self.id + step as usize) % 3 {
            0 => return self.poll(&format!("{PROJECT}/{stream}/turns/{turn}")).await,
            1 => usize::MAX,
            _ => 3,
        };
        self.told.readings.push(reader::follow(&self.gateways, stream, turn, hang_up_every).await?);
        Ok(())
    }

    /// Sends a message, and returns the turn's id.
    pub(super) async fn send(&mut self, stream: &str, payload: Value, step: u32) -> Result<String> {
        let key = format!("{}-{step}", self.id);
        self.told.streams.insert(stream.to_owned());
        let (path, mut turn) = (format!("{PROJECT}/{stream}/messages"), String::new());
        // The principal is stored as an event of its own.
        let mut stored = payload.clone();
        if let Some(fields) = stored.as_object_mut() {
            fields.remove("principal");
        }
        for _ in 0..sendings(step) {
            let sending = self
                .gateways
                .call(Method::POST, &path, |request| request.header("Idempotency-Key", &key).json(&payload));
            Turn { id: turn, .. } = sending.await?;
            // A turn's id is its message's offset.
            let offset = turn.parse()?;
            self.told.acks.push(Ack {
                stream: stream.to_owned(),
                offset,
                key: key.clone(),
                payload: stored.clone(),
            });
        }
        Ok(turn)
    }

    async fn poll(&self, path: &str) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while self.gateways.get::<Turn>(path).await?.status.is_open() {
            ensure!(Instant::now() < deadline, "{path} does not end");
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}
