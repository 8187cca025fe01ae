//! Holds a request to its vendor's rules.

mod anthropic;
mod claude;
mod deepseek;
mod gemini;
mod gpt;
mod images;
mod openai;
mod schemas;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use axum::http::Uri;
use serde_json::Value;

use super::{Format, Request, refusal::Refusal, request::declared};

type Verdict = Result<(), Refusal>;

const OPENAI_MAX_TOOLS: usize = 128;
const GEMINI_MAX_FUNCTIONS: usize = 512;

/// What a test has said about the server, beyond the vendors' own rules.
#[derive(Default)]
pub(super) struct Setup {
    /// The real model behind each name of the user's own.
    pub deployments: HashMap<String, String>,
    pub refuses_user_after_tool: bool,
    /// The containers of this many requests, counted from the first, have expired.
    pub expired_containers: usize,
}

impl Setup {
    /// Returns the model whose rules apply to the request.
    pub fn model<'a>(&'a self, request: &'a Request) -> &'a str {
        self.deployments.get(&request.model).unwrap_or(&request.model)
    }

    fn has_expired(&self, container: &Value) -> bool {
        let serial = container.as_str().and_then(|id| id.strip_prefix("cntr_")?.parse::<usize>().ok());
        serial.is_some_and(|serial| serial <= self.expired_containers)
    }
}

pub(super) fn check(request: &Request, uri: &Uri, setup: &Setup) -> Verdict {
    check_key(request)?;
    require(request.body.is_object(), "the body is not a JSON object")?;
    require(!request.model.is_empty(), "model: field required")?;
    require(!request.messages.is_empty(), "at least one message is required")?;
    check_functions(request)?;
    match request.format {
        Format::OpenAi => openai::check_chat(request, setup),
        Format::Responses => openai::check_responses(request, setup),
        Format::Anthropic => anthropic::check(request, setup),
        Format::Gemini => gemini::check(request, uri, setup.model(request)),
    }
}

pub(super) fn check_key(request: &Request) -> Verdict {
    let bearer = header(request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
    let given = match request.format {
        Format::OpenAi | Format::Responses => bearer,
        // Anthropic's own client now sends the key as a bearer token.
        Format::Anthropic => header(request, "x-api-key").or(bearer),
        Format::Gemini => header(request, "x-goog-api-key"),
    };
    match given {
        Some(key) if key == request.format.key() => Ok(()),
        Some(key) => Err(Refusal::wrong_key(request.format, key)),
        None => Err(Refusal::no_key(request.format)),
    }
}

fn check_functions(request: &Request) -> Verdict {
    let Request { format, body, calls, .. } = request;
    require(body["tools"].as_array().is_none_or(|tools| !tools.is_empty()), "tools: [] is too short")?;
    check_count(*format, body)?;
    let mut names = HashSet::new();
    for (position, (name, schema)) in declared(*format, body).enumerate() {
        schemas::check(*format, position, name, schema)?;
        check_name(*format, name)?;
        require(names.insert(name), "tools: Tool names must be unique.")?;
        require(schema["type"] == "object", "a function's schema must be of type object")?;
        require(
            *format == Format::Gemini || ["oneOf", "anyOf", "allOf"].iter().all(|key| schema[key].is_null()),
            "a function's schema does not support oneOf, allOf, or anyOf at the top level",
        )?;
    }
    let mut ids = HashSet::new();
    for call in calls {
        check_name(*format, &call.name)?;
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        require(arguments.is_object(), "a call's arguments must be a JSON object")?;
        let is_valid = match format {
            Format::Gemini if call.id.is_empty() => continue,
            Format::OpenAi => (1..=40).contains(&call.id.len()),
            _ => is_word(&call.id),
        };
        require(is_valid, &format!("invalid call id {:?}", call.id))?;
        require(ids.insert(&call.id), "call ids must be unique")?;
    }
    Ok(())
}

fn check_count(format: Format, body: &Value) -> Verdict {
    let count = body["tools"].as_array().map_or(0, Vec::len);
    match format {
        Format::OpenAi | Format::Responses if count > OPENAI_MAX_TOOLS => {
            let message = format!(
                "Invalid 'tools': array too long. Expected an array with maximum length {OPENAI_MAX_TOOLS}, but got an array with length {count} instead."
            );
            Err(Refusal::new(400, message).param("tools").code("array_above_max_length"))
        }
        Format::Gemini => require(
            declared(format, body).count() <= GEMINI_MAX_FUNCTIONS,
            &format!("At most {GEMINI_MAX_FUNCTIONS} function declarations can be specified."),
        ),
        _ => Ok(()),
    }
}

fn check_name(format: Format, name: &str) -> Verdict {
    let starts_well = format != Format::Gemini || name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    require(is_word(name) && starts_well, &format!("invalid function name {name:?}"))
}

fn is_word(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// The calls that still wait for their results.
#[derive(Default)]
struct Unanswered<'a>(Vec<&'a Value>);

impl<'a> Unanswered<'a> {
    fn ask(&mut self, id: &'a Value) {
        self.0.push(id);
    }

    fn answer(&mut self, id: &Value) -> Verdict {
        let position = self.0.iter().position(|asked| *asked == id);
        let refusal = || Refusal::new(400, format!("the result for {id} follows no call that waits for it"));
        self.0.remove(position.ok_or_else(refusal)?);
        Ok(())
    }

    fn check_none(&self) -> Verdict {
        require(
            self.0.is_empty(),
            &format!("calls were found without results immediately after: {:?}", self.0),
        )
    }
}

fn check_temperature(options: &Value, max: f64) -> Verdict {
    let in_range = options["temperature"].as_f64().is_none_or(|value| (0.0..=max).contains(&value));
    require(in_range, &format!("temperature: range: 0..{max}"))
}

fn check_streams(request: &Request) -> Verdict {
    require(request.body["stream"] == true, "this server only streams: set stream to true")
}

fn check_image(media_type: &str, known: &[&str]) -> Verdict {
    let is_known = media_type.strip_prefix("image/").is_some_and(|kind| known.contains(&kind));
    require(is_known, &format!("unsupported media type {media_type:?}"))
}

fn check_not_blank(text: &str) -> Verdict {
    require(!text.trim().is_empty(), "all messages must have non-empty content")
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}

fn require(holds: bool, message: &str) -> Verdict {
    if holds { Ok(()) } else { Err(Refusal::new(400, message)) }
}
