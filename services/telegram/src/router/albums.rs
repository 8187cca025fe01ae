//! Telegram sends each picture of an album as an update of its own. This module gathers them, so that they become one
//! message.

use std::time::Duration;

use everturn_contracts::hook::Received;
use everturn_descriptor::hooks::content_of;
use everturn_sdk::{EventSet, Failure, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Route, Said};

/// An album is complete when nothing of it has come for this long. Telegram sends none of it before all is uploaded.
const ALBUM_QUIET: Duration = Duration::from_millis(1500);
/// Telegram allows no larger album.
const ALBUM_ITEMS: usize = 10;
/// At most this many events are searched for the rest of an album after each wait.
const ALBUM_SPAN: usize = 256;

/// These deliveries are part of the message that the delivery `first` brings, so they need no routing of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct AlbumGathered {
    pub first: u64,
    pub others: Vec<u64>,
}
event!(AlbumGathered = "telegram/album-gathered");

impl Route<'_> {
    /// Returns the message with the rest of its album, in the sender's order. The others are still stored, because
    /// they wait behind this delivery.
    pub(super) async fn album(&self, first: Said) -> Result<Vec<Said>, Failure> {
        if first.message.media_group_id.is_none() || first.is_edit {
            return Ok(vec![first]);
        }
        // An earlier attempt may have written the message, so its choice stands.
        let is_other = |(other, of): &(&u64, &u64)| **of == self.attempt.id && other != of;
        let gathered = self.attempt.state.albums.iter().filter(is_other);
        let mut others: Vec<_> = gathered.map(|(other, _)| *other).collect();
        if !self.attempt.state.albums.contains_key(&self.attempt.id) {
            others = self.wait_for_others(&first).await?;
            self.attempt
                .record("album", AlbumGathered { first: self.attempt.id, others: others.clone() })
                .await?;
        }
        let mut album = vec![first];
        for other in others {
            let Some(delivery) = self.attempt.event::<Received>(other).await? else { continue };
            album.extend(self.said_in(&delivery).await?);
        }
        album.sort_by_key(|said| said.message.message_id);
        Ok(album)
    }

    async fn wait_for_others(&self, first: &Said) -> Result<Vec<u64>, Failure> {
        let (router, mut others, mut position) = (self.attempt.own_stream(), Vec::new(), self.attempt.id);
        loop {
            tokio::time::sleep(ALBUM_QUIET).await;
            router.refresh().await?;
            let known = others.len();
            for event in router.read(position, ALBUM_SPAN).await? {
                position = event.offset;
                if let Some(Ok(delivery)) = Received::decode(&event)
                    && delivery.thread == self.attempt.request.thread
                    && let Some(said) = self.said_in(&delivery).await?
                    && (&said.message.media_group_id, said.is_edit) == (&first.message.media_group_id, false)
                {
                    others.push(event.offset);
                }
            }
            if others.len() == known || others.len() + 1 >= ALBUM_ITEMS {
                return Ok(others);
            }
        }
    }

    async fn said_in(&self, delivery: &Received) -> Result<Option<Said>, Failure> {
        Ok(self.attempt.blob(&delivery.content).await?.and_then(|blob| Said::in_update(&content_of(blob))))
    }
}
