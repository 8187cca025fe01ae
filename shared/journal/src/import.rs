//! Writes a stream's events as they were elsewhere. Processors fold them, and do nothing for them.

use bytes::Bytes;
use everturn_base::{Event, Invalid, Offset, StoredEvent, system::Removed};

use prost::Message;

use crate::{
    Error, Result, Stream,
    capacity::{Log, weight},
    commit::{Body, Commit},
    layout::FORMAT,
    scan::retry_briefly,
    stream::Tip,
    writer::INLINE_BYTES,
};

impl Stream {
    /// Returns whether an import has begun and not ended. Until it has written its last offset, the stream takes
    /// no other event.
    pub fn is_partly_imported(&self) -> bool {
        let tip = self.tip();
        tip.offset < tip.imported
    }

    /// Returns the offset at which the import that began this incarnation ends, or 0.
    pub fn imported_through(&self) -> u64 {
        self.tip().imported.get()
    }

    /// Writes, as one commit, those of `events` that the stream lacks, and returns how many. Those that it
    /// has must be the same. They keep their times and follow the earlier calls' events, and a tombstone comes
    /// alone. `last` is the offset at which the whole import ends.
    pub async fn import(&self, events: &[StoredEvent], last: u64) -> Result<usize> {
        retry_briefly(async || {
            let tried = self.try_import(events, last).await;
            if tried.is_err() {
                self.mark_stale();
            }
            tried
        })
        .await
    }

    async fn try_import(&self, events: &[StoredEvent], last: u64) -> Result<usize> {
        self.head().await?;
        let base = self.tip();
        let (known, new) = events.split_at(events.partition_point(|event| event.position() <= base.offset));
        self.compare(known, &base).await?;
        let (Some(first), Some(latest)) = (new.first(), new.last()) else { return Ok(0) };
        let is_tombstone = first.event_type == Removed::TYPE;
        let may_follow = if is_tombstone {
            base.offset == Offset::ZERO
        } else {
            first.position() == base.offset.next()
                && (base.imported == Offset::new(last) || base.head().is_empty())
        };
        if !may_follow {
            return Err(taken(format!(
                "already holds events that this file did not bring, up to offset {}",
                base.offset
            )));
        }

        let mut body = Body::default();
        for event in new {
            body.push_copy(event.clone(), latest.time);
        }
        let encoded = Bytes::from(body.encode_to_vec());
        let _room = self.reserve_room(encoded.len()).await?;
        let mut commit = Commit {
            min_reader: FORMAT,
            id: self.host().random::<16>().to_vec().into(),
            first_offset: first.offset,
            count: body.count(),
            time_micros: latest.time.as_micros(),
            incarnation: if is_tombstone { first.offset } else { base.incarnation.get() },
            epochs: base.epochs,
            era: self.journal().layout().era.get(),
            imported: last,
            audiences: base.audiences,
            ..Commit::default()
        };
        if encoded.len() > INLINE_BYTES {
            commit.spilled = Some(self.write_blob(base.incarnation, &encoded, None).await?);
        } else {
            commit.body = encoded.clone();
        }
        let events = commit.events(&encoded)?;
        let audience = self.audience_of(&commit, &events).await?;
        let write = self.conditional_write(&mut commit, &body, &audience, base.sequence)?;
        let bytes = weight(&write.subject, write.payload.len());
        let sequence = self.broker().write(write).await?;
        self.note_written(Log::Shard(self.0.shard), bytes);
        self.learn(sequence, &commit, events);
        Ok(new.len())
    }

    async fn compare(&self, mut events: &[StoredEvent], base: &Tip) -> Result<()> {
        while let Some(first) = events.first() {
            if first.position() < base.incarnation.tombstone() {
                return Err(taken("was removed, and its offsets cannot be used again".to_owned()));
            }
            let stored = self.read(first.offset - 1, events.len()).await?;
            if stored.is_empty() {
                return Err(Error::Unavailable(format!("{} is being removed", self.id())));
            }
            if let Some((other, _)) = events.iter().zip(&stored).find(|(ours, theirs)| !is_same(ours, theirs))
            {
                return Err(taken(format!("already holds another event at offset {}", other.offset)));
            }
            events = &events[stored.len().min(events.len())..];
        }
        Ok(())
    }
}

fn is_same(one: &StoredEvent, other: &StoredEvent) -> bool {
    (one.offset, one.time, &one.event_type, &one.key, &one.author)
        == (other.offset, other.time, &other.event_type, &other.key, &other.author)
        && one.payload.canonical().ok() == other.payload.canonical().ok()
}

fn taken(reason: String) -> Error {
    Invalid::new("stream", reason).into()
}
