//! The built-in model, so that the whole system can be tried without a key.

use std::time::Duration;

use everturn_contracts::model::Finish;

use super::{Completion, Message, Prompt, decode::OnText};

/// Slow enough to watch, and to interrupt.
const WORD_INTERVAL: Duration = Duration::from_millis(25);
const EXCERPT_WORDS: usize = 12;
const EXCERPT_BYTES: usize = 120;

pub(super) async fn stream(prompt: &Prompt, on_text: &mut OnText<'_>) -> Completion {
    for word in reply(prompt).split_inclusive(' ') {
        on_text(word);
        tokio::time::sleep(WORD_INTERVAL).await;
    }
    Completion { finish: Finish::Stop, usage: None, calls: Vec::new(), native: Vec::new() }
}

fn reply(prompt: &Prompt) -> String {
    let mut from_user = prompt.messages.iter().filter_map(|message| match message {
        Message::User { text, .. } => Some(text),
        Message::Assistant(_) => None,
    });
    let quote = from_user.next_back().map(|message| excerpt(message)).unwrap_or_default();
    let earlier = from_user.count();
    let noun = if earlier == 1 { "message" } else { "messages" };
    format!(
        "I am Everturn's built-in demo model, not a real one, so I cannot answer you. \
         You said: \"{quote}\". This conversation has {earlier} earlier {noun} from you. \
         To talk to a real model, set EVERTURN_MODEL to openai/NAME, anthropic/NAME or gemini/NAME, \
         along with that provider's key."
    )
}

fn excerpt(text: &str) -> String {
    let text = text.trim();
    let head = &text[..text.floor_char_boundary(EXCERPT_BYTES)];
    let mut words = head.split_whitespace();
    let mut excerpt = words.by_ref().take(EXCERPT_WORDS).collect::<Vec<_>>().join(" ");
    if words.next().is_some() || head.len() < text.len() {
        excerpt.push('…');
    }
    excerpt
}
