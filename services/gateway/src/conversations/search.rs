//! Finding a text in a conversation's latest events, for when the search domain is not running or has no such word.

use everturn_base::{EventSet, obligation::Outcome};
use everturn_contracts::{conversation::ConversationEvent, external::ExternalEvent, work::WorkEvent};
use everturn_journal::Stream;

use super::Conversation;
use crate::http::problem::Result;

/// A search holds a page of events for each conversation that it is reading.
pub(super) const SEARCHED_TOGETHER: usize = 4;
const EVENTS_SEARCHED: u64 = 400;
const EXCERPT_CHARS: usize = 120;
const CHARS_BEFORE: usize = 16;

/// Returns the conversation if its id, title or user, or one of its latest messages or replies, holds `words`.
pub(super) async fn matching(
    stream: &Stream,
    found: Conversation,
    words: &str,
) -> Result<Option<Conversation>> {
    let words = folded(words.trim());
    let names = [Some(&found.id), found.title.as_ref(), found.principal.as_ref().map(|it| &it.user)];
    if names.into_iter().flatten().any(|name| folded(name).contains(&words)) {
        return Ok(Some(found));
    }
    let after = stream.head().await?.offset.saturating_sub(EVENTS_SEARCHED);
    let events = stream.read_page(after, EVENTS_SEARCHED as usize).await?;
    let excerpt = events.iter().rev().find_map(|event| match ConversationEvent::decode(event)?.ok()? {
        ConversationEvent::Message(message) => excerpt(&message.text, &words),
        ConversationEvent::Settled(ref settled) if let Outcome::Succeeded(reply) = &settled.outcome => {
            excerpt(&reply.text, &words)
        }
        ConversationEvent::External(ExternalEvent::Ended(ended)) => excerpt(&ended.text, &words),
        ConversationEvent::Work(WorkEvent::StepFinished(finished)) => excerpt(&finished.text, &words),
        ConversationEvent::Work(WorkEvent::RunEnded(ended)) => excerpt(&ended.text, &words),
        _ => None,
    });
    Ok(excerpt.map(|excerpt| Conversation { excerpt: Some(excerpt), ..found }))
}

/// Lowers the case one character at a time, so that a character's position is the same as in the original.
fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().map(|letter| letter.to_lowercase().next().unwrap_or(letter)).collect()
}

/// Returns the part of a passage around one of the words. It may hold them only in other forms.
pub(super) fn excerpt_of(passage: &str, words: &str) -> String {
    let words = folded(words.trim());
    let mut tries = [words.as_str()].into_iter().chain(words.split_whitespace()).chain([""]);
    tries.find_map(|word| excerpt(passage, word)).unwrap_or_default()
}

fn excerpt(text: &str, words: &str) -> Option<String> {
    let lower = folded(text);
    let skipped = lower[..lower.find(words)?].chars().count().saturating_sub(CHARS_BEFORE);
    Some(
        (skipped > 0)
            .then_some('…')
            .into_iter()
            .chain(text.chars().skip(skipped).take(EXCERPT_CHARS))
            .collect(),
    )
}
