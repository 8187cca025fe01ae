//! This module follows a turn's text while the model is writing it.

use everturn_sdk::{StreamHandle, Task};
use std::sync::Arc;

use everturn_conversation::output::{Position, Turns, Update};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Follows a turn and keeps only its latest text, so that a slow reader skips the versions in between.
pub struct LiveText {
    shared: Arc<(Mutex<String>, Notify)>,
    _following: Task,
}

impl LiveText {
    pub fn follow(conversation: &StreamHandle, turn: u64) -> Self {
        let shared = Arc::new((Mutex::new(String::new()), Notify::new()));
        let (own, updates) =
            (shared.clone(), Turns(conversation.raw().clone()).watch(turn, Position::default()));
        let following = conversation.store().host().spawn(async move {
            let mut updates = std::pin::pin!(updates);
            while let Some(Ok((_, update))) = updates.next().await {
                match update {
                    Update::Text(delta) => own.0.lock().push_str(&delta),
                    Update::Reset(text) => *own.0.lock() = text,
                    _ => continue,
                }
                own.1.notify_one();
            }
        });
        Self { shared, _following: following }
    }

    /// Waits until the text has changed since this last returned.
    pub async fn changed(&self) {
        self.shared.1.notified().await;
    }

    pub fn text(&self) -> String {
        self.shared.0.lock().clone()
    }
}
