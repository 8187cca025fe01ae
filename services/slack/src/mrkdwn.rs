//! This module converts to and from Slack's markup, which Slack calls mrkdwn.

use everturn_channel::markdown::{self, Dialect, Part, Style};

pub(crate) const MESSAGE_UNITS: usize = 4000;
pub(crate) const SECTION_UNITS: usize = 3000;
/// Slack has no escape for its markers, but it ignores a marker that has this character on both sides.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// The number is the longest message in UTF-16 units, which is the cautious measure since Slack does not say
/// what it counts.
struct Mrkdwn(usize);

pub(crate) fn split(markdown: &str, most: usize) -> Vec<String> {
    markdown::split(markdown, &Mrkdwn(most)).into_iter().map(|part| part.markup).collect()
}

/// Returns as much as fits in one message. It ends in an ellipsis if there is more, or if `is_unfinished` is
/// set.
pub(crate) fn beginning(markdown: &str, is_unfinished: bool) -> Option<String> {
    let head = &markdown[..markdown.floor_char_boundary(8 * MESSAGE_UNITS)];
    let mut parts = split(head, MESSAGE_UNITS - 2).into_iter();
    let first = parts.next()?;
    Some(if is_unfinished || parts.next().is_some() { first + " …" } else { first })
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
                format!("<{}|{inner}>", escape_entities(url).replace('|', "%7C").replace(' ', "%20"))
            }
        }
    }

    fn escape(&self, text: &str, is_code: bool) -> String {
        let text = escape_entities(text);
        if is_code {
            return text
                .replace("```", &format!("`{ZERO_WIDTH_SPACE}`{ZERO_WIDTH_SPACE}`"))
                .replace("```", &format!("`{ZERO_WIDTH_SPACE}``"));
        }
        text.split_inclusive('\n').map(escape_markers).collect()
    }

    fn fits(&self, part: &Part) -> bool {
        part.markup.encode_utf16().count() <= self.0
    }
}

/// Escapes the characters with which a text could mention a channel or a person.
pub(crate) fn escape_entities(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Escapes only the markers that could open a style, so that names and addresses can still be copied.
fn escape_markers(line: &str) -> String {
    let (mut safe, mut before) = (String::new(), ' ');
    for (at, marker) in line.char_indices() {
        let rest = &line[at + marker.len_utf8()..];
        let begins_word =
            !before.is_alphanumeric() && before != '/' && !rest.starts_with(char::is_whitespace);
        if (marker == '`' || ("*_~".contains(marker) && begins_word)) && rest.contains(marker) {
            safe.extend([ZERO_WIDTH_SPACE, marker, ZERO_WIDTH_SPACE]);
        } else {
            safe.push(marker);
        }
        before = marker;
    }
    safe
}

pub(crate) fn mentions(text: &str, user: &str) -> bool {
    text.contains(&format!("<@{user}>")) || text.contains(&format!("<@{user}|"))
}

/// Returns a person's message as they typed it, without a mention of the bot at its start.
pub(crate) fn to_plain_text(text: &str, bot: Option<&str>) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, tail)) = rest.split_once('<')
        && let Some((inside, after)) = tail.split_once('>')
    {
        plain += before;
        let (target, label) = inside.split_once('|').unwrap_or((inside, ""));
        let is_bot = bot.is_some() && target.strip_prefix('@') == bot;
        plain += &match target.split_at_checked(1) {
            _ if is_bot && plain.trim().is_empty() => String::new(),
            _ if is_bot => "@you".to_owned(),
            Some(("!", name)) if label.is_empty() => format!("@{name}"),
            Some(("!", _)) => label.to_owned(),
            _ if label.is_empty() => target.to_owned(),
            Some((sign @ ("@" | "#"), _)) => format!("{sign}{label}"),
            _ if target.ends_with(label) => target.to_owned(),
            _ => format!("{label} ({target})"),
        };
        rest = after;
    }
    (plain + rest).trim().replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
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

    #[test]
    fn a_persons_message_reads_as_it_was_typed() {
        for (sent, read) in [
            ("<@UBOT> is 1 &lt; 2 &amp;&amp; &amp;lt;?", "is 1 < 2 && &lt;?"),
            ("ask <@U2>, <@UBOT|bot>, <!here> in <#C1|ops>", "ask @U2, @you, @here in #ops"),
            ("<https://e.com|e.com> <https://e.com/a|this> <é", "https://e.com this (https://e.com/a) <é"),
        ] {
            assert_eq!(to_plain_text(sent, Some("UBOT")), read);
        }
    }
}
