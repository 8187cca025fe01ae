use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use everturn_base::{Sequence, Signal};
use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{
    Broker, EVERYTHING, Error, Expect, Fed, FeedSpec, Keeping, LogSpec, LogState, Message, Notice, Question,
    Result, Write,
};

/// The server's default `max_payload`.
const MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// A real feed reports its progress with a heartbeat. This one does so after skipping this many messages.
const PASSED_BEFORE_TELLING: u64 = 16;

/// A broker for tests. Clones share their logs, as clients of one server do.
#[derive(Clone, Default)]
pub struct MemoryBroker(Arc<Mutex<Server>>);

#[derive(Default)]
struct Server {
    logs: BTreeMap<String, Log>,
    subscribers: Vec<(String, mpsc::UnboundedSender<Notice>)>,
    listeners: BTreeMap<String, Vec<mpsc::UnboundedSender<Question>>>,
    askers: BTreeMap<String, oneshot::Sender<Bytes>>,
    questions: u64,
    audiences: Vec<(String, mpsc::UnboundedSender<Bytes>)>,
}

struct Log {
    spec: LogSpec,
    messages: BTreeMap<Sequence, Message>,
    last_of_subject: BTreeMap<String, Sequence>,
    expiries: BTreeSet<(Instant, Sequence)>,
    bytes: u64,
    head: Signal<Sequence>,
}

impl Server {
    fn log(&mut self, name: &str) -> Result<&mut Log> {
        let log = self.logs.get_mut(name).ok_or_else(|| Error::Unavailable(format!("no log {name}")))?;
        log.expire();
        Ok(log)
    }

    fn write(&mut self, mut write: Write) -> Result<Sequence> {
        if write.payload.len() > MAX_MESSAGE_BYTES {
            return Err(Error::Refused("the message is too large".to_owned()));
        }
        let takes = |log: &&mut Log| log.spec.subjects.iter().any(|filter| matches(filter, &write.subject));
        let log = self
            .logs
            .values_mut()
            .find(takes)
            .ok_or_else(|| Error::Unavailable("no responders".to_owned()))?;
        log.expire();
        if let Some(prefixes) = &log.spec.rename {
            write.subject = replace_prefix(&write.subject, prefixes);
        }
        let message = log.store(write)?;
        if let Some(prefixes) = &log.spec.republish {
            let subject = replace_prefix(&message.subject, prefixes);
            self.subscribers.retain(|(filter, subscriber)| {
                !matches(filter, &subject) || subscriber.send(Notice::Message(message.clone())).is_ok()
            });
        }
        Ok(message.sequence)
    }
}

impl Log {
    fn store(&mut self, write: Write) -> Result<Message> {
        let head = self.head.get();
        let previous = self.last_of_subject.get(&write.subject).copied();
        let is_expected = match &write.expect {
            Expect::Anything => true,
            Expect::Subject(expected) => *expected == previous.unwrap_or(Sequence::ZERO),
            Expect::Matching(filter, expected) => {
                *expected
                    == self
                        .matching(filter, Sequence::ZERO)
                        .next_back()
                        .map_or(Sequence::ZERO, |last| last.sequence)
            }
            Expect::Log(expected) => *expected == head,
        };
        if !is_expected {
            return Err(Error::Conflict);
        }
        let message = Message {
            subject: write.subject,
            sequence: head.next(),
            label: write.label,
            payload: write.payload,
        };
        while self.bytes + size(&message) > self.spec.max_bytes {
            match (self.spec.keeping, self.messages.keys().next()) {
                (Keeping::Cache | Keeping::Fleeting(_), Some(&oldest)) => self.remove(oldest),
                _ => return Err(Error::Full),
            }
        }
        if let Some(previous) = previous.filter(|_| self.spec.last_only) {
            self.remove(previous);
        }
        let max_age = if let Keeping::Fleeting(age) = self.spec.keeping { Some(age) } else { None };
        if let Some(life) = write.time_to_live.or(max_age) {
            self.expiries.insert((Instant::now() + life, message.sequence));
        }
        self.bytes += size(&message);
        self.last_of_subject.insert(message.subject.clone(), message.sequence);
        self.messages.insert(message.sequence, message.clone());
        self.head.set(message.sequence);
        Ok(message)
    }

    /// Messages leave a subject oldest first, so removing its last one empties it.
    fn remove(&mut self, sequence: Sequence) {
        let Some(message) = self.messages.remove(&sequence) else { return };
        self.bytes -= size(&message);
        if self.last_of_subject.get(&message.subject) == Some(&sequence) {
            self.last_of_subject.remove(&message.subject);
        }
    }

    fn expire(&mut self) {
        while let Some(&(_, sequence)) = self.expiries.first().filter(|(at, _)| *at <= Instant::now()) {
            self.expiries.pop_first();
            self.remove(sequence);
        }
    }

    fn matching<'a>(
        &'a self,
        filter: &'a str,
        from: Sequence,
    ) -> impl DoubleEndedIterator<Item = &'a Message> {
        self.messages
            .range(from..)
            .map(|(_, message)| message)
            .filter(move |message| matches(filter, &message.subject))
    }
}

fn size(message: &Message) -> u64 {
    (message.subject.len() + message.payload.len()) as u64
}

fn replace_prefix(subject: &str, (from, to): &(String, String)) -> String {
    let rest = subject.splitn(from.split('.').count(), '.').last();
    format!("{to}{}", rest.unwrap_or_default())
}

