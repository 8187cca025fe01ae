//! A bare turn does only what a turn needs of the broker, so it is the best that any turn could do. A message is
//! appended, a feed wakes a worker, the worker appends twice, and the caller is notified.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use everturn_base::{Host, Sequence, Task};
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
    /// The result of the worker's appends to each subject. It is kept until the caller takes it.
    outcomes: Mutex<HashMap<String, Result<Sequence>>>,
}

struct Conversation {
    shared: Arc<Shared>,
    subject: String,
    head: Sequence,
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
                rename: None,
                republish: None,
            };
            shared.broker.ensure(&log, false).await?;
            let (mut feed, shared) =
                (shared.broker.feed(FeedSpec::new(&log.name, log.subjects, Sequence::ZERO)), shared.clone());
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
            callers.push(Conversation { shared: self.shared.clone(), subject, head: Sequence::ZERO, told });
        }
        Ok(Load::of(callers))
    }
}

impl Shared {
    async fn append(&self, subject: &str, head: Sequence, bytes: usize) -> Result<Sequence> {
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

    fn outcomes(&self) -> MutexGuard<'_, HashMap<String, Result<Sequence>>> {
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
