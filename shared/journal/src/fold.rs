//! Folds a stream with a reducer.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use everturn_base::{
    Event, Incarnation, Offset, Recorded, Reducer, Skip, StoredEvent, StreamId, limits, system::Removed,
};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{Result, Stream};

/// A view that is this far past its checkpoint is saved at once.
const LONG_TAIL: u64 = 256;
/// A shorter tail is as quick to read again as a checkpoint or an index is to load.
pub const TAIL_WORTH_SAVING: u64 = 24;

/// A reducer's state as of an offset.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Folded<R> {
    pub offset: u64,
    pub incarnation: u64,
    pub state: Arc<R>,
}

impl<R: Reducer> Folded<R> {
    /// Returns [`Folded::offset`] as the runtime's own type.
    pub fn position(&self) -> Offset {
        Offset::new(self.offset)
    }

    /// Returns [`Folded::incarnation`] as the runtime's own type.
    pub fn incarnation(&self) -> Incarnation {
        Incarnation::new(self.incarnation)
    }

    /// Folds the next event, and returns it typed if the reducer took it.
    pub fn apply(&mut self, stream: &StreamId, stored: &StoredEvent) -> Option<Recorded<R::Consumes>> {
        if stored.event_type == Removed::TYPE {
            *self = Self { incarnation: stored.offset, ..Self::default() };
        }
        self.offset = stored.offset;
        let reduce = |event| Arc::make_mut(&mut self.state).reduce(&event).map(|()| event);
        Recorded::decode(stored)?.and_then(reduce).inspect_err(|skip| report_skip(stream, stored, skip)).ok()
    }
}

pub fn report_skip(stream: &StreamId, event: &StoredEvent, skip: &Skip) {
    metrics::counter!("everturn_events_skipped_total").increment(1);
    tracing::warn!(%stream, offset = event.offset, event_type = event.event_type, reason = %skip, "skipped an event");
}

struct View<R> {
    name: String,
    progress: Mutex<Progress<R>>,
}

#[derive(Default)]
struct Progress<R> {
    folded: Option<Folded<R>>,
    saved_at: Offset,
}

/// A view of any reducer.
pub(crate) trait AnyView: Any + Send + Sync {
    fn name(&self) -> &str;
    fn save_before_sleep<'a>(&'a self, stream: &'a Stream) -> BoxFuture<'a, ()>;
}

impl<R: Reducer> AnyView for View<R> {
    fn name(&self) -> &str {
        &self.name
    }

    fn save_before_sleep<'a>(&'a self, stream: &'a Stream) -> BoxFuture<'a, ()> {
        Box::pin(async { self.progress.lock().await.save(stream, &self.name, TAIL_WORTH_SAVING).await })
    }
}

impl<R: Reducer> Progress<R> {
    async fn save(&mut self, stream: &Stream, name: &str, least_tail: u64) {
        let Some(folded) = self.folded.as_ref().filter(|it| it.position() >= self.saved_at + least_tail)
        else {
            return;
        };
        self.saved_at = folded.position();
        if let Err(error) = stream.save_checkpoint(name, R::VERSION, folded.incarnation, folded).await {
            tracing::debug!(stream = %stream.id(), %error, "a view was not saved");
        }
    }
}

impl Stream {
    /// Returns the state at [`Stream::head`], kept with this handle and checkpointed under `name`.
    pub async fn view<R: Reducer>(&self, name: &str) -> Result<Folded<R>> {
        let new =
            || Arc::new(View::<R> { name: name.to_owned(), progress: Mutex::default() }) as Arc<dyn AnyView>;
        let view: Arc<dyn Any + Send + Sync> =
            self.0.views.lock().entry(TypeId::of::<R>()).or_insert_with(new).clone();
        let view = view.downcast::<View<R>>().expect("views are kept by their type");

        let progress = &mut *view.progress.lock().await;
        let head = self.head().await?;
        if progress.folded.is_none() && head.offset >= TAIL_WORTH_SAVING {
            progress.folded = self.load_checkpoint(name, R::VERSION).await?;
            progress.saved_at = progress.folded.as_ref().map_or(Offset::ZERO, Folded::position);
        }
        let folded = progress.folded.get_or_insert_default();
        while folded.offset < head.offset {
            for event in self.read_uncounted(folded.offset, limits::PAGE_ITEMS).await? {
                folded.apply(self.id(), &event);
            }
        }
        let folded = folded.clone();
        progress.save(self, name, LONG_TAIL).await;
        Ok(folded)
    }

    /// Saves the views and the index. A stream's commits lie far apart in its shard, so coming back must not mean
    /// reading them all.
    pub(crate) async fn save_before_sleep(&self) {
        let mut views = Vec::from_iter(self.0.views.lock().values().cloned());
        // A type's id differs between builds, and a seed must give one run.
        views.sort_by(|one, other| one.name().cmp(other.name()));
        for view in views {
            view.save_before_sleep(self).await;
        }
        self.save_index_before_sleep().await;
    }
}
