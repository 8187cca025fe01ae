//! An ordered feed: an ephemeral, unreplicated pull consumer, made anew from our own position
//! whenever it skips a message or falls silent.

use std::time::Duration;

use async_nats::Subscriber;
use everturn_base::retry::Backoff;
use futures::{Stream, StreamExt};
use serde::Deserialize;
use serde_json::json;

use super::{LABEL, NatsBroker, READ_BYTES, REQUEST_TIMEOUT, header, unavailable};
use crate::{Fed, FeedSpec, GATHERING_TIME, Message, Result};

const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(2500);
/// The server sends heartbeats only for a pull that expires.
const PULL_LIFE: Duration = Duration::from_secs(3600);
/// How many messages come one by one after an awaited one.
const ALERT_MESSAGES: u64 = 64;
const MOST_MESSAGES: u64 = 1024;

pub(super) fn feed(broker: NatsBroker, mut spec: FeedSpec) -> impl Stream<Item = Fed> {
    async_stream::stream! {
        let mut retries = Backoff::BROKER.start();
        loop {
            let mut disruptions = broker.disruptions.subscribe();
            let mut consumer = match broker.consume(&spec).await {
                Ok(consumer) => consumer,
                Err(error) => {
                    tracing::debug!(log = spec.log, %error, "cannot open a feed yet");
                    retries.pause().await;
                    continue;
                }
            };
            retries.reset();
            if consumer.pending == 0 {
                yield Fed::AtEnd;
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
                            consumer.round.was_awaited |= (spec.is_awaited)(&message);
                            yield Fed::Message(message);
                        }
                        if consumer.pending == 0 {
                            yield Fed::AtEnd;
                        }
                    }
                    Ok(Some(Fed::AtEnd)) => yield Fed::AtEnd,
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
    /// As of the last delivery.
    pending: u64,
    round: Round,
}

/// One pull, and what it has brought.
#[derive(Clone, Copy, Default)]
struct Round {
    is_open: bool,
    has_brought: bool,
    was_awaited: bool,
}

#[derive(Debug, PartialEq)]
enum Pull {
    /// This many, each as it is stored.
    Next(u64),
    /// Those that are there after this pause.
    Gathered(Duration),
}

impl Round {
    /// Waking two processes costs more than a message does, so what nobody awaits comes in batches.
    fn next_pull(self, pending: u64) -> Pull {
        match self {
            Self { was_awaited: true, .. } => Pull::Next(pending.clamp(ALERT_MESSAGES, MOST_MESSAGES)),
            Self { has_brought: false, .. } => Pull::Next(1),
            _ if pending >= ALERT_MESSAGES => Pull::Gathered(Duration::ZERO),
            _ => Pull::Gathered(GATHERING_TIME),
        }
    }
}

impl Consumer {
    /// `None` when it can no longer be trusted.
    async fn next(&mut self) -> Option<Fed> {
        loop {
            if !self.round.is_open {
                self.pull().await?;
            }
            let delivery = self.deliveries.next().await?;
            match delivery.status.map(|status| status.as_u16()) {
                None => return self.accept(delivery).map(Fed::Message),
                Some(100) => {
                    let has_all = header(&delivery, "Nats-Last-Consumer")?.parse() == Ok(self.delivered);
                    return has_all.then_some(Fed::AtEnd);
                }
                // The pull is over. If the consumer is too, the next one gets no answer or a 503.
                Some(404 | 408 | 409) => self.round.is_open = false,
                Some(_) => return None,
            }
        }
    }

    async fn pull(&mut self) -> Option<()> {
        // With `max_bytes`, the server ends each pull with a status.
        let request = match self.round.next_pull(self.pending) {
            Pull::Next(batch) => json!({
                "batch": batch,
                "max_bytes": READ_BYTES,
                "expires": PULL_LIFE.as_nanos(),
                "idle_heartbeat": HEARTBEAT.as_nanos(),
            }),
            Pull::Gathered(pause) => {
                tokio::time::sleep(pause).await;
                json!({"batch": MOST_MESSAGES, "max_bytes": READ_BYTES, "no_wait": true})
            }
        };
        self.round = Round { is_open: true, ..Round::default() };
        let (subject, inbox) = (self.pull_subject.clone(), self.inbox.clone());
        self.broker.client.publish_with_reply(subject, inbox, request.to_string().into()).await.ok()
    }

    fn accept(&mut self, delivery: async_nats::Message) -> Option<Message> {
        let place =
            Place::parse(delivery.reply.as_deref()?).filter(|it| it.delivery == self.delivered + 1)?;
        (self.delivered, self.pending, self.round.has_brought) = (place.delivery, place.pending, true);
        Some(Message {
            subject: delivery.subject.as_str().to_owned(),
            sequence: place.sequence,
            label: header(&delivery, LABEL).map(str::to_owned),
            payload: delivery.payload,
        })
    }
}

struct Place {
    sequence: u64,
    delivery: u64,
    pending: u64,
}

impl Place {
    /// Reads `$JS.ACK.[domain.account.]stream.consumer.count.sequence.delivery.time.pending`.
    fn parse(reply: &str) -> Option<Self> {
        let tokens: Vec<_> = reply.split('.').collect();
        let at = if tokens.len() == 9 { 5 } else { 7 };
        let number = |index: usize| tokens.get(index)?.parse().ok();
        Some(Self { sequence: number(at)?, delivery: number(at + 1)?, pending: number(at + 3)? })
    }
}

impl NatsBroker {
    async fn consume(&self, FeedSpec { log, filters, after, .. }: &FeedSpec) -> Result<Consumer> {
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
            "opt_start_seq": after + 1,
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
            round: Round { was_awaited: true, ..Round::default() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_feed_that_brings_nothing_awaited_and_has_no_backlog_pauses() {
        let after = |has_brought, was_awaited, pending| {
            Round { is_open: false, has_brought, was_awaited }.next_pull(pending)
        };
        assert_eq!(after(true, true, 0), Pull::Next(ALERT_MESSAGES));
        assert_eq!(after(true, true, 1 << 20), Pull::Next(MOST_MESSAGES));
        assert_eq!(after(false, false, 0), Pull::Next(1));
        assert_eq!(after(true, false, 1 << 20), Pull::Gathered(Duration::ZERO));
        assert_eq!(after(true, false, 3), Pull::Gathered(GATHERING_TIME));
    }
}
