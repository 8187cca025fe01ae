//! A request's message, as the journal has it.

use everturn_base::{EventSet, Timestamp};
use everturn_contracts::conversation::Message;
use everturn_journal::Stream;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ids::TurnId;
use crate::{clients::follow::Pace, conversations, problem::Result, store::Store, turns};

/// What the gateway keeps in a message, to read when a client comes back to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub shown: Map<String, Value>,
    /// Of the transcript, if that was the whole history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The reply is checked, and may be asked for again, so nothing of it is shown until it has passed.
    pub is_checked: bool,
}

/// A message that is in the journal.
pub(super) struct Asked {
    pub stream: Stream,
    pub id: TurnId,
    pub time: Timestamp,
    pub message: Message,
    pub record: Record,
}

impl Asked {
    pub async fn find(store: &Store, project: &str, id: TurnId) -> Result<Self> {
        let stream = store.conversation(project, &id.conversation)?;
        store.promptly(async { Ok(stream.refresh().await?) }).await?;
        store.promptly(Self::read(stream, id.turn)).await
    }

    pub async fn read(stream: Stream, turn: u64) -> Result<Self> {
        let event = stream.event_at(turn).await?.ok_or_else(turns::not_found)?;
        let message =
            Message::decode(&event).and_then(|message| message.ok()).ok_or_else(turns::not_found)?;
        let record = message.client.as_ref().and_then(|client| Record::deserialize(&client.record).ok());
        let id = TurnId { conversation: conversations::id_of(stream.id()), turn };
        Ok(Self { stream, id, time: event.time, message, record: record.unwrap_or_default() })
    }

    pub fn pace(&self, is_streamed: bool) -> Pace {
        match (self.record.is_checked, is_streamed) {
            (true, _) => Pace::Output,
            (false, true) => Pace::Live,
            (false, false) => Pace::Steps,
        }
    }
}
