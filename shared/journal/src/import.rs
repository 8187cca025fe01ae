//! Writing a stream's events as they were elsewhere. Processors fold them, and do nothing for them.

use bytes::Bytes;
use everturn_base::{Event, Invalid, StoredEvent, system::Removed};
use everturn_broker::{Expect, Write};
use prost::Message;

use crate::{
    Error, NewEvent, Result, Stream,
    commit::{Body, Commit},
    feed::label,
    scan::outlasting,
    stream::Tip,
    writer::INLINE_BYTES,
};

impl Stream {
    /// Until an import has written its last offset, the stream takes no other event.
    pub fn is_partly_imported(&self) -> bool {
        let tip = self.tip();
        tip.offset < tip.imported
    }

    /// The offset at which the import that began this incarnation ends, or 0.
    pub fn imported_through(&self) -> u64 {
        self.tip().imported
    }

    /// Writes, as one commit, those of `events` that the stream lacks, and returns how many. Those that it
    /// has must be the same. They share one time and follow the earlier calls' events, and a tombstone comes
    /// alone. `last` is the offset at which the whole import ends.
    pub async fn import(&self, events: &[StoredEvent], last: u64) -> Result<usize> {
        outlasting(async || {
            let tried = self.try_import(events, last).await;
            if tried.is_err() {
                self.doubt();
            }
            tried
        })
        .await
    }

    async fn try_import(&self, events: &[StoredEvent], last: u64) -> Result<usize> {
        self.head().await?;
        let base = self.tip();
        let (known, new) = events.split_at(events.partition_point(|event| event.offset <= base.offset));
        self.compare(known, &base).await?;
        let Some(first) = new.first() else { return Ok(0) };
        let is_tombstone = first.event_type == Removed::TYPE;
        let may_follow = match is_tombstone {
            true => base.offset == 0,
            false => first.offset == base.offset + 1 && (base.imported == last || base.head().is_empty()),
        };
        if !may_follow {
            return Err(taken(format!(
                "already holds events that this file did not bring, up to offset {}",
                base.offset
            )));
        }

        let mut body = Body::default();
        for StoredEvent { event_type, payload, key, author, chain, trace, .. } in new.iter().cloned() {
            body.push(&NewEvent { event_type, payload, key, author, chain }, trace.as_ref(), None);
        }
        let encoded = Bytes::from(body.encode_to_vec());
        self.check_room(encoded.len()).await?;
        let mut commit = Commit {
            min_reader: 1,
            id: self.host().random::<16>().to_vec().into(),
            first_offset: first.offset,
            count: body.count(),
            time_micros: first.time.as_micros(),
            incarnation: if is_tombstone { first.offset } else { base.incarnation },
            epochs: base.epochs,
            era: self.journal().layout().era,
            imported: last,
            ..Commit::default()
        };
        match encoded.len() > INLINE_BYTES {
            true => commit.spilled = Some(self.put_blob_in(base.incarnation, &encoded).await?),
            false => commit.body = encoded.clone(),
        }
        let write = Write {
            subject: self.subject(),
            payload: commit.encode_to_vec().into(),
            label: label(body.types()),
            expect: Expect::Subject(base.sequence),
            time_to_live: None,
        };
        let bytes = write.payload.len();
        let sequence = self.broker().write(write).await?;
        self.journal().note_written(&self.log(), bytes);
        self.learn(sequence, &commit, commit.events(&encoded)?);
        Ok(new.len())
    }

    async fn compare(&self, mut events: &[StoredEvent], base: &Tip) -> Result<()> {
        while let Some(first) = events.first() {
            if first.offset < base.incarnation {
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
