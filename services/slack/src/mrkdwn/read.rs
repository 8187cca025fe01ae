//! This module reads the mrkdwn that Slack sends.

use std::collections::BTreeMap;

/// A mention that follows only these words still says whom the message is for.
const GREETINGS: [&str; 9] = ["cc", "fyi", "hello", "hey", "hi", "ping", "thank", "thanks", "you"];

/// This maps a user's or a channel's id, with its sign as in `@U024BE7LH` or `#C024BE91L`, to its name.
pub(crate) type Names = BTreeMap<String, String>;

/// A mention or a link, which mrkdwn writes as `<target>` or `<target|label>`.
struct Reference<'a> {
    /// This is the text since the previous reference.
    before: &'a str,
    target: &'a str,
    label: &'a str,
    /// This is all the text that follows.
    after: &'a str,
}

fn references(mut rest: &str) -> impl Iterator<Item = Reference<'_>> {
    std::iter::from_fn(move || {
        let (before, tail) = rest.split_once('<')?;
        let (inside, after) = tail.split_once('>')?;
        let (target, label) = inside.split_once('|').unwrap_or((inside, ""));
        rest = after;
        Some(Reference { before, target, label, after })
    })
}

pub(crate) fn mentions(text: &str, user: &str) -> bool {
    references(text).any(|reference| reference.target.strip_prefix('@') == Some(user))
}

/// Returns the users and channels that the text refers to without naming them, as the keys of [`Names`].
pub(crate) fn unnamed(text: &str) -> impl Iterator<Item = &str> {
    references(text).filter(|it| it.label.is_empty() && it.target.starts_with(['@', '#'])).map(|it| it.target)
}

/// Returns whether the text speaks to a person or a group, as "@Bob can you look?" and "what do you think, @Bob?"
/// do. "Assign it to @Bob" only speaks of him.
pub(crate) fn addresses_somebody(text: &str) -> bool {
    let is_greeting = |word: &str| GREETINGS.iter().any(|greeting| greeting.eq_ignore_ascii_case(word));
    references(text).enumerate().any(|(index, Reference { before, target, after, .. })| {
        let is_person = target.starts_with('@') || target.starts_with("!subteam^");
        let opens = index == 0 && words(before).all(is_greeting) && !after.starts_with(['\'', '’']);
        // A comma with no word before it separates the names in a list.
        let is_set_off = before.trim_end().ends_with([',', '?']) && words(before).next().is_some();
        is_person && (opens || (is_set_off && words(after).next().is_none()))
    })
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Returns a message as a person reads it, without a mention of the bot at its start.
pub(crate) fn to_plain_text(text: &str, bot: Option<&str>, names: &Names) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    for Reference { before, target, label, after } in references(text) {
        plain += before;
        let is_bot = bot.is_some() && target.strip_prefix('@') == bot;
        let name = names.get(target).map(|name| super::escape_entities(name));
        let label = name.as_deref().filter(|_| label.is_empty()).unwrap_or(label);
        plain += &match target.split_at_checked(1) {
            _ if is_bot && plain.trim().is_empty() => String::new(),
            _ if is_bot => "@you".to_owned(),
            Some(("!", name)) if label.is_empty() => format!("@{name}"),
            Some(("!", _)) => label.to_owned(),
            _ if label.is_empty() => target.to_owned(),
            Some((sign @ ("@" | "#"), _)) => format!("{sign}{label}"),
            _ if matches!(target.split_once(':'), Some(("mailto" | "tel", to)) if to == label) => {
                label.to_owned()
            }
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
    fn a_persons_message_reads_as_it_was_typed() {
        for (sent, read) in [
            ("<@UBOT> is 1 &lt; 2 &amp;&amp; &amp;lt;?", "is 1 < 2 && &lt;?"),
            ("ask <@U2>, <@UBOT|bot>, <!here> in <#C1|ops>", "ask @U2, @you, @here in #ops"),
            ("<https://e.com|e.com> <https://e.com/a|this> <é", "https://e.com this (https://e.com/a) <é"),
        ] {
            assert_eq!(to_plain_text(sent, Some("UBOT"), &Names::new()), read);
        }
    }
}
