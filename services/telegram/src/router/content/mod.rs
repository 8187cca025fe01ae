//! This module puts all that people see in a message into words for the model. What is not the sender's own text
//! becomes a note in brackets.

mod notes;
mod text;

use serde_json::Value;

/// A reply quotes this much of the message that it answers.
const QUOTED_CHARS: usize = 2000;
/// The model knows what it has said itself, so this much is enough to tell which message is meant.
const OWN_QUOTED_CHARS: usize = 200;
/// These members of a message are objects that describe it, and not something that it holds.
const ABOUT: [&str; 8] = [
    "chat",
    "direct_messages_topic",
    "entities",
    "from",
    "reply_to_message",
    "sender_business_bot",
    "sender_chat",
    "via_bot",
];

/// Returns a message's own content, with where it was forwarded from.
pub(super) fn of(message: &Value) -> String {
    let origin = message.get("forward_origin").map(|origin| format!("[Forwarded from {}:]", author(origin)));
    lines(origin.into_iter().chain([text::of(message)]).chain(notes::of(message)))
}

/// Returns the message that this one replies to, which may be in another chat.
pub(super) fn original(message: &Value) -> Option<&Value> {
    // Every message in a topic counts as a reply to the one that created the topic.
    let original = message.get("reply_to_message").or(message.get("external_reply"));
    original.filter(|original| original["forum_topic_created"].is_null())
}

/// Returns the note that says what a message replies to. `is_to_bot` says that the bot wrote that.
pub(super) fn reply_note(message: &Value, is_to_bot: bool) -> Option<String> {
    if !message["reply_to_story"].is_null() {
        return Some("[In reply to a story, which cannot be shown here.]".to_owned());
    }
    let original = original(message)?;
    let (who, limit) = match original.get("origin") {
        _ if is_to_bot => ("you".to_owned(), OWN_QUOTED_CHARS),
        Some(origin) => (author(origin), QUOTED_CHARS),
        None => (name(original.get("sender_chat").unwrap_or(&original["from"])), QUOTED_CHARS),
    };
    let quoted = message.get("quote").map_or_else(|| of(original), text::of);
    let mut shown: String = quoted.chars().take(limit).collect();
    if shown.len() < quoted.len() {
        shown.push('…');
    }
    // The text is escaped, so that nothing that a third person wrote can pass for the sender's own words.
    Some(if shown.is_empty() {
        format!("[In reply to {who}.]")
    } else {
        format!("[In reply to {who}: {}]", Value::from(shown))
    })
}

/// Returns a note for a message in which nothing else is understood, such as a pin or a kind that is newer than this code.
pub(super) fn event_note(message: &Value) -> Option<String> {
    let is_content = |(name, value): &(&String, &Value)| {
        (value.is_object() || value.is_array() || name.starts_with("new_")) && !ABOUT.contains(&name.as_str())
    };
    let (kind, _) = message.as_object()?.iter().find(is_content)?;
    Some(format!("[Telegram reports {kind:?}, which cannot be shown here.]"))
}

/// Joins the pieces that are not empty, each on its own line.
pub(super) fn lines(pieces: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(pieces.into_iter().filter(|piece| !piece.trim().is_empty())).join("\n")
}

fn author(origin: &Value) -> String {
    let named = ["sender_user", "sender_chat", "chat"].iter().find_map(|member| origin.get(member)).map(name);
    named.or(origin["sender_user_name"].as_str().map(one_line)).unwrap_or_else(|| name(&Value::Null))
}

/// Names a user, a chat or a contact.
fn name(of: &Value) -> String {
    let words: Vec<_> =
        ["title", "first_name", "last_name"].iter().filter_map(|member| of[member].as_str()).collect();
    if words.is_empty() { "somebody".to_owned() } else { one_line(&words.join(" ")) }
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
