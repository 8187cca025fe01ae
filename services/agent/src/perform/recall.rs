//! Puts a user's memory into a prompt.

use std::ops::Range;

use everturn_agent_contract::{limits, memory};
use everturn_sdk::{Failure, retry_while_unavailable};

use super::prompt::{PromptSource, user_message};
use crate::{Conversation, model::Message};

/// Returns about the most that the notes on memory add to a conversation's next request.
pub(super) fn most_bytes(state: &Conversation) -> usize {
    if state.sources.memory { 2 * limits::MEMORY_PROMPT_BYTES } else { 0 }
}

/// Adds the notes that show the memory, if the turn has one, and moves the range of the turn's own messages with them.
pub(super) async fn add_notes(
    attempt: &impl PromptSource,
    messages: &mut Vec<Message>,
    asked: &mut Range<usize>,
) -> Result<(), Failure> {
    let (stream, journal) = (attempt.stream(), attempt.store().raw());
    let Some(owner) = attempt.state().privacy.memory_owner(stream, &attempt.request().sources) else {
        return Ok(());
    };
    let memory = retry_while_unavailable(|| memory::read(journal, stream.project(), owner)).await?;
    let time_of = |message: &Message| match message {
        Message::User { time, .. } => *time,
        Message::Assistant(_) => None,
    };
    // What precedes the range counts as history, and with no history there is nothing that a summary could shorten.
    let has_history = asked.start > 0;
    let notes = memory.notes_for(stream, &Vec::from_iter(messages.iter().map(time_of)));
    for (index, text) in notes.into_iter().rev() {
        messages.insert(index, user_message(text.into()));
        asked.start += usize::from(has_history && index <= asked.start);
        asked.end += 1;
    }
    Ok(())
}
