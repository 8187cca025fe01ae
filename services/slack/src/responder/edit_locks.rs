//! Each status and each draft is edited by one call at a time, so that an old edit cannot overwrite a newer
//! one.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_sdk::Failure;
use serde_json::Value;
use tokio::sync::{Mutex, oneshot};

use crate::api::Api;

/// A call that got no response may still take effect, so it holds its lock for this much longer.
const IN_FLIGHT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct EditLocks(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

#[derive(Clone)]
pub(super) struct EditLock(Arc<Mutex<()>>);

impl EditLocks {
    /// Returns the lock of a draft or a status. `ts` is that of the draft, or of the status's thread.
    pub fn of(&self, channel: &str, ts: &str) -> EditLock {
        let (edit_locks, key) = (&mut *self.0.lock(), format!("{channel}:{ts}"));
        edit_locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = edit_locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        edit_locks.insert(key, Arc::downgrade(&lock));
        EditLock(lock)
    }
}

impl EditLock {
    /// Makes a call while holding the lock, and returns whether it is worth making again. Once the call has
    /// begun it runs to its end, even if this future is dropped.
    pub async fn edit(self, api: Api, method: &'static str, arguments: Value) -> bool {
        let (held, (sender, is_worthwhile)) = (self.0.lock_owned().await, oneshot::channel());
        let host = api.host.clone();
        let calling = async move {
            let answer = api.call(method, arguments).await;
            let _nobody_waits = sender.send(!matches!(answer, Err(Failure::Permanent(_))));
            if matches!(answer, Err(Failure::Unknown(_))) {
                tokio::time::sleep(IN_FLIGHT).await;
            }
            drop(held);
        };
        host.spawn(calling).detach();
        is_worthwhile.await.unwrap_or(false)
    }

    /// Returns whether all earlier edits end within `timeout`.
    pub async fn is_free_within(&self, timeout: Duration) -> bool {
        tokio::time::timeout(timeout, self.0.lock()).await.is_ok()
    }
}
