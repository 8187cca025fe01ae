//! The bare turn: what a turn needs of the broker and nothing else, which is the limit for any turn.
//! A message is appended, a feed wakes a worker, that appends twice, and the caller is told.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use everturn_base::{Host, Task};
use everturn_broker::{
    Access, Broker, Expect, Fed, FeedSpec, Keeping, LogSpec, Message, NatsBroker, Notice, Write,
};
use futures::{StreamExt, stream::BoxStream};

use super::{
    load::{Caller, Load, MESSAGE_BYTES, fresh_name},
    model::REPLY_BYTES,
};

const SHARDS: u32 = 4;
const STARTED_BYTES: usize = 150;

pub struct Bare {
    shared: Arc<Shared>,
    _workers: Vec<Task>,
}

struct Shared {
    broker: NatsBroker,
    /// By subject: how the worker's appends ended, until the caller takes it.
    outcomes: Mutex<HashMap<String, Result<u64>>>,
}

struct Conversation {
    shared: Arc<Shared>,
    subject: String,
    head: u64,
    told: BoxStream<'static, Notice>,
}

impl Bare {
    pub async fn start(broker_url: &str) -> Result<Self> {
        let host = Host::system();
        let broker = NatsBroker::connect(&host, &Access::new(broker_url)).await?;
        let (shared, mut workers) = (Arc::new(Shared { broker, outcomes: Mutex::default() }), Vec::new());
        for shard in 0..SHARDS {
            let log = LogSpec {
                name: format!("bare-{shard}"),
                subjects: vec![format!("bare.{shard}.>")],
                max_bytes: 8 << 30,
                keeping: Keeping::Durable,
                last_only: false,
                republish: None,
            };
            shared.broker.ensure(&log, false).await?;
            let (mut feed, shared) =
                (shared.broker.feed(FeedSpec::new(&log.name, log.subjects, 0)), shared.clone());
            workers.push(host.spawn(async move {
                while let Some(fed) = feed.next().await {
                    if let Fed::Message(message) = fed
                        && message.payload.len() == MESSAGE_BYTES
                    {
                        tokio::spawn(shared.clone().answer(message));
                    }
                }
            }));
        }
        Ok(Self { shared, _workers: workers })
    }

    pub async fn load(&self, conversations: u32) -> Result<Load> {
        let mut callers = Vec::new();
        for number in 0..conversations {
            let subject = format!("bare.{}.{}", number % SHARDS, fresh_name());
            let told = self.shared.broker.subscribe(format!("told.{subject}")).await?;
            callers.push(Conversation { shared: self.shared.clone(), subject, head: 0, told });
        }
        Ok(Load::of(callers))
    }
}

impl Shared {
    async fn append(&self, subject: &str, head: u64, bytes: usize) -> Result<u64> {
        let (subject, payload) = (subject.to_owned(), vec![b'x'; bytes].into());
        Ok(self
            .broker
            .write(Write { subject, payload, expect: Expect::Subject(head), ..Write::default() })
            .await?)
    }

    async fn answer(self: Arc<Self>, Message { subject, sequence, .. }: Message) {
        let appending = async {
            let started = self.append(&subject, sequence, STARTED_BYTES).await?;
            self.append(&subject, started, REPLY_BYTES).await
        };
        let (outcome, told) = (appending.await, format!("told.{subject}"));
        self.outcomes().insert(subject, outcome);
        self.broker.publish(told, Default::default()).await;
    }

    fn outcomes(&self) -> MutexGuard<'_, HashMap<String, Result<u64>>> {
        self.outcomes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Caller for Conversation {
    async fn turn(&mut self, _: usize) -> Result<()> {
        self.shared.append(&self.subject, self.head, MESSAGE_BYTES).await?;
        self.told.next().await;
        self.head = self.shared.outcomes().remove(&self.subject).context("the broker was lost")??;
        Ok(())
    }
}
