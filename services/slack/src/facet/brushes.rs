//! One painter at a time for each status and each draft, so that an old call cannot land on top of a new one.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_processor::Failure;
use serde_json::Value;
use tokio::sync::{Mutex, oneshot};

use crate::api::Api;

/// A call that got no answer may still land, so it keeps its brush for this much longer.
const DOUBT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Brushes(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

#[derive(Clone)]
pub(super) struct Brush(Arc<Mutex<()>>);

impl Brushes {
    /// `ts` is a draft's, or for a status its thread's.
    pub fn of(&self, channel: &str, ts: &str) -> Brush {
        let (brushes, key) = (&mut *self.0.lock(), format!("{channel}:{ts}"));
        brushes.retain(|_, brush| brush.strong_count() > 0);
        let brush = brushes.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        brushes.insert(key, Arc::downgrade(&brush));
        Brush(brush)
    }
}

impl Brush {
    /// Once the call has begun it runs to its end, even if this is dropped. Returns whether it is worth making again.
    pub async fn stroke(self, api: Api, method: &'static str, arguments: Value) -> bool {
        let (held, (sender, is_worthwhile)) = (self.0.lock_owned().await, oneshot::channel());
        let host = api.host.clone();
        let calling = async move {
            let answer = api.call(method, arguments).await;
            let _nobody_waits = sender.send(!matches!(answer, Err(Failure::Permanent(_))));
            if matches!(answer, Err(Failure::Unknown(_))) {
                tokio::time::sleep(DOUBT).await;
            }
            drop(held);
        };
        host.spawn(calling).detach();
        is_worthwhile.await.unwrap_or(false)
    }

    /// Whether all strokes so far end within `patience`.
    pub async fn rests(&self, patience: Duration) -> bool {
        tokio::time::timeout(patience, self.0.lock()).await.is_ok()
    }
}
