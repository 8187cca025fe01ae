//! What each sign of relevance adds to a score. A passage whose score is higher by 1 is about e times as likely to be
//! the one that was wanted.
//!
//! The weights of conversations were fitted to the first five dialogues of LoCoMo, and rounded. After changing one, run
//! `scripts/locomo.py`, and judge the change by those five alone.

/// These two multiply the scores of the first pass.
pub(super) const NEAR: f32 = 4.4;
pub(super) const TOPIC: f32 = 4.4;
/// A passage's topic is made of this many passages on each side, each of which counts less than the one before.
pub(super) const TOPIC_REACH: u64 = 12;
pub(super) const TOPIC_FADING: f32 = 0.85;
/// A file's passages, and the results for keywords, are meant to hold the words themselves. Their surroundings have
/// only this share of their usual weight. It is a choice, and was not fitted.
pub(super) const LESSER_CONTEXT: f32 = 0.2;

/// The query names the passage's speaker first, or after another speaker.
pub(super) const FIRST_SPEAKER: f32 = 2.1;
pub(super) const OTHER_SPEAKER: f32 = 0.7;
/// The passage before it asks about the query's terms.
pub(super) const ANSWER: f32 = 2.6;
pub(super) const ENDS_WITH_QUESTION: f32 = -0.75;
/// The query asks when, and the passage names a time.
pub(super) const NAMES_TIME: f32 = 2.4;
/// The query names a date, and the passage is from then.
pub(super) const IN_PERIOD: f32 = 4.0;
/// Two terms that follow each other in the query stand close together.
pub(super) const CLOSE_TERMS: f32 = 1.5;
/// The passage lacks a term, but has one that begins like it.
pub(super) const RELATED_TERM: f32 = 1.8;
/// The passage holds the whole query, word for word. It is a choice, and was not fitted.
pub(super) const VERBATIM: f32 = 4.0;
/// This is for each standard deviation by which a passage's embedding is closer to the query's than the others are.
pub(super) const SIMILARITY: f32 = 0.45;

/// Returns how much a term counts that stands this many passages later. An answer follows its question, so what comes
/// before a passage counts more.
pub(super) fn share_of_neighbour(offset: i64) -> f32 {
    match offset {
        0 => 1.0,
        -1 => 0.7,
        -2 | 1 => 0.5,
        2 => 0.4,
        _ => 0.0,
    }
}
