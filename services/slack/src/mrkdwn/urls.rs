//! This module finds where a bare URL ends, because Slack links none in a message that it must show literally.

/// The scripts from this character on put no space between a URL and the next word.
const FIRST_UNSPACED: char = '\u{2e80}';

/// Returns the URL with which the text begins, without the punctuation of the sentence around it.
pub(super) fn leading(text: &str) -> Option<&str> {
    let scheme = ["https://", "http://"].into_iter().find(|scheme| text.starts_with(scheme))?;
    let mut pairs = text.chars().zip(text.char_indices().skip(1));
    let end =
        pairs.find(|(before, (_, next))| !continues(*before, *next)).map_or(text.len(), |(_, (at, _))| at);
    let is_unopened = |open, close| text[..end].matches(close).count() > text[..end].matches(open).count();
    let (drops_round, drops_square) = (is_unopened('(', ')'), is_unopened('[', ']'));
    let url = text[..end].trim_end_matches(|last| match last {
        ')' => drops_round,
        ']' => drops_square,
        _ => ".,;:!?'*~".contains(last),
    });
    (url.len() > scheme.len()).then_some(url)
}

fn continues(before: char, next: char) -> bool {
    match next {
        '<' | '>' | '"' | '`' | '|' => false,
        _ if next.is_ascii() => next.is_ascii_graphic(),
        // Japanese joins its words with hiragana.
        'ぁ'..='ゟ' => false,
        FIRST_UNSPACED.. => next.is_alphanumeric() && !before.is_ascii_alphanumeric(),
        _ => next.is_alphanumeric(),
    }
}