fn matches(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

#[async_trait::async_trait]
impl Broker for MemoryBroker {
    fn is_connected(&self) -> bool {
        true
    }

    async fn ensure(&self, spec: &LogSpec, resize: bool) -> Result<()> {
        let mut server = self.0.lock();
        let log = server.logs.entry(spec.name.clone()).or_insert_with(|| Log {
            spec: spec.clone(),
            messages: BTreeMap::new(),
            last_of_subject: BTreeMap::new(),
            expiries: BTreeSet::new(),
            bytes: 0,
            head: Signal::new(Sequence::ZERO),
        });
        let max_bytes = if resize { log.spec.max_bytes.max(spec.max_bytes) } else { log.spec.max_bytes };
        log.spec = LogSpec { max_bytes, ..spec.clone() };
        Ok(())
    }

    async fn state(&self, log: &str) -> Result<LogState> {
        let mut server = self.0.lock();
        let log = server.log(log)?;
        let last_sequence = log.head.get();
        Ok(LogState {
            last_sequence,
            messages: log.messages.len() as u64,
            bytes: log.bytes,
            max_bytes: log.spec.max_bytes,
            replicas: 1,
            current_replicas: 1,
        })
    }

    async fn write(&self, write: Write) -> Result<Sequence> {
        // As over a network, other tasks get their turn while a write is under way.
        tokio::task::yield_now().await;
        self.0.lock().write(write)
    }

    async fn publish(&self, subject: String, payload: Bytes) {
        let _unacknowledged = self.0.lock().write(Write { subject, payload, ..Write::default() });
    }

    async fn last(&self, log: &str, filter: &str) -> Result<Option<Message>> {
        Ok(self.0.lock().log(log)?.matching(filter, Sequence::ZERO).next_back().cloned())
    }

    async fn read(&self, log: &str, filter: &str, from: Sequence, limit: usize) -> Result<Vec<Message>> {
        Ok(self.0.lock().log(log)?.matching(filter, from).take(limit).cloned().collect())
    }

    async fn purge(&self, log: &str, filter: &str, before: Option<Sequence>) -> Result<()> {
        let mut server = self.0.lock();
        let log = server.log(log)?;
        let sequences = log.matching(filter, Sequence::ZERO).map(|message| message.sequence);
        let doomed: Vec<_> =
            sequences.take_while(|sequence| before.is_none_or(|before| *sequence < before)).collect();
        for sequence in doomed {
            log.remove(sequence);
        }
        Ok(())
    }

    fn feed(&self, FeedSpec { log: name, filters, mut after }: FeedSpec) -> BoxStream<'static, Fed> {
        let server = self.0.clone();
        let feed = async_stream::stream! {
            let Ok(head) = server.lock().log(&name).map(|log| log.head.clone()) else { return };
            let mut said_at_end = None;
            loop {
                let grown = head.changed();
                let next = server.lock().log(&name).ok().and_then(|log| {
                    let wanted = |message: &&Message| filters.iter().any(|filter| matches(filter, &message.subject));
                    let next = log.matching(EVERYTHING, after.next()).find(wanted).cloned();
                    after = next.as_ref().map_or(after.max(log.head.get()), |message| message.sequence);
                    next
                });
                match next {
                    Some(message) => {
                        said_at_end = None;
                        yield Fed::Message(message);
                    }
                    None if said_at_end.is_none_or(|said: Sequence| after >= said + PASSED_BEFORE_TELLING) => {
                        said_at_end = Some(after);
                        yield Fed::AtEnd(after);
                    }
                    None => grown.await,
                }
            }
        };
        feed.boxed()
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Notice>> {
        let (sender, mut notices) = mpsc::unbounded_channel();
        self.0.lock().subscribers.push((subject, sender));
        Ok(futures::stream::poll_fn(move |context| notices.poll_recv(context)).boxed())
    }

    async fn ask(&self, subject: String, question: Bytes) -> Result<Option<Bytes>> {
        let (asker, answer) = oneshot::channel();
        {
            let server = &mut *self.0.lock();
            server.questions += 1;
            let question = Question { payload: question, reply_to: server.questions.to_string() };
            let mut latest_first = server.listeners.get(&subject).into_iter().flatten().rev();
            if !latest_first.any(|listener| listener.send(question.clone()).is_ok()) {
                return Ok(None);
            }
            server.askers.insert(question.reply_to, asker);
        }
        Ok(answer.await.ok())
    }

    async fn listen(&self, subject: String) -> Result<BoxStream<'static, Question>> {
        let (sender, mut questions) = mpsc::unbounded_channel();
        self.0.lock().listeners.entry(subject).or_default().push(sender);
        Ok(futures::stream::poll_fn(move |context| questions.poll_recv(context)).boxed())
    }

    async fn answer(&self, reply_to: String, answer: Bytes) {
        if let Some(asker) = self.0.lock().askers.remove(&reply_to) {
            let _may_have_left = asker.send(answer);
        }
    }

    async fn broadcast(&self, subject: String, payload: Bytes) {
        self.0.lock().audiences.retain(|(wanted, listener)| {
            if *wanted == subject { listener.send(payload.clone()).is_ok() } else { !listener.is_closed() }
        });
    }

    async fn broadcasts(&self, subject: String) -> Result<BoxStream<'static, Bytes>> {
        let (sender, mut messages) = mpsc::unbounded_channel();
        self.0.lock().audiences.push((subject, sender));
        Ok(futures::stream::poll_fn(move |context| messages.poll_recv(context)).boxed())
    }
}
