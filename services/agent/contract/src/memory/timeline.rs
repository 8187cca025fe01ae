//! Keeps a list of texts together with its recent past, so that a prompt can show it as it once was.

use everturn_base::{StreamId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::limits;

/// The texts in their order. A retired text stays in its place for as long as there is room.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Timeline(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    text: String,
    added: Mark,
    retired: Option<Mark>,
}

/// When a change was made, and in which conversation. The default is earlier than any message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub time: Timestamp,
    pub conversation: Option<StreamId>,
}

/// The texts that have come and gone in a span of time.
pub(super) struct Difference<'a> {
    pub added: Vec<&'a str>,
    pub removed: Vec<&'a str>,
}

impl Entry {
    fn new(text: String, added: Mark) -> Self {
        Self { text, added, retired: None }
    }

    /// Returns about what the entry takes in memory, beside the name of its conversation.
    fn bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 32;
        self.text.len() + OVERHEAD_BYTES
    }
}

impl Timeline {
    /// Makes a list that has always had these texts.
    pub fn of(texts: impl Iterator<Item = String>) -> Self {
        Self(texts.map(|text| Entry::new(text, Mark::default())).collect())
    }

    /// Retires `removed` texts from the index `at`, and puts `texts` in their place. Retired texts have no index.
    pub fn splice(
        &mut self,
        at: usize,
        removed: usize,
        texts: impl IntoIterator<Item = String>,
        mark: &Mark,
    ) {
        let end = self.0.len();
        let mut present = self.0.iter_mut().enumerate().filter(|(_, entry)| entry.retired.is_none()).skip(at);
        for (_, entry) in present.by_ref().take(removed) {
            entry.retired = Some(mark.clone());
        }
        let place = present.next().map_or(end, |(index, _)| index);
        self.0.splice(place..place, texts.into_iter().map(|text| Entry::new(text, mark.clone())));
        if removed > 0 {
            self.forget_the_longest_retired();
        }
    }

    fn forget_the_longest_retired(&mut self) {
        let retired = self.0.iter().filter_map(|entry| Some((entry.retired.as_ref()?.time, entry.bytes())));
        let mut retired = Vec::from_iter(retired);
        retired.sort_unstable();
        let mut kept_bytes = 0;
        let first_too_many = retired.iter().rev().find(|(_, bytes)| {
            kept_bytes += bytes;
            kept_bytes > limits::MEMORY_RETIRED_BYTES
        });
        if let Some((cutoff, _)) = first_too_many {
            self.0.retain(|entry| entry.retired.as_ref().is_none_or(|retired| retired.time > *cutoff));
        }
    }

    /// Returns the texts as they stood just before a time.
    pub fn before(&self, time: Timestamp) -> Vec<&str> {
        let was_there = |entry: &&Entry| {
            entry.added.time < time && entry.retired.as_ref().is_none_or(|retired| retired.time >= time)
        };
        self.0.iter().filter(was_there).map(|entry| entry.text.as_str()).collect()
    }

    /// Returns what conversations other than `own` have changed in a span of time. A consolidation is left out, because
    /// it only rewords what is known.
    pub fn changes(&self, span: &std::ops::Range<Timestamp>, own: &StreamId) -> Difference<'_> {
        let counts = |mark: &Mark| {
            span.contains(&mark.time) && mark.conversation.as_ref().is_some_and(|other| other != own)
        };
        let mut difference = Difference { added: Vec::new(), removed: Vec::new() };
        for entry in self.0.iter().filter(|entry| !entry.text.trim().is_empty()) {
            let (came, went) = (counts(&entry.added), entry.retired.as_ref().is_some_and(counts));
            if came && !went {
                difference.added.push(&entry.text);
            } else if went && !came {
                difference.removed.push(&entry.text);
            }
        }
        // One splice that changes two lines also writes those between them again.
        let Difference { added, removed } = &mut difference;
        added.retain(|text| match removed.iter().position(|other| other == text) {
            Some(index) => {
                removed.remove(index);
                false
            }
            None => true,
        });
        difference
    }
}
