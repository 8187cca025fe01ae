//! A definition is a named thing, such as an agent, that is stored as a stream of immutable revisions.

use std::sync::Arc;

use everturn_base::{
    Author, Definition, Event, EventSet, StoredEvent, StreamId, Timestamp, system::DefinitionDeleted,
};

use crate::{Error, Journal, Result, Stream};

#[derive(Clone, Debug, PartialEq)]
pub struct Revision<D> {
    pub number: u64,
    pub time: Timestamp,
    pub definition: D,
    pub is_draft: bool,
}

impl<D: Definition> Revision<D> {
    pub fn of(event: &StoredEvent) -> Option<Self> {
        Some(Self {
            number: event.offset,
            time: event.time,
            definition: D::decode(event)?.ok()?,
            is_draft: false,
        })
    }

    pub fn of_draft(event: &StoredEvent) -> Option<Self> {
        let definition = is_draft::<D>(event).then(|| event.payload.decode().ok())??;
        Some(Self { number: event.offset, time: event.time, definition, is_draft: true })
    }

    /// Decodes a revision. The one before must never stand in for one that this build cannot read, since that
    /// would bring back what the newer one has forbidden.
    pub(crate) fn require(stream: &StreamId, event: &StoredEvent) -> Result<Self> {
        let unreadable = || format!("only a newer build can read revision {} of {stream}", event.offset);
        Self::of(event).or_else(|| Self::of_draft(event)).ok_or_else(|| Error::TooNew(unreadable()))
    }
}

impl Journal {
    pub fn definition<D: Definition>(&self, project: &str, name: &str) -> Result<Stream> {
        Ok(self.stream(&StreamId::new(project, [D::KIND, name])?))
    }
}

impl Stream {
    /// Returns the revision in force at [`Stream::head`]. There is none before the first, or after a deletion.
    pub async fn latest_revision<D: Definition>(&self) -> Result<Option<Revision<D>>> {
        let event = self.latest_revision_event::<D>().await?;
        event.map(|event| Revision::require(self.id(), &event)).transpose()
    }

    /// Returns the revision in force to a caller that is about to replace it. One that this build cannot read counts
    /// as none, so that it can still be replaced after a rollback.
    pub async fn revision_to_replace<D: Definition>(&self) -> Result<Option<Revision<D>>> {
        Ok(self.latest_revision_event::<D>().await?.and_then(|event| Revision::of(&event)))
    }

    /// Returns the number of the revision in force, even if this build cannot read that revision.
    pub async fn latest_revision_number<D: Definition>(&self) -> Result<Option<u64>> {
        Ok(self.latest_revision_event::<D>().await?.map(|event| event.offset))
    }

    pub(crate) async fn latest_revision_event<D: Definition>(&self) -> Result<Option<Arc<StoredEvent>>> {
        let head = self.head().await?;
        for offset in (head.incarnation + 1..=head.offset).rev() {
            let Some(event) = self.event_at(offset).await? else { break };
            if event.event_type == DefinitionDeleted::TYPE {
                break;
            }
            if is_revision::<D>(&event) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// Returns any revision or draft that there has been. Revisions never change, so a known one needs no fresh read.
    pub async fn revision<D: Definition>(&self, number: u64) -> Result<Option<Revision<D>>> {
        if self.head().await?.offset < number {
            self.refresh().await?;
        }
        let event =
            self.event_at(number).await?.filter(|event| is_revision::<D>(event) || is_draft::<D>(event));
        event.map(|event| Revision::require(self.id(), &event)).transpose()
    }
}

fn is_revision<D: Definition>(event: &StoredEvent) -> bool {
    event.event_type == D::TYPE && (D::PUBLIC || event.author != Author::Client)
}

fn is_draft<D: Definition>(event: &StoredEvent) -> bool {
    D::DRAFT_TYPE == Some(&event.event_type) && event.author != Author::Client
}
