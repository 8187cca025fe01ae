//! Writes many messages as one of the server's atomic batches.
//!
//! The server syncs a batch once, before it acknowledges the last message, where it syncs each plain write. A batch
//! also takes one round trip.

use std::time::Duration;

use everturn_base::Sequence;
use serde::de::IgnoredAny;

use super::{NatsBroker, api::Failure, headers_of, unavailable};
use crate::{Error, Expect, Result, Write, write_singly};

const DISABLED: u32 = 10174;
/// Part of the batch did not arrive, so none of it was stored.
const INCOMPLETE: u32 = 10176;
const TOO_LARGE: u32 = 10199;
/// The server forgets a batch that has been idle for this long.
const TIMEOUT: Duration = Duration::from_secs(10);

impl NatsBroker {
    pub(super) async fn write_batch(&self, writes: &[Write]) -> Result<()> {
        // For a single message, staging a batch costs the server more than it saves.
        let [earlier @ .., last] = writes else { return Ok(()) };
        if earlier.is_empty() {
            return write_singly(self, writes).await;
        }
        self.require_connection()?;
        let id = format!("{:x}", u64::from_be_bytes(self.host.random()));
        let headers = |index: usize| {
            let mut write = writes[index].clone();
            // The server takes the log's sequence only from a batch's first message, which implies the others'.
            if let (Expect::Log(first), Expect::Log(own)) = (&writes[0].expect, &write.expect)
                && index > 0
                && *own == Sequence::new(first.get() + index as u64)
            {
                write.expect = Expect::Anything;
            }
            let mut headers = headers_of(&write);
            headers.insert("Nats-Batch-Id", id.as_str());
            headers.insert("Nats-Batch-Sequence", (index + 1).to_string());
            headers
        };
        let staging = async {
            for (index, Write { subject, payload, .. }) in earlier.iter().enumerate() {
                let sent = self.client.publish_with_headers(subject.clone(), headers(index), payload.clone());
                sent.await.map_err(unavailable)?;
            }
            Ok::<_, Error>(())
        };
        tokio::time::timeout(TIMEOUT, staging).await.map_err(unavailable)??;

        let mut closing = headers(earlier.len());
        closing.insert("Nats-Batch-Commit", "1");
        let (subject, payload) = (last.subject.clone(), last.payload.clone());
        match self.request_within::<IgnoredAny>(TIMEOUT, subject, closing, payload).await {
            Ok(_) => return Ok(()),
            // An operator has turned batches off, or made them smaller.
            Err(Failure::Api { code: DISABLED | TOO_LARGE, .. }) => {}
            Err(Failure::Api { code: INCOMPLETE, description, .. }) => return Err(unavailable(description)),
            Err(failure) => return Err(failure.into()),
        }
        write_singly(self, writes).await
    }
}
