//! A stream's index maps idempotency keys to offsets, and offsets to broker sequences.
//!
//! New entries gather in memory. They are saved as immutable sorted runs, which are read a page at a
//! time and merged as they pile up, so a look-up reads one page from each of a few runs.

mod pages;
mod saving;

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::{Author, Offset, Payload, Sequence, StoredEvent};
pub(crate) use pages::PageCache;
use pages::Run;
use sha2::{Digest, Sha256};

use crate::{Result, Stream};

/// Entries for keys have this bit set. The others are named by a commit's first offset.
const IS_KEY: u128 = 1 << 127;

#[derive(Clone, Copy)]
pub(crate) struct Fingerprint {
    pub key: u128,
    pub body: u128,
}

#[derive(Clone, Copy)]
pub(crate) struct Keyed {
    pub offset: Offset,
    pub body: u128,
}

/// For a key, this holds an offset and a body's hash. For a commit, it holds the sequence and 0.
type Slot = (u64, u128);

#[derive(Default)]
pub(crate) struct Index {
    /// The oldest run comes first. The runs cover the offsets up to `saved_through`, and `tail` covers the rest.
    runs: Arc<[Run]>,
    saved_through: Offset,
    tail: BTreeMap<u128, Slot>,
}

pub(crate) fn fingerprint(
    author: &Author,
    key: &str,
    event_type: &str,
    payload: &Payload,
) -> serde_json::Result<Fingerprint> {
    let hash = |first: &[u8], second: &[u8]| {
        let digest: [u8; 32] =
            Sha256::new().chain_update(first).chain_update([0]).chain_update(second).finalize().into();
        u128::from_be_bytes(digest.as_chunks().0[0])
    };
    // A client must not be able to take a key that a processor will need.
    let space = if *author == Author::Client { "client" } else { "internal" };
    Ok(Fingerprint {
        key: hash(space.as_bytes(), key.as_bytes()) | IS_KEY,
        body: hash(event_type.as_bytes(), &payload.canonical()?),
    })
}

impl Index {
    pub fn add(&mut self, first_offset: Offset, sequence: Sequence, events: &[Arc<StoredEvent>]) {
        self.tail.insert(first_offset.get().into(), (sequence.get(), 0));
        for event in events {
            if let Some(key) = &event.key
                && let Ok(print) = fingerprint(&event.author, key, &event.event_type, &event.payload)
            {
                self.tail.insert(print.key, (event.offset, print.body));
            }
        }
    }

    fn adopt(&mut self, runs: Vec<Run>, through: Offset) {
        self.runs = runs.into();
        self.saved_through = through;
        self.tail.retain(|name, slot| offset_of(*name, *slot) > through);
    }
}

fn offset_of(name: u128, slot: Slot) -> Offset {
    Offset::new(if name & IS_KEY == 0 { name as u64 } else { slot.0 })
}

impl Stream {
    pub(crate) async fn find_key(&self, key: u128) -> Result<Option<Keyed>> {
        let found = self.look_up(key..=key).await?;
        Ok(found.map(|(offset, body)| Keyed { offset: Offset::new(offset), body }))
    }

    /// Returns the sequence of the commit that holds `offset`, or 1 if a removal has taken that commit.
    pub(crate) async fn sequence_of(&self, offset: Offset) -> Result<Sequence> {
        Ok(self
            .look_up(0..=offset.get().into())
            .await?
            .map_or(Sequence::FIRST, |(sequence, _)| Sequence::new(sequence)))
    }

    /// Returns the last entry in a range.
    async fn look_up(&self, range: std::ops::RangeInclusive<u128>) -> Result<Option<Slot>> {
        loop {
            let runs = {
                let index = &self.0.state.lock().known.index;
                let found = index.tail.range(range.clone()).next_back().map(|(_, slot)| *slot);
                if found.is_some() || index.runs.is_empty() {
                    return Ok(found);
                }
                index.runs.clone()
            };
            let searches = runs.iter().map(|run| self.last_up_to(run, *range.end()));
            match futures::future::try_join_all(searches).await?.into_iter().collect::<Option<Vec<_>>>() {
                Some(found) => {
                    let last = found.into_iter().flatten().filter(|(name, _)| range.contains(name)).max();
                    return Ok(last.map(|(_, slot)| slot));
                }
                None => Box::pin(self.replace_lost_runs(&runs)).await?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_matches_its_golden_vector() {
        let payload = Payload::from_json(r#"{"b": 1, "a": 2}"#.to_owned()).unwrap();
        let print = fingerprint(&Author::Client, "k", "t", &payload).unwrap();
        assert_eq!(
            (print.key, print.body),
            (0xb9505e2539db88f35c440aeff32093fb, 0x6a5caa233486a6875e6ca6cced9109cc)
        );
    }
}
