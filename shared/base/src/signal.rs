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
    /// Makes a signal that holds `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new((Mutex::new(value), Notify::new())))
    }

    /// Returns whether both are clones of one signal.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Returns the current value.
    pub fn get(&self) -> T {
        *self.0.0.lock()
    }

    /// Replaces the value, and wakes those who wait.
    pub fn set(&self, value: T) {
        self.update(|_| value);
    }

    /// Changes the value in one step, and wakes those who wait.
    pub fn update(&self, change: impl FnOnce(T) -> T) {
        let mut value = self.0.0.lock();
        *value = change(*value);
        self.0.1.notify_waiters();
    }

    /// Ends at the first change after this call, even one before it is polled.
    pub fn changed(&self) -> Notified<'_> {
        self.0.1.notified()
    }

    /// Waits until the value is one that is wanted.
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
