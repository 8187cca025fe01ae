//! Sends messages to every process of the installation that listens. They are not stored, and may get lost.

use everturn_base::retry::Backoff;
use futures::{StreamExt, future::ready, stream::BoxStream};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Journal,
    layout::{Space, escape},
};

impl Journal {
    /// Sends a message as JSON, which must be well under a mebibyte.
    pub async fn broadcast(&self, topic: &str, message: &impl Serialize) {
        if let Ok(json) = serde_json::to_vec(message) {
            self.broker().broadcast(self.broadcast_subject(topic), json.into()).await;
        }
    }

    /// Returns the messages on a topic from now on, and waits for the broker if it is away. A message that is not
    /// an `M` may be a newer build's, and is left out.
    pub async fn broadcasts<M: DeserializeOwned + Send + 'static>(
        &self,
        topic: &str,
    ) -> BoxStream<'static, M> {
        let mut retries = Backoff::BROKER.start();
        loop {
            if let Ok(messages) = self.broker().broadcasts(self.broadcast_subject(topic)).await {
                return messages.filter_map(|json| ready(serde_json::from_slice(&json).ok())).boxed();
            }
            retries.pause().await;
        }
    }

    /// An escaped topic has no dot, so no question has such a subject.
    fn broadcast_subject(&self, topic: &str) -> String {
        self.names().subject(Space::Questions, &format!("all.{}", escape(topic)))
    }
}
