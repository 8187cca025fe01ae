//! Reads stored messages, with a bound on the bytes that are on their way.
//!
//! The server drops a client for which too much is waiting to be sent. So each read first takes the most that its
//! answer can be from the process's pool for reads.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{
    Sequence,
    limits::{COMMIT_BYTES, KIB, MIB},
};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;

use super::{
    NatsBroker, REQUEST_TIMEOUT,
    api::{self, Failure},
    is_bucket, stored_copy, unavailable,
};
use crate::{Error, Message, Result};

/// Returns the size at which the server ends a batch. Only messages of over 4 KiB make a batch of 1,024 short.
fn batch_bytes(limit: usize) -> usize {
    limit.saturating_mul(4 * KIB).clamp(MIB, 4 * MIB)
}

impl NatsBroker {
    pub(super) async fn last_within_budget(&self, log: &str, filter: &str) -> Result<Option<Message>> {
        // A bucket's values are small, and a lease must not wait behind other reads.
        if is_bucket(log) {
            return self.get_last(log, filter).await;
        }
        let (broker, name, filter) = (self.clone(), log.to_owned(), filter.to_owned());
        // The answer is in base64.
        self.within_budget(log, COMMIT_BYTES / 3 * 4, async move { broker.get_last(&name, &filter).await })
            .await
    }

    pub(super) async fn read_within_budget(
        &self,
        log: &str,
        filter: &str,
        from: Sequence,
        limit: usize,
    ) -> Result<Vec<Message>> {
        // The message that reaches a batch's size is still sent.
        let most_bytes = limit.saturating_mul(COMMIT_BYTES).min(batch_bytes(limit) + COMMIT_BYTES);
        let (broker, name, filter) = (self.clone(), log.to_owned(), filter.to_owned());
        self.within_budget(
            log,
            most_bytes,
            async move { broker.get_batch(&name, &filter, from, limit).await },
        )
        .await
    }

    /// Runs a read once there is room for its answer. The pool is shared between logs, so that large files do not hold
    /// up the shards.
    async fn within_budget<T: Send + 'static>(
        &self,
        log: &str,
        most_bytes: usize,
        read: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.require_connection()?;
        let (pool, log) = (self.host.budget().reads().clone(), log.to_owned());
        let reading = self.host.run(async move {
            let _room = pool.acquire(&log, most_bytes as u64).await;
            read.await
        });
        reading.await.unwrap_or_else(|| Err(unavailable("the process is ending")))
    }

    async fn get_last(&self, log: &str, filter: &str) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }
        #[derive(Deserialize)]
        struct Stored {
            subject: String,
            seq: Sequence,
            #[serde(default)]
            data: String,
        }
        match self.api::<Found>(&format!("STREAM.MSG.GET.{log}"), json!({"last_by_subj": filter})).await {
            Ok(Found { message }) => {
                let payload = BASE64_STANDARD
                    .decode(message.data)
                    .map_err(|error| Error::Refused(error.to_string()))?;
                Ok(Some(Message {
                    subject: message.subject,
                    sequence: message.seq,
                    label: None,
                    payload: payload.into(),
                }))
            }
            Err(Failure::Api { code: api::NO_MESSAGE, .. }) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn get_batch(&self, log: &str, filter: &str, from: Sequence, limit: usize) -> Result<Vec<Message>> {
        self.require_connection()?;
        let inbox = self.client.new_inbox();
        // Before a batch, even one of one, the server counts all that would follow it.
        let from = from.max(Sequence::FIRST);
        let query = match limit {
            1 => json!({"seq": from, "next_by_subj": filter}),
            _ => {
                json!({"seq": from, "next_by_subj": filter, "batch": limit, "max_bytes": batch_bytes(limit)})
            }
        };
        let reading = async {
            let mut answers = self.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
            let subject = format!("$JS.API.DIRECT.GET.{log}");
            self.client
                .publish_with_reply(subject, inbox, query.to_string().into())
                .await
                .map_err(unavailable)?;
            let mut messages = Vec::new();
            while let Some(answer) = answers.next().await {
                match answer.status.map(|status| status.as_u16()) {
                    None => messages
                        .push(stored_copy(answer).ok_or_else(|| unavailable("an answer had no sequence"))?),
                    Some(204 | 404) => return Ok(messages),
                    Some(status) => return Err(unavailable(format!("reading {log} gave status {status}"))),
                }
                if limit == 1 {
                    return Ok(messages);
                }
            }
            Err(unavailable("the connection closed"))
        };
        // A reconnection in mid-answer could leave a hole in it.
        let mut disruptions = self.disruptions.subscribe();
        tokio::select! {
            biased;
            _ = disruptions.changed() => Err(unavailable("a read was interrupted")),
            read = tokio::time::timeout(2 * REQUEST_TIMEOUT, reading) => read.map_err(|_| unavailable("a read timed out"))?,
        }
    }
}
