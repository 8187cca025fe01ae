//! Reads a reply from the data of its server-sent events.
//!
//! genai's own events are not enough. It forgets the finish reason when `[DONE]` never comes, takes
//! `"error": null` for an error, and skips an Anthropic delta when a read ends inside a CRLF, which
//! parts the event's name from its data. The data alone says all that is needed.

use everturn_contracts::model::{Finish, Provider, Usage};
use genai::chat::{RawFrame, RawFrameData};
use serde_json::Value;

use super::{Completion, failure::Failure};

pub(super) type OnText<'a> = dyn for<'text> FnMut(&'text str) + Send + 'a;

pub(super) struct Decoder {
    provider: Provider,
    has_data: bool,
    is_over: bool,
    finish: Option<Finish>,
    usage: Option<Usage>,
}

impl Decoder {
    pub fn new(provider: Provider) -> Self {
        Self { provider, has_data: false, is_over: false, finish: None, usage: None }
    }

    /// The format's last event has come.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// The text is whole, though usage may still follow.
    pub fn has_finished(&self) -> bool {
        self.finish.is_some()
    }

    pub fn read(&mut self, frame: RawFrame, on_text: &mut OnText<'_>) -> Result<(), Failure> {
        let data = match frame.data {
            RawFrameData::Json(data) => data,
            RawFrameData::Text(text) if text.is_empty() || frame.event.as_deref() == Some("ping") => {
                return Ok(());
            }
            RawFrameData::Text(text) if text == "[DONE]" => {
                self.is_over = true;
                return Ok(());
            }
            // Skipping it could leave a hole in the text.
            RawFrameData::Text(text) => return Err(Failure::Garbled(text)),
        };
        self.has_data = true;
        if !data["error"].is_null() || data["object"] == "error" || frame.event.as_deref() == Some("error") {
            return Err(Failure::ErrorEvent(data));
        }
        match self.provider {
            Provider::OpenAi | Provider::OpenAiResponses => self.read_openai(&data, on_text),
            Provider::Anthropic => self.read_anthropic(&data, on_text),
            Provider::Gemini => self.read_gemini(&data, on_text),
        }
    }

    /// Judges a stream that has stopped. After a finish reason the text is whole, whatever follows.
    pub fn end(self, stopped: Result<(), Failure>) -> Result<Completion, Failure> {
        match (self.finish.or(self.is_over.then_some(Finish::Stop)), stopped) {
            (Some(finish), _) => {
                Ok(Completion { finish, usage: self.usage, calls: Vec::new(), native: Vec::new() })
            }
            (None, Err(failure)) => Err(failure),
            (None, Ok(())) if self.has_data => Err(Failure::Unfinished),
            (None, Ok(())) => Err(Failure::NotAStream),
        }
    }

    fn read_openai(&mut self, data: &Value, on_text: &mut OnText<'_>) -> Result<(), Failure> {
        let (choice, usage) = (&data["choices"][0], &data["usage"]);
        let content = &choice["delta"]["content"];
        emit(content, on_text);
        // Mistral's content is a list of typed parts.
        for part in items(content).filter(|part| part["type"] == "text") {
            emit(&part["text"], on_text);
        }
        emit(&choice["delta"]["refusal"], on_text);
        self.count(sum(usage, &["prompt_tokens"]), sum(usage, &["completion_tokens"]));
        self.read_reason(&choice["finish_reason"])
    }

    fn read_anthropic(&mut self, data: &Value, on_text: &mut OnText<'_>) -> Result<(), Failure> {
        match data["type"].as_str() {
            Some("message_start") => self.count_anthropic(&data["message"]["usage"]),
            Some("content_block_start") => emit(&data["content_block"]["text"], on_text),
            Some("content_block_delta") => emit(&data["delta"]["text"], on_text),
            Some("message_delta") => {
                self.count_anthropic(&data["usage"]);
                self.read_reason(&data["delta"]["stop_reason"])?;
            }
            Some("message_stop") => self.is_over = true,
            _ => {}
        }
        Ok(())
    }

    fn read_gemini(&mut self, data: &Value, on_text: &mut OnText<'_>) -> Result<(), Failure> {
        let (candidate, usage) = (&data["candidates"][0], &data["usageMetadata"]);
        for part in items(&candidate["content"]["parts"]).filter(|part| part["thought"] != true) {
            emit(&part["text"], on_text);
        }
        self.count(
            sum(usage, &["promptTokenCount"]),
            sum(usage, &["candidatesTokenCount", "thoughtsTokenCount"]),
        );
        self.read_reason(&candidate["finishReason"])?;
        if data["promptFeedback"]["blockReason"].is_string() {
            self.finish = Some(Finish::Refusal);
        }
        self.is_over = self.finish.is_some();
        Ok(())
    }

    /// One table for all formats, since proxies pass one vendor's reasons on in another's format.
    fn read_reason(&mut self, reason: &Value) -> Result<(), Failure> {
        let reason = reason.as_str().unwrap_or_default().to_ascii_lowercase();
        self.finish = Some(match reason.as_str() {
            "" | "finish_reason_unspecified" => return Ok(()),
            "error" | "abort" | "insufficient_system_resource" | "malformed_function_call" => {
                return Err(Failure::Aborted(reason));
            }
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => Finish::Length,
            "content_filter" | "refusal" | "safety" | "recitation" | "blocklist" | "prohibited_content"
            | "spii" => Finish::Refusal,
            _ => Finish::Stop,
        });
        Ok(())
    }

    fn count_anthropic(&mut self, usage: &Value) {
        let input = sum(usage, &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]);
        self.count(input, sum(usage, &["output_tokens"]));
    }

    /// Counts are running totals, and a later event may leave some of them out.
    fn count(&mut self, input: Option<u64>, output: Option<u64>) {
        if input.or(output).is_some() {
            let usage = self.usage.get_or_insert_default();
            usage.input_tokens = usage.input_tokens.max(input.unwrap_or(0));
            usage.output_tokens = usage.output_tokens.max(output.unwrap_or(0));
        }
    }
}

fn emit(text: &Value, on_text: &mut OnText<'_>) {
    if let Some(text) = text.as_str().filter(|text| !text.is_empty()) {
        on_text(text);
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn sum(usage: &Value, fields: &[&str]) -> Option<u64> {
    fields.iter().filter_map(|field| usage[field].as_u64()).reduce(u64::saturating_add)
}
