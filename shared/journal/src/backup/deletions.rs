//! Gathers what an incremental backup found deleted, so that a restore leaves it out of the earlier ones.

use std::collections::BTreeMap;

use everturn_base::Sequence;
use prost::Message;
use sha2::{Digest, Sha256};

use super::{
    Result,
    file::{ALTERED, Kind, Record},
    mark::Tombstone,
};

/// The sequences that the secrets' bucket held, as the first and the last of each unbroken run.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Survivors {
    #[prost(uint64, repeated, tag = "1")]
    bounds: Vec<u64>,
}

impl Survivors {
    /// A record is written once it has this many bounds.
    const MOST_BOUNDS: usize = 1 << 16;

    /// Adds a sequence, which must be the highest so far.
    pub fn add(&mut self, sequence: Sequence) {
        match self.bounds.last_mut() {
            Some(last) if *last + 1 == sequence.get() => *last += 1,
            _ => self.bounds.extend([sequence.get(); 2]),
        }
    }

    pub fn is_full(&self) -> bool {
        self.bounds.len() >= Self::MOST_BOUNDS
    }

    pub fn take_record(&mut self) -> Record {
        let payload = std::mem::take(self).encode_to_vec().into();
        Record { kind: Kind::Survivors.into(), payload, ..Record::default() }
    }

    fn contains(&self, sequence: u64) -> bool {
        let at = self.bounds.partition_point(|bound| *bound < sequence);
        at % 2 == 1 || self.bounds.get(at) == Some(&sequence)
    }
}

impl Record {
    /// Says that a stream's commits and blobs from before a tombstone are gone.
    pub fn purge(Tombstone { address, shard, sequence, incarnation }: Tombstone) -> Self {
        Self {
            kind: Kind::Purge.into(),
            name: address,
            payload: incarnation.to_be_bytes().to_vec().into(),
            shard: shard as u32,
            sequence: sequence.get(),
            ..Self::default()
        }
    }

    /// Says that a blob, a document or one part of either is gone, as far as it lay before a sequence.
    pub fn discard(name: &str, before: Sequence) -> Self {
        Self { kind: Kind::Discard.into(), name: name.to_owned(), sequence: before.get(), ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct Deletions {
    /// Each name's digest leads to the sequence and the incarnation before which it is gone.
    gone: BTreeMap<[u8; 16], (u64, u64)>,
    /// This is the latest list of sealed values, with the number of the file that holds it.
    survivors: (usize, Survivors),
}

impl Deletions {
    /// Takes note of a record of the chain's nth file.
    pub fn note(&mut self, file: usize, record: &Record) -> Result<()> {
        match record.kind() {
            Kind::Purge => {
                let incarnation = u64::from_be_bytes(record.payload[..].try_into().map_err(|_| ALTERED)?);
                self.raise(&record.name, (record.sequence, incarnation));
            }
            Kind::Discard => self.raise(&record.name, (record.sequence, 0)),
            Kind::Survivors => {
                if self.survivors.0 != file {
                    self.survivors = (file, Survivors::default());
                }
                self.survivors.1.merge(record.payload.clone()).map_err(|_| ALTERED)?;
            }
            Kind::Header | Kind::Secret | Kind::Activation | Kind::Commit | Kind::Blob => {}
        }
        Ok(())
    }

    /// Returns whether a record of the chain's nth file is gone from the broker.
    pub fn cover(&self, file: usize, record: &Record) -> bool {
        let is_before_its_end = |name: &str| record.sequence < self.end_of(name).0;
        match record.kind() {
            Kind::Secret => file < self.survivors.0 && !self.survivors.1.contains(record.sequence),
            Kind::Commit => is_before_its_end(&record.name),
            Kind::Blob => {
                let whole = without_part(&record.name);
                let mut tokens = whole.rsplitn(3, '.').skip(1);
                let (incarnation, address) =
                    (tokens.next().and_then(|it| it.parse::<u64>().ok()), tokens.next());
                let is_purged =
                    incarnation.zip(address).is_some_and(|(own, address)| own < self.end_of(address).1);
                is_purged || is_before_its_end(whole) || is_before_its_end(&record.name)
            }
            Kind::Header | Kind::Activation | Kind::Purge | Kind::Discard | Kind::Survivors => false,
        }
    }

    fn raise(&mut self, name: &str, end: (u64, u64)) {
        let known = self.gone.entry(digest(name)).or_default();
        *known = end.max(*known);
    }

    fn end_of(&self, name: &str) -> (u64, u64) {
        if self.gone.is_empty() {
            return (0, 0);
        }
        self.gone.get(&digest(name)).copied().unwrap_or_default()
    }
}

/// Returns the name of the blob or the document that a chunk or a part belongs to.
pub(super) fn without_part(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(whole, _)| whole)
}

fn digest(name: &str) -> [u8; 16] {
    let mut short = [0; 16];
    short.copy_from_slice(&Sha256::digest(name)[..16]);
    short
}
