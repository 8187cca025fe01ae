//! The second pass of ranking. It reads the few passages that the first pass chose, and scores them.

use std::collections::BTreeMap;

use everturn_search_contract::{Hit, Location};

use super::{
    analysis::{Analyzer, speaker_term},
    counts::{Counts, before, beside},
    english,
    query::Query,
    weights,
    words::{Kind, fold, words},
};
use crate::engine::Id;

/// Two terms are close if they are at most this many words apart.
const CLOSE_WORDS: usize = 3;
/// Two terms are related if they share this many bytes at their start, or if the shorter lacks only the last of them.
const RELATED_BYTES: usize = 5;
/// The most that one related term counts, as a share of the best match.
const MOST_RELATED: f32 = 0.6;
/// A neighbour that does not match stays this far below the passage that brought it.
const STEP: f32 = 0.01;

/// A passage, and what its text shows about the query.
pub(super) struct Passage {
    pub hit: Hit,
    /// The terms of its words, in their order.
    sequence: Vec<String>,
    /// For each of the query's terms, whether it stands in a question, and whether it stands anywhere else.
    asked: Vec<bool>,
    stated: Vec<bool>,
    names_time: bool,
}

/// Returns the text that a passage is found by beside its own.
pub(super) fn labels(location: &Location) -> impl Iterator<Item = &str> {
    let (path, heading) = match location {
        Location::File { path, heading, .. } => (Some(path.as_str()), heading.as_deref()),
        Location::Memory { path, .. } => (Some(path.as_str()), None),
        Location::Turn { .. } => (None, None),
    };
    path.into_iter().chain(heading)
}

impl Passage {
    pub fn read(analyzer: &Analyzer, query: &Query, hit: Hit) -> Self {
        let (mut asked, mut stated) = (vec![false; query.terms.len()], vec![false; query.terms.len()]);
        let (mut sequence, mut names_time) = (Vec::new(), false);
        for text in labels(&hit.location).chain([hit.text.as_str()]).map(fold) {
            for sentence in sentences(&text) {
                let held = if is_question(sentence) { &mut asked } else { &mut stated };
                for word in words(sentence) {
                    let term = analyzer.term(&word.text);
                    if let Some(index) = query.terms.iter().position(|own| *own == term) {
                        held[index] = true;
                    }
                    names_time |= query.asks_for_time && english::is_time_word(&word.text);
                    if !matches!(word.kind, Kind::Character | Kind::Compound) {
                        sequence.push(term);
                    }
                }
            }
        }
        Self { hit, sequence, asked, stated, names_time }
    }

    fn holds(&self, term: usize) -> bool {
        self.asked[term] || self.stated[term]
    }

    fn is_match(&self, query: &Query) -> bool {
        query.is_matched_by(|term| self.holds(term))
    }

    fn is_turn(&self) -> bool {
        matches!(self.hit.location, Location::Turn { .. })
    }

    /// Returns what the passage gains by the order and the forms of its words.
    fn wording_gain(&self, query: &Query, rarity: &[f32]) -> f32 {
        let (terms, mut gain) = (&query.terms, 0.0);
        for second in (1..terms.len()).filter(|second| self.holds(second - 1) && self.holds(*second)) {
            let places = self.sequence.iter().enumerate().filter(|(_, term)| **term == terms[second]);
            let mut close = places.flat_map(|(place, _)| {
                self.sequence.iter().take(place + CLOSE_WORDS + 1).skip(place.saturating_sub(CLOSE_WORDS))
            });
            if close.any(|term| *term == terms[second - 1]) {
                gain += weights::CLOSE_TERMS * rarity[second - 1].min(rarity[second]);
            }
        }
        for missing in (0..terms.len()).filter(|term| !self.holds(*term)) {
            if self.sequence.iter().any(|term| are_related(term, &terms[missing])) {
                gain += weights::RELATED_TERM * rarity[missing].min(MOST_RELATED);
            }
        }
        let phrase = &query.phrase;
        if phrase.len() > 1 && self.sequence.windows(phrase.len()).any(|window| window == phrase) {
            gain += weights::VERBATIM;
        }
        gain
    }

