//! Reading after an offset, and following.

use std::{sync::Arc, time::Duration};

use everturn_base::{StoredEvent, limits, retry::Backoff};
use everturn_broker::Notice;
use futures::StreamExt;

use crate::{Error, Result, Stream, commit::Commit, layout::Space, sync::READ_COMMITS};

pub type Events = Vec<Arc<StoredEvent>>;

/// Between servers, an announcement can be lost with no sign of it. A follower that has heard
/// nothing for this long asks for the head.
const RECHECK: Duration = Duration::from_secs(10);

impl Stream {
    /// Up to `limit` events after an offset, as far as [`Stream::head`]. It is empty only there.
    ///
    /// Where the stream was removed after that offset, the first event is the tombstone.
    pub async fn read(&self, after: u64, limit: usize) -> Result<Events> {
        let head = self.head().await?;
        let after = after.max(head.incarnation.saturating_sub(1));
        if after >= head.offset {
            return Ok(Vec::new());
        }
        let mut page = Page { after, limit, bytes: 0, events: Vec::new() };
        {
            let recent = &self.0.state.lock().known.recent;
            if recent.front().is_some_and(|oldest| oldest.events[0].offset <= after + 1) {
                let next = recent.partition_point(|commit| commit.events[0].offset <= after + 1);
                recent.range(next - 1..).for_each(|commit| page.take(&commit.events));
                return Ok(page.events);
            }
        }
        Box::pin(self.read_stored(page)).await
    }

    /// Like [`Stream::read`], but it is short only at the head or when it holds [`limits::PAGE_BYTES`].
    pub async fn read_page(&self, after: u64, limit: usize) -> Result<Events> {
        let mut page = Page { after, limit, bytes: 0, events: Vec::new() };
        while !page.is_full() {
            let events = self.read(page.after, limit - page.events.len()).await?;
            if events.is_empty() {
                break;
            }
            page.take(&events);
        }
        Ok(page.events)
    }

    async fn read_stored(&self, mut page: Page) -> Result<Events> {
        let sequence = self.sequence_of(page.after + 1).await?;
        for message in self.read_from(sequence, page.limit.min(READ_COMMITS)).await? {
            let commit = Commit::parse(&message.payload)?;
            if page.is_full() || (commit.is_tombstone() && !page.events.is_empty()) {
                break;
            }
            if commit.first_offset > page.after + 1 && !commit.is_tombstone() {
                return Err(self.gap_after(page.after));
            }
            let events = self.events_of(&commit).await?;
            page.take(&events);
            self.learn(message.sequence, &commit, events);
        }
        Ok(page.events)
    }

    pub async fn event_at(&self, offset: u64) -> Result<Option<Arc<StoredEvent>>> {
        let Some(before) = offset.checked_sub(1) else { return Ok(None) };
        Ok(self.read(before, 1).await?.pop().filter(|event| event.offset == offset))
    }

    /// Keeps this handle's head current for as long as it is in use, through one shared subscription.
    pub async fn subscribe(&self) -> Result<()> {
        let subscribing = async || {
            let mut notices =
                self.broker().subscribe(self.names().subject(Space::Announced, &self.0.address)).await?;
            // What was committed before the subscription began was not announced to it.
            self.doubt();
            let weak = Arc::downgrade(&self.0);
            Ok::<_, Error>(self.host().spawn(async move {
                while let Some(notice) = notices.next().await
                    && let Some(stream) = weak.upgrade().map(Stream)
                {
                    match notice {
                        Notice::Message(message) => stream.hear(&message),
                        Notice::MaybeMissed => stream.doubt(),
                    }
                }
            }))
        };
        self.0.subscription.get_or_try_init(subscribing).await.map(drop)
    }

    /// Like [`Stream::read`], but it waits for events, and through any absence of the broker.
    pub async fn read_next(&self, after: u64) -> Result<Events> {
        let mut retries = Backoff::BROKER.start();
        loop {
            let news = self.0.news.notified();
            let reading = async {
                self.subscribe().await?;
                self.read(after, limits::PAGE_ITEMS).await
            };
            match reading.await {
                Ok(events) if events.is_empty() => {
                    if tokio::time::timeout(RECHECK, news).await.is_err() {
                        self.doubt();
                    }
                }
                Err(Error::Unavailable(_)) => retries.pause().await,
                done => return done,
            }
        }
    }

    /// Every event after an offset, stored and still to come, with no gap and no repeat.
    pub fn follow(&self, mut after: u64) -> impl futures::Stream<Item = Result<Arc<StoredEvent>>> + use<> {
        let stream = self.clone();
        async_stream::try_stream! {
            loop {
                for event in stream.read_next(after).await? {
                    after = event.offset;
                    yield event;
                }
            }
        }
    }
}

struct Page {
    after: u64,
    limit: usize,
    bytes: usize,
    events: Events,
}

impl Page {
    fn is_full(&self) -> bool {
        self.events.len() >= self.limit || self.bytes >= limits::PAGE_BYTES
    }

    fn take(&mut self, events: &[Arc<StoredEvent>]) {
        for event in events {
            if event.offset > self.after && !self.is_full() {
                self.after = event.offset;
                self.bytes += event.payload.json().len();
                self.events.push(event.clone());
            }
        }
    }
}
