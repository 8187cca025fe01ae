//! Injects faults into a connection to a broker.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_base::{Host, Sequence};
use everturn_broker::{
    Broker, Connection, Error, Fed, FeedSpec, LogSpec, LogState, Message, Notice, Question, Result, Server,
    Write,
};
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::time::sleep;

/// What becomes of one write.
#[derive(Clone, Debug)]
pub enum Fate {
    /// It lands, and is acknowledged at once.
    Delivered,
    /// It lands after the first delay, and is acknowledged after the second.
    Slow(Duration, Duration),
    /// It does not land, and the writer is told so.
    Refused(Error),
    /// The writer times out. The write lands that long after it was sent, or never.
    Unconfirmed {
        /// How long the writer waits.
        time_out: Duration,
        /// When the write lands, if it does.
        lands_after: Option<Duration>,
    },
    /// The writer dies, and the write is not sent.
    CrashBefore,
    /// The writer dies, and the write lands.
    CrashAfter,
}

/// Decides a [`Link`]'s faults. The defaults cause none.
pub trait Interference: Send + Sync + 'static {
    /// Decides what becomes of a write.
    fn write(&self, _write: &Write) -> Fate {
        Fate::Delivered
    }

    /// Returns whether a replica that is behind answers this read, or serves this feed.
    fn is_read_stale(&self) -> bool {
        false
    }

    /// Returns a future that is awaited before each read, and before each message of a feed of this log.
    fn delay(&self, _log: &str, _is_feed: bool) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }

    /// Returns how long a new feed takes to bring anything.
    fn delay_of_feed(&self, _spec: &FeedSpec) -> Duration {
        Duration::ZERO
    }

    /// Returns whether the broker is to pass for a cluster. Return true if any read can be stale.
    fn has_replicas(&self) -> bool {
        false
    }

    /// Returns whether a broadcast that this process sends gets lost.
    fn loses_broadcast(&self) -> bool {
        false
    }

    /// Returns the name of this process's connection. With none, a takeover from it waits for a whole lease.
    fn connection(&self) -> Option<Connection> {
        None
    }

    /// Returns whether the broker says that another process has hung up.
    fn has_hung_up(&self, _connection: &Connection) -> bool {
        false
    }

    /// Observes each message that is published with no acknowledgement.
    fn published(&self, _subject: &str, _payload: &Bytes) {}
}

/// A connection to a broker, with the faults that an [`Interference`] decides.
#[derive(Clone)]
pub struct Link {
    broker: Arc<dyn Broker>,
    host: Host,
    faults: Arc<dyn Interference>,
    /// These are the previous answers, which a stale replica would still give.
    last_answers: Arc<Mutex<BTreeMap<String, Option<Message>>>>,
}

impl Link {
    /// Wraps a broker. A crash freezes `host` for good.
    pub fn new(broker: Arc<dyn Broker>, host: Host, faults: Arc<dyn Interference>) -> Self {
        Self { broker, host, faults, last_answers: Arc::default() }
    }

    async fn crash<T>(&self) -> T {
        self.host.freeze();
        std::future::pending().await
    }

    /// Sends a write on its own task, because the sender's death does not call back a write that has been sent.
    fn in_flight(&self, write: Write, delay: Duration) -> tokio::task::JoinHandle<Result<Sequence>> {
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

    fn server(&self) -> Server {
        Server { is_clustered: self.faults.has_replicas(), ..self.broker.server() }
    }

    fn connection(&self) -> Option<Connection> {
        self.faults.connection()
    }

    async fn has_hung_up(&self, connection: &Connection) -> bool {
        self.faults.has_hung_up(connection)
    }

    async fn ensure(&self, log: &LogSpec, resize: bool) -> Result<()> {
        self.broker.ensure(log, resize).await
    }

    async fn state(&self, log: &str) -> Result<LogState> {
        self.faults.delay(log, false).await;
        self.broker.state(log).await
    }

    async fn write(&self, write: Write) -> Result<Sequence> {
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

    async fn read(&self, log: &str, filter: &str, from: Sequence, limit: usize) -> Result<Vec<Message>> {
        self.faults.delay(log, false).await;
        let mut messages = self.broker.read(log, filter, from, limit).await?;
        if self.faults.is_read_stale() {
            messages.truncate(messages.len() / 2);
        }
        Ok(messages)
    }

    async fn purge(&self, log: &str, filter: &str, before: Option<Sequence>) -> Result<()> {
        self.faults.delay(log, false).await;
        self.broker.purge(log, filter, before).await
    }

    fn feed(&self, spec: FeedSpec) -> BoxStream<'static, Fed> {
        let (faults, name, after) = (self.faults.clone(), spec.log.clone(), spec.after);
        let mut first_delay = Some(self.faults.delay_of_feed(&spec)).filter(|delay| !delay.is_zero());
        let delayed = self.broker.feed(spec).then(move |fed| {
            let (first_delay, delay) = (first_delay.take(), faults.delay(&name, true));
            async move {
                if let Some(first_delay) = first_delay {
                    sleep(first_delay).await;
                }
                delay.await;
                fed
            }
        });
        // A replica that is behind first says that it has nothing.
        futures::stream::iter(self.faults.is_read_stale().then_some(Fed::AtEnd(after))).chain(delayed).boxed()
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

    async fn broadcast(&self, subject: String, payload: Bytes) {
        if !self.faults.loses_broadcast() {
            self.broker.broadcast(subject, payload).await;
        }
    }

    async fn broadcasts(&self, subject: String) -> Result<BoxStream<'static, Bytes>> {
        self.broker.broadcasts(subject).await
    }
}
