//! Folding a stream with a reducer.

use std::{any::TypeId, sync::Arc};

use everturn_base::{Event, Recorded, Reducer, Skip, StoredEvent, StreamId, limits, system::Removed};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{Result, Stream};

/// How many events a view folds before it is worth a checkpoint.
const VIEW_TAIL: u64 = 256;

/// A reducer's state as of an offset.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Folded<R> {
    pub offset: u64,
    pub incarnation: u64,
    pub state: Arc<R>,
}

impl<R: Reducer> Folded<R> {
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

#[derive(Default)]
struct View<R> {
    folded: Option<Folded<R>>,
    saved_at: u64,
}

impl Stream {
    /// The state at [`Stream::head`], kept with this handle and checkpointed under `name`.
    pub async fn view<R: Reducer>(&self, name: &str) -> Result<Folded<R>> {
        let shared =
            self.0.views.lock().get(&TypeId::of::<R>()).and_then(|view| view.clone().downcast().ok());
        let shared: Arc<Mutex<View<R>>> = shared.unwrap_or_default();
        self.0.views.lock().insert(TypeId::of::<R>(), shared.clone());

        let View { folded, saved_at } = &mut *shared.lock().await;
        let head = self.head().await?;
        if folded.is_none() && head.offset >= VIEW_TAIL {
            *folded = self.load_checkpoint(name, R::VERSION).await?;
            *saved_at = folded.as_ref().map_or(0, |folded| folded.offset);
        }
        let folded = folded.get_or_insert_default();
        while folded.offset < head.offset {
            for event in self.read(folded.offset, limits::PAGE_ITEMS).await? {
                folded.apply(self.id(), &event);
            }
        }
        if folded.offset >= *saved_at + VIEW_TAIL {
            *saved_at = folded.offset;
            if let Err(error) = self.save_checkpoint(name, R::VERSION, folded.incarnation, folded).await {
                tracing::debug!(stream = %self.id(), %error, "a view was not saved");
            }
        }
        Ok(folded.clone())
    }
}
