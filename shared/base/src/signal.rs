use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

/// A shared value that tasks wait on. Tokio's `watch` wakes its receivers in a random order, so with it
/// one seed would not give one run.
#[derive(Debug, Default)]
pub struct Signal<T>(Arc<(Mutex<T>, Notify)>);

impl<T> Clone for Signal<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Copy> Signal<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new((Mutex::new(value), Notify::new())))
    }

    pub fn get(&self) -> T {
        *self.0.0.lock()
    }

    pub fn set(&self, value: T) {
        self.update(|_| value);
    }

    pub fn update(&self, change: impl FnOnce(T) -> T) {
        let mut value = self.0.0.lock();
        *value = change(*value);
        self.0.1.notify_waiters();
    }

    /// Ends at the first change after this call, even one before it is polled.
    pub fn changed(&self) -> Notified<'_> {
        self.0.1.notified()
    }

    pub async fn wait_for(&self, is_wanted: impl Fn(T) -> bool) {
        loop {
            let changed = self.changed();
            if is_wanted(self.get()) {
                return;
            }
            changed.await;
        }
    }
}
