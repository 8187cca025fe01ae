//! A connection to the broker that notes how far each lasting log has got, and writes nothing once data is lost.

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::Sequence;
use everturn_broker::{
    Broker, Connection, Error, Fed, FeedSpec, LogSpec, LogState, Message, Notice, Question, Result, Server,
    Write,
};
use futures::{StreamExt, stream::BoxStream};

use super::{guard::Guard, witness::Mark};
use crate::layout::Names;

pub(super) struct Guarded(pub Arc<Guard>);

impl Guard {
    /// Returns the lasting log that a subject is written to, if any.
    fn log_of(&self, subject: &str) -> Option<&str> {
        let ([bucket, blobs, secrets], mut tokens) = (&self.shelves, subject.split('.'));
        match (tokens.next()?, tokens.next()?) {
            ("$KV", name) if bucket.log.ends_with(name) => Some(&bucket.log),
            ("$KV", _) => Some(&secrets.log),
            (_, "b") => Some(&blobs.log),
            (_, "w") => {
                let partition = tokens.nth(1)?.parse().ok()?;
                self.shards.get(self.layout.shard_of(partition) as usize).map(String::as_str)
            }
            _ => None,
        }
    }

    fn allow_write(&self, log: Option<&str>) -> Result<()> {
        if self.has_loss.get() {
            return Err(Error::Unavailable("it has lost data; run `everturn doctor`".to_owned()));
        }
        match log.filter(|log| self.suspects.lock().contains(*log)) {
            Some(log) => Err(Error::Unavailable(format!("{log} is being checked for lost data"))),
            None => Ok(()),
        }
    }

    fn note_commit(&self, log: &str, message: &Message) {
        self.known.lock().raise(log, Mark::of_commit(message.sequence, &message.payload));
    }

    /// Returns whether only the witness can keep the evidence of a write. The workers' cursors do that for commits, and
    /// a tally is written with every turn.
    fn is_worth_saving(&self, log: &str, subject: &str) -> bool {
        if self.is_shard(log) {
            return !self.known.lock().anchors.contains_key(log);
        }
        log != self.bucket.log() && Names::rest(subject).split('.').nth(1) != Some(crate::tally::KIND)
    }
}

#[async_trait::async_trait]
impl Broker for Guarded {
    fn is_connected(&self) -> bool {
        self.0.broker.is_connected()
    }

    fn server(&self) -> Server {
        self.0.broker.server()
    }

    fn connection(&self) -> Option<Connection> {
        self.0.broker.connection()
    }

    async fn has_hung_up(&self, connection: &Connection) -> bool {
        self.0.broker.has_hung_up(connection).await
    }

    async fn ensure(&self, log: &LogSpec, resize: bool) -> Result<()> {
        self.0.allow_write(Some(&log.name))?;
        self.0.broker.ensure(log, resize).await
    }

    async fn state(&self, log: &str) -> Result<LogState> {
        self.0.broker.state(log).await
    }

    async fn write(&self, write: Write) -> Result<Sequence> {
        let (guard, log) = (&self.0, self.0.log_of(&write.subject));
        guard.allow_write(log)?;
        let Some(log) = log else { return guard.broker.write(write).await };
        let reached = guard.known.lock().mark(log).sequence;
        let (payload, is_worth_saving) = (write.payload.clone(), guard.is_worth_saving(log, &write.subject));
        let sequence = guard.broker.write(write).await?;
        if sequence <= reached {
            guard.declare_reuse(log, sequence, reached);
            return Err(Error::Unconfirmed("it has lost data".to_owned()));
        }
        let mark = if guard.is_shard(log) { Mark::of_commit(sequence, &payload) } else { Mark::at(sequence) };
        guard.known.lock().raise(log, mark);
        if is_worth_saving {
            guard.save_soon.notify_one();
        }
        Ok(sequence)
    }

    async fn write_all(&self, writes: &[Write]) -> Result<()> {
        // A batch does not say where it was stored, but a write of its own does.
        let [earlier @ .., last] = writes else { return Ok(()) };
        self.0.allow_write(self.0.log_of(&last.subject))?;
        self.0.broker.write_all(earlier).await?;
        self.write(last.clone()).await.map(drop)
    }

    async fn publish(&self, subject: String, payload: Bytes) {
        if !self.0.has_loss.get() {
            self.0.broker.publish(subject, payload).await;
        }
    }

    async fn last(&self, log: &str, filter: &str) -> Result<Option<Message>> {
        let last = self.0.broker.last(log, filter).await?;
        if let Some(message) = last.as_ref().filter(|_| self.0.is_shard(log)) {
            self.0.note_commit(log, message);
        }
        Ok(last)
    }

    async fn read(&self, log: &str, filter: &str, from: Sequence, limit: usize) -> Result<Vec<Message>> {
        self.0.broker.read(log, filter, from, limit).await
    }

    async fn purge(&self, log: &str, filter: &str, before: Option<Sequence>) -> Result<()> {
        self.0.allow_write(Some(log))?;
        self.0.broker.purge(log, filter, before).await
    }

    fn feed(&self, spec: FeedSpec) -> BoxStream<'static, Fed> {
        if !self.0.is_shard(&spec.log) {
            return self.0.broker.feed(spec);
        }
        let (guard, log) = (self.0.clone(), spec.log.clone());
        let note = move |fed: &Fed| {
            if let Fed::Message(message) = fed {
                guard.note_commit(&log, message);
            }
        };
        self.0.broker.feed(spec).inspect(note).boxed()
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Notice>> {
        self.0.broker.subscribe(subject).await
    }

    async fn ask(&self, subject: String, question: Bytes) -> Result<Option<Bytes>> {
        self.0.broker.ask(subject, question).await
    }

    async fn listen(&self, subject: String) -> Result<BoxStream<'static, Question>> {
        self.0.broker.listen(subject).await
    }

    async fn answer(&self, reply_to: String, answer: Bytes) {
        self.0.broker.answer(reply_to, answer).await;
    }

    async fn broadcast(&self, subject: String, payload: Bytes) {
        self.0.broker.broadcast(subject, payload).await;
    }

    async fn broadcasts(&self, subject: String) -> Result<BoxStream<'static, Bytes>> {
        self.0.broker.broadcasts(subject).await
    }
}
