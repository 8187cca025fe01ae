//! Reads the events of a reply, whether the provider sends server-sent events or Bedrock's binary frames.

use std::time::Duration;

use everturn_http::{
    Body, Response,
    sse::{Decoder, Event},
};
use everturn_sdk::limits::OUTPUT_BYTES;

use super::{failure::RequestError, frames::Frames};

/// One event may repeat the whole reply, escaped.
const EVENT_BYTES: usize = 4 * OUTPUT_BYTES;

pub(super) struct Events {
    body: Body,
    frames: Option<Frames>,
    decoder: Decoder,
    has_ended: bool,
}

impl Events {
    pub fn new(response: Response<Body>) -> Self {
        let frames = Frames::of(&response);
        Self { body: response.body, frames, decoder: Decoder::new(EVENT_BYTES), has_ended: false }
    }

    /// Returns the next event. Any bytes, even a comment's, restart the timeout.
    pub async fn next(&mut self, stall_timeout: Duration) -> Result<Option<Event>, RequestError> {
        loop {
            let event = self.decoder.next_event()?;
            if event.is_some() || self.has_ended {
                return Ok(event);
            }
            match (self.body.chunk(stall_timeout).await?, &mut self.frames) {
                (Some(bytes), Some(frames)) => frames.translate(&bytes, &mut self.decoder)?,
                (Some(bytes), None) => self.decoder.push(&bytes),
                (None, _) => {
                    self.decoder.finish();
                    self.has_ended = true;
                }
            }
        }
    }

    /// Reads the rest of the body for at most `time`, because only then can its connection be used again.
    pub async fn drain(mut self, time: Duration) {
        let reading = async { while let Ok(Some(_)) = self.body.chunk(time).await {} };
        let _ = tokio::time::timeout(time, reading).await;
    }
}
