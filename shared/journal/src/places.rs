//! Says where a commit stands among the others, in a way that outlasts restores.
//!
//! A restore renumbers commits, and may divide them among other partitions and shards. Whatever has recorded a point in
//! the journal, such as a tombstone or a tally, stays as it is. Each commit instead keeps the place that it had in every
//! earlier [`Division`], so that it can still be compared with such a point.

use std::collections::BTreeMap;

use bytes::Bytes;
use everturn_base::{Era, Sequence, StreamId};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{Delivery, Result, commit::Commit, layout::Division};

/// Where a commit stands among those of its shard. This stays the same until the journal is divided anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Place(Era, Sequence);

/// A commit's place in a division that has ended, as the commit stores it.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct FormerPlace {
    #[prost(uint64, tag = "1")]
    since: u64,
    #[prost(uint32, tag = "2")]
    partitions: u32,
    #[prost(uint32, tag = "3")]
    shards: u32,
    #[prost(uint64, tag = "4")]
    sequence: u64,
}

/// A commit's place in each division that it has been in. Each is paired with the key of its partition there.
#[derive(Clone, Debug)]
pub struct Places {
    former: Vec<(String, Place)>,
    present: (String, Place),
}

/// Says how far each partition has been dealt with, in the present division and in earlier ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Marks(BTreeMap<String, Place>);

impl Marks {
    /// Returns the marks that cover every commit which came before a tombstone.
    pub(crate) fn before(tombstone: &Commit, present: Division) -> Self {
        let division = tombstone.first_division(present);
        let mark = |partition| {
            let head = tombstone.shard_head(partition % division.shards)?;
            Some((key(division, partition), Place(tombstone.era(), head)))
        };
        Self((0..division.partitions).filter_map(mark).collect())
    }

    /// Returns whether a commit has been dealt with.
    pub fn covers(&self, commit: &Places) -> bool {
        let mut places = commit.former.iter().chain([&commit.present]);
        places.any(|(key, place)| self.0.get(key).is_some_and(|mark| place <= mark))
    }

    /// Notes that a commit has been dealt with, and so have all before it in its partition.
    pub fn pass(&mut self, commit: &Places) {
        let (key, place) = &commit.present;
        self.0.insert(key.clone(), *place);
    }

    /// Returns a sequence of this era up to which every commit of a partition is covered.
    pub(crate) fn sequence_of(&self, division: Division, partition: u32, era: Era) -> Sequence {
        self.0
            .get(&key(division, partition))
            .filter(|mark| mark.0 == era)
            .map_or(Sequence::ZERO, |mark| mark.1)
    }
}

fn key(division: Division, partition: u32) -> String {
    match division.since {
        Era::FIRST => partition.to_string(),
        since => format!("{partition}@{since}"),
    }
}

impl FormerPlace {
    fn division(&self) -> Division {
        // A damaged commit must not cause a division by zero, or endless work.
        let sane = |count: u32| count.clamp(1, crate::open::MOST_PARTITIONS);
        Division { since: Era::new(self.since), partitions: sane(self.partitions), shards: sane(self.shards) }
    }
}

impl Commit {
    /// Returns the division in which the commit was written.
    fn first_division(&self, present: Division) -> Division {
        self.former_places.first().map_or(present, FormerPlace::division)
    }

    /// Returns the first sequence that the commit had in the present division. It is now stored at `sequence`.
    fn sequence_in_division(&self, sequence: Sequence) -> Sequence {
        if self.original_sequence > 0 { Sequence::new(self.original_sequence) } else { sequence }
    }

    /// Returns whether this commit, which is stored in `stream` at `sequence`, was written before a tombstone.
    pub(crate) fn precedes(
        &self,
        tombstone: &Self,
        stream: &StreamId,
        sequence: Sequence,
        present: Division,
    ) -> bool {
        // An imported tombstone, or one of format 1, has only its time.
        if tombstone.shard_heads.is_empty() {
            return tombstone.time_micros > self.time_micros;
        }
        if self.era() != tombstone.era() {
            return self.era() < tombstone.era();
        }
        let first = self.former_places.first().map(|former| Sequence::new(former.sequence));
        Some(first.unwrap_or(self.sequence_in_division(sequence)))
            <= tombstone.shard_head(self.first_division(present).shard_of(stream))
    }
}

impl Delivery {
    /// Returns the commit's places, by which [`Marks`] tell whether it has been dealt with.
    pub fn places(&self) -> Result<Places> {
        let commit = Commit::parse(&self.message.payload)?;
        let place = |division: Division, partition: u32, sequence: Sequence| {
            (key(division, partition), Place(commit.era().max(division.since), sequence))
        };
        let former = |former: &FormerPlace| {
            let division = former.division();
            place(division, division.partition_of(&self.stream), Sequence::new(former.sequence))
        };
        Ok(Places {
            former: commit.former_places.iter().map(former).collect(),
            present: place(self.division, self.partition, commit.sequence_in_division(self.position())),
        })
    }

    /// Returns the shard that held the commit in an era. It is `None` if the commit was written later, or is unreadable.
    pub fn shard_in(&self, era: u64) -> Option<u32> {
        let commit = Commit::parse(&self.message.payload).ok().filter(|commit| commit.era <= era)?;
        let divisions = commit.former_places.iter().map(FormerPlace::division).chain([self.division]);
        Some(divisions.rev().find(|division| division.since.get() <= era)?.shard_of(&self.stream))
    }
}

/// Returns a commit as a restore must store it. It was at `sequence`. If its division ends with this restore, `ended`
/// holds that division and the commit's new sequence.
pub(crate) fn keep_place(payload: Bytes, sequence: Sequence, ended: Option<(Division, Sequence)>) -> Bytes {
    let Ok(commit) = Commit::parse(&payload) else { return payload };
    let sequence = commit.sequence_in_division(sequence).get();
    let addition = match ended {
        None if commit.original_sequence > 0 => return payload,
        None => Commit { original_sequence: sequence, ..Commit::default() },
        Some((Division { since, partitions, shards }, new_sequence)) => Commit {
            original_sequence: new_sequence.get(),
            former_places: vec![FormerPlace { since: since.get(), partitions, shards, sequence }],
            ..Commit::default()
        },
    };
    // Protobuf merges what is appended, so the commit's own bytes stay as they were.
    [&payload[..], &addition.encode_to_vec()].concat().into()
}
