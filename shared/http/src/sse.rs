//! Reads server-sent events, and holds a bounded number of bytes while it does.
//!
//! The published crates do not suit a server that is not trusted: they put no bound on an event, and
//! `eventsource-stream` panics on a byte order mark.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::{Stream, stream};

use crate::{Body, SendError};

/// One event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The event's type, which is `message` if the server gave none.
    pub event: String,
    /// The event's `data` lines, joined with line feeds.
    pub data: String,
    /// The last id that the stream has given, or an empty string.
    pub id: String,
    /// The last pause before a reconnection that the stream has asked for.
    pub retry: Option<Duration>,
}

/// The reason why a stream of events cannot be read further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An event has more than this many bytes.
    #[error("an event is larger than {0} bytes")]
    TooLarge(usize),
    /// A line is not UTF-8.
    #[error("an event is not UTF-8")]
    NotUtf8,
    /// The connection broke or went silent.
    #[error(transparent)]
    Connection(#[from] SendError),
}

/// The bounds on a stream of events.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest wait for more bytes. Any bytes restart it, even a comment's.
    pub silence: Duration,
    /// The largest event.
    pub event_bytes: usize,
}

/// Returns the events in a body. The stream ends after its first error.
///
/// An event that the end of the body cuts off is dropped, so a reader can resume from the last id that it saw.
pub fn events(body: Body, limits: Limits) -> impl Stream<Item = Result<Event, Error>> + Send + Unpin {
    let start = (body, Decoder::new(limits.event_bytes));
    Box::pin(stream::try_unfold(start, move |(mut body, mut decoder)| async move {
        loop {
            if let Some(event) = decoder.next_event()? {
                return Ok(Some((event, (body, decoder))));
            }
            let Some(chunk) = body.chunk(limits.silence).await? else { return Ok(None) };
            decoder.push(&chunk);
        }
    }))
}

/// Turns bytes into events, for a caller that reads the bytes itself. Most callers want [`events`].
pub struct Decoder {
    event_bytes: usize,
    unread: BytesMut,
    /// This many unread bytes are known to hold no line ending, so a long line is searched only once.
    searched: usize,
    /// The last line ended with a carriage return, so a line feed that follows belongs to it.
    is_after_return: bool,
    /// The event so far. Each of its `data` lines still ends with a line feed.
    pending: Event,
}

impl Decoder {
    /// Makes a decoder that refuses an event of more than `event_bytes`.
    pub fn new(event_bytes: usize) -> Self {
        Self {
            event_bytes,
            unread: BytesMut::new(),
            searched: 0,
            is_after_return: false,
            pending: Event::default(),
        }
    }

    /// Adds bytes. Memory stays bounded if [`Decoder::next_event`] has returned `None` since the last call.
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// Treats the bytes so far as a complete event, for servers that end a body without the last blank line.
    pub fn finish(&mut self) {
        self.push(b"\n\n");
    }

