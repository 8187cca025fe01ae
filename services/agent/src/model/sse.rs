//! Reads server-sent events from a response, holding a bounded number of bytes.
//!
//! The crates for this do not suit a server that is not trusted: none bounds an event, and
//! eventsource-stream panics on a byte order mark.

use std::time::Duration;

use bytes::BytesMut;
use everturn_base::limits::OUTPUT_BYTES;
use reqwest::Response;
use tokio::time::timeout;
use tokio_util::codec::{Decoder, LinesCodec, LinesCodecError};

use super::failure::Failure;

/// One event may repeat the whole reply, escaped.
const EVENT_BYTES: usize = 4 * OUTPUT_BYTES;

#[derive(Default)]
pub(super) struct Event {
    pub name: String,
    pub data: String,
}

pub(super) struct Events {
    response: Response,
    buffer: BytesMut,
    lines: LinesCodec,
    event: Event,
    is_closed: bool,
}

impl Events {
    pub fn new(response: Response) -> Self {
        let lines = LinesCodec::new_with_max_length(EVENT_BYTES);
        Self { response, buffer: BytesMut::new(), lines, event: Event::default(), is_closed: false }
    }

    /// Any bytes, even a comment's, restart the timeout.
    pub async fn next(&mut self, stall_timeout: Duration) -> Result<Option<Event>, Failure> {
        while let Some(line) = self.line(stall_timeout).await? {
            let line = line.trim_start_matches('\u{feff}');
            match line.split_once(':') {
                Some(("event", name)) => name.trim().clone_into(&mut self.event.name),
                Some(("data", data)) => self.event.data.extend([data, "\n"]),
                None if line.is_empty() => return Ok(Some(std::mem::take(&mut self.event))),
                _ => {}
            }
            if self.event.data.len() > EVENT_BYTES {
                return Err(Failure::TooLong);
            }
        }
        // Some servers end the body without the last blank line.
        Ok(Some(std::mem::take(&mut self.event)).filter(|event| !event.data.is_empty()))
    }

    async fn line(&mut self, stall_timeout: Duration) -> Result<Option<String>, Failure> {
        while !self.is_closed {
            if let Some(line) = self.lines.decode(&mut self.buffer).map_err(unreadable)? {
                return Ok(Some(line));
            }
            let chunk = timeout(stall_timeout, self.response.chunk()).await;
            match chunk.map_err(|_| Failure::Stalled(stall_timeout))?? {
                Some(bytes) => self.buffer.extend_from_slice(&bytes),
                None => self.is_closed = true,
            }
        }
        self.lines.decode_eof(&mut self.buffer).map_err(unreadable)
    }

    /// A connection returns to the pool only once its body has been read to the end.
    pub async fn drain(mut self) {
        while let Ok(Some(_)) = self.response.chunk().await {}
    }
}

fn unreadable(error: LinesCodecError) -> Failure {
    match error {
        LinesCodecError::MaxLineLengthExceeded => Failure::TooLong,
        LinesCodecError::Io(error) => Failure::Garbled(error.to_string()),
    }
}

/// Reads a body up to a limit, and says whether that was all of it.
pub(super) async fn body(mut response: Response, limit: usize, patience: Duration) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    let reading = async {
        while body.len() <= limit {
            match response.chunk().await {
                Ok(Some(bytes)) => body.extend_from_slice(&bytes),
                ended => return ended.is_ok(),
            }
        }
        false
    };
    let is_whole = timeout(patience, reading).await.unwrap_or(false);
    body.truncate(limit);
    (body, is_whole)
}
