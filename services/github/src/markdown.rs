//! This module reads and writes GitHub's Markdown.

use std::ops::Range;

use everturn_github_contract::limits;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

/// An escape can change how the rest is parsed, so the text is parsed again, up to this many times, until
/// nothing changes.
const PASSES: usize = 8;
const CUT: &str = "_This answer is too long for GitHub, so its end is missing._\n\n";

fn parse(text: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    TextMergeWithOffset::new(Parser::new_ext(text, options).into_offset_iter())
}

/// Returns the position and the name of each `@name`. Mail addresses and URLs do not count.
fn mentions(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    text.split_inclusive(char::is_whitespace)
        .scan(0, |end, word| Some((std::mem::replace(end, *end + word.len()), word)))
        .flat_map(move |(start, word)| {
            let address = address_length(word);
            let signs = word.match_indices('@').filter(move |(at, _)| *at >= address);
            signs.filter_map(move |(at, _)| {
                let name = word[at + 1..].split(|c| !is_in_name(c)).next().filter(|name| !name.is_empty())?;
                (!word[..at].ends_with(|c: char| c.is_ascii_alphanumeric())).then_some((start + at, name))
            })
        })
}

/// Returns how many bytes of a word GitHub makes into a link.
fn address_length(word: &str) -> usize {
    let address = word.trim_start_matches('(');
    let host = address.strip_prefix("https://").or_else(|| address.strip_prefix("http://"));
    if host.is_some_and(|host| host.starts_with(|c: char| c.is_ascii_alphanumeric())) {
        word.find('<').unwrap_or(word.len())
    } else {
        0
    }
}

/// Returns the rest of the line after the first mention of `name`. A mention in code or in a quotation does
/// not count.
pub(crate) fn after_mention(markdown: &str, name: &str) -> Option<String> {
    let (markdown, mut depth) = (separate_images(markdown), 0);
    parse(&markdown).find_map(|(event, _)| {
        match event {
            Event::Start(Tag::CodeBlock(_) | Tag::BlockQuote(_)) => depth += 1,
            Event::End(TagEnd::CodeBlock | TagEnd::BlockQuote(_)) => depth -= 1,
            Event::Text(text) if depth == 0 => {
                // A mention that is followed by a slash names a team.
                let mut rests = mentions(&text)
                    .filter(|(_, found)| found.eq_ignore_ascii_case(name))
                    .map(|(at, found)| &text[at + 1 + found.len()..]);
                let rest = rests.find(|rest| !rest.starts_with('/'))?;
                return Some(rest.trim_start_matches("[bot]").to_owned());
            }
            _ => {}
        }
        None
    })
}

/// Adds a blank line after each pasted image. An image is a line of HTML, which would otherwise swallow the
/// lines after it.
fn separate_images(markdown: &str) -> String {
    let is_image = |line: &str| line.starts_with("<img ") && line.trim_end().ends_with('>');
    markdown.split_inclusive('\n').flat_map(|line| [line, if is_image(line) { "\n" } else { "" }]).collect()
}

/// Makes a model's Markdown safe for GitHub, and cuts it to the limit as counted by `measure`. The result
/// keeps its formatting, but has no HTML, loads no image, and notifies only the users in `known`.
pub(crate) fn reply(markdown: &str, known: &[&str], measure: fn(&str) -> usize) -> String {
    let longest = limits::GITHUB_REPLY_LENGTH;
    let mut end = markdown.floor_char_boundary(longest * char::MAX_LEN_UTF8);
    loop {
        let note = if end < markdown.len() { CUT } else { "" };
        let text = format!("{note}{}", sanitise(&markdown[..end], known));
        if measure(&text) <= longest {
            return text;
        }
        end = markdown.floor_char_boundary(end * (longest - CUT.len()) / measure(&text));
    }
}

fn sanitise(markdown: &str, known: &[&str]) -> String {
    let mut text = markdown.to_owned();
    for _ in 0..PASSES {
        let next = sanitise_once(&text, known);
        if next == text {
            return text;
        }
        text = next;
    }
    fenced("", markdown)
}

