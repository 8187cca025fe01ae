//! Implements [`Broker`] on NATS JetStream.
//!
//! It speaks the JetStream API over the core client, because the client's own wrappers merge the
//! error codes that decide whether a write may have landed.

mod account;
mod api;
mod batches;
mod connect;
mod feed;
mod logs;
mod parting;
mod presence;
mod questions;
mod reads;
mod rewrite;
mod servers;
mod upkeep;

use std::{sync::Arc, time::Duration};

use async_nats::{Client, HeaderMap, connection::State};
use bytes::Bytes;
use everturn_base::{Host, Sequence};
use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::sync::watch;

pub use self::connect::Access;
use crate::{
    Broker, Connection, Error, Expect, Fed, FeedSpec, LogSpec, LogState, Message, Notice, Question, Result,
    Server, Write,
};

const LABEL: &str = "Everturn-Label";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct NatsBroker {
    client: Client,
    host: Host,
    /// New logs get this many replicas. `None` means three on a cluster, and one otherwise.
    replicas: Option<usize>,
    /// This signals whenever subscriptions may have dropped messages.
    disruptions: watch::Sender<()>,
    /// These logs live in memory, so they must be created again after a lone server restarts.
    fleeting: Arc<Mutex<Vec<LogSpec>>>,
    /// Other clients ask on this subject whether this one is still connected.
    presence: Arc<str>,
    parting: Arc<parting::Parting>,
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

    fn connection(&self) -> Option<Connection> {
        let info = self.client.server_info();
        Some(Connection {
            server: info.server_id,
            client: info.client_id,
            subject: self.presence.to_string(),
        })
    }

    async fn has_hung_up(&self, connection: &Connection) -> bool {
        presence::has_hung_up(self, connection).await
    }

    async fn ensure(&self, log: &LogSpec, resize: bool) -> Result<()> {
        self.ensure_log(log, resize).await
    }

    async fn state(&self, log: &str) -> Result<LogState> {
        self.info(log).await?.state()
    }

    async fn write(&self, write: Write) -> Result<Sequence> {
        #[derive(Deserialize)]
        struct Ack {
            seq: Sequence,
        }
        let headers = headers_of(&write);
        Ok(self.request::<Ack>(write.subject, headers, write.payload).await?.seq)
    }

    async fn write_all(&self, writes: &[Write]) -> Result<()> {
        self.write_batch(writes).await
    }

    async fn publish(&self, subject: String, payload: Bytes) {
        // While the link is down the client's queue fills, and a publisher would wait on it.
        if self.is_connected() {
            let _unacknowledged =
                tokio::time::timeout(REQUEST_TIMEOUT, self.client.publish(subject, payload)).await;
        }
    }

    async fn last(&self, log: &str, filter: &str) -> Result<Option<Message>> {
        self.last_within_budget(log, filter).await
    }

    async fn read(&self, log: &str, filter: &str, from: Sequence, limit: usize) -> Result<Vec<Message>> {
        self.read_within_budget(log, filter, from, limit).await
    }

    async fn purge(&self, log: &str, filter: &str, before: Option<Sequence>) -> Result<()> {
        // To the server, sequence 1 means "nothing" and 0 "everything".
        let before = before.map_or(Sequence::ZERO, |sequence| sequence.max(Sequence::FIRST));
        let request = json!({"filter": filter, "seq": before});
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

    async fn broadcast(&self, subject: String, payload: Bytes) {
        self.publish(subject, payload).await;
    }

    async fn broadcasts(&self, subject: String) -> Result<BoxStream<'static, Bytes>> {
        let messages = self.client.subscribe(subject).await.map_err(unavailable)?;
        Ok(messages.map(|message| message.payload).boxed())
    }
}

fn headers_of(write: &Write) -> HeaderMap {
    let mut headers = HeaderMap::new();
    match &write.expect {
        Expect::Anything => {}
        Expect::Subject(sequence) => {
            headers.insert("Nats-Expected-Last-Subject-Sequence", sequence.to_string())
        }
        Expect::Matching(filter, sequence) => {
            headers.insert("Nats-Expected-Last-Subject-Sequence", sequence.to_string());
            headers.insert("Nats-Expected-Last-Subject-Sequence-Subject", filter.as_str());
        }
        Expect::Log(sequence) => headers.insert("Nats-Expected-Last-Sequence", sequence.to_string()),
    }
    if let Some(label) = &write.label {
        headers.insert(LABEL, label.as_str());
    }
    if let Some(life) = write.time_to_live {
        headers.insert("Nats-TTL", life.as_secs().to_string());
        if write.payload.is_empty() {
            headers.insert("KV-Operation", "DEL");
        }
    }
    headers
}

/// Converts a message that was republished or read directly. Its place in the log is in its headers.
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

fn is_bucket(log: &str) -> bool {
    log.starts_with("KV_")
}

fn unavailable(cause: impl ToString) -> Error {
    Error::Unavailable(cause.to_string())
}
