//! The built-in model, so that the whole system can be tried without a key.

use std::time::Duration;

use everturn_agent_contract::memory::NOTE_START;
use everturn_contracts::model::AskedCall;

use super::{Completion, Listener, Message, Prompt, ToolExchange};

/// Words come slowly enough for a person to watch the reply and to interrupt it.
const WORD_INTERVAL: Duration = Duration::from_millis(25);
const EXCERPT_WORDS: usize = 12;
const RESULT_WORDS: usize = 60;
const BYTES_PER_WORD: usize = 10;
const BACKGROUND_NOTE: &str = "[Runtime note] Your background call ";

pub(super) async fn stream(prompt: &Prompt, listener: &mut dyn Listener) -> Completion {
    let is_summary = prompt.instructions.as_deref().is_some_and(|text| text.starts_with("Summarise"));
    let call = asked_call(prompt).filter(|_| !is_summary);
    let text = match prompt.messages.last() {
        _ if is_summary => summary(prompt),
        _ if call.is_some() => String::new(),
        Some(Message::Assistant(said)) if !said.exchanges.is_empty() => {
            Vec::from_iter(said.exchanges.iter().map(report)).join(" ")
        }
        Some(Message::User { text, .. }) if let Some(ending) = text.strip_prefix(BACKGROUND_NOTE) => {
            format!("The background call {}", excerpt(ending, RESULT_WORDS))
        }
        _ => introduction(prompt),
    };
    for word in text.split_inclusive(' ') {
        listener.text(word);
        tokio::time::sleep(WORD_INTERVAL).await;
    }
    Completion { calls: Vec::from_iter(call), ..Completion::default() }
}

/// Returns the call that the user asked for by writing `call NAME {json}`.
fn asked_call(prompt: &Prompt) -> Option<AskedCall> {
    let Message::User { text, .. } = prompt.messages.last()? else { return None };
    let rest = text.trim().strip_prefix("call ")?.trim_start();
    let (name, arguments) = rest.split_once(char::is_whitespace).unwrap_or((rest, "{}"));
    prompt.functions.iter().any(|function| function.name == name).then(|| AskedCall {
        id: format!("demo_{}", prompt.messages.len()),
        name: name.to_owned(),
        arguments: arguments.trim().to_owned(),
        signature: None,
    })
}

fn report(ToolExchange { call, result, is_error, .. }: &ToolExchange) -> String {
    let verb = if *is_error { "failed" } else { "answered" };
    format!("The tool {} {verb}: \"{}\".", call.name, excerpt(result, RESULT_WORDS))
}

fn summary(prompt: &Prompt) -> String {
    format!("It began with: \"{}\".", excerpt(from_user(prompt).next().unwrap_or_default(), EXCERPT_WORDS))
}

fn introduction(prompt: &Prompt) -> String {
    let mut from_user = from_user(prompt);
    let quote = excerpt(from_user.next_back().unwrap_or_default(), EXCERPT_WORDS);
    let earlier = from_user.count();
    let noun = if earlier == 1 { "message" } else { "messages" };
    let hint = prompt.functions.first().map(|function| {
        format!(
            " To try a tool, say its name and its arguments in JSON, like this: call {} {{}}",
            function.name
        )
    });
    format!(
        "I am Everturn's built-in demo model, not a real one, so I cannot answer you. \
         You said: \"{quote}\". This conversation has {earlier} earlier {noun} from you. \
         To talk to a real model, set EVERTURN_MODEL to openai/NAME, anthropic/NAME or gemini/NAME, \
         along with that provider's key.{}",
        hint.unwrap_or_default(),
    )
}

fn from_user(prompt: &Prompt) -> impl DoubleEndedIterator<Item = &str> {
    prompt.messages.iter().filter_map(|message| match message {
        Message::User { text, time: None, .. } if text.starts_with(NOTE_START) => None,
        Message::User { text, .. } => Some(&**text),
        Message::Assistant(_) => None,
    })
}

fn excerpt(text: &str, most_words: usize) -> String {
    let text = text.trim();
    let head = &text[..text.floor_char_boundary(most_words * BYTES_PER_WORD)];
    let mut words = head.split_whitespace();
    let mut excerpt = words.by_ref().take(most_words).collect::<Vec<_>>().join(" ");
    if words.next().is_some() || head.len() < text.len() {
        excerpt.push('…');
    }
    excerpt
}
