//! This module turns all that a person sees of a message into mrkdwn. Slack puts the words of a forwarded message,
//! a pasted table or an alert in `blocks` and `attachments`, and leaves them out of `text`.

mod attachments;
mod blocks;

use std::collections::HashSet;

use everturn_slack_contract::Message;
use serde_json::Value;

pub(crate) use self::attachments::forwarded_files;
use crate::mrkdwn;

/// Returns the whole message, with its attachments quoted below the sender's own words.
pub(crate) fn of(message: &Message) -> String {
    let attachments = items(&message.attachments).iter().map(attachments::render);
    join(std::iter::once(own_words(message)).chain(attachments), "\n\n")
}

/// Returns what the sender wrote, without anything that they forwarded.
pub(crate) fn own_words(message: &Message) -> String {
    text_and_blocks(message.text.as_deref().unwrap_or_default(), &message.blocks)
}

/// Shortens a text to about this many bytes, and says so at its end.
pub(crate) fn shorten(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text += "\n[The rest of this message is left out, because it is too long.]";
    }
    text
}

/// What a person types is in both `text` and a block, while an app's `text` may summarise its blocks or add to
/// them. Whichever only repeats the other is left out.
fn text_and_blocks(text: &str, blocks: &Value) -> String {
    let in_text: HashSet<_> = mrkdwn::words(text).collect();
    let unless_repeated = |block: &Value| {
        let shown = blocks::render(block);
        let may_repeat = block["type"] == "rich_text" && !text.is_empty();
        (!may_repeat || !mrkdwn::words(&shown).all(|word| in_text.contains(word))).then_some(shown)
    };
    let shown = join(items(blocks).iter().filter_map(unless_repeated), "\n");
    if !in_text.is_empty() && in_text.is_subset(&mrkdwn::words(&shown).collect()) {
        return shown;
    }
    join([text.to_owned(), shown], "\n")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Joins the parts that are not blank.
fn join(parts: impl IntoIterator<Item = String>, gap: &str) -> String {
    parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join(gap)
}

fn quote(text: &str) -> String {
    join(text.lines().map(|line| format!("&gt; {line}")), "\n")
}

/// Returns a link, or only its label if it has no URL.
fn link(label: &str, url: &Value) -> String {
    match mrkdwn::escape_entities(string(url)) {
        url if url.is_empty() => label.to_owned(),
        url if label.is_empty() || label == url => url,
        url => format!("{label} ({url})"),
    }
}
