//! Cuts text at the most natural place near the usual length of a passage. Each cut looks at a bounded stretch of
//! the text, so the time is linear.

use std::ops::Range;

use everturn_search_contract::limits::PASSAGE_BYTES;
use unicode_segmentation::UnicodeSegmentation;

const USUAL_BYTES: Range<usize> = 600..1200;
/// A text is cut only if at least this much is left for the next passage.
const LEAST_REST_BYTES: usize = 300;
/// A line that ends in one of these ends a sentence, a statement or a table's row.
const CLOSING: &[char] = &['.', '!', '?', ';', '|', '}', '。', '！', '？'];

/// Cuts a message into passages, none of them blank. A message of a usual length stays whole.
pub(crate) fn split(text: &str) -> Vec<&str> {
    let (mut passages, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let (passage, after) = rest.split_at(first_length(rest));
        passages.push(passage.trim_end());
        rest = after.trim_start();
    }
    passages
}

/// Returns the length of the first passage of a text that does not begin with white space.
fn first_length(text: &str) -> usize {
    if text.len() <= USUAL_BYTES.end + LEAST_REST_BYTES {
        return text.len();
    }
    let [start, end, longest] =
        [USUAL_BYTES.start, USUAL_BYTES.end, PASSAGE_BYTES].map(|at| text.floor_char_boundary(at));
    let usual = &text[start..end];
    let natural = paragraph_end(usual)
        .or_else(|| line_ends(usual).find(|&at| usual[..at].trim_end().ends_with(CLOSING)))
        .or_else(|| sentence_end(usual))
        .or_else(|| line_ends(usual).next())
        .or_else(|| usual.rfind(char::is_whitespace));
    if let Some(at) = natural {
        return start + at;
    }
    // A long word, such as a URL, stays whole if any passage can hold it.
    if let Some(at) = text[end..longest].find(char::is_whitespace) {
        return end + at;
    }
    let last_word = || usual.split_word_bound_indices().map(|(at, _)| at).max().filter(|at| *at > 0);
    match text[..start].rfind(char::is_whitespace) {
        _ if longest == text.len() => longest,
        Some(at) if usual.is_ascii() => at,
        _ => last_word().map_or(end, |at| start + at),
    }
}

/// Returns where the lines end, the last first.
fn line_ends(text: &str) -> impl Iterator<Item = usize> {
    text.rmatch_indices('\n').map(|(at, _)| at)
}

fn paragraph_end(text: &str) -> Option<usize> {
    line_ends(text).find(|&at| text[..at].trim_end_matches([' ', '\t', '\r']).ends_with('\n'))
}

fn sentence_end(text: &str) -> Option<usize> {
    // Unicode ends a sentence at each line break too, but much prose is wrapped.
    let starts = text.split_sentence_bound_indices().map(|(at, _)| at);
    starts.filter(|&at| at > 0 && !text[..at].ends_with(['\n', '\r'])).last()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_text_is_cut_at_paragraphs_and_else_at_sentences_lines_or_words() {
        for (unit, ending) in [
            (format!("{}Last one\r\n\r\n", "It goes on. ".repeat(30)), "Last one"),
            ("| A cell. Another one | 2 |\n".to_owned(), "| 2 |"),
            ("Prose is often\nwrapped, e.g. by mail\nprograms, it seems. ".to_owned(), "it seems."),
            ("東京の事務所は、九時に開きます。".to_owned(), "ます。"),
            ("a row of, some table\n".to_owned(), "table"),
            ("unpunctuated ".to_owned(), "unpunctuated"),
            ("👩‍👩‍👧".to_owned(), "👩‍👩‍👧"),
        ] {
            let text = unit.repeat(10_000 / unit.len());
            let passages = split(&text);
            let (_, cut) = passages.split_last().unwrap();
            assert!(cut.len() > 6, "{unit}");
            for passage in cut {
                assert!(passage.ends_with(ending) && (590..=1200).contains(&passage.len()), "{passage}");
            }
        }
    }

    #[test]
    fn a_usual_message_and_a_long_word_stay_whole() {
        let (message, url) = ("Hello there. ".repeat(100), format!("https://a.test/{}", "b/".repeat(900)));
        assert_eq!(split(&message), [message.trim()]);
        assert_eq!(split(" \n\u{3000}"), [""; 0]);
        assert!(split(&format!("{} {url} {message}", &message[..400])).contains(&url.as_str()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn passages_are_bounded_and_few_and_leave_out_only_white_space(
            runs in prop::collection::vec((
                select(vec!["a", "word ", "End. ", "\n", "\r\n", " ", "\u{3000}", "語", "。", "é", "\u{301}", "🇳🇱", "|"]),
                prop_oneof![4 => 1..20usize, 1 => 1..1500usize],
            ), 0..40)
        ) {
            let text = String::from_iter(runs.iter().map(|(unit, times)| unit.repeat(*times)));
            let (passages, mut rest) = (split(&text), text.as_str());
            prop_assert!(passages.len() <= 1 + text.len() / 300);
            for passage in passages {
                prop_assert!((1..=PASSAGE_BYTES).contains(&passage.len()) && passage == passage.trim());
                rest = rest.trim_start().strip_prefix(passage).unwrap();
            }
            prop_assert_eq!(rest.trim(), "");
        }
    }
}
