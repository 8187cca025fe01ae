//! Reads and writes one incarnation of one stream.

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::{
    Author, Blob, Definition, Event, EventSet, Payload, Recorded, Reducer, StoredEvent, StreamId, Timestamp,
};
use everturn_journal::{Append, Error, NewEvent, Outcome, Revision, Stream, stored_text};
use futures::TryStreamExt;

use super::{Appended, Batch, Store, retry_while_unavailable};
use crate::Failure;

/// One *incarnation* of a stream: what it holds between two removals. [`Store::open`] returns one.
///
/// Once that incarnation is removed, the handle reads as empty and its appends answer [`Appended::Removed`],
/// even if the stream's name is in use again.
///
/// Reads show at least what the stream held when it was opened, and what this process has appended since.
/// Call [`StreamHandle::refresh`] to see what others have appended.
#[derive(Clone)]
pub struct StreamHandle {
    store: Store,
    stream: Stream,
    incarnation: u64,
}

/// A reducer's state for a stream.
#[derive(Clone, Debug)]
pub struct View<R> {
    /// The offset of the last event that the state covers.
    pub offset: u64,
    /// The fold of the events up to that offset.
    pub state: Arc<R>,
}

impl StreamHandle {
    pub(super) fn new(store: Store, stream: Stream, incarnation: u64) -> Self {
        Self { store, stream, incarnation }
    }

    /// Returns the stream's name.
    pub fn id(&self) -> &StreamId {
        self.stream.id()
    }

    /// Returns the number of this incarnation: the offset of the removal before it, or 0 for the first.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// Returns the store that opened this handle, which can open other streams.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Catches up with every event that was acknowledged before this call.
    pub async fn refresh(&self) -> Result<(), Failure> {
        retry_while_unavailable(|| self.stream.refresh()).await.map(drop)
    }

    /// Returns the offset of the last event, or `None` if there is none.
    pub async fn last_offset(&self) -> Result<Option<u64>, Failure> {
        let head = retry_while_unavailable(|| self.stream.head()).await?;
        Ok((head.incarnation == self.incarnation && !head.is_empty()).then_some(head.offset))
    }

    /// Returns whether this incarnation has been removed.
    pub async fn is_removed(&self) -> Result<bool, Failure> {
        Ok(retry_while_unavailable(|| self.stream.head()).await?.incarnation > self.incarnation)
    }

    /// Returns when the incarnation before this one was removed, or `None` if this is the first.
    pub async fn previous_removal_time(&self) -> Result<Option<Timestamp>, Failure> {
        let tombstone = retry_while_unavailable(|| self.stream.event_at(self.incarnation)).await?;
        Ok(tombstone.map(|tombstone| tombstone.time))
    }

    /// Returns whether this stream's last removal came after the event at `offset` of another stream. The broker's
    /// order decides that, and no clock does.
    pub async fn was_removed_after(&self, source: &Self, offset: u64) -> Result<bool, Failure> {
        retry_while_unavailable(|| self.stream.was_removed_after(self.incarnation, &source.stream, offset))
            .await
    }

    /// Returns whether an import of the stream has begun and not ended.
    pub fn is_partly_imported(&self) -> bool {
        self.stream.is_partly_imported()
    }

    /// Returns up to `limit` events after an offset. The list is empty only at the end of the stream.
    /// [`Recorded::decode`] gives an event its type.
    pub async fn read(&self, after: u64, limit: usize) -> Result<Vec<Arc<StoredEvent>>, Failure> {
        let events = retry_while_unavailable(|| self.stream.read(after.max(self.incarnation), limit)).await?;
        // It is asked afterwards, because the read itself may have learnt of a removal.
        Ok(if self.is_removed().await? { Vec::new() } else { events })
    }

    /// Returns the event at an offset, whatever its type.
    pub async fn event_at(&self, offset: u64) -> Result<Option<Arc<StoredEvent>>, Failure> {
        Ok(self.read(offset.saturating_sub(1), 1).await?.pop().filter(|event| event.offset == offset))
    }

