//! Turns words into *terms*, the forms under which they are indexed and searched.

use anyhow::{Context, Result};
use tantivy::tokenizer::{
    Language, RawTokenizer, Stemmer, StopWordFilter, TokenFilter, TokenStream, Tokenizer,
};

use super::{
    english,
    words::{Kind, fold, words},
};
use crate::key::Key;

/// Changes whenever a text would get other terms, so that every index is built again.
const VERSION: u32 = 1;
/// A longer word is indexed by its digest, so it is found only when it is written in full.
const WORD_BYTES: usize = 64;
/// The beginnings of a name by which it is found while somebody types it, in characters.
const NAME_BEGINNINGS: std::ops::Range<usize> = 3..16;
/// The most that stands before the colon of a speaker's name.
const SPEAKER_BYTES: usize = 40;
const SPEAKER_WORDS: usize = 3;

/// The languages of the Latin script. The script of a word chooses each of the other stemmers.
const LANGUAGES: [(&str, Language); 14] = [
    ("danish", Language::Danish),
    ("dutch", Language::Dutch),
    ("english", Language::English),
    ("finnish", Language::Finnish),
    ("french", Language::French),
    ("german", Language::German),
    ("hungarian", Language::Hungarian),
    ("italian", Language::Italian),
    ("norwegian", Language::Norwegian),
    ("portuguese", Language::Portuguese),
    ("romanian", Language::Romanian),
    ("spanish", Language::Spanish),
    ("swedish", Language::Swedish),
    ("turkish", Language::Turkish),
];

pub(super) struct Analyzer {
    latin: Language,
    /// tantivy's stop words, for each language in use that it has them for.
    stop_words: Vec<(Language, StopWordFilter)>,
}

impl Analyzer {
    pub fn new(language: &str) -> Result<Self> {
        let known = LANGUAGES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(language));
        let (_, latin) = known.with_context(|| {
            format!(
                "EVERTURN_SEARCH_LANGUAGE is {language:?}, and must be one of {}; other scripts need no setting",
                LANGUAGES.map(|(name, _)| name).join(", ")
            )
        })?;
        let lists = [latin, Language::Russian].map(|it| Some((it, StopWordFilter::new(it)?)));
        Ok(Self { latin, stop_words: lists.into_iter().flatten().collect() })
    }

    pub fn fingerprint(&self) -> String {
        format!("{VERSION}.{:?}", self.latin)
    }

    fn language_of(&self, word: &str) -> Option<Language> {
        match word.chars().next()? {
            'a'..='z' => Some(self.latin),
            '\u{370}'..='\u{3ff}' => Some(Language::Greek),
            '\u{400}'..='\u{4ff}' => Some(Language::Russian),
            '\u{600}'..='\u{6ff}' => Some(Language::Arabic),
            '\u{b80}'..='\u{bff}' => Some(Language::Tamil),
            _ => None,
        }
    }

    /// Returns the term of a folded word.
    pub fn term(&self, word: &str) -> String {
        if word.len() > WORD_BYTES {
            return Key::digest(word.as_bytes()).to_string();
        }
        let is_code = word.bytes().any(|byte| byte.is_ascii_digit());
        let Some(language) = self.language_of(word).filter(|_| !is_code) else { return word.to_owned() };
        let word = if language == Language::English { english::base_form(word) } else { word };
        let mut stemmer = Stemmer::new(language).transform(RawTokenizer::default());
        let mut stems = stemmer.token_stream(word);
        stems.advance();
        let stem = std::mem::take(&mut stems.token_mut().text);
        if stem.is_empty() { word.to_owned() } else { stem }
    }

    pub fn is_stop_word(&self, word: &str) -> bool {
        let language = self.language_of(word);
        if language == Some(Language::English) {
            return english::is_stop_word(word);
        }
        self.stop_words.iter().filter(|(own, _)| Some(*own) == language).any(|(_, list)| {
            let mut filter = list.clone().transform(RawTokenizer::default());
            !filter.token_stream(word).advance()
        })
    }

    pub fn terms(&self, text: &str) -> Vec<String> {
        words(&fold(text)).iter().map(|word| self.term(&word.text)).collect()
    }

    /// Returns the terms of some names, and of their beginnings.
    pub fn terms_with_beginnings(&self, names: &str) -> Vec<String> {
        let mut terms = self.terms(names);
        for word in words(&fold(names)).iter().filter(|word| matches!(word.kind, Kind::Word | Kind::Part)) {
            let ends = word.text.char_indices().take(NAME_BEGINNINGS.end).skip(NAME_BEGINNINGS.start);
            terms.extend(ends.map(|(end, _)| self.term(&word.text[..end])));
        }
        terms.sort_unstable();
        terms.dedup();
        terms
    }

    /// Returns the terms that say who is speaking, if a message begins like `Ann: ` or `[9:30] Ann Lee: `.
    pub fn speaker_terms(&self, message: &str) -> Vec<String> {
        let bracketed = message.strip_prefix(['[', '(']).and_then(|rest| rest.split_once([']', ')']));
        let message = bracketed.map_or(message, |(_, rest)| rest);
        let beginning = &message[..message.floor_char_boundary(SPEAKER_BYTES)];
        let name = beginning.split_once(": ").or_else(|| beginning.split_once('：'));
        let name = name.map(|(name, _)| name).filter(|it| it.split_whitespace().count() <= SPEAKER_WORDS);
        self.terms(name.unwrap_or_default()).iter().map(|term| speaker_term(term)).collect()
    }
}

/// Returns the term that a passage has if its speaker's name has this one. No word's term has a colon.
pub(super) fn speaker_term(term: &str) -> String {
    format!("{term}:")
}
