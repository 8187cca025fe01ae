//! Reads a stream after an offset, and follows it as it grows.

use std::{sync::Arc, time::Duration};

use everturn_base::{Offset, StoredEvent, limits, retry::Backoff};
use everturn_broker::Notice;
use futures::{StreamExt, TryFutureExt};

use crate::{Error, Result, Stream, commit::Commit, layout::Space, memory, sync::READ_COMMITS};

pub type Events = Vec<Arc<StoredEvent>>;

/// Between servers, an announcement can be lost with no sign of it. A follower that has received nothing for this
/// long asks for the head.
const RECHECK: Duration = Duration::from_secs(10);

impl Stream {
    /// Returns up to `limit` events after an offset, as far as [`Stream::head`]. The list is empty only at the
    /// head.
    ///
    /// Where the stream was removed after that offset, the first event is the tombstone.
    pub async fn read(&self, after: u64, limit: usize) -> Result<Events> {
        let size = |events: &Events| events.iter().map(|event| event.payload.json().len()).sum();
        memory::counted(|| self.read_uncounted(after, limit), size).await
    }

    /// Works like [`Stream::read`], and never waits for a request's memory. It is for callers that hold a lock.
    pub(crate) async fn read_uncounted(&self, after: u64, limit: usize) -> Result<Events> {
        let head = self.head().await?;
        let after = Offset::new(after).max(head.incarnation().tombstone().previous());
        if after >= head.position() {
            return Ok(Vec::new());
        }
        let mut page = Page { after, limit, bytes: 0, events: Vec::new() };
        {
            let recent = &self.0.state.lock().known.recent;
            if recent.front().is_some_and(|oldest| oldest.events[0].position() <= after.next()) {
                let next = recent.partition_point(|commit| commit.events[0].position() <= after.next());
                for commit in recent.range(next - 1..) {
                    page.take(&commit.events);
                }
                return Ok(page.events);
            }
        }
        Box::pin(self.read_stored(page)).await
    }

    /// Works like [`Stream::read`], but it is short only at the head or when it holds [`limits::PAGE_BYTES`].
    pub async fn read_page(&self, after: u64, limit: usize) -> Result<Events> {
        let mut page = Page { after: Offset::new(after), limit, bytes: 0, events: Vec::new() };
        while !page.is_full() {
            let events = self.read(page.after.get(), limit - page.events.len()).await?;
            if events.is_empty() {
                break;
            }
            page.take(&events);
        }
        Ok(page.events)
    }

    async fn read_stored(&self, mut page: Page) -> Result<Events> {
        let sequence = self.sequence_of(page.after.next()).await?;
        let (audiences, limit) = (self.tip().audiences, page.limit.min(READ_COMMITS));
        for message in self.read_commits(audiences.as_ref(), sequence, page.after.next(), limit).await? {
            let commit = Commit::parse(&message.payload)?;
            if page.is_full() || (commit.is_tombstone() && !page.events.is_empty()) {
                break;
            }
            if commit.first_offset() > page.after.next() && !commit.is_tombstone() {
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
            self.mark_stale();
            let weak = Arc::downgrade(&self.0);
            Ok::<_, Error>(self.host().spawn(async move {
                while let Some(notice) = notices.next().await
                    && let Some(stream) = weak.upgrade().map(Stream::unfenced)
                {
                    match notice {
                        Notice::Message(message) => stream.observe_commit(&message),
                        Notice::MaybeMissed => stream.mark_stale(),
                    }
                }
            }))
        };
        self.0.subscription.get_or_try_init(subscribing).await.map(drop)
    }

    /// Works like [`Stream::read`], but it waits for events, and through any absence of the broker. In a request, what
    /// was read before no longer counts against the budget.
    pub async fn read_next(&self, after: u64) -> Result<Events> {
        memory::rest();
        self.wait_for_events(|| self.read(after, limits::PAGE_ITEMS)).await
    }

    /// Waits until [`Stream::read_next`] has something to return. The wait has a task of its own, so a caller that
    /// stops polling cannot stall a read that others share, and holds no events meanwhile.
    pub fn wait_past(&self, after: u64) -> impl Future<Output = ()> + use<> {
        let stream = self.clone();
        let waiting = self.host().run(async move {
            let is_past = || async { Ok((stream.head().await?.offset > after).then_some(())) };
            stream.wait_until(is_past).await
        });
        // The read that follows meets any error again, and reports it.
        async move { drop(waiting.await) }
    }

    async fn wait_for_events<F: Future<Output = Result<Events>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<Events> {
        self.wait_until(|| read().map_ok(|events| Some(events).filter(|events| !events.is_empty()))).await
    }

    /// Looks whenever the head may have moved, until `look` finds something.
    async fn wait_until<T, F: Future<Output = Result<Option<T>>>>(&self, look: impl Fn() -> F) -> Result<T> {
        let mut retries = Backoff::BROKER.start();
        loop {
            let news = self.0.news.notified();
            let looking = async {
                self.subscribe().await?;
                look().await
            };
            match looking.await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {
                    if tokio::time::timeout(RECHECK, news).await.is_err() {
                        self.mark_stale();
                    }
                }
                Err(Error::Unavailable(_)) => retries.pause().await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns every event after an offset, stored and still to come, with no gap and no repeat. They do not count
    /// against a request's memory, so a request may watch a stream beside its work.
    pub fn follow(&self, mut after: u64) -> impl futures::Stream<Item = Result<Arc<StoredEvent>>> + use<> {
        let stream = self.clone();
        async_stream::try_stream! {
            loop {
                let events = stream.wait_for_events(|| stream.read_uncounted(after, limits::PAGE_ITEMS)).await?;
                for event in events {
                    after = event.offset;
                    yield event;
                }
            }
        }
    }
}

struct Page {
    after: Offset,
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
            if event.position() > self.after && !self.is_full() {
                self.after = event.position();
                self.bytes += event.payload.json().len();
                self.events.push(event.clone());
            }
        }
    }
}
