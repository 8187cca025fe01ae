//! Makes a fork. It is written as an import, so the new stream accepts no other events until the fork's last one is
//! written, and a second try continues where the first one stopped.

use everturn_base::{Author, Event, EventSet, Hop, StoredEvent};
use everturn_contracts::{conversation::PrincipalSet, fork::Forked, model::ModelName, recording::Recording};
use everturn_journal::{Error, NewEvent, Result, Stream};

use crate::copying::{
    Importer, blobs_in,
    past::{AUTHOR, Closing, Lacking, Past, own_event, placed},
    recorded::Recorder,
};

#[derive(Clone)]
pub struct Fork {
    pub source: Stream,
    /// The last turn that is copied.
    pub turn: u64,
    pub model: Option<ModelName>,
    pub instructions: Option<String>,
    /// The fork's calls get the results that the source's later calls got, and reach no tool.
    pub has_recorded_tools: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forking {
    /// This call wrote the fork's last event.
    Made,
    /// The target is this very fork already.
    Exists,
    /// The target is, or was, another conversation.
    Taken,
    NoSuchTurn,
    TurnIsOpen,
}

impl Fork {
    pub async fn make(&self, target: &Stream) -> Result<Forking> {
        if let Some(found) = self.obstacle_in(target).await? {
            return Ok(found);
        }
        let copied = match Past::until(&self.source, self.turn).await? {
            Ok(past) => self.copy(&past, target).await,
            Err(Lacking::End) => return Ok(Forking::TurnIsOpen),
            Err(Lacking::Turn) => Ok(Forking::NoSuchTurn),
        };
        match copied {
            Ok(Forking::NoSuchTurn) => {
                // The source is gone, so an earlier try can never be finished.
                if self.obstacle_in(target).await?.is_none() {
                    target.remove_at(AUTHOR, target.head().await?.offset).await?;
                }
                Ok(Forking::NoSuchTurn)
            }
            // Somebody else has written there meanwhile.
            Err(Error::Invalid(invalid)) => self.obstacle_in(target).await?.ok_or(invalid.into()),
            copied => copied,
        }
    }

    /// Returns why the fork cannot be written to `target`, or `None` if the target has never been used or holds the
    /// beginning of this fork.
    async fn obstacle_in(&self, target: &Stream) -> Result<Option<Forking>> {
        if target.refresh().await?.offset == 0 {
            return Ok(None);
        }
        let is_ours = target.read(0, 1).await?.first().is_some_and(|first| first.chain == [self.mark()]);
        if is_ours && target.is_partly_imported() {
            return Ok(None);
        }
        let last = target.event_at(target.imported_through()).await?;
        let is_same = is_ours && last.and_then(|last| Forked::decode(&last)?.ok()) == Some(self.forked());
        Ok(Some(if is_same { Forking::Exists } else { Forking::Taken }))
    }

    async fn copy(&self, past: &Past, target: &Stream) -> Result<Forking> {
        let Some(Closing { events: closing, mut added }) = past.closing().await? else {
            return Ok(Forking::NoSuchTurn);
        };
        if self.has_recorded_tools {
            let recording = Recording {
                calls: Recorder::calls_after(&self.source, past.end).await?,
                ..Recording::default()
            };
            added.push(NewEvent::new(Author::Service(AUTHOR.to_owned()), &recording)?);
        }
        let Some(last) = self.source.event_at(past.end).await? else { return Ok(Forking::NoSuchTurn) };
        let closed = past.end + closing.len() as u64;
        let shortest = closed + added.len() as u64 + 1;
        let mut after = target.head().await?.offset;
        // An earlier try's length must be kept, even if the source has been given a principal since.
        let end = match target.imported_through() {
            0 => shortest + u64::from(past.principal.is_some()),
            end => end,
        };
        let mut importer = Importer::new(target.clone(), end);
        while after < past.end {
            let events = past.read(after).await?;
            if events.is_empty() {
                return Ok(Forking::NoSuchTurn);
            }
            for mut event in events {
                if after == 0 {
                    event.chain = vec![self.mark()];
                }
                after = event.offset;
                importer.copy_blobs(&self.source, blobs_in(&event)).await?;
                importer.push(event).await?;
            }
        }
        for event in closing {
            importer.push(event).await?;
        }
        // The principal is written before the source is checked, so an erasure that removes the source later finds the
        // fork.
        if let Some(principal) = past.principal.clone().filter(|_| end > shortest) {
            let place = StoredEvent { offset: closed + 1, ..(*last).clone() };
            importer.push(own_event(&PrincipalSet { principal }, &place)?).await?;
        }
        let copied = importer.flush().await?;

        // Removing the source deletes its blobs, and a missing blob raises no error, so check that the source still
        // exists.
        if self.source.refresh().await?.incarnation != past.incarnation {
            return Ok(Forking::NoSuchTurn);
        }
        let now = target.journal().host().now();
        let place = |offset| StoredEvent { offset, time: now, ..(*last).clone() };
        for (offset, event) in (end - added.len() as u64..).zip(added) {
            let event = placed(event.event_type, event.payload, &place(offset));
            if event.event_type == Recording::TYPE {
                importer.copy_blobs(&self.source, blobs_in(&event)).await?;
            }
            importer.push(event).await?;
        }
        importer.push(own_event(&self.forked(), &place(end))?).await?;
        Ok(if importer.flush().await? > copied { Forking::Made } else { Forking::Exists })
    }

    /// Returns the mark that is put on the fork's first event, by which an interrupted fork is recognised.
    fn mark(&self) -> Hop {
        Hop { processor: AUTHOR.to_owned(), stream: self.source.id().clone(), offset: self.turn }
    }

    fn forked(&self) -> Forked {
        Forked {
            conversation: self.source.id().name().to_owned(),
            channel: self.source.id().channel().map(str::to_owned),
            turn: self.turn,
            model: self.model.clone(),
            instructions: self.instructions.clone(),
            has_recorded_tools: self.has_recorded_tools,
        }
    }
}
