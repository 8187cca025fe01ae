//! A reply while it arrives: the part of decoding that all formats share.

use everturn_base::limits::{ID_BYTES, OUTPUT_BYTES};
use everturn_contracts::model::{AskedCall, Finish, Usage};
use serde_json::Value;

use super::{Completion, Hosted, Listener, failure::Failure, json::EventParser, sse::Event};

/// What a call or a block counts as besides its content, so that their number is bounded too.
const ITEM_BYTES: usize = 256;

/// One format's reading of events.
pub(super) trait Decode: Send {
    fn read(&mut self, data: &Value, draft: &mut Draft) -> Result<(), Failure>;

    /// Gives the native blocks. It is called however the stream stopped.
    fn end(&mut self, draft: &mut Draft) -> Vec<Value>;
}

enum News {
    Text(String),
    Hosted(Hosted),
}

#[derive(Default)]
pub(super) struct Draft {
    pub calls: Vec<AskedCall>,
    /// Once it is set the reply is whole, though usage may still follow.
    pub finish: Option<Finish>,
    /// The format's last event has come.
    pub is_over: bool,
    pub has_text: bool,
    has_data: bool,
    parser: EventParser,
    usage: Option<Usage>,
    news: Vec<News>,
    hosted: Vec<HostedCall>,
    held_bytes: usize,
}

struct HostedCall {
    /// The provider's id, which may be empty or repeated.
    given: String,
    id: String,
    has_ended: bool,
}

impl Draft {
    /// Returns false for a keep-alive.
    pub fn read(&mut self, event: &Event, decoder: &mut dyn Decode) -> Result<bool, Failure> {
        let text = event.data.trim();
        if text.is_empty() || event.name == "ping" {
            return Ok(false);
        }
        if text == "[DONE]" {
            self.is_over = true;
            return Ok(true);
        }
        // Skipping it could leave a hole in the text.
        let data = self.parser.parse(text).ok_or_else(|| Failure::Garbled(text.to_owned()))?;
        self.has_data = true;
        let is_error = event.name == "error" || data["object"] == "error" || data["type"] == "error";
        if is_error || !data["error"].is_null() {
            return Err(Failure::ErrorEvent(data));
        }
        decoder.read(&data, self)?;
        self.check_size()?;
        Ok(data["type"] != "ping" && data["type"] != "keepalive")
    }

    pub async fn tell(&mut self, listener: &mut dyn Listener) {
        for news in std::mem::take(&mut self.news) {
            match news {
                News::Text(text) => listener.text(&text),
                News::Hosted(news) => listener.hosted(news).await,
            }
        }
    }

    /// Judges a stream that has stopped. After a finish reason the reply is whole, whatever follows.
    pub fn complete(
        mut self,
        mut native: Vec<Value>,
        stopped: Result<(), Failure>,
    ) -> Result<Completion, Failure> {
        let finish = match (self.finish.or(self.is_over.then_some(Finish::Stop)), stopped) {
            (_, Err(failure @ Failure::TooLong)) | (None, Err(failure)) => return Err(failure),
            (Some(finish), _) => finish,
            (None, Ok(())) if self.has_data => return Err(Failure::Unfinished),
            (None, Ok(())) => return Err(Failure::NotAStream),
        };
        if finish == Finish::Refusal {
            self.calls.clear();
            native.clear();
        }
        // No arguments at all mean none, unless the limit may have cut them off.
        let whole = self.calls.len().saturating_sub((finish == Finish::Length).into());
        for call in self.calls[..whole].iter_mut().filter(|call| call.arguments.trim().is_empty()) {
            call.arguments = "{}".to_owned();
        }
        if !serde_json::to_vec(&(&self.calls, &native)).is_ok_and(|stored| stored.len() <= OUTPUT_BYTES) {
            return Err(Failure::TooLong);
        }
        Ok(Completion { finish, usage: self.usage, calls: self.calls, native })
    }

    pub fn text(&mut self, text: &str) {
        if !text.is_empty() {
            self.has_text = true;
            self.news.push(News::Text(text.to_owned()));
        }
    }