    fn time_gain(&self, query: &Query) -> f32 {
        let is_in_period = match self.hit.location {
            Location::Turn { time, .. } | Location::Memory { time, .. } => {
                query.period.is_some_and(|period| period.covers(time))
            }
            Location::File { .. } => return 0.0,
        };
        weights::NAMES_TIME * f32::from(self.names_time) + weights::IN_PERIOD * f32::from(is_in_period)
    }
}

/// Cuts a text after each mark that ends a sentence. A point within a word, as in an address, ends none.
fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    text.split_inclusive(move |c: char| {
        let follows_point = std::mem::replace(&mut previous, c) == '.';
        matches!(c, '?' | '!' | '\n' | '。' | '؟') || (follows_point && c == ' ')
    })
}

fn is_question(text: &str) -> bool {
    text.trim_end().ends_with(['?', '？', '؟'])
}

fn are_related(one: &str, other: &str) -> bool {
    let shared =
        one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b && a.is_ascii_alphabetic()).count();
    shared >= RELATED_BYTES || (shared == RELATED_BYTES - 1 && shared == one.len().min(other.len()))
}

/// Returns the score of each passage that may be a result, best first.
pub(super) fn score(
    analyzer: &Analyzer,
    query: &Query,
    counts: &Counts,
    passages: &BTreeMap<Id, Passage>,
) -> Vec<(Id, f32)> {
    let is_brought = |id: Id| beside(id).any(|it| passages.get(&it).is_some_and(|it| it.is_match(query)));
    let results = passages.iter().filter(|(id, it)| it.is_match(query) || (it.is_turn() && is_brought(**id)));
    let mut scored = Vec::from_iter(results.map(|(id, passage)| {
        let (scores, is_dialogue) = (counts.scores(*id), passage.is_turn() && query.is_question);
        let alone = weights::NEAR * scores.own + weights::TOPIC * scores.topic_alone;
        let context = weights::NEAR * scores.near + weights::TOPIC * scores.topic - alone;
        let mut score = alone + context * if is_dialogue { 1.0 } else { weights::LESSER_CONTEXT };
        score += passage.wording_gain(query, &counts.rarity) + passage.time_gain(query);
        if passage.is_turn() {
            let speaker = analyzer.speaker_terms(&passage.hit.text);
            score +=
                counts.speaker_gain(|name| speaker.contains(&speaker_term(&query.terms[query.names[name]])));
        }
        if is_dialogue {
            if let Some(earlier) = before(*id).and_then(|id| passages.get(&id)) {
                let asked =
                    (0..query.terms.len()).filter(|term| earlier.asked[*term] && !earlier.stated[*term]);
                score += weights::ANSWER * asked.map(|term| counts.rarity[term]).sum::<f32>();
            }
            score += weights::ENDS_WITH_QUESTION * f32::from(is_question(&passage.hit.text));
        }
        (*id, score)
    }));
    sort(&mut scored);
    scored
}

/// Moves each passage that does not match below the best match beside it, and sorts all again.
pub(super) fn demote_neighbours(query: &Query, passages: &BTreeMap<Id, Passage>, scored: &mut [(Id, f32)]) {
    let is_match = |id: &Id| passages.get(id).is_some_and(|passage| passage.is_match(query));
    let matches = BTreeMap::from_iter(scored.iter().copied().filter(|(id, _)| is_match(id)));
    for (id, score) in scored.iter_mut().filter(|(id, _)| !matches.contains_key(id)) {
        let best = beside(*id).filter_map(|it| matches.get(&it).copied()).fold(f32::MIN, f32::max);
        *score = score.min(best - STEP);
    }
    sort(scored);
}

/// Puts the best first, and of equal passages of one source the later, which is more often still true.
fn sort(scored: &mut [(Id, f32)]) {
    scored.sort_by(|one, other| other.1.total_cmp(&one.1).then(other.0.cmp(&one.0)));
}
