//! A client that appends events with idempotency keys.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Ack, Client, sendings};
use crate::campaign::gateways::PROJECT;

/// How many streams the notes go to. There are few, so that clients on different gateways race for the same stream.
const NOTEBOOKS: u32 = 4;

impl Client {
    pub(super) async fn append_notes(&mut self, step: u32) -> Result<()> {
        let notes = (0..=step % 3).map(|index| json!({"client": self.id, "step": step, "index": index}));
        let (stream, payloads) = (format!("app/notes/{}", step % NOTEBOOKS), notes.collect::<Vec<_>>());
        let key = |index| format!("{}-{step}-{index}", self.id);
        let event =
            |(index, payload)| json!({"type": "note", "payload": payload, "idempotency_key": key(index)});
        let body = json!({"events": payloads.iter().enumerate().map(event).collect::<Vec<_>>()});
        let path = format!("{PROJECT}/streams/{stream}");
        self.told.streams.insert(stream.clone());
        for _ in 0..sendings(step) {
            let page: Value = self.gateways.call(Method::POST, &path, |request| request.json(&body)).await?;
            for (index, payload) in payloads.iter().cloned().enumerate() {
                let offset = page["items"][index]["offset"].as_u64().context("an answer has no offset")?;
                self.told.acks.push(Ack { stream: stream.clone(), offset, key: key(index), payload });
            }
        }
        Ok(())
    }
}
