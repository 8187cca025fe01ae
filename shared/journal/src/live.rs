//! Stores and reads streamed output. It lives in the broker's memory for a while, and losing it fails nothing.

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::Sequence;
use everturn_broker::{Error as BrokerError, Expect, Message, Notice, Write};
use futures::{StreamExt, stream::BoxStream};

use crate::{Journal, Result, Stream, layout::Space};

const READ_FRAMES: usize = 1024;

/// A piece of one attempt's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// This many bytes of text came before it.
    pub at: u64,
    pub text: String,
}

/// Where the frames that the broker holds end.
#[derive(Clone, Copy, Debug, Default)]
pub struct LiveEnd {
    pub bytes: u64,
    sequence: Sequence,
}

/// The frames of one attempt.
#[derive(Clone)]
pub struct Live {
    journal: Journal,
    subject: String,
    announced: String,
}

/// Counts among its process's producers of frames until it is dropped.
pub struct Producer(Arc<()>);

impl Producer {
    /// Returns how many attempts are streaming in this process, including this one.
    pub fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Stream {
    pub fn live(&self, request: u64, attempt: u32) -> Live {
        let subject = |space| self.subject_under(space, &format!("{request}.{attempt}"));
        Live {
            journal: self.journal().clone(),
            subject: subject(Space::Live),
            announced: subject(Space::LiveAnnounced),
        }
    }
}

impl Live {
    pub fn producer(&self) -> Producer {
        Producer(self.journal.0.producers.clone())
    }

    pub async fn publish(&self, frame: &Frame) {
        self.journal.broker().publish(self.subject.clone(), encode(frame.at, &frame.text)).await;
    }

    pub async fn end(&self) -> Result<LiveEnd> {
        let last = self.journal.broker().last(&self.journal.names().live(), &self.subject).await?;
        let end = |message: Message| {
            let Frame { at, text } = frame(&message)?;
            Some(LiveEnd { bytes: at + text.len() as u64, sequence: message.sequence })
        };
        Ok(last.and_then(end).unwrap_or_default())
    }

    /// Appends a frame and waits for its acknowledgement, for output that has several producers. Nothing is
    /// written if the end has moved.
    pub async fn append(&self, end: LiveEnd, text: &str) -> Result<Option<LiveEnd>> {
        let (subject, payload) = (self.subject.clone(), encode(end.bytes, text));
        let write = Write { subject, payload, expect: Expect::Subject(end.sequence), ..Write::default() };
        match self.journal.broker().write(write).await {
            Ok(sequence) => Ok(Some(LiveEnd { bytes: end.bytes + text.len() as u64, sequence })),
            Err(BrokerError::Conflict) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the frames that the broker still holds.
    pub async fn stored(&self) -> Result<Vec<Frame>> {
        let (log, mut from, mut frames) = (self.journal.names().live(), Sequence::FIRST, Vec::new());
        loop {
            let messages = self.journal.broker().read(&log, &self.subject, from, READ_FRAMES).await?;
            frames.extend(messages.iter().filter_map(frame));
            match messages.last() {
                Some(last) if messages.len() == READ_FRAMES => from = last.sequence.next(),
                _ => return Ok(frames),
            }
        }
    }

    /// Returns the frames from now on. `None` means that some may have been missed.
    pub async fn subscribe(&self) -> Result<BoxStream<'static, Option<Frame>>> {
        let notices = self.journal.broker().subscribe(self.announced.clone()).await?;
        let frames = notices.map(|notice| match notice {
            Notice::Message(message) => frame(&message),
            Notice::MaybeMissed => None,
        });
        Ok(frames.boxed())
    }
}

fn encode(at: u64, text: &str) -> Bytes {
    [&at.to_be_bytes(), text.as_bytes()].concat().into()
}

fn frame(message: &Message) -> Option<Frame> {
    let (at, text) = message.payload.split_first_chunk()?;
    Some(Frame { at: u64::from_be_bytes(*at), text: str::from_utf8(text).ok()?.to_owned() })
}
