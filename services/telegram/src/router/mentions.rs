//! This module finds commands and mentions in a message's text.

/// The bot's username, if it is known.
#[derive(Clone, Copy)]
pub(super) struct Bot<'a>(pub Option<&'a str>);

impl Bot<'_> {
    /// Returns whether the name is the bot's. Every bot's name ends in `bot`, so any such name counts while
    /// ours is unknown.
    fn is_named(self, name: &str) -> bool {
        match self.0 {
            Some(own) => name.eq_ignore_ascii_case(own),
            None => name.to_ascii_lowercase().ends_with("bot"),
        }
    }

    /// Returns the command that begins the text, in lower case, unless it is for another bot.
    pub fn command(self, text: &str) -> Option<String> {
        let word = text.strip_prefix('/')?.split(char::is_whitespace).next()?;
        let (command, addressee) = word.split_once('@').map_or((word, None), |(word, to)| (word, Some(to)));
        let is_command = !command.is_empty() && command.chars().all(is_in_name);
        (is_command && addressee.is_none_or(|name| self.is_named(name))).then(|| command.to_ascii_lowercase())
    }

    /// Returns the text without a mention of the bot at its beginning or its end.
    pub fn strip_mention(self, text: &str) -> &str {
        let is_mention = |word: &str| {
            word.trim_end_matches([',', ':']).strip_prefix('@').is_some_and(|it| self.is_named(it))
        };
        let text = text.trim();
        match (text.split_once(char::is_whitespace), text.rsplit_once(char::is_whitespace)) {
            (Some((first, rest)), _) if is_mention(first) => rest.trim_start(),
            (_, Some((rest, last))) if is_mention(last) => rest.trim_end(),
            _ => text,
        }
    }

    pub fn is_mentioned(self, text: &str) -> bool {
        text.match_indices('@').any(|(at, _)| {
            let name = text[at + 1..].split(|c| !is_in_name(c)).next().unwrap_or_default();
            !text[..at].ends_with(is_in_name) && self.is_named(name)
        })
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_mentions_count_only_if_they_are_this_bots() {
        for (text, command, is_mentioned) in [
            ("/new", Some("new"), false),
            ("/Stop@Our_Bot now", Some("stop"), false),
            ("/new@other_bot", None, false),
            ("/etc/hosts is gone", None, false),
            ("é @OUR_BOT, /new", None, true),
            ("ann@our_bot @our_bot2 @", None, false),
        ] {
            let bot = Bot(Some("our_bot"));
            assert_eq!(
                (bot.command(text).as_deref(), bot.is_mentioned(text)),
                (command, is_mentioned),
                "{text}"
            );
        }
    }
}
