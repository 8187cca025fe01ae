//! [`Broker`] on NATS JetStream.
//!
//! It speaks the JetStream API over the core client, because the client's own wrappers merge the
//! error codes that decide whether a write may have landed.

mod api;
mod connect;
mod feed;
mod logs;
mod questions;

use std::{sync::Arc, time::Duration};

use async_nats::{Client, HeaderMap, connection::State};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::sync::watch;

use self::api::Failure;
pub use self::connect::Access;
use crate::{
    Broker, Error, Expect, Fed, FeedSpec, LogSpec, LogState, Message, Notice, Question, Result, Server, Write,
};

const LABEL: &str = "Everturn-Label";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone)]
pub struct NatsBroker {
    client: Client,
    /// `None`: three on a cluster, else one.
    replicas: Option<usize>,
    /// Changes whenever subscriptions may have dropped messages.
    disruptions: watch::Sender<()>,
    /// Logs that a restart of a lone server forgets.
    fleeting: Arc<Mutex<Vec<LogSpec>>>,
}

#[async_trait::async_trait]
impl Broker for NatsBroker {
    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    fn server(&self) -> Server {
        let info = self.client.server_info();
        Server { version: info.version, is_clustered: info.cluster.is_some() }
    }

    async fn ensure(&self, log: &LogSpec, resize: bool) -> Result<()> {
        self.ensure_log(log, resize).await
    }

    async fn state(&self, log: &str) -> Result<LogState> {
        self.info(log).await?.state()
    }

    async fn write(&self, write: Write) -> Result<u64> {
        #[derive(Deserialize)]
        struct Ack {
            seq: u64,
        }
        let mut headers = HeaderMap::new();
        match write.expect {
            Expect::Anything => {}
            Expect::Subject(sequence) => {
                headers.insert("Nats-Expected-Last-Subject-Sequence", sequence.to_string())
            }
            Expect::Log(sequence) => headers.insert("Nats-Expected-Last-Sequence", sequence.to_string()),
        }
        if let Some(label) = write.label {
            headers.insert(LABEL, label);
        }
        if let Some(life) = write.time_to_live {
            headers.insert("Nats-TTL", life.as_secs().to_string());
            if write.payload.is_empty() {
                headers.insert("KV-Operation", "DEL");
            }
        }
        Ok(self.request::<Ack>(write.subject, headers, write.payload).await?.seq)
    }

    async fn publish(&self, subject: String, payload: Bytes) {
        // While the link is down the client's queue fills, and a publisher would wait on it.
        if self.is_connected() {
            let _unacknowledged =
                tokio::time::timeout(REQUEST_TIMEOUT, self.client.publish(subject, payload)).await;
        }
    }

    async fn last(&self, log: &str, filter: &str) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }
        #[derive(Deserialize)]
        struct Stored {
            subject: String,
            seq: u64,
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

    async fn read(&self, log: &str, filter: &str, from: u64, limit: usize) -> Result<Vec<Message>> {
        self.require_connection()?;
        let inbox = self.client.new_inbox();
        // Before a batch, even one of one, the server counts all that would follow it.
        let query = match limit {
            1 => json!({"seq": from.max(1), "next_by_subj": filter}),
            _ => json!({"seq": from.max(1), "next_by_subj": filter, "batch": limit, "max_bytes": READ_BYTES}),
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

    async fn purge(&self, log: &str, filter: &str, before: Option<u64>) -> Result<()> {
        // To the server, sequence 1 means "nothing" and 0 "everything".
        let request = json!({"filter": filter, "seq": before.map_or(0, |sequence| sequence.max(1))});
        self.api::<IgnoredAny>(&format!("STREAM.PURGE.{log}"), request).await?;
        Ok(())
    }

    fn feed(&self, spec: FeedSpec) -> BoxStream<'static, Fed> {
        feed::feed(self.clone(), spec).boxed()
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Notice>> {
        self.require_connection()?;
        let mut disruptions = self.disruptions.subscribe();
        let subscribing = tokio::time::timeout(REQUEST_TIMEOUT, self.client.subscribe(subject));
        let mut messages = subscribing.await.map_err(unavailable)?.map_err(unavailable)?;
        let notices = async_stream::stream! {
            loop {
                tokio::select! {
                    biased;
                    Ok(()) = disruptions.changed() => yield Notice::MaybeMissed,
                    message = messages.next() => match message {
                        Some(message) => yield stored_copy(message).map_or(Notice::MaybeMissed, Notice::Message),
                        None => return,
                    },
                }
            }
        };
        Ok(notices.boxed())
    }

    async fn ask(&self, subject: String, question: Bytes) -> Result<Option<Bytes>> {
        questions::ask(self, subject, question).await
    }

    async fn listen(&self, subject: String) -> Result<BoxStream<'static, Question>> {
        questions::listen(self, subject).await
    }

    async fn answer(&self, reply_to: String, answer: Bytes) {
        questions::answer(self, reply_to, answer).await;
    }
}

/// A message that was republished or read directly: its place in the log is in its headers.
fn stored_copy(message: async_nats::Message) -> Option<Message> {
    Some(Message {
        subject: header(&message, "Nats-Subject")?.to_owned(),
        sequence: header(&message, "Nats-Sequence")?.parse().ok()?,
        label: header(&message, LABEL).map(str::to_owned),
        payload: message.payload,
    })
}

fn header<'a>(message: &'a async_nats::Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get_last(name)?.as_str())
}

fn unavailable(cause: impl ToString) -> Error {
    Error::Unavailable(cause.to_string())
}