    /// Counts bytes that are kept until the reply ends.
    pub fn hold(&mut self, bytes: usize) {
        self.held_bytes += bytes;
    }

    pub fn check_size(&self) -> Result<(), Failure> {
        if self.held_bytes > OUTPUT_BYTES { Err(Failure::TooLong) } else { Ok(()) }
    }

    pub fn hold_item(&mut self, item: &Value) {
        self.hold(ITEM_BYTES + item.to_string().len());
    }

    /// Returns the call's place in `calls`.
    pub fn call(&mut self, id: &str, name: &str, arguments: String) -> usize {
        self.hold(ITEM_BYTES + id.len() + name.len() + arguments.len());
        self.calls.push(AskedCall { id: id.to_owned(), name: name.to_owned(), arguments, signature: None });
        self.calls.len() - 1
    }

    pub fn add_arguments(&mut self, call: usize, more: &str) {
        self.hold(more.len());
        self.calls[call].arguments.push_str(more);
    }

    /// Takes the parts of a call that are given again, whole. One that is empty stays as it was.
    pub fn restate_call(&mut self, call: usize, id: &str, name: &str, arguments: String) {
        let AskedCall { id: old_id, name: old_name, arguments: old_arguments, .. } = &mut self.calls[call];
        for (old, new) in [(old_id, id.to_owned()), (old_name, name.to_owned()), (old_arguments, arguments)] {
            if !new.is_empty() {
                self.held_bytes += new.len().saturating_sub(old.len());
                *old = new;
            }
        }
    }

    pub fn awaits_hosted(&self) -> bool {
        self.hosted.iter().any(|call| !call.has_ended)
    }

    pub fn begin_hosted(&mut self, given: &str, response: Option<String>, tool: &str, input: Value) {
        let is_free = |id: &String| self.hosted.iter().all(|call| call.id != *id);
        let made = (self.hosted.len() + 1..).map(|number| format!("hosted_{number}"));
        let usable = (1..=ID_BYTES).contains(&given.len()).then(|| given.to_owned());
        let id = usable.into_iter().chain(made).find(is_free).unwrap_or_default();
        self.hold(ITEM_BYTES + given.len());
        self.hosted.push(HostedCall { given: given.to_owned(), id: id.clone(), has_ended: false });
        let tool = tool[..tool.floor_char_boundary(ID_BYTES)].to_owned();
        self.news.push(News::Hosted(Hosted::Begun { id, response, tool, input }));
    }

    /// Returns false if no such call is open.
    pub fn end_hosted(&mut self, given: &str, result: Result<String, String>) -> bool {
        let Some(call) = self.hosted.iter_mut().rfind(|call| call.given == given && !call.has_ended) else {
            return false;
        };
        call.has_ended = true;
        self.news.push(News::Hosted(Hosted::Ended { id: call.id.clone(), result }));
        true
    }

    /// One table for all formats, since proxies pass one vendor's reasons on in another's format.
    pub fn read_reason(&mut self, reason: &str) -> Result<(), Failure> {
        let reason = reason.to_ascii_lowercase();
        self.finish = Some(match reason.as_str() {
            "" | "finish_reason_unspecified" => return Ok(()),
            "error"
            | "abort"
            | "insufficient_system_resource"
            | "malformed_function_call"
            | "unexpected_tool_call" => {
                return Err(Failure::Aborted(reason));
            }
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_length"
            | "model_context_window_exceeded" => Finish::Length,
            "content_filter" | "refusal" | "safety" | "recitation" | "blocklist" | "prohibited_content"
            | "spii" => Finish::Refusal,
            "pause_turn" => Finish::Paused,
            _ => self.finish.unwrap_or(Finish::Stop),
        });
        Ok(())
    }

    /// Counts are running totals, and a later event may leave some of them out.
    pub fn count(&mut self, input: Option<u64>, output: Option<u64>) {
        if input.or(output).is_some() {
            let usage = self.usage.get_or_insert_default();
            usage.input_tokens = usage.input_tokens.max(input.unwrap_or(0));
            usage.output_tokens = usage.output_tokens.max(output.unwrap_or(0));
        }
    }
}
