//! Implements an ordered feed with an ephemeral, unreplicated pull consumer. The consumer is made anew from our
//! own position whenever it skips a message or falls silent.

use std::time::Duration;

use async_nats::Subscriber;
use everturn_base::{Sequence, retry::Backoff};
use futures::{Stream, StreamExt};
use serde::Deserialize;
use serde_json::json;

use super::{LABEL, NatsBroker, REQUEST_TIMEOUT, header, is_bucket, unavailable};
use crate::{Error, Fed, FeedSpec, Message, Result};

const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(2500);
/// The server sends heartbeats only for a pull that expires.
const PULL_LIFE: Duration = Duration::from_secs(3600);
/// If a pull finds no message at all, only a heartbeat says so. A search that expects none therefore asks for an
/// early heartbeat, and is kept short so that few follow.
const SEARCH_LIFE: Duration = Duration::from_millis(30);
const SEARCH_HEARTBEAT: Duration = Duration::from_millis(3);
/// This many refusals take about ten seconds.
const LOG_EVERY: u32 = 20;
const MESSAGES_A_PULL: u64 = 1024;
/// A feed asks for more only once it has passed on a whole pull, so this is the most that waits for its reader. It is
/// twice the largest message that a server takes by default.
const BYTES_A_PULL: usize = 2 * 1024 * 1024;

pub(super) fn feed(broker: NatsBroker, mut spec: FeedSpec) -> impl Stream<Item = Fed> {
    async_stream::stream! {
        let mut retries = Backoff::BROKER.start();
        loop {
            let mut disruptions = broker.disruptions.subscribe();
            let mut consumer = match broker.consume(&spec).await {
                Ok(consumer) => consumer,
                Err(error) => {
                    if matches!(error, Error::Refused(_)) && retries.failures().is_multiple_of(LOG_EVERY) {
                        tracing::error!(log = spec.log, %error, "a feed is refused, so work waits");
                    }
                    tracing::debug!(log = spec.log, %error, "cannot open a feed yet");
                    retries.pause().await;
                    continue;
                }
            };
            retries.reset();
            if consumer.has_delivered_all() {
                yield Fed::AtEnd(spec.after);
            }
            loop {
                let next = tokio::select! {
                    biased;
                    _ = disruptions.changed() => break,
                    next = tokio::time::timeout(SILENCE, consumer.next()) => next,
                };
                match next {
                    Ok(Some(Fed::Message(message))) => {
                        if message.sequence > spec.after {
                            spec.after = message.sequence;
                            yield Fed::Message(message);
                        }
                        if consumer.has_delivered_all() {
                            yield Fed::AtEnd(spec.after);
                        }
                    }
                    Ok(Some(Fed::AtEnd(passed))) => {
                        spec.after = spec.after.max(passed);
                        yield Fed::AtEnd(spec.after);
                    }
                    Ok(None) | Err(_) => break,
                }
            }
        }
    }
}

struct Consumer {
    broker: NatsBroker,
    pull_subject: String,
    inbox: String,
    deliveries: Subscriber,
    delivered: u64,
    /// The server had this many more messages to send at the last delivery.
    pending: u64,
    is_pulling: bool,
    /// When a key is rewritten, the server takes the old value out of `pending` before it adds the new one. A reader
    /// who trusted that count could miss the key. So in a bucket, the server must first have searched to the end.
    is_searching: bool,
}

impl Consumer {
    fn has_delivered_all(&self) -> bool {
        self.pending == 0 && !self.is_searching
    }

