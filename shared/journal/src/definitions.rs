//! Named things that are streams of immutable revisions.

use everturn_base::{
    Definition, Event, EventSet, StoredEvent, StreamId, Timestamp, system::DefinitionDeleted,
};

use crate::{Journal, Result, Stream};

#[derive(Clone, Debug, PartialEq)]
pub struct Revision<D> {
    pub number: u64,
    pub time: Timestamp,
    pub definition: D,
}

impl<D: Definition> Revision<D> {
    pub fn of(event: &StoredEvent) -> Option<Self> {
        Some(Self { number: event.offset, time: event.time, definition: D::decode(event)?.ok()? })
    }
}

impl Journal {
    pub fn definition<D: Definition>(&self, project: &str, name: &str) -> Result<Stream> {
        Ok(self.stream(&StreamId::new(project, [D::KIND, name])?))
    }
}

impl Stream {
    /// The revision in force at [`Stream::head`]: none before the first, or after a deletion.
    pub async fn latest_revision<D: Definition>(&self) -> Result<Option<Revision<D>>> {
        let head = self.head().await?;
        for offset in (head.incarnation + 1..=head.offset).rev() {
            let Some(event) = self.event_at(offset).await? else { break };
            if event.event_type == DefinitionDeleted::TYPE {
                break;
            }
            if let Some(revision) = Revision::of(&event) {
                return Ok(Some(revision));
            }
        }
        Ok(None)
    }

    /// Any revision there has been. Revisions never change, so a known one needs no fresh read.
    pub async fn revision<D: Definition>(&self, number: u64) -> Result<Option<Revision<D>>> {
        if self.head().await?.offset < number {
            self.refresh().await?;
        }
        Ok(self.event_at(number).await?.and_then(|event| Revision::of(&event)))
    }
}
