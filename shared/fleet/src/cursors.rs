//! Cursors, which say how far a partition has been dealt with.

use std::collections::BTreeMap;

use everturn_base::Sequence;
use serde::{Deserialize, Serialize};

use crate::InterestSet;

/// For each processor and set of its interests, the shard sequence up to which a partition owes nothing for those
/// interests without a `due` entry. A cursor is named `PROCESSOR@INTERESTS`, so no build can move a cursor
/// past an event that only another build wants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cursors(BTreeMap<String, Sequence>);

impl Cursors {
    /// Sets one cursor.
    pub fn insert(&mut self, processor: &str, interests: &InterestSet, sequence: Sequence) {
        self.0.insert(format!("{processor}@{interests}"), sequence);
    }

    /// Returns a processor's cursors, each with its interests.
    pub fn of(&self, processor: &str) -> Vec<(InterestSet, Sequence)> {
        self.parsed().filter(|(name, ..)| *name == processor).map(|(_, set, at)| (set, at)).collect()
    }

    /// Keeps the higher of two cursors with one name, including those that this build does not host. It drops a
    /// cursor when another says all that it does.
    #[must_use]
    pub(crate) fn merge(mut self, other: Option<&Self>) -> Self {
        for (name, sequence) in other.into_iter().flat_map(|other| &other.0) {
            let cursor = self.0.entry(name.clone()).or_default();
            *cursor = (*cursor).max(*sequence);
        }
        let (all, mut kept) = (Vec::from_iter(self.parsed()), Self::default());
        for (processor, set, sequence) in &all {
            let is_implied = all.iter().any(|(other, wider, further)| {
                other == processor && further >= sequence && wider != set && wider.0.is_superset(&set.0)
            });
            if !is_implied || set.0.is_empty() {
                kept.insert(processor, set, *sequence);
            }
        }
        kept
    }

    /// Renames the cursors of storage format 1, which bear only their processors' names. After the upgrade such
    /// a name counts for nothing, so a worker of that format that wakes up late cannot move a cursor.
    #[must_use]
    pub(crate) fn upgraded(&self) -> Self {
        let old = self.0.iter().filter(|(name, _)| !name.contains('@'));
        Self(old.map(|(name, sequence)| (format!("{name}@"), *sequence)).collect()).merge(Some(self))
    }

    pub(crate) fn highest(&self) -> Sequence {
        self.0.values().copied().max().unwrap_or_default()
    }

    fn parsed(&self) -> impl Iterator<Item = (&str, InterestSet, Sequence)> {
        self.0.iter().filter_map(|(name, sequence)| {
            let (processor, interests) = name.split_once('@')?;
            Some((processor, interests.parse().ok()?, *sequence))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cursors(value: Value) -> Cursors {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_narrower_build_leaves_a_wider_builds_cursor_where_it_was() {
        let (wide, narrow) = (cursors(json!({"p@0-2": 5, "q@0": 1})), cursors(json!({"p@0-1": 9})));
        let merged = wide.merge(Some(&narrow));
        assert_eq!(merged, cursors(json!({"p@0-2": 5, "p@0-1": 9, "q@0": 1})));
        assert_eq!(merged.merge(Some(&cursors(json!({"p@0-2": 9})))), cursors(json!({"p@0-2": 9, "q@0": 1})));
    }

    #[test]
    fn a_cursor_of_format_1_counts_only_through_the_upgrade() {
        let old = cursors(json!({"p": 7}));
        assert_eq!(old.upgraded().upgraded(), cursors(json!({"p@": 7})));
        assert_eq!(Cursors::default().merge(Some(&old)), Cursors::default());
    }
}
