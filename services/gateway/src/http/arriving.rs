//! Receives a body piece by piece, within its time and within the budget of memory.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{BodyDataStream, Bytes},
    extract::Request,
    http::header::CONTENT_LENGTH,
};
use everturn_base::{Invalid, limits::KIB};
use futures::StreamExt;
use tokio::time::Instant;

use crate::http::{
    memory::Exchange,
    problem::{Code, Problem, Result},
};

/// A body of this size needs no room in the budget while it arrives.
const SMALL_BYTES: usize = 32 * KIB;
/// Room for a larger one is taken once this much has come, so that a length that is only declared takes none.
const EARNEST_BYTES: usize = 4 * KIB;

pub(crate) struct Arriving {
    chunks: BodyDataStream,
    exchange: Option<Arc<Exchange>>,
    /// The most that the receiver will keep.
    kept_bytes: usize,
    /// Room for that is taken once more than this has come.
    free_bytes: usize,
    has_room: bool,
    received: usize,
    deadline: Instant,
}

impl Arriving {
    /// Begins to receive a body, of which the caller will keep `most` bytes at most. The time for which it waits for
    /// room is added to `time`.
    pub fn new(request: Request, most: usize, time: Duration) -> Self {
        let declared = Self::declared(&request);
        Self {
            exchange: request.extensions().get().cloned(),
            chunks: request.into_body().into_data_stream(),
            kept_bytes: declared.map_or(most, |declared| declared.min(most)),
            free_bytes: if declared.is_some() { EARNEST_BYTES } else { SMALL_BYTES },
            has_room: false,
            received: 0,
            deadline: Instant::now() + time,
        }
    }

    pub fn declared(request: &Request) -> Option<usize> {
        request.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    pub fn received(&self) -> usize {
        self.received
    }

    /// Returns the bytes that the budget holds for this body.
    pub fn room(&self) -> usize {
        if self.has_room { self.kept_bytes } else { 0 }
    }

    /// Returns the next piece. It fails if that takes longer than `patience`, or the body's time is over.
    pub async fn next(&mut self, patience: Duration) -> Result<Option<Bytes>> {
        let next = tokio::time::timeout_at(self.deadline.min(Instant::now() + patience), self.chunks.next());
        let timed_out =
            |_| Problem::new(Code::REQUEST_TIMEOUT, "the body did not arrive in time").field("body");
        let Some(chunk) = next.await.map_err(timed_out)? else { return Ok(None) };
        let chunk = chunk.map_err(|error| Invalid::new("body", format!("was cut off: {error}")))?;
        self.received += chunk.len();
        if let Some(exchange) = &self.exchange {
            exchange.note_progress(chunk.len());
            if !self.has_room && self.kept_bytes > SMALL_BYTES && self.received > self.free_bytes {
                let asked_at = Instant::now();
                exchange.hold_body(self.kept_bytes as u64).await;
                exchange.set_receiving(true);
                (self.has_room, self.deadline) = (true, self.deadline + asked_at.elapsed());
            }
        }
        Ok(Some(chunk))
    }
}

impl Drop for Arriving {
    fn drop(&mut self) {
        if let Some(exchange) = &self.exchange {
            exchange.set_receiving(false);
        }
    }
}
