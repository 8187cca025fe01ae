//! What a query asks for.

use std::cmp::Reverse;

use super::{
    analysis::{Analyzer, speaker_term},
    dates::Period,
    english,
    words::{Kind, Word, fold, words},
};

/// Each term costs the engine a pass over its documents. Of more, the longest are kept, which tend to be the rarest.
pub(super) const MOST_TERMS: usize = 32;
/// The most words that are tried as the name of a speaker.
const MOST_NAMES: usize = 4;
/// In a script without spaces, no usual word has more pairs of characters than this.
const PAIRS_OF_A_WORD: usize = 6;
/// After one syllable, each of these is nearly always a particle.
const KOREAN_PARTICLES: [char; 5] = ['은', '는', '을', '를', '에'];

pub(super) struct Query {
    /// The terms of its content words, each once, in their order.
    pub terms: Vec<String>,
    /// The indexes of the terms that a passage must have to hold all the words.
    pub required: Vec<usize>,
    /// The indexes of the terms that may name a speaker.
    pub names: Vec<usize>,
    /// The terms of all its words in their order, with the stop words.
    pub phrase: Vec<String>,
    pub has_several_words: bool,
    /// It is one compound, so a passage with only some of its parts is about something else.
    pub is_identifier: bool,
    /// It is a sentence, and not a list of keywords.
    pub is_question: bool,
    pub asks_for_time: bool,
    pub period: Option<Period>,
}

impl Query {
    pub fn new(analyzer: &Analyzer, text: &str) -> Self {
        let folded = fold(text);
        let mut all = words(&folded);
        all.retain(|word| word.kind != Kind::Character);
        let acronyms = written(text, |word| word.len() > 1 && word.chars().all(char::is_uppercase));
        // Among words in lower case, "IT" and "US" are no pronouns.
        let is_acronym =
            |word: &str| text.contains(char::is_lowercase) && acronyms.iter().any(|it| it == word);
        let is_content = |word: &&Word| {
            word.kind == Kind::Compound || !analyzer.is_stop_word(&word.text) || is_acronym(&word.text)
        };
        let count = |words: &[&Word], kind| words.iter().filter(|word| word.kind == kind).count();
        let mut content = Vec::from_iter(all.iter().filter(is_content));
        let (whole, pairs) = (count(&content, Kind::Word), count(&content, Kind::Pair));
        let compounds = count(&content, Kind::Compound);
        let has_several_words = whole + compounds + pairs.div_ceil(PAIRS_OF_A_WORD) > 1;
        let is_question = has_several_words && (content.len() < all.len() || folded.contains('?'));
        let is_identifier = compounds == 1 && !has_several_words;
        // Stop words count as the parts of an identifier, and when there is nothing else.
        if is_identifier || content.iter().all(|word| word.kind == Kind::Compound) {
            content = all.iter().filter(|word| compounds == 0 || word.kind != Kind::Word).collect();
        }

        let capitalised = written(text, |word| word.starts_with(char::is_uppercase));
        let chosen = choose(analyzer, &content);
        let indexes = |is_wanted: &dyn Fn(&Word) -> bool| {
            Vec::from_iter((0..chosen.len()).filter(|index| is_wanted(chosen[*index].1)))
        };
        let required = indexes(&|word| word.kind != Kind::Compound);
        let mut names =
            indexes(&|word| capitalised.is_empty() || capitalised.iter().any(|it| *it == word.text));
        names.truncate(if has_several_words { MOST_NAMES } else { 0 });

        let mut terms = Vec::from_iter(chosen.iter().map(|(term, _)| term.clone()));
        for noun in folded.split(|c: char| !c.is_alphanumeric()).filter_map(short_korean_noun) {
            if terms.len() < MOST_TERMS && !terms.iter().any(|term| term == noun) {
                terms.push(noun.to_owned());
            }
        }
        let plain = Vec::from_iter(all.iter().filter(|it| it.kind != Kind::Compound).map(|it| &*it.text));
        Self {
            terms,
            required,
            names,
            phrase: plain.iter().map(|word| analyzer.term(word)).collect(),
            has_several_words,
            is_identifier,
            is_question,
            asks_for_time: english::asks_for_time(&plain),
            period: Period::named_in(&plain),
        }
    }

    /// Returns what the engine is to count: the terms, and then a speaker's term for each of the names.
    pub fn counted_terms(&self) -> Vec<String> {
        let speakers = self.names.iter().map(|index| speaker_term(&self.terms[*index]));
        self.terms.iter().cloned().chain(speakers).collect()
    }

    /// Returns whether a passage matches, given which of the terms it holds.
    pub fn is_matched_by(&self, holds: impl Fn(usize) -> bool) -> bool {
        if !self.is_identifier {
            return (0..self.terms.len()).any(holds);
        }
        let has_whole = (0..self.terms.len()).any(|index| !self.required.contains(&index) && holds(index));
        has_whole || self.required.iter().all(|index| holds(*index))
    }
}

/// Returns each distinct term with its first word, within the limit.
fn choose<'a, 'b>(analyzer: &Analyzer, words: &[&'a Word<'b>]) -> Vec<(String, &'a Word<'b>)> {
    let mut chosen = Vec::<(usize, String, &Word)>::new();
    for word in words {
        let term = analyzer.term(&word.text);
        if chosen.iter().all(|(_, earlier, _)| *earlier != term) {
            chosen.push((chosen.len(), term, *word));
        }
    }
    chosen.sort_by_key(|(_, term, _)| Reverse(term.len()));
    chosen.truncate(MOST_TERMS);
    chosen.sort_by_key(|(place, ..)| *place);
    chosen.into_iter().map(|(_, term, word)| (term, word)).collect()
}

/// Returns the words that are written in some way, folded.
fn written(text: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| is_wanted(word)).map(fold).collect()
}

/// Returns a noun of one syllable without its particle. It shares no pair of characters with its other forms.
fn short_korean_noun(word: &str) -> Option<&str> {
    word.strip_suffix(KOREAN_PARTICLES).filter(|noun| noun.chars().count() == 1)
}
