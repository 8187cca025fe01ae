//! An ordered feed: an ephemeral, unreplicated push consumer, made anew from our own position
//! whenever it skips a message or falls silent.

use std::time::Duration;

use async_nats::Subscriber;
use bytes::Bytes;
use everturn_base::retry::Backoff;
use futures::{Stream, StreamExt};
use serde::Deserialize;
use serde_json::json;

use super::{LABEL, NatsBroker, REQUEST_TIMEOUT, header, is_control, unavailable};
use crate::{Fed, Message, Result};

const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(2500);

pub(super) fn feed(
    broker: NatsBroker,
    log: String,
    filters: Vec<String>,
    mut after: u64,
) -> impl Stream<Item = Fed> {
    async_stream::stream! {
        let mut retries = Backoff::BROKER.start();
        loop {
            let mut disruptions = broker.disruptions.subscribe();
            let (mut deliveries, pending) = match broker.consume(&log, &filters, after).await {
                Ok(consumer) => consumer,
                Err(error) => {
                    tracing::debug!(log, %error, "cannot open a feed yet");
                    retries.pause().await;
                    continue;
                }
            };
            retries.reset();
            if pending == 0 {
                yield Fed::AtEnd;
            }
            let mut delivered = 0;
            loop {
                let delivery = tokio::select! {
                    biased;
                    _ = disruptions.changed() => break,
                    next = tokio::time::timeout(SILENCE, deliveries.next()) => match next {
                        Ok(Some(delivery)) => delivery,
                        _ => break,
                    },
                };
                if is_control(&delivery) {
                    // Flow control: the server sends more once we have taken what came before.
                    let stalled = header(&delivery, "Nats-Consumer-Stalled");
                    if let Some(reply) = delivery.reply.as_deref().or(stalled) {
                        crate::Broker::publish(&broker, reply.to_owned(), Bytes::new()).await;
                    } else if header(&delivery, "Nats-Last-Consumer") == Some(&delivered.to_string()) {
                        yield Fed::AtEnd;
                    } else {
                        break;
                    }
                    continue;
                }
                let Some(place) = delivery.reply.as_deref().and_then(Place::parse) else { break };
                if place.delivery != delivered + 1 {
                    break;
                }
                delivered = place.delivery;
                if place.sequence > after {
                    after = place.sequence;
                    yield Fed::Message(Message {
                        subject: delivery.subject.to_string(),
                        sequence: place.sequence,
                        label: header(&delivery, LABEL).map(str::to_owned),
                        payload: delivery.payload,
                    });
                }
                if place.pending == 0 {
                    yield Fed::AtEnd;
                }
            }
        }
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
    /// Returns the deliveries, and how many messages the consumer starts with.
    async fn consume(&self, log: &str, filters: &[String], after: u64) -> Result<(Subscriber, u64)> {
        #[derive(Deserialize)]
        struct Created {
            num_pending: u64,
            delivered: Delivered,
        }
        #[derive(Deserialize)]
        struct Delivered {
            consumer_seq: u64,
        }
        self.require_connection()?;
        let inbox = self.client.new_inbox();
        let subscribing = tokio::time::timeout(REQUEST_TIMEOUT, self.client.subscribe(inbox.clone()));
        let deliveries = subscribing.await.map_err(unavailable)?.map_err(unavailable)?;
        let name = inbox.rsplit('.').next().unwrap_or(&inbox);
        let request = json!({"stream_name": log, "config": {
            "name": name,
            "deliver_subject": inbox,
            "filter_subjects": filters,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after + 1,
            "ack_policy": "none",
            "flow_control": true,
            "idle_heartbeat": HEARTBEAT.as_nanos(),
            "inactive_threshold": (2 * SILENCE).as_nanos(),
            "mem_storage": true,
            "num_replicas": 1,
        }});
        let created: Created = self.api(&format!("CONSUMER.CREATE.{log}.{name}"), request).await?;
        Ok((deliveries, created.num_pending + created.delivered.consumer_seq))
    }
}
