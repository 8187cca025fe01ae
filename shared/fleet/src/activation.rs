//! Records what each processor has ever wanted, and since when.
//!
//! An *interest* is one event type on one selection of commits. A build that brings a new interest records an
//! *activation*, which lists what is new and where the shards stood. Activations are never changed, so every build
//! gives an interest the same number.

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::Sequence;
use everturn_broker::Error as BrokerError;
use everturn_journal::{Error, Journal, Result, Selection};
use serde::{Deserialize, Serialize};

use crate::{Cursors, InterestSet, Reservation, records::encode};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Activation {
    /// This is each shard's last sequence at the time of the activation.
    heads: Vec<Sequence>,
    #[serde(flatten)]
    pub selection: Selection,
    /// These are the event types that were new. Storage format 1 did not list them, so the next build to start
    /// does.
    #[serde(default)]
    types: Vec<String>,
}

/// One event type that a processor wants.
pub struct Interest {
    /// The commits in which it is wanted.
    pub selection: Selection,
    event_type: String,
    heads: Arc<[Sequence]>,
}

impl Interest {
    fn covers(&self, other: &Self) -> bool {
        self.event_type == other.event_type && self.selection.covers(&other.selection)
    }
}

/// The interests of a processor's builds so far, and which of them this build has.
#[derive(Default)]
pub struct Interests {
    all: Vec<Interest>,
    activations: Vec<Arc<[Sequence]>>,
    first: InterestSet,
    own: InterestSet,
    own_by_type: BTreeMap<String, Vec<u32>>,
}

impl Interests {
    /// Returns this build's interests.
    pub fn own(&self) -> &InterestSet {
        &self.own
    }

    /// Returns this build's interests in one event type, with their numbers.
    pub fn in_type(&self, event_type: &str) -> impl Iterator<Item = (u32, &Interest)> {
        self.own_by_type
            .get(event_type)
            .into_iter()
            .flatten()
            .map(|number| (*number, &self.all[*number as usize]))
    }

    /// Returns the sequence of a shard after which some build first wanted what this interest does.
    pub fn wanted_since(&self, number: u32, shard: u32) -> Sequence {
        let covering = self.all.iter().filter(|other| other.covers(&self.all[number as usize]));
        covering
            .map(|other| other.heads.get(shard as usize).copied().unwrap_or(Sequence::ZERO))
            .min()
            .unwrap_or(Sequence::ZERO)
    }

    /// Returns where a shard stood at each activation.
    pub fn activations(&self, shard: u32) -> impl Iterator<Item = Sequence> {
        self.activations.iter().map(move |heads| heads.get(shard as usize).copied().unwrap_or(Sequence::ZERO))
    }

    /// Returns whether this build has any of the interests that a narrower one has kept a place for.
    pub fn can_take_up(&self, reservation: &Reservation) -> bool {
        !self.own.0.is_disjoint(&reservation.interests.0)
    }

    /// Groups this build's interests by how far a partition has been dealt with for them.
    pub fn by_cursor(&self, processor: &str, cursors: &Cursors) -> BTreeMap<Sequence, InterestSet> {
        let (cursors, mut groups) = (cursors.of(processor), BTreeMap::<Sequence, InterestSet>::new());
        for number in &self.own.0 {
            let passed = cursors.iter().filter(|(set, _)| self.is_covered(*number, set));
            groups
                .entry(passed.map(|(_, sequence)| *sequence).max().unwrap_or(Sequence::ZERO))
                .or_default()
                .0
                .insert(*number);
        }
        groups
    }

    /// Returns whether a build with these interests wanted everything that this one does.
    pub fn are_covered_by(&self, others: &InterestSet) -> bool {
        *others == self.own || self.own.0.iter().all(|number| self.is_covered(*number, others))
    }

    /// Returns those of another build's interests that this one lacks.
    pub fn lacking(&self, others: &InterestSet) -> InterestSet {
        InterestSet(&self.spell_out(others).0 - &self.own.0)
    }

    fn is_covered(&self, number: u32, by: &InterestSet) -> bool {
        let by = &self.spell_out(by).0;
        let mut known = by.iter().filter_map(|other| self.all.get(*other as usize));
        by.contains(&number) || known.any(|other| other.covers(&self.all[number as usize]))
    }

    fn spell_out<'a>(&'a self, set: &'a InterestSet) -> &'a InterestSet {
        if set.0.is_empty() { &self.first } else { set }
    }

    fn add(&mut self, activation: Activation, selection: &Selection, types: &[&str]) {
        let (heads, is_first) = (Arc::<[Sequence]>::from(activation.heads), self.all.is_empty());
        self.activations.push(heads.clone());
        for event_type in activation.types {
            let number = self.all.len() as u32;
            if is_first {
                self.first.0.insert(number);
            }
            if types.contains(&&*event_type) && selection.covers(&activation.selection) {
                self.own.0.insert(number);
                self.own_by_type.entry(event_type.clone()).or_default().push(number);
            }
            self.all.push(Interest {
                selection: activation.selection.clone(),
                event_type,
                heads: heads.clone(),
            });
        }
    }

    fn lists(&self, selection: &Selection, event_type: &str) -> bool {
        self.in_type(event_type).any(|(_, interest)| interest.selection == *selection)
    }
}

/// Reads a processor's activations, and records another if this build wants anything that they do not list.
pub async fn activate(
    journal: &Journal,
    domain: &str,
    processor: &str,
    selection: &Selection,
    types: &[&str],
) -> Result<Interests> {
    let (bucket, mut interests, mut count) = (journal.bucket(), Interests::default(), 0);
    loop {
        let suffix = if count == 0 { String::new() } else { format!(".{count}") };
        let entry = bucket.get(&format!("activation.{domain}.{processor}{suffix}")).await?;
        let unreadable = |error| Error::TooNew(format!("only a newer build can read {}: {error}", entry.key));
        let stored = entry.value.as_deref().map(serde_json::from_slice::<Activation>).transpose();
        let new = types.iter().filter(|name| !interests.lists(selection, name));
        let new = Vec::from_iter(new.map(|name| (*name).to_owned()));
        let activation = match stored.map_err(unreadable)? {
            Some(stored) if !stored.types.is_empty() => {
                interests.add(stored, selection, types);
                count += 1;
                continue;
            }
            Some(unlisted) => Activation { types: new, ..unlisted },
            None if new.is_empty() => return Ok(interests),
            None => Activation {
                heads: journal.try_shard_heads().await?,
                selection: selection.clone(),
                types: new,
            },
        };
        match bucket.put(&entry.key, encode(&activation), entry.revision).await {
            Ok(_) => {
                interests.add(activation, selection, types);
                count += 1;
            }
            Err(BrokerError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
