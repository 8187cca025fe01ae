//! A connection to a broker, with faults in it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_base::Host;
use everturn_broker::{
    Broker, Error, Fed, FeedSpec, LogSpec, LogState, Message, Notice, Question, Result, Write,
};
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::time::sleep;

/// What becomes of one write.
#[derive(Clone, Debug)]
pub enum Fate {
    Delivered,
    /// It lands after the first delay, and is acknowledged after the second.
    Slow(Duration, Duration),
    /// It does not land, and the writer is told so.
    Refused(Error),
    /// The writer times out. The write lands that long after it was sent, or never.
    Unconfirmed {
        time_out: Duration,
        lands_after: Option<Duration>,
    },
    CrashBefore,
    CrashAfter,
}

/// Decides a [`Link`]'s faults. The defaults cause none.
pub trait Interference: Send + Sync + 'static {
    fn write(&self, _write: &Write) -> Fate {
        Fate::Delivered
    }

    /// Whether a replica that is behind answers this read, or serves this feed.
    fn is_read_stale(&self) -> bool {
        false
    }

    /// Awaited before each read, and before each message of a feed of this log.
    fn delay(&self, _log: &str, _is_feed: bool) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }

    fn published(&self, _subject: &str, _payload: &Bytes) {}
}

#[derive(Clone)]
pub struct Link {
    broker: Arc<dyn Broker>,
    host: Host,
    faults: Arc<dyn Interference>,
    /// What a stale replica would still say: the answer before.
    last_answers: Arc<Mutex<BTreeMap<String, Option<Message>>>>,
}

impl Link {
    /// A crash freezes `host` for good.
    pub fn new(broker: Arc<dyn Broker>, host: Host, faults: Arc<dyn Interference>) -> Self {
        Self { broker, host, faults, last_answers: Arc::default() }
    }

    async fn crash<T>(&self) -> T {
        self.host.freeze();
        std::future::pending().await
    }

    /// On its own task: once it is sent, the sender's death does not call it back.
    fn in_flight(&self, write: Write, delay: Duration) -> tokio::task::JoinHandle<Result<u64>> {
        let broker = self.broker.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            broker.write(write).await
        })
    }
}

#[async_trait::async_trait]
impl Broker for Link {
    fn is_connected(&self) -> bool {
        self.broker.is_connected()
    }

    async fn ensure(&self, log: &LogSpec, resize: bool) -> Result<()> {
        self.broker.ensure(log, resize).await
    }

    async fn state(&self, log: &str) -> Result<LogState> {
        self.faults.delay(log, false).await;
        self.broker.state(log).await
    }

    async fn write(&self, write: Write) -> Result<u64> {
        match self.faults.write(&write) {
            Fate::Delivered => self.broker.write(write).await,
            Fate::Slow(there, back) => {
                let verdict = self.in_flight(write, there).await.expect("a write does not panic");
                sleep(back).await;
                verdict
            }
            Fate::Refused(error) => Err(error),
            Fate::Unconfirmed { time_out, lands_after } => {
                lands_after.map(|delay| self.in_flight(write, delay));
                sleep(time_out).await;
                Err(Error::Unconfirmed("no answer in time".to_owned()))
            }
            Fate::CrashBefore => self.crash().await,
            Fate::CrashAfter => {
                self.in_flight(write, Duration::ZERO);
                self.crash().await
            }
        }
    }

    async fn publish(&self, subject: String, payload: Bytes) {
        self.faults.published(&subject, &payload);
        self.broker.publish(subject, payload).await;
    }

    async fn last(&self, log: &str, filter: &str) -> Result<Option<Message>> {
        self.faults.delay(log, false).await;
        if self.faults.is_read_stale() {
            return Ok(self.last_answers.lock().get(filter).cloned().flatten());
        }
        let answer = self.broker.last(log, filter).await?;
        self.last_answers.lock().insert(filter.to_owned(), answer.clone());
        Ok(answer)
    }

    async fn read(&self, log: &str, filter: &str, from: u64, limit: usize) -> Result<Vec<Message>> {
        self.faults.delay(log, false).await;
        let mut messages = self.broker.read(log, filter, from, limit).await?;
        if self.faults.is_read_stale() {
            messages.truncate(messages.len() / 2);
        }
        Ok(messages)
    }

    async fn purge(&self, log: &str, filter: &str, before: Option<u64>) -> Result<()> {
        self.faults.delay(log, false).await;
        self.broker.purge(log, filter, before).await
    }

    fn feed(&self, spec: FeedSpec) -> BoxStream<'static, Fed> {
        let (faults, name) = (self.faults.clone(), spec.log.clone());
        let delayed = self.broker.feed(spec).then(move |fed| {
            let delay = faults.delay(&name, true);
            async move {
                delay.await;
                fed
            }
        });
        // A replica that is behind first says that it has nothing.
        futures::stream::iter(self.faults.is_read_stale().then_some(Fed::AtEnd)).chain(delayed).boxed()
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Notice>> {
        self.broker.subscribe(subject).await
    }

    async fn ask(&self, subject: String, question: Bytes) -> Result<Option<Bytes>> {
        self.broker.ask(subject, question).await
    }

    async fn listen(&self, subject: String) -> Result<BoxStream<'static, Question>> {
        self.broker.listen(subject).await
    }

    async fn answer(&self, reply_to: String, answer: Bytes) {
        self.broker.answer(reply_to, answer).await;
    }
}