    /// Returns the next event, or `None` if it needs more bytes.
    pub fn next_event(&mut self) -> Result<Option<Event>, Error> {
        while let Some(line) = self.next_line()? {
            let line = str::from_utf8(&line).map_err(|_| Error::NotUtf8)?.trim_start_matches('\u{feff}');
            if !line.is_empty() {
                self.read_field(line);
            } else if let Some(event) = self.take_event() {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self) -> Result<Option<Bytes>, Error> {
        if !self.unread.is_empty() && std::mem::take(&mut self.is_after_return) && self.unread[0] == b'\n' {
            self.unread.advance(1);
        }
        let ending = self.unread[self.searched..].iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let length = ending.map_or(self.unread.len(), |index| self.searched + index);
        let Event { event, data, id, .. } = &self.pending;
        if length + event.len() + data.len() + id.len() > self.event_bytes {
            return Err(Error::TooLarge(self.event_bytes));
        }
        if ending.is_none() {
            self.searched = length;
            return Ok(None);
        }
        let line = self.unread.split_to(length).freeze();
        self.is_after_return = self.unread.get_u8() == b'\r';
        self.searched = 0;
        Ok(Some(line))
    }

    fn read_field(&mut self, line: &str) {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            "event" => value.clone_into(&mut self.pending.event),
            "data" => self.pending.data.extend([value, "\n"]),
            "id" if !value.contains('\0') => value.clone_into(&mut self.pending.id),
            "retry" if let Ok(millis) = value.parse() => {
                self.pending.retry = Some(Duration::from_millis(millis))
            }
            _ => {}
        }
    }

    /// Ends the pending event. As the standard says, one that has no `data` line is dropped.
    fn take_event(&mut self) -> Option<Event> {
        let mut event = std::mem::take(&mut self.pending.event);
        let mut data = std::mem::take(&mut self.pending.data);
        data.pop()?;
        if event.is_empty() {
            event.push_str("message");
        }
        Some(Event { event, data, ..self.pending.clone() })
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    const LIMITS: Limits = Limits { silence: Duration::from_secs(5), event_bytes: 64 };

    async fn read(chunks: impl IntoIterator<Item = &[u8]>) -> Vec<Result<Event, Error>> {
        let chunks: Vec<_> = chunks.into_iter().map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
        events(Body::from_stream(stream::iter(chunks)), LIMITS).collect().await
    }

    fn event(event: &str, data: &str, id: &str) -> Event {
        Event { event: event.to_owned(), data: data.to_owned(), id: id.to_owned(), retry: None }
    }

    #[tokio::test]
    async fn events_are_the_same_at_every_split_point_and_with_every_line_ending() {
        let text = "\u{feff}id: 7\nevent: a\ndata: 日本\ndata:  two\n\n: comment\nevent: empty\n\n\
            other: x\ndata\n\nretry: 20\nid: 8\ndata:x\n\nid: 9\ndata: cut off\n";
        let last = Event { retry: Some(Duration::from_millis(20)), ..event("message", "x", "8") };
        let expected = [event("a", "日本\n two", "7"), event("message", "", "7"), last].map(Ok);
        for ending in ["\n", "\r\n", "\r"] {
            let bytes = text.replace('\n', ending).into_bytes();
            for at in 0..bytes.len() {
                assert_eq!(read([&bytes[..at], &bytes[at..]]).await, expected, "{ending:?} at {at}");
            }
            assert_eq!(read(bytes.chunks(1)).await, expected, "{ending:?}");
        }
    }

    #[tokio::test]
    async fn an_endless_line_or_event_is_refused() {
        for piece in ["x", "data: x\n", "data\n"] {
            let body = Body::from_stream(stream::repeat(Ok(Bytes::from(piece))));
            assert_eq!(events(body, LIMITS).collect::<Vec<_>>().await, [Err(Error::TooLarge(64))]);
        }
    }

    #[tokio::test]
    async fn the_limit_is_for_each_event_and_not_for_the_stream() {
        let text = "data: x\n\n: keep-alive\n".repeat(100);
        assert_eq!(read([text.as_bytes()]).await, vec![Ok(event("message", "x", "")); 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn silence_and_bad_text_end_the_stream_with_an_error() {
        let silent = events(Body::from_stream(stream::pending()), LIMITS);
        assert_eq!(silent.collect::<Vec<_>>().await, [Err(SendError::TimedOut(LIMITS.silence).into())]);
        assert_eq!(read([&b"data: \xff\n\ndata: x\n\n"[..]]).await, [Err(Error::NotUtf8)]);
    }

    #[test]
    fn a_caller_can_ask_for_an_event_that_lacks_its_blank_line() {
        for text in ["data: x", "data: x\n", "data: x\r"] {
            let mut decoder = Decoder::new(64);
            decoder.push(text.as_bytes());
            assert_eq!(decoder.next_event(), Ok(None));
            decoder.finish();
            assert_eq!(decoder.next_event(), Ok(Some(event("message", "x", ""))), "{text:?}");
            assert_eq!(decoder.next_event(), Ok(None));
        }
    }
}
