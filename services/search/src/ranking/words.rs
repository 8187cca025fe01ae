//! Cuts text into words, in the same way for every language.

use std::{borrow::Cow, ops::Range};

use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

/// The English endings that follow an apostrophe, and leave the word before it as it is.
const CLITICS: [&str; 6] = ["'s", "'m", "'d", "'ll", "'re", "'ve"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// It is one part of a compound, such as `ORD-1234`, `snake_case` or an e-mail address.
    Part,
    /// It is a whole compound without its punctuation, and follows the compound's parts.
    Compound,
    /// It is one of several characters in a row, in a script that has no spaces.
    Character,
    /// It is two such characters that stand side by side.
    Pair,
}

#[derive(Debug)]
pub(super) struct Word<'a> {
    pub text: Cow<'a, str>,
    pub kind: Kind,
}

/// Removes the differences of case, accent and width.
pub(super) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    for c in text.nfkd().flat_map(char::to_lowercase) {
        match c {
            // The Cyrillic short i is a letter of its own, on which the Russian stemmer depends.
            '\u{306}' if folded.ends_with('и') => folded.push(c),
            // These are accents, and the optional vowel signs of Hebrew and Arabic.
            '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{5c1}' | '\u{5c2}' => {}
            '\u{640}' | '\u{64b}'..='\u{65f}' | '\u{670}' => {}
            // These only say how the text is drawn.
            '\u{ad}' | '\u{200c}'..='\u{200f}' | '\u{2060}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' => {}
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            '’' | 'ʼ' => folded.push('\''),
            '\u{2010}' => folded.push('-'),
            _ => folded.push(c),
        }
    }
    folded.nfc().collect()
}

/// Returns whether a character is of a script whose words no space ends. Korean counts, because of its particles.
fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{e01}'..='\u{e3a}' | '\u{e40}'..='\u{e4e}' | '\u{e81}'..='\u{ecd}' // Thai and Lao
        | '\u{1000}'..='\u{103f}' | '\u{1780}'..='\u{17d3}' // Burmese and Khmer
        | '\u{3005}'..='\u{3007}' | '\u{3041}'..='\u{309f}' | '\u{30a1}'..='\u{30fa}' | '\u{30fc}'..='\u{30ff}' // Kana
        | '\u{3400}'..='\u{4dbf}' | '\u{4e00}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}' // Han
        | '\u{ac00}'..='\u{d7a3}' // Hangul
    )
}

/// Returns the words of a text that has been [folded](fold), in their order.
pub(super) fn words(folded: &str) -> Vec<Word<'_>> {
    let (mut words, mut rest) = (Vec::new(), folded);
    while !rest.is_empty() {
        let (spaced, after) = rest.split_at(rest.find(is_unspaced).unwrap_or(rest.len()));
        let (unspaced, after) = after.split_at(after.find(|c| !is_unspaced(c)).unwrap_or(after.len()));
        push_spaced(spaced, &mut words);
        push_unspaced(unspaced, &mut words);
        rest = after;
    }
    words
}

fn push_spaced<'a>(text: &'a str, words: &mut Vec<Word<'a>>) {
    let mut spans = Vec::<Range<usize>>::new();
    for (start, word) in text.unicode_word_indices() {
        match spans.last_mut() {
            // Unicode ends a word at these, but an identifier goes on.
            Some(last) if matches!(&text[last.end..start], "-" | "@" | "+" | ".") => {
                last.end = start + word.len();
            }
            _ => spans.push(start..start + word.len()),
        }
    }
    for span in spans {
        push_written(&text[span], words);
    }
}

/// Adds what was written as one word, which may be a compound.
fn push_written<'a>(written: &'a str, words: &mut Vec<Word<'a>>) {
    let written = CLITICS.iter().find_map(|clitic| written.strip_suffix(clitic)).unwrap_or(written);
    // The "won" of "won't" is no word of its own.
    let is_negation = written.ends_with("n't");
    let is_separator = |c: char| {
        (c.is_ascii_punctuation() || c.is_whitespace() || c.is_control()) && !(is_negation && c == '\'')
    };
    let first = words.len();
    let parts = written.split(is_separator).filter(|part| !part.is_empty());
    words.extend(parts.map(|part| Word { text: part.into(), kind: Kind::Part }));
    match &mut words[first..] {
        [] => {}
        [only] => only.kind = Kind::Word,
        _ => {
            // Without its point, a number would be another one.
            let is_number = written.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
            let whole = written.replace(|c| is_separator(c) && !(is_number && c == '.'), "");
            words.push(Word { text: whole.into(), kind: Kind::Compound });
        }
    }
}

fn push_unspaced<'a>(run: &'a str, words: &mut Vec<Word<'a>>) {
    let mut previous = None;
    for (start, character) in run.grapheme_indices(true) {
        if let Some(previous) = previous.replace(start) {
            words.push(Word { text: run[previous..start + character.len()].into(), kind: Kind::Pair });
        }
        let kind = if character.len() == run.len() { Kind::Word } else { Kind::Character };
        words.push(Word { text: character.into(), kind });
    }
}
