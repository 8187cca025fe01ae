//! Seeded text whose words follow Zipf's law, as those of a natural language do.

use rand::{Rng, SeedableRng, rngs::StdRng};

const VOCABULARY: f64 = 100_000.0;
/// The most frequent words are those of English, which a search may treat differently from others.
const COMMON: [&str; 32] = [
    "the", "of", "and", "to", "a", "in", "is", "that", "for", "it", "with", "was", "on", "as", "you", "be",
    "at", "by", "this", "have", "from", "or", "not", "are", "we", "can", "an", "my", "do", "what", "when",
    "how",
];
const CONSONANTS: &[u8] = b"bdfghjklmnprstvz";
const VOWELS: &[u8] = b"aeiou";
const QUESTION_WORDS: std::ops::RangeInclusive<usize> = 4..=12;

pub struct Text(StdRng);

impl Text {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// Returns words of at most this many bytes together.
    pub fn passage(&mut self, bytes: usize) -> String {
        let mut text = self.word();
        loop {
            let word = self.word();
            if text.len() + 1 + word.len() > bytes {
                return text;
            }
            text.extend([" ", word.as_str()]);
        }
    }

    pub fn question(&mut self) -> String {
        let words = self.0.random_range(QUESTION_WORDS);
        Vec::from_iter((0..words).map(|_| self.word())).join(" ") + "?"
    }

    /// The chance of a rank is inversely proportional to it, so its logarithm is uniform.
    pub fn word(&mut self) -> String {
        word(VOCABULARY.powf(self.0.random()) as usize - 1)
    }
}

/// Returns a word that no text holds.
pub fn unused_word(number: usize) -> String {
    word(VOCABULARY as usize + number)
}

fn word(mut rank: usize) -> String {
    if let Some(common) = COMMON.get(rank) {
        return (*common).to_owned();
    }
    let mut word = String::new();
    while rank > 0 {
        for letters in [CONSONANTS, VOWELS] {
            word.push(letters[rank % letters.len()].into());
            rank /= letters.len();
        }
    }
    // No English suffix ends so, and so no two words have the same stem.
    word + "k"
}