    /// Returns the next item, or `None` when the consumer can no longer be trusted.
    async fn next(&mut self) -> Option<Fed> {
        loop {
            if !self.is_pulling {
                self.pull().await?;
            }
            let delivery = self.deliveries.next().await?;
            match delivery.status.map(|status| status.as_u16()) {
                None => return self.accept(delivery).map(Fed::Message),
                Some(100) => {
                    let has_all = header(&delivery, "Nats-Last-Consumer")?.parse() == Ok(self.delivered);
                    let passed = header(&delivery, "Nats-Last-Stream")?.parse().ok()?;
                    self.is_searching = false;
                    return has_all.then_some(Fed::AtEnd(passed));
                }
                // The server found no more messages. The status does not say how far it has looked.
                Some(404) if self.is_searching => {
                    (self.is_searching, self.is_pulling) = (false, false);
                    return Some(Fed::AtEnd(Sequence::ZERO));
                }
                // The pull is over. If the consumer is too, the next one gets no answer or a 503.
                Some(404 | 408 | 409) => self.is_pulling = false,
                Some(_) => return None,
            }
        }
    }

    async fn pull(&mut self) -> Option<()> {
        let (life, heartbeat) = if self.is_searching && self.pending == 0 {
            (SEARCH_LIFE, SEARCH_HEARTBEAT)
        } else {
            (PULL_LIFE, HEARTBEAT)
        };
        // With `max_bytes`, the server ends each pull with a status.
        let request = json!({
            "batch": MESSAGES_A_PULL,
            "max_bytes": BYTES_A_PULL,
            "no_wait": self.is_searching,
            "expires": life.as_nanos(),
            "idle_heartbeat": heartbeat.as_nanos(),
        });
        self.is_pulling = true;
        let (subject, inbox) = (self.pull_subject.clone(), self.inbox.clone());
        self.broker.client.publish_with_reply(subject, inbox, request.to_string().into()).await.ok()
    }

    fn accept(&mut self, delivery: async_nats::Message) -> Option<Message> {
        let place =
            Place::parse(delivery.reply.as_deref()?).filter(|it| it.delivery == self.delivered + 1)?;
        (self.delivered, self.pending) = (place.delivery, place.pending);
        Some(Message {
            subject: delivery.subject.as_str().to_owned(),
            sequence: place.sequence,
            label: header(&delivery, LABEL).map(str::to_owned),
            payload: delivery.payload,
        })
    }
}

struct Place {
    sequence: Sequence,
    delivery: u64,
    pending: u64,
}

impl Place {
    /// Reads `$JS.ACK.[domain.account.]stream.consumer.count.sequence.delivery.time.pending`.
    fn parse(reply: &str) -> Option<Self> {
        let tokens: Vec<_> = reply.split('.').collect();
        let at = if tokens.len() == 9 { 5 } else { 7 };
        let number = |index: usize| tokens.get(index)?.parse().ok();
        Some(Self {
            sequence: Sequence::new(number(at)?),
            delivery: number(at + 1)?,
            pending: number(at + 3)?,
        })
    }
}

impl NatsBroker {
    async fn consume(&self, FeedSpec { log, filters, after }: &FeedSpec) -> Result<Consumer> {
        #[derive(Deserialize)]
        struct Created {
            num_pending: u64,
        }
        self.require_connection()?;
        let inbox = self.client.new_inbox();
        let subscribing = tokio::time::timeout(REQUEST_TIMEOUT, self.client.subscribe(inbox.clone()));
        let deliveries = subscribing.await.map_err(unavailable)?.map_err(unavailable)?;
        let name = inbox.rsplit('.').next().unwrap_or(&inbox);
        let request = json!({"stream_name": log, "config": {
            "name": name,
            "filter_subjects": filters,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after.next(),
            "ack_policy": "none",
            "inactive_threshold": (2 * SILENCE).as_nanos(),
            "mem_storage": true,
            "num_replicas": 1,
        }});
        let created: Created = self.api(&format!("CONSUMER.CREATE.{log}.{name}"), request).await?;
        Ok(Consumer {
            broker: self.clone(),
            pull_subject: format!("$JS.API.CONSUMER.MSG.NEXT.{log}.{name}"),
            inbox,
            deliveries,
            delivered: 0,
            pending: created.num_pending,
            is_pulling: false,
            is_searching: is_bucket(log),
        })
    }
}
