//! The record of erasures: what was erased, deleted or revoked, and when.
//!
//! A restore brings back whatever was removed after its backup. So the record is copied out of the installation, and is
//! applied again afterwards. An entry removes only what had begun by its time, so it is harmless to apply it twice.

use std::time::Duration;

use everturn_base::{
    EventSet, Invalid, StoredEvent, StreamId, Timestamp, event, obligation::Settled,
    system::DefinitionDeleted,
};
use everturn_contracts::{
    DEFAULT,
    conversation::Principal,
    project::{self, REGISTRY, Registration},
};
use everturn_descriptor::api::store::{GATEWAY, gateway};
use everturn_journal::{Append, Error, Journal, NewEvent, Origin, Outcome, Result, Stream, escape};
use futures::StreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    erasure::{self, Erasure},
    token,
};

/// The fleet's bucket has a key under this one for each erasure that was requested again, until it is seen to have ended.
const REPEATED: &str = "repeated-erasure";

/// A removal follows its entry within this time, even by another machine's clock, or it has failed.
const LONGEST_REMOVAL: Duration = Duration::from_secs(600);

pub fn stream() -> std::result::Result<StreamId, Invalid> {
    StreamId::new(REGISTRY, ["erasure-record", "entries"])
}

/// Something is about to be erased, deleted or revoked. After a restore, the entry can be applied again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub time: Timestamp,
    pub era: u64,
    pub project: String,
    #[serde(flatten)]
    pub subject: Subject,
}
event!(Entry = "data/removal-recorded");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    /// A user, with the id of the erasure.
    User {
        principal: Principal,
        erasure: String,
    },
    /// A conversation, a folder, a memory or an app's stream.
    Stream {
        path: String,
        /// The id of the erasure, if this is a conversation that was erased and not just deleted.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        erasure: Option<String>,
    },
    Token {
        id: String,
    },
    Project,
}

/// Adds an entry to the record, and to the log. Call it before the removal, so that no crash leaves one unrecorded.
pub async fn record(journal: &Journal, project: &str, subject: Subject) -> Result<()> {
    let (time, era) = (journal.host().now(), journal.layout().era.get());
    let entry = Entry { time, era, project: project.to_owned(), subject };
    let (text, event) = (json!(entry).to_string(), NewEvent::new(gateway(), &entry)?);
    everturn_journal::about_to_write().await?;
    tracing::info!(entry = %text, "erasure record");
    match journal.stream(&stream()?).append(Append { is_cleanup: true, ..Append::of([event]) }).await {
        // A removal is how room is made, so it must go on.
        Err(Error::Full | Error::OverLimit(_)) => {
            tracing::error!(entry = %text, "the storage is full, so only the log records this removal");
            Ok(())
        }
        appended => appended.map(drop),
    }
}

/// Records that a stream is about to be removed, unless it is empty.
pub async fn record_stream(stream: &Stream) -> Result<()> {
    if stream.refresh().await.is_ok_and(|head| head.is_empty()) {
        return Ok(());
    }
    record(
        stream.journal(),
        stream.id().project(),
        Subject::Stream { path: stream.id().path(), erasure: None },
    )
    .await
}

impl Entry {
    /// Returns whether the backup already shows what came of this entry. If the subject is in it nevertheless, the
    /// removal failed or was undone by an earlier restore, and the subject has been in use since.
    pub fn is_settled_in(&self, origin: Origin) -> bool {
        let is_long_before = |backup: Timestamp| backup.since(self.time) > LONGEST_REMOVAL;
        self.era < origin.era.get()
            || (self.era == origin.era.get() && origin.whole_until.is_some_and(is_long_before))
    }