fn sanitise_once(markdown: &str, known: &[&str]) -> String {
    let is_known = |name: &str| known.iter().any(|known| known.eq_ignore_ascii_case(name));
    let (mut safe, mut copied, mut is_code) = (String::new(), 0, false);
    for (event, mut range) in parse(markdown) {
        let source = &markdown[range.clone()];
        let replacement = match event {
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => {
                is_code = !is_code;
                continue;
            }
            Event::Html(_) | Event::InlineHtml(_) => source.replace('<', "&lt;"),
            Event::Start(Tag::Image { .. }) if source.starts_with('!') => {
                range.end = range.start + 1;
                "\\!".to_owned()
            }
            Event::Text(text) if !is_code => {
                let unknown: Vec<_> = mentions(&text).filter(|(_, name)| !is_known(name)).collect();
                match (unknown.is_empty(), *text == *source) {
                    (true, _) => continue,
                    (false, true) => break_at(source, unknown.iter().map(|(at, _)| at + 1)),
                    // An HTML entity can also spell the `@`.
                    (false, false) => {
                        source.replace("&#", "&amp;#").replace("&commat;", "@").replace('@', "@\u{200b}")
                    }
                }
            }
            _ => continue,
        };
        if range.start >= copied {
            safe.extend([&markdown[copied..range.start], &replacement]);
            copied = range.end;
        }
    }
    safe + &markdown[copied..]
}

/// Inserts a zero-width space at each position.
fn break_at(text: &str, places: impl Iterator<Item = usize>) -> String {
    let (mut broken, mut copied) = (String::new(), 0);
    for place in places {
        broken.extend([&text[copied..place], "\u{200b}"]);
        copied = place;
    }
    broken + &text[copied..]
}

/// Returns a code block that nothing in `text` can end.
pub(crate) fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches('\n'))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_a_whole_name_outside_code_and_quotes_is_a_mention() {
        for text in ["@bot go", "Hey (@BOT), go", "**@bot** go", "> quoted\r\n\r\n@bot[bot] go", "@ann/@bot"]
        {
            assert!(after_mention(text, "bot").is_some(), "{text}");
        }
        for text in [
            "@bots",
            "@bot-2",
            "a@bot.io",
            "`@bot`",
            "```\n@bot\n```",
            "> @bot",
            "@bot/team",
            "https://x.io/@bot",
        ] {
            assert_eq!(after_mention(text, "bot"), None, "{text}");
        }
        assert_eq!(after_mention("@my_bot[bot] review it", "my_bot").unwrap(), " review it");
    }

    #[test]
    fn a_mention_right_under_a_pasted_image_counts() {
        let text = "<img width=\"9\" src=\"https://x.io/a\" />\r\n@bot why?";
        assert_eq!(after_mention(text, "bot").as_deref(), Some(" why?"));
        for hidden in [format!("<!--\n{text}\n-->"), format!("```\n{text}\n```")] {
            assert_eq!(after_mention(&hidden, "bot"), None, "{hidden}");
        }
    }

    #[test]
    fn a_reply_keeps_its_format_and_loses_its_powers() {
        let kept =
            "# Hi @ann\n\n| a |\n| - |\n| `<b>@x` |\n\n```\n@Test <T>\n```\na@b.io https://x.io/@y 1 < 2";
        for (text, safe) in [
            (kept, kept),
            ("cc @acme/all", "cc @\u{200b}acme/all"),
            ("&#64;bob", "&amp;#64;bob"),
            ("<!-- hidden --> @bob", "&lt;!-- hidden --> @\u{200b}bob"),
            ("![a](https://x.io/?secret)", "\\![a](https://x.io/?secret)"),
        ] {
            assert_eq!(reply(text, &["ann"], str::len), safe);
        }
    }

    #[test]
    fn a_long_reply_is_cut_to_fit_by_either_measure_and_says_so() {
        let characters = |text: &str| text.chars().count();
        assert_eq!(reply(&"語".repeat(60_000), &[], characters).len(), 180_000);
        for measure in [str::len, characters] {
            let text = reply(&"語 <b> @x ".repeat(50_000), &[], measure);
            assert!(
                text.starts_with(CUT) && (60_000..=limits::GITHUB_REPLY_LENGTH).contains(&measure(&text))
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_markup_gets_html_an_image_or_a_mention_through(
            pieces in prop::collection::vec(prop::sample::select(vec![
                "@bob", "@", "&#64;", "&commat;", "bob", "`", "```", "<", "<b>", "<a title=\"", "\">", "<!--", "!", "[x]",
                "(y)", "\\", "\n", "\n\n", "    ", " ", "> ", "*", "é",
            ]), 0..24),
        ) {
            let safe = reply(&pieces.concat(), &[], str::len);
            let has_power = |event| matches!(event, Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }));
            prop_assert!(!parse(&safe).any(|(event, _)| has_power(event)), "{safe:?}");
            prop_assert_eq!(after_mention(&safe, "bob"), None);
        }
    }
}
