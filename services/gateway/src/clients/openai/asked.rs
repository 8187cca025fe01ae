//! A request's message, as the journal has it.

use everturn_base::{EventSet, Timestamp};
use everturn_contracts::conversation::Message;
use everturn_journal::Stream;
use futures::{StreamExt, stream::BoxStream};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ids::TurnId, questions, unstored};
use crate::{
    clients::follow::{Pace, Piece, follow},
    conversations::{self, turns},
    http::{caller::Caller, problem::Result, store::Store},
};

/// What the gateway keeps in a message, to read when a client comes back to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub shown: Map<String, Value>,
    /// The digest of the request's transcript, if that transcript was the whole history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The reply is checked, and may be asked for again, so nothing of it is shown until it has passed.
    pub is_checked: bool,
    /// The conversation was made for this request alone, and is removed once it has been answered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_temporary: bool,
}

/// A message that is in the journal.
pub(super) struct Asked {
    pub stream: Stream,
    pub id: TurnId,
    pub time: Timestamp,
    /// The message, without what was said in it.
    pub message: Message,
    /// What a reader keeps of the message, with its copy in the response.
    pub carried_bytes: usize,
    pub record: Record,
    pub reader: Reader,
}

/// How the request that reads a turn relates to the life of its conversation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    Ordinary,
    /// The request made a temporary conversation, and must read the answer before that is removed.
    Hurried,
    /// Nobody else will read the answer, so the request also removes the temporary conversation.
    Last,
}

impl Asked {
    pub async fn find(store: &Store, caller: &Caller, project: &str, id: TurnId) -> Result<Self> {
        let stream = store.conversation(project, &id.conversation)?;
        if !store.with_deadline(caller.owns(&stream)).await? {
            return Err(turns::not_found());
        }
        store.with_deadline(async { Ok(stream.refresh().await?) }).await?;
        store.with_deadline(Self::read(stream, id.turn)).await
    }

    pub async fn read(stream: Stream, turn: u64) -> Result<Self> {
        let event = stream.event_at(turn).await?.ok_or_else(turns::not_found)?;
        let mut message =
            Message::decode(&event).and_then(|message| message.ok()).ok_or_else(turns::not_found)?;
        let record = message.client.as_ref().and_then(|client| Record::deserialize(&client.record).ok());
        message.text = String::new();
        if let Some(client) = &mut message.client {
            (client.earlier, client.results) = Default::default();
        }
        let carried_bytes = 3 * serde_json::to_vec(&message).map_or(0, |json| json.len());
        let id = TurnId { conversation: conversations::id_of(stream.id()), turn };
        Ok(Self {
            stream,
            id,
            time: event.time,
            message,
            carried_bytes,
            record: record.unwrap_or_default(),
            reader: Reader::Ordinary,
        })
    }

    /// Returns the turn's pieces from its start.
    pub fn pieces(&self, is_streamed: bool) -> BoxStream<'static, Result<Piece>> {
        let pieces = follow(self.stream.clone(), self.id.turn, self.pace(is_streamed), self.carried_bytes);
        let pieces = questions::end_at_question(self, pieces);
        match self.reader {
            Reader::Ordinary => pieces.boxed(),
            reader => unstored::read_ahead(self.stream.clone(), pieces, reader == Reader::Last),
        }
    }

    fn pace(&self, is_streamed: bool) -> Pace {
        match (self.record.is_checked, is_streamed) {
            (true, _) => Pace::Output,
            (false, true) => Pace::Live,
            (false, false) => Pace::Steps,
        }
    }
}
