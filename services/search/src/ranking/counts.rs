//! The first pass of ranking. It scores passages by the counts of terms in and around them, and reads no text.

use std::collections::{BTreeMap, BTreeSet};

use super::{query::Query, weights};
use crate::engine::{Id, Matches};

/// BM25's parameters: how soon a repeated term stops adding, and how much a passage's length counts against it.
const K1: f32 = 0.9;
const B: f32 = 0.4;
/// The passage before a good one is read too if it matches at least this well, since it may be the question.
const LEAST_QUESTION: f32 = 0.2;

/// The scores of one passage. The best `near` of a search is 1.
#[derive(Clone, Copy)]
pub(super) struct Scores {
    /// This is its BM25.
    pub own: f32,
    /// Each term counts once, where it is strongest in the passage or in those right beside it.
    pub near: f32,
    /// This says how much the surrounding passages are about the query.
    pub topic: f32,
    /// This is what `topic` would be if the passage stood alone.
    pub topic_alone: f32,
}

pub(super) struct Counts<'a> {
    query: &'a Query,
    /// For each term, its inverse document frequency, scaled as the scores are.
    pub rarity: Vec<f32>,
    /// The indexes of those of the query's names that are speakers' names.
    speakers: Vec<usize>,
    /// For each match and each counted term, BM25's measure of how strongly the passage holds the term.
    matches: BTreeMap<Id, Vec<f32>>,
}

impl<'a> Counts<'a> {
    pub fn new(query: &'a Query, Matches { documents, holders, candidates }: Matches) -> Self {
        let lengths: f32 = candidates.iter().map(|it| it.length as f32).sum();
        let average = (lengths / candidates.len() as f32).max(1.0);
        let matching = candidates.iter().filter(|it| query.is_matched_by(|term| it.counts[term] > 0));
        let matches = matching.map(|it| {
            let damping = K1 * (1.0 - B + B * it.length as f32 / average);
            let strength = |count: &u32| *count as f32 * (K1 + 1.0) / (*count as f32 + damping);
            (it.id, Vec::from_iter(it.counts.iter().map(strength)))
        });
        let (of_terms, of_speakers) = holders.split_at(query.terms.len());
        let rarity = |holders: &u64| {
            ((documents.saturating_sub(*holders) as f32 + 0.5) / ((*holders).max(1) as f32 + 0.5)).ln_1p()
        };
        // A word that only now and then stands before a colon, such as "Error", names nobody.
        let is_speaker = |name: &usize| of_speakers[*name] * 3 >= of_terms[query.names[*name]].max(1);
        let mut counts = Self {
            query,
            rarity: of_terms.iter().map(rarity).collect(),
            speakers: (0..query.names.len()).filter(is_speaker).collect(),
            matches: matches.collect(),
        };
        let best = counts.matches.keys().map(|id| counts.scores(*id).near).fold(f32::EPSILON, f32::max);
        for rarity in &mut counts.rarity {
            *rarity /= best;
        }
        counts
    }

    /// Returns the matches from `reach` positions before a passage to as many after it, each with its offset.
    fn around(&self, id: Id, reach: u64) -> impl Iterator<Item = (i64, &Vec<f32>)> {
        let first = Id { position: id.position.saturating_sub(reach), ..id };
        let last = Id { position: id.position.saturating_add(reach), ..id };
        self.matches
            .range(first..=last)
            .map(move |(at, it)| (at.position.wrapping_sub(id.position) as i64, it))
    }

    pub fn scores(&self, id: Id) -> Scores {
        let mut by_term = vec![(0.0_f32, 0.0_f32, 0.0_f32); self.rarity.len()];
        for (offset, strengths) in self.around(id, weights::TOPIC_REACH) {
            let (share, fading) =
                (weights::share_of_neighbour(offset), weights::TOPIC_FADING.powi(offset.abs() as i32));
            for ((own, near, topic), strength) in by_term.iter_mut().zip(strengths) {
                *own += if offset == 0 { *strength } else { 0.0 };
                *near = f32::max(*near, share * strength);
                *topic += fading * strength;
            }
        }
        let mut scores = Scores { own: 0.0, near: 0.0, topic: 0.0, topic_alone: 0.0 };
        for ((own, near, topic), rarity) in by_term.into_iter().zip(&self.rarity) {
            scores.own += rarity * own;
            scores.near += rarity * near;
            scores.topic += rarity * topic / (topic + 1.0);
            scores.topic_alone += rarity * own / (own + 1.0);
        }
        scores
    }

    /// Returns what a passage gains by its speaker. `is_by` is given the index of one of the query's names.
    pub fn speaker_gain(&self, is_by: impl Fn(usize) -> bool) -> f32 {
        match self.speakers.iter().position(|name| is_by(*name)) {
            Some(0) => weights::FIRST_SPEAKER,
            Some(_) => weights::OTHER_SPEAKER,
            None => 0.0,
        }
    }

    /// Returns the passages whose text is worth reading: the `most` best, and what ranking them needs.
    pub fn shortlist(&self, most: usize, limit: usize) -> BTreeSet<Id> {
        let mut ids = BTreeSet::from_iter(self.matches.keys().copied());
        if self.query.has_several_words {
            ids.extend(self.matches.keys().flat_map(|id| beside(*id)));
        }
        let mut scored = Vec::from_iter(ids.into_iter().map(|id| {
            let (scores, found) = (self.scores(id), self.matches.get(&id));
            let is_by = |name: usize| found.is_some_and(|it| it[self.rarity.len() + name] > 0.0);
            let total =
                weights::NEAR * scores.near + weights::TOPIC * scores.topic + self.speaker_gain(is_by);
            (id, total, scores.own)
        }));
        scored.sort_by(|one, other| other.1.total_cmp(&one.1));
        let mut shortlist = BTreeSet::from_iter(scored.iter().take(most).map(|(id, ..)| *id));
        if self.query.is_question {
            let questions = shortlist.iter().filter_map(|id| before(*id));
            let questions = Vec::from_iter(questions.filter(|id| self.scores(*id).own >= LEAST_QUESTION));
            shortlist.extend(questions);
        }
        // A file's passage is judged by itself, and only its text shows that it is a file's.
        scored.sort_by(|one, other| other.2.total_cmp(&one.2));
        shortlist.extend(scored.iter().take(limit).filter(|(.., own)| *own > 0.0).map(|(id, ..)| *id));
        shortlist
    }
}

/// Returns the passage before another. Position 0 is no passage's.
pub(super) fn before(id: Id) -> Option<Id> {
    (id.position > 1).then(|| Id { position: id.position - 1, ..id })
}

pub(super) fn beside(id: Id) -> impl Iterator<Item = Id> {
    before(id).into_iter().chain([Id { position: id.position.saturating_add(1), ..id }])
}