    /// Returns the event at an offset, if it is an `E`.
    pub async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure> {
        Ok(self.event_at(offset).await?.and_then(|event| E::decode(&event)?.ok()))
    }

    /// Returns the event that was appended under this key by [`Batch::keyed`].
    pub async fn event_with_key(&self, key: &str) -> Result<Option<Arc<StoredEvent>>, Failure> {
        let probe = NewEvent {
            event_type: "stream/key-probe".to_owned(),
            payload: Payload::default(),
            key: Some(key.to_owned()),
            author: Author::Service(self.store.writer.domain.clone()),
            chain: Vec::new(),
        };
        // No stream is at this offset, so the journal judges the key and writes nothing.
        Ok(match self.send(Append { expect_offset: Some(u64::MAX), ..Append::of([probe]) }).await? {
            Appended::Conflict { winner, .. } => Some(winner),
            _ => None,
        })
    }

    /// Folds the stream with any reducer. The fold is cached under `name`, so give each reducer its own.
    pub async fn view<R: Reducer>(&self, name: &str) -> Result<View<R>, Failure> {
        let folded = retry_while_unavailable(|| self.stream.view::<R>(name)).await?;
        Ok(if folded.incarnation == self.incarnation {
            View { offset: folded.offset, state: folded.state }
        } else {
            View { offset: self.incarnation, state: Arc::default() }
        })
    }

    /// Waits until there are events after an offset, and returns the first of them. The list is empty only
    /// if the incarnation has been removed.
    pub async fn read_next(&self, after: u64) -> Result<Vec<Arc<StoredEvent>>, Failure> {
        if self.is_removed().await? {
            return Ok(Vec::new());
        }
        let events = self.stream.read_next(after.max(self.incarnation)).await?;
        Ok(if self.is_removed().await? { Vec::new() } else { events })
    }

    /// Yields each `E` after an offset, stored or still to come. It ends when the incarnation is removed.
    pub fn follow<E: EventSet>(
        &self,
        after: u64,
    ) -> impl futures::Stream<Item = Result<Recorded<E>, Failure>> + use<E> {
        let pages = futures::stream::try_unfold((self.clone(), after), |(handle, after)| async move {
            let events = handle.read_next(after).await?;
            let last = events.last().map(|last| last.offset);
            let typed = events.into_iter().filter_map(|event| Recorded::decode(&event)?.ok()).map(Ok);
            Ok::<_, Failure>(last.map(|last| (futures::stream::iter(Vec::from_iter(typed)), (handle, last))))
        });
        pages.try_flatten()
    }

    /// Returns the revision in force, for the stream of a definition. Unlike [`Store::latest`], it uses no cache.
    pub async fn latest_revision<D: Definition>(&self) -> Result<Option<Revision<D>>, Failure> {
        let latest = retry_while_unavailable(|| self.stream.latest_revision()).await?;
        Ok(if self.is_removed().await? { None } else { latest })
    }

    /// Returns the text that an attempt has streamed, as far as the broker still holds it.
    pub async fn streamed_text(&self, request: u64, attempt: u32) -> Result<String, Failure> {
        let live = self.stream.live(request, attempt);
        retry_while_unavailable(|| stored_text(&live)).await
    }

    /// Appends one event under the default key. See [`Batch::event`] for `name`.
    pub async fn append(&self, name: &str, event: &impl Event) -> Result<Appended, Failure> {
        self.write(Batch::new().event(name, event)).await
    }

    /// Appends a batch of events in one commit. Their author is this domain.
    pub async fn write(&self, batch: Batch) -> Result<Appended, Failure> {
        self.send(batch.into_append(&self.store.writer)?).await
    }

