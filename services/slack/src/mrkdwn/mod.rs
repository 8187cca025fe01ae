//! This module converts to and from Slack's markup, which Slack calls mrkdwn.

mod read;
mod urls;

use everturn_channel::markdown::{self, Dialect, Part, Style};

pub(crate) use self::read::{Names, addresses_somebody, mentions, to_plain_text, unnamed, words};

pub(crate) const MESSAGE_UNITS: usize = 4000;
/// Slack counts the text of an edit in bytes, so it takes only a third as much Japanese as a new message does.
pub(crate) const EDIT_BYTES: usize = 4000;
pub(crate) const SECTION_UNITS: usize = 3000;
/// Slack has no escape for its markers, but it ignores a marker that has this character on both sides.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

const ELLIPSIS: &str = " …";

/// Each variant holds the length of the longest message.
enum Mrkdwn {
    /// UTF-16 units are the cautious measure of a new message, since Slack does not say what it counts.
    Units(usize),
    Bytes(usize),
}

pub(crate) fn split(markdown: &str, most: usize) -> Vec<String> {
    markdown::split(markdown, &Mrkdwn::Units(most)).into_iter().map(|part| part.markup).collect()
}

/// Returns as much as fits in one message, and in an edit of it. It ends in an ellipsis if there is more, or if
/// `is_unfinished` is set.
pub(crate) fn beginning(markdown: &str, is_unfinished: bool) -> Option<String> {
    let head = &markdown[..markdown.floor_char_boundary(8 * EDIT_BYTES)];
    let mut parts = markdown::split(head, &Mrkdwn::Bytes(EDIT_BYTES - ELLIPSIS.len())).into_iter();
    let first = parts.next()?.markup;
    Some(if is_unfinished || parts.next().is_some() { first + ELLIPSIS } else { first })
}

impl Dialect for Mrkdwn {
    fn wrap(&self, style: &Style, inner: &str) -> String {
        match style {
            Style::Bold => format!("*{inner}*"),
            Style::Italic => format!("_{inner}_"),
            Style::Strike => format!("~{inner}~"),
            Style::Code => format!("`{inner}`"),
            Style::CodeBlock(_) => format!("```\n{inner}\n```"),
            Style::Quote => format!("> {}", inner.replace('\n', "\n> ")),
            Style::Link(url) => {
                // The only brackets in escaped text are those around a bare URL, and links cannot nest.
                let inner = inner.replace(['<', '>'], "");
                format!("<{}|{inner}>", escape_entities(url).replace('|', "%7C").replace(' ', "%20"))
            }
        }
    }

    fn escape(&self, text: &str, is_code: bool) -> String {
        if is_code {
            return escape_entities(text)
                .replace("```", &format!("`{ZERO_WIDTH_SPACE}`{ZERO_WIDTH_SPACE}`"))
                .replace("```", &format!("`{ZERO_WIDTH_SPACE}``"));
        }
        text.split_inclusive('\n').map(escape_line).collect()
    }

    fn fits(&self, part: &Part) -> bool {
        match *self {
            Self::Units(most) => part.markup.encode_utf16().count() <= most,
            Self::Bytes(most) => part.markup.len() <= most,
        }
    }
}

/// Escapes the characters with which a text could mention a channel or a person.
pub(crate) fn escape_entities(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Links the bare URLs, and escapes only the markers that could open a style, so that names can still be copied.
fn escape_line(line: &str) -> String {
    let (mut safe, mut before, mut rest) = (String::new(), ' ', line);
    while let Some(marker) = rest.chars().next() {
        if let Some(url) = urls::leading(rest).filter(|_| !before.is_ascii_alphanumeric()) {
            safe += &format!("<{}>", escape_entities(url));
            (before, rest) = ('>', &rest[url.len()..]);
            continue;
        }
        let (character, after) = rest.split_at(marker.len_utf8());
        let begins_word =
            !before.is_alphanumeric() && before != '/' && !after.starts_with(char::is_whitespace);
        match marker {
            '&' | '<' | '>' => safe += &escape_entities(character),
            '`' | '*' | '_' | '~' if (marker == '`' || begins_word) && after.contains(marker) => {
                safe.extend([ZERO_WIDTH_SPACE, marker, ZERO_WIDTH_SPACE]);
            }
            _ => safe.push(marker),
        }
        (before, rest) = (marker, after);
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_becomes_mrkdwn_and_the_models_text_mentions_nobody() {
        for (markdown, mrkdwn) in [
            ("# Hi\n\n**a** *b* ~~c~~ `d<e`", "*Hi*\n\n*a* _b_ ~c~ `d&lt;e`"),
            (
                "Hi <!channel> <@U1> &lt;!here&gt; & co",
                "Hi &lt;!channel&gt; &lt;@U1&gt; &lt;!here&gt; &amp; co",
            ),
            ("[x](!channel) [y](@U1)", "x (!channel) y (@U1)"),
            ("[a > b](https://e.com/?a=1&b=|c)", "<https://e.com/?a=1&amp;b=%7Cc|a &gt; b>"),
            ("> one\n> two", "> one\n> two"),
            ("snake_case_name, 2 * 3 * 4", "snake_case_name, 2 * 3 * 4"),
            (r"\*not bold\*", "\u{200b}*\u{200b}not bold*"),
            ("~~~\n`````\n~~~", "```\n`\u{200b}`\u{200b}`\u{200b}``\n```"),
            ("````\n```\n<!here>\n````", "```\n`\u{200b}`\u{200b}`\n&lt;!here&gt;\n```"),
        ] {
            assert_eq!(split(markdown, MESSAGE_UNITS), [mrkdwn]);
        }
    }
}
