//! Follows a turn over server-sent events, resuming on another gateway whenever the stream breaks.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::Reading;
use crate::campaign::gateways::{Gateways, PATIENCE, PROJECT, RETRY_PAUSE, is_excused};
use crate::support::api::events_in;

/// A frozen gateway closes nothing, so a reader leaves one that has been silent for this long.
const SILENCE: Duration = Duration::from_secs(5);

struct Reader<'a> {
    gateways: &'a Gateways,
    reading: Reading,
    last_id: Option<String>,
}

/// Reads a turn to its end. Besides the breaks that faults cause, it disconnects by itself after every `hang_up_every`
/// events.
pub async fn follow(
    gateways: &Gateways,
    stream: String,
    turn: String,
    hang_up_every: usize,
) -> Result<Reading> {
    let path = format!("{PROJECT}/{stream}/turns/{turn}/stream");
    let reading = Reading { stream, turn, text: String::new(), resumptions: 0, resets: 0 };
    let (mut reader, deadline) = (Reader { gateways, reading, last_id: None }, Instant::now() + PATIENCE);
    while let Err(error) = reader.read(&path, hang_up_every).await {
        ensure!(Instant::now() < deadline, "{path} does not end: {error:#}");
        sleep(RETRY_PAUSE).await;
    }
    Ok(reader.reading)
}

impl Reader<'_> {
    /// Reads over one connection, and succeeds if it reaches the end of the turn.
    async fn read(&mut self, path: &str, most_events: usize) -> Result<()> {
        let mut request = self.gateways.request(Method::GET, path);
        if let Some(id) = &self.last_id {
            request = request.header("Last-Event-ID", id);
        }
        let response = timeout(SILENCE, self.gateways.send(request)).await??;
        self.reading.resumptions += usize::from(self.last_id.is_some());
        let mut events = events_in(response).take(most_events);
        while let Some(event) = timeout(SILENCE, events.next()).await? {
            let event = event?;
            let data: Value = serde_json::from_str(&event.data).unwrap_or_default();
            let status = data["status"].as_u64().and_then(|code| StatusCode::from_u16(code as u16).ok());
            match (&*event.event, data["delta"].as_str(), data["text"].as_str()) {
                ("text", Some(delta), _) => self.reading.text += delta,
                ("reset", _, Some(text)) => {
                    text.clone_into(&mut self.reading.text);
                    self.reading.resets += 1;
                }
                ("done", ..) => return Ok(()),
                ("error", ..) if status.is_some_and(is_excused) => bail!("{data}"),
                _ => {
                    self.gateways.note_wrong_answer(format!("{path}: {event:?}"));
                    bail!("{event:?}");
                }
            }
            self.last_id = Some(event.id);
        }
        bail!("the stream ended early")
    }
}