    /// Removes the subject again, and returns whether that was needed. It needs no running service. The projects
    /// domain then erases a user or a project, and the agent domain purges a stream.
    pub async fn apply(&self, journal: &Journal) -> Result<bool> {
        let project = self.project.as_str();
        let stream = journal.stream(&match &self.subject {
            Subject::User { erasure, .. } => erasure::stream(project, erasure)?,
            Subject::Stream { path, .. } => StreamId::parse(project, path)?,
            Subject::Token { id } => token::stream(project, id)?,
            Subject::Project => project::stream(project)?,
        });
        let head = stream.refresh().await?;
        let was_needed = match &self.subject {
            Subject::User { principal, .. } => {
                principal.check()?;
                let request = Erasure::PrincipalUntil { principal: principal.clone(), until: self.time };
                self.erase_again(&stream, &request).await?
            }
            Subject::Stream { erasure, .. } => {
                let is_meant =
                    stream.event_at(head.incarnation + 1).await?.is_some_and(|first| self.follows(&first));
                let mut was_needed = is_meant && stream.remove_incarnation(GATEWAY, head.incarnation).await?;
                // Only the projects domain can erase what the conversation wrote to a memory.
                if let Some((id, incarnation)) =
                    erasure.as_ref().zip(head.incarnation.checked_sub(u64::from(!is_meant)))
                {
                    let request = Erasure::Conversation { stream: stream.id().clone(), incarnation };
                    was_needed |=
                        self.erase_again(&journal.stream(&erasure::stream(project, id)?), &request).await?;
                }
                was_needed
            }
            // Even an expired token is revoked, since that ends the tokens which it issued.
            Subject::Token { .. } => {
                let last = stream.event_at(head.offset).await?;
                last.is_some_and(|last| !head.is_empty() || last.author != gateway())
                    && stream.remove_again(GATEWAY, None).await?
            }
            Subject::Project => {
                self.knew_project(&stream).await?
                    && append_at(&stream, head.offset, NewEvent::new(gateway(), &DefinitionDeleted {})?)
                        .await?
            }
        };
        stream.release().await;
        Ok(was_needed)
    }

    /// Returns whether an event was stored before this entry. A fork keeps its original's times, but not its era.
    fn follows(&self, event: &StoredEvent) -> bool {
        event.time <= self.time && event.lineage.era <= self.era
    }

    /// Returns whether the project of this name exists, and is the one that the entry meant.
    async fn knew_project(&self, registration: &Stream) -> Result<bool> {
        registration.refresh().await?;
        let state = *registration.view::<Registration>("registration").await?.state;
        let Registration::Active { since } = state else { return Ok(false) };
        Ok(registration.event_at(since).await?.is_some_and(|created| self.follows(&created)))
    }

    /// Requests the erasure under its old id, so one that the backup holds is not done twice.
    async fn erase_again(&self, stream: &Stream, request: &Erasure) -> Result<bool> {
        let journal = stream.journal();
        if self.project != DEFAULT
            && !self.knew_project(&journal.stream(&project::stream(&self.project)?)).await?
        {
            return Ok(false);
        }
        let was_needed = append_at(stream, 0, NewEvent::new(gateway(), request)?).await?;
        if is_running(stream).await? {
            let (bucket, id) = (journal.bucket(), stream.id());
            let key = format!("{REPEATED}.{}.{}", escape(id.project()), escape(id.name()));
            bucket.put(&key, json!(id).to_string().into_bytes(), bucket.get(&key).await?.revision).await?;
        }
        Ok(was_needed)
    }
}

async fn append_at(stream: &Stream, offset: u64, event: NewEvent) -> Result<bool> {
    let append = Append { expect_offset: Some(offset), is_cleanup: true, ..Append::of([event]) };
    Ok(matches!(stream.append(append).await?, Outcome::Committed(_)))
}

async fn is_running(erasure: &Stream) -> Result<bool> {
    let head = erasure.refresh().await?;
    let last = erasure.event_at(head.offset).await?.filter(|_| !head.is_empty());
    Ok(last.is_some_and(|last| Settled::<Erasure>::decode(&last).is_none()))
}

/// Returns how many of the erasures that [`Entry::apply`] requested have not ended.
pub async fn repeated_erasures_running(journal: &Journal) -> Result<usize> {
    let bucket = journal.bucket();
    let (mut entries, mut running) = (bucket.watch(&[format!("{REPEATED}.*.*")]), 0);
    while let Some(Some(entry)) = entries.next().await {
        let id = entry.value.and_then(|value| serde_json::from_slice::<StreamId>(&value).ok());
        let Some(id) = id else { continue };
        if is_running(&journal.stream(&id)).await? {
            running += 1;
        } else {
            let _else_the_next_call_does = bucket.delete(&entry.key, entry.revision).await;
        }
    }
    Ok(running)
}
