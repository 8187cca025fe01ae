use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// This dialect uses tags, and measures a message in UTF-16 units including its markup.
struct Tags(usize);

impl Dialect for Tags {
    fn wrap(&self, style: &Style, inner: &str) -> String {
        let tag = match style {
            Style::Bold => "b",
            Style::Italic => "i",
            Style::Strike => "s",
            Style::Code => "c",
            Style::Link(_) => "a",
            Style::CodeBlock(_) => "pre",
            Style::Quote => "q",
        };
        format!("<{tag}>{inner}</{tag}>")
    }

    fn escape(&self, text: &str, _: bool) -> String {
        text.replace('<', "&lt;")
    }

    fn fits(&self, part: &Part) -> bool {
        part.markup.encode_utf16().count() <= self.0
    }
}

fn parts(markdown: &str, most: usize) -> Vec<String> {
    split(markdown, &Tags(most)).into_iter().map(|part| part.markup).collect()
}

#[test]
fn markdown_becomes_the_dialects_markup_and_all_else_stays_text() {
    for (markdown, markup) in [
        ("# Title\r\n\r\n**a *b*** `<c>`", "<b>Title</b>\n\n<b>a <i>b</i></b> <c>&lt;c></c>"),
        (
            "- one\n  1. two\n  2. three\n- [x] four\n\nend",
            "• one\n    1. two\n    2. three\n• ☑ four\n\nend",
        ),
        ("**one\ntwo**", "<b>one</b>\n<b>two</b>"),
        ("> one\n> > two\n\nend", "<q>one\n\ntwo</q>\n\nend"),
        (
            "[a **b**](https://e.com) [c](!channel) ![](https://e.com/i)",
            "<a>a b</a> c (!channel) <a>https://e.com/i</a>",
        ),
        (
            "See [a][X].\n\n[x]: https://e.com/x\n[1]: https://e.com/1\n[Done]: yes",
            "See <a>a</a>.\n\n[1]: https://e.com/1\n[Done]: yes",
        ),
        ("<b>hi</b> <!channel>", "&lt;b>hi&lt;/b> &lt;!channel>"),
        ("a | bb\n-|-\nccc | d", "<pre>a   | bb\nccc | d</pre>"),
        ("```rust\nfn a() {\n\n    *b*\n}\n```", "<pre>fn a() {\n\n    *b*\n}</pre>"),
    ] {
        assert_eq!(parts(markdown, 1000), [markup]);
    }
    assert_eq!(parts(" \n", 1000), [""; 0]);
}

#[test]
fn a_code_block_that_fits_is_kept_whole_and_a_longer_one_is_cut_between_lines() {
    let markdown = "Some words first.\n\n```\nline one\n  line two\n```";
    assert_eq!(parts(markdown, 40), ["Some words first.", "<pre>line one\n  line two</pre>"]);
    assert_eq!(parts(markdown, 25), ["Some words first.", "<pre>line one</pre>", "<pre>  line two</pre>"]);
}

#[test]
fn a_character_of_several_code_points_is_not_cut() {
    let family = "👨\u{200d}👩\u{200d}👧";
    assert_eq!(parts(&family.repeat(3), 20), [family.repeat(2), family.to_owned()]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn every_part_fits_and_no_word_is_lost(
        pieces in prop::collection::vec(prop::sample::select(vec![
            "word", " ", "\n", "\n\n", "**", "*", "`", "\n```\n", "> ", "- ", "<", "日本", "😀", "e\u{301}", "|", "~~",
            "[x](https://e.com)",
        ]), 0..120),
        most in 60..200_usize,
    ) {
        let markdown = pieces.concat();
        let words = |most| -> String {
            let parts = split(&markdown, &Tags(most));
            parts.iter().flat_map(|part| part.plain.split_whitespace()).collect()
        };
        prop_assert!(split(&markdown, &Tags(most)).iter().all(|part| Tags(most).fits(part)));
        prop_assert_eq!(words(most), words(usize::MAX));
    }
}