    pub(crate) async fn send(&self, append: Append) -> Result<Appended, Failure> {
        let append = Append { incarnation: Some(self.incarnation), ..append };
        Ok(match retry_while_unavailable(|| self.stream.append(append.clone())).await? {
            Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => Appended::Stored(offsets),
            Outcome::Conflict { index, winner } => Appended::Conflict { index, winner },
            Outcome::Moved { .. } => Appended::Moved,
            Outcome::Removed => Appended::Removed,
            // The stream has another owner, and the runner is about to drop this work.
            Outcome::Fenced => std::future::pending().await,
        })
    }

    /// Returns a blob's content, or `None` if it was never stored or has been removed with its stream.
    pub async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure> {
        retry_while_unavailable(|| self.stream.blob(blob)).await
    }

    /// Stores a value that is too large for an event. It lasts as long as this incarnation does.
    pub async fn put_blob(&self, bytes: &Bytes) -> Result<Blob, Failure> {
        retry_while_unavailable(|| self.stream.put_blob_in(self.incarnation, bytes)).await
    }

    /// Stores a value that is needed only briefly. It lapses after `life`, even if nobody discards it.
    pub async fn put_passing_blob(&self, bytes: &Bytes, life: std::time::Duration) -> Result<Blob, Failure> {
        retry_while_unavailable(|| self.stream.put_passing_blob(bytes, life)).await
    }

    /// Deletes a blob. Deleting one that is already gone is not an error.
    pub async fn discard_blob(&self, blob: &Blob) -> Result<(), Failure> {
        retry_while_unavailable(|| self.stream.discard_blob(blob)).await
    }

    /// Fails with `storage_full` if the project has reached its limit, or the storage its reserve. Call it before you bring new work
    /// into a stream, because the reserve is for finishing work that has begun.
    pub async fn check_room(&self) -> Result<(), Failure> {
        retry_while_unavailable(|| self.stream.check_room(0)).await
    }

    /// Fails with `storage_full` if a blob of this size would go beyond either.
    pub async fn check_room_for_blob(&self, bytes: usize) -> Result<(), Failure> {
        retry_while_unavailable(|| self.stream.reserve_room_for_blobs(bytes)).await.map(drop)
    }

    /// Fails for good if work that has begun has used up its margin too. Call it before a step whose result may be
    /// large, so that nobody pays for a result that cannot be stored.
    pub async fn check_room_to_go_on(&self) -> Result<(), Failure> {
        let check = || async {
            match self.stream.check_room_to_go_on().await {
                Err(over @ Error::OverLimit(_)) => Ok(Err(Failure::permanent("storage_limit_reached", over))),
                checked => checked.map(Ok),
            }
        };
        retry_while_unavailable(check).await.map_err(Failure::before_effect)?
    }

    /// Removes this incarnation, and returns whether this call did. An empty one is left as it is.
    pub async fn remove(&self) -> Result<bool, Failure> {
        let domain = &self.store.writer.domain;
        retry_while_unavailable(|| self.stream.remove_incarnation(domain, self.incarnation)).await
    }

    /// Removes this incarnation only while `offset` is its last, so that a new event saves it.
    pub async fn remove_if_at(&self, offset: u64) -> Result<bool, Failure> {
        let domain = &self.store.writer.domain;
        Ok(!self.is_removed().await?
            && retry_while_unavailable(|| self.stream.remove_at(domain, offset)).await?)
    }

    /// Deletes the data of the stream's removed incarnations now. Otherwise that happens soon after a removal.
    pub async fn purge_removed(&self) -> Result<(), Failure> {
        retry_while_unavailable(|| self.stream.purge_removed()).await
    }

    /// Lets the stream leave this process's memory now. Call it in work that visits many streams.
    pub async fn close(self) {
        self.stream.release().await;
    }

    /// Returns the argument for a function that a contract crate shares with the gateway. See [`Store::raw`].
    pub fn raw(&self) -> &Stream {
        &self.stream
    }
}
