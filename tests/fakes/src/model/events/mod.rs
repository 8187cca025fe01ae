//! Writes a reply's steps as each vendor's server-sent events.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

pub(super) use self::responses::stored;
use super::{Call, Format, Hosted, Quirk, Request, Stop, StreamBuilder, Tokens, reply::Step};

pub(super) trait Events: Send {
    fn start(&mut self) -> String;
    fn delta(&mut self, text: &str) -> String;
    fn thought(&mut self, text: &str, is_signed: bool) -> String;
    fn call(&mut self, call: &Call) -> String;
    fn begin(&mut self, hosted: &Hosted) -> String;
    fn end(&mut self, hosted: &Hosted, result: &Result<String, String>) -> String;
    fn error(&mut self, status: u16) -> String;
    fn finish(&mut self, stop: Stop) -> String;
}

/// What every format needs to know about the reply.
struct Context {
    model: String,
    /// The request's number, which makes ids unique.
    serial: usize,
    tokens: Tokens,
    quirks: Vec<Quirk>,
    calls: usize,
}

impl Context {
    fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// Counts the call, and gives it an id unless the script did.
    fn call_id(&mut self, prefix: &str, call: &Call) -> Option<String> {
        self.calls += 1;
        let made = || format!("{prefix}_{}_{}", self.serial, self.calls);
        (!self.has(Quirk::NoId)).then(|| if call.id.is_empty() { made() } else { call.id.clone() })
    }

    /// Returns whether the finish reason should say that there are calls.
    fn stops_for_calls(&self) -> bool {
        self.calls > 0 && !self.has(Quirk::PlainStop)
    }

    /// Returns the arguments, if they come with the call's name and not in deltas after it.
    fn whole_arguments(&self, call: &Call) -> Option<Value> {
        let object = self.has(Quirk::ObjectArguments).then(|| serde_json::from_str(&call.arguments).ok());
        object.flatten().or_else(|| self.has(Quirk::WholeCalls).then(|| call.arguments.as_str().into()))
    }
}

pub(super) fn events(
    request: &Request,
    model: String,
    serial: usize,
    script: &StreamBuilder,
) -> Box<dyn Events> {
    let deltas = script.steps.iter().filter(|step| !matches!(step, Step::Wait(_) | Step::Pause(_))).count();
    let counted = Tokens { input: request.text_bytes().div_ceil(4), output: deltas, ..Tokens::default() };
    let (tokens, quirks) = (script.usage.unwrap_or(counted), script.quirks.clone());
    let context = Context { model, serial, tokens, quirks, calls: 0 };
    match request.format {
        Format::OpenAi => Box::new(chat::Chat {
            context,
            wants_usage: request.body["stream_options"]["include_usage"] == true,
        }),
        Format::Responses => Box::new(responses::Responses::new(context)),
        Format::Anthropic => Box::new(anthropic::Anthropic::new(context, &request.body)),
        Format::Gemini => Box::new(gemini::Gemini(context)),
    }
}

/// Makes a signature for this model and this text alone, so that the rules can tell if either has changed. It
/// is valid Base64, which Gemini's clients insist on.
pub(super) fn sign(model: &str, text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (model, text).hash(&mut hasher);
    format!("sign{:016x}", hasher.finish())
}

/// Names the container in which the reply to this request runs code.
fn container_id(serial: usize) -> String {
    format!("cntr_{serial}")
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

/// Writes an event that is named after its `type`.
fn named(data: Value) -> String {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default())
}
