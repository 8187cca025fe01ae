//! Builds up a reply while it arrives. All formats share this part of decoding.

use everturn_contracts::model::{AskedCall, Finish, Usage};
use everturn_http::sse::Event;
use everturn_sdk::limits::{ID_BYTES, OUTPUT_BYTES};
use everturn_telemetry::is_exporting;
use serde_json::{Value, json};

use super::{
    Completion, Hosted, Listener, Progress, Prompt, ReplyIdentity, failure::RequestError, filter::Filter,
    json::EventParser,
};

/// Each call or block counts as this many bytes besides its content, so that their number is bounded too.
const ITEM_BYTES: usize = 256;

/// Decodes the events of one format.
pub(super) trait Decode: Send {
    fn read(&mut self, data: &Value, draft: &mut PartialReply) -> Result<(), RequestError>;

    /// Returns the reply's blocks in the provider's own format. It is called however the stream stopped.
    fn end(&mut self, draft: &mut PartialReply) -> Vec<Value>;
}

enum Output {
    Text(String),
    Hosted(Hosted),
    Identity(ReplyIdentity),
}

#[derive(Default)]
pub(super) struct PartialReply {
    pub calls: Vec<AskedCall>,
    /// Once this is set the reply is whole, though usage may still follow.
    pub finish: Option<Finish>,
    /// The format's last event has come.
    pub is_over: bool,
    /// The last event brought text, so more should follow at once.
    pub is_in_text: bool,
    /// The provider's reason for ending the reply, if that reason is not a success.
    abort_reason: Option<String>,
    has_data: bool,
    has_output: bool,
    is_identified: bool,
    filter: Filter,
    /// The bytes of thinking and of calls.
    hidden_bytes: usize,
    parser: EventParser,
    usage: Option<Usage>,
    output: Vec<Output>,
    hosted: Vec<HostedCall>,
    held_bytes: usize,
}

struct HostedCall {
    /// The provider's id, which may be empty or repeated.
    given: String,
    id: String,
    has_ended: bool,
    is_deferred: bool,
}

impl PartialReply {
    /// Starts a reply. `deferred` lists the hosted calls of the last reply, whose results this one may bring.
    pub fn new(prompt: &Prompt, deferred: &[String]) -> Self {
        let open = |id: &String| HostedCall {
            given: id.clone(),
            id: id.clone(),
            has_ended: false,
            is_deferred: false,
        };
        Self { filter: Filter::new(prompt), hosted: deferred.iter().map(open).collect(), ..Self::default() }
    }

    /// Returns whether the model has produced anything, or counted any tokens.
    pub fn has_begun(&self) -> bool {
        self.has_output || self.held_bytes > 0 || self.usage.is_some()
    }

    pub fn has_reason(&self) -> bool {
        self.finish.is_some() || self.abort_reason.is_some()
    }

    /// Decodes one event, and returns false if it is only a keep-alive.
    pub fn read(&mut self, event: &Event, decoder: &mut dyn Decode) -> Result<bool, RequestError> {
        let text = event.data.trim();
        if text.is_empty() || event.event.trim() == "ping" {
            return Ok(false);
        }
        if text == "[DONE]" {
            self.is_over = true;
            return Ok(true);
        }
        // An unreadable event is an error, because skipping it could leave a hole in the text.
        let data = self.parser.parse(text).ok_or_else(|| RequestError::Garbled(text.to_owned()))?;
        self.has_data = true;
        let is_error = event.event.trim() == "error" || data["object"] == "error" || data["type"] == "error";
        if is_error || !data["error"].is_null() {
            // OpenRouter counts the tokens of a failed reply in the same event.
            decoder.read(&json!({ "usage": data["usage"] }), self)?;
            return Err(RequestError::ErrorEvent(data));
        }
        if data["type"] == "ping" || data["type"] == "keepalive" {
            return Ok(false);
        }
        if !self.is_identified && is_exporting() {
            self.identify(&data);
        }
        self.is_in_text = false;
        decoder.read(&data, self)?;
        self.check_size().map(|()| true)
    }

    /// Looks for the reply's id and model, which each format gives in one of its first events.
    fn identify(&mut self, data: &Value) {
        let reply = data.get("message").or(data.get("response")).unwrap_or(data);
        let field = |names: [&str; 2]| {
            let mut values = names.into_iter().filter_map(|name| reply[name].as_str());
            values.find(|value| (1..=ID_BYTES).contains(&value.len())).map(str::to_owned)
        };
        let (id, model) = (field(["id", "responseId"]), field(["model", "modelVersion"]));
        if id.is_some() || model.is_some() {
            self.is_identified = true;
            self.output.push(Output::Identity(ReplyIdentity { id, model }));
        }
    }

    pub async fn notify(&mut self, listener: &mut dyn Listener) {
        if self.has_begun() {
            listener.progress(Progress {
                usage: self.usage,
                hidden_bytes: self.hidden_bytes + self.filter.dropped_bytes,
            });
        }
        for output in std::mem::take(&mut self.output) {
            match output {
                Output::Text(text) => listener.text(&text),
                Output::Hosted(output) => listener.hosted(output).await,
                Output::Identity(identity) => listener.identified(identity),
            }
        }
        listener.make_room().await;
    }

    /// Returns the outcome of a stream that has stopped. After a finish reason the reply is whole, whatever
    /// follows.
    pub fn complete(
        mut self,
        mut native: Vec<Value>,
        stopped: Result<(), RequestError>,
    ) -> Result<Completion, RequestError> {
        if let Some(reason) = self.abort_reason {
            return Err(RequestError::Aborted(reason));
        }
        let finish = match (self.finish.or(self.is_over.then_some(Finish::Stop)), stopped) {
            (_, Err(failure @ RequestError::TooLong)) | (None, Err(failure)) => return Err(failure),
            (Some(finish), _) => finish,
            (None, Ok(())) if self.has_data => return Err(RequestError::Unfinished),
            (None, Ok(())) => return Err(RequestError::NotAStream),
        };
        let finish = if self.filter.has_stopped() { Finish::Stop } else { finish };
        if finish == Finish::Refusal || self.filter.has_stopped() {
            self.calls.clear();
            native.clear();
        }
        // Empty arguments stand for an empty object, unless the output limit may have cut them off.
        let whole = self.calls.len().saturating_sub((finish == Finish::Length).into());
        for call in self.calls[..whole].iter_mut().filter(|call| call.arguments.trim().is_empty()) {
            call.arguments = "{}".to_owned();
        }
        if !serde_json::to_vec(&(&self.calls, &native)).is_ok_and(|stored| stored.len() <= OUTPUT_BYTES) {
            return Err(RequestError::TooLong);
        }
        let deferred = self.hosted.into_iter().filter(|call| call.is_deferred && !native.is_empty());
        let deferred = deferred.map(|call| call.id).collect();
        Ok(Completion {
            finish,
            usage: self.usage,
            calls: self.calls,
            native,
            deferred,
            ..Completion::default()
        })
    }

    pub fn text(&mut self, text: &str) {
        if !text.is_empty() {
            (self.has_output, self.is_in_text) = (true, true);
            let shown = self.filter.push(text);
            self.output.extend((!shown.is_empty()).then_some(Output::Text(shown)));
        }
    }

    pub fn end_text(&mut self) {
        let rest = self.filter.end();
        self.output.extend((!rest.is_empty()).then_some(Output::Text(rest)));
    }

    /// Counts thinking, for an estimate in case the provider's own count never comes.
    pub fn think(&mut self, thought: &str) {
        self.has_output |= !thought.is_empty();
        self.hidden_bytes += thought.len();
    }

    /// Counts bytes that are kept until the reply ends.
    pub fn hold(&mut self, bytes: usize) {
        self.held_bytes += bytes;
    }

    pub fn check_size(&self) -> Result<(), RequestError> {
        if self.held_bytes > OUTPUT_BYTES { Err(RequestError::TooLong) } else { Ok(()) }
    }

    pub fn hold_item(&mut self, item: &Value) {
        self.hold(ITEM_BYTES + item.to_string().len());
    }

    /// Adds a call, and returns its index in `calls`.
    pub fn call(&mut self, id: &str, name: &str, arguments: String) -> usize {
        self.hold(ITEM_BYTES + id.len() + name.len() + arguments.len());
        self.is_in_text = false;
        self.hidden_bytes += name.len() + arguments.len();
        self.calls.push(AskedCall { id: id.to_owned(), name: name.to_owned(), arguments, signature: None });
        self.calls.len() - 1
    }

    pub fn add_arguments(&mut self, call: usize, more: &str) {
        self.hold(more.len());
        self.hidden_bytes += more.len();
        self.calls[call].arguments.push_str(more);
    }

    /// Replaces the parts of a call that the provider has sent again in full. An empty part leaves the old
    /// one as it was.
    pub fn restate_call(&mut self, call: usize, id: &str, name: &str, arguments: String) {
        let AskedCall { id: old_id, name: old_name, arguments: old_arguments, .. } = &mut self.calls[call];
        for (old, new) in [(old_id, id.to_owned()), (old_name, name.to_owned()), (old_arguments, arguments)] {
            if !new.is_empty() {
                self.held_bytes += new.len().saturating_sub(old.len());
                *old = new;
            }
        }
    }

    /// Notes that the provider will run this call when the reply is sent back. Returns false if no such call
    /// is open.
    pub fn defer_hosted(&mut self, given: &str) -> bool {
        let open = self.hosted.iter_mut().find(|call| call.id == given && !call.has_ended);
        let Some(call) = open else { return false };
        call.is_deferred = true;
        true
    }

    pub fn begin_hosted(&mut self, given: &str, response: Option<String>, tool: &str, input: Value) {
        let is_free = |id: &String| self.hosted.iter().all(|call| call.id != *id);
        let made = (self.hosted.len() + 1..).map(|number| format!("hosted_{number}"));
        let usable = (1..=ID_BYTES).contains(&given.len()).then(|| given.to_owned());
        let id = usable.into_iter().chain(made).find(is_free).unwrap_or_default();
        self.hold(ITEM_BYTES + given.len());
        self.hosted.push(HostedCall {
            given: given.to_owned(),
            id: id.clone(),
            has_ended: false,
            is_deferred: false,
        });
        self.is_in_text = false;
        let tool = tool[..tool.floor_char_boundary(ID_BYTES)].to_owned();
        self.output.push(Output::Hosted(Hosted::Begun { id, response, tool, input }));
    }

    /// Ends a hosted call, and returns false if no such call is open.
    pub fn end_hosted(&mut self, given: &str, result: Result<String, String>) -> bool {
        let Some(call) = self.hosted.iter_mut().rfind(|call| call.given == given && !call.has_ended) else {
            return false;
        };
        call.has_ended = true;
        self.output.push(Output::Hosted(Hosted::Ended { id: call.id.clone(), result }));
        true
    }

    /// Reads a finish reason. One table serves all formats, since proxies pass one vendor's reasons on in
    /// another's format. A reason that is not in the table is never taken for a success.
    pub fn read_reason(&mut self, reason: &str) {
        let reason = reason.to_ascii_lowercase();
        self.finish = Some(match reason.as_str() {
            "" | "finish_reason_unspecified" => return,
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "end" | "complete"
            | "completed" | "tool_calls" | "tool_call" | "tool_use" | "function_call" => {
                self.finish.unwrap_or(Finish::Stop)
            }
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_length"
            | "model_context_window_exceeded"
            | "continuation" => Finish::Length,
            "content_filter"
            | "content_filtered"
            | "refusal"
            | "safety"
            | "recitation"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "sensitive"
            | "guardrail_intervened"
            | "model_armor"
            | "image_safety"
            | "image_prohibited_content"
            | "escalation" => Finish::Refusal,
            "pause_turn" => Finish::Paused,
            _ => {
                self.abort_reason = Some(reason);
                return;
            }
        });
    }

    /// Records the provider's token counts. They are running totals, and a later event may leave some of them
    /// out.
    pub fn count(&mut self, counts: Usage) {
        if counts.total() == 0 {
            return;
        }
        let usage = self.usage.get_or_insert_default();
        for (known, latest) in [
            (&mut usage.input_tokens, counts.input_tokens),
            (&mut usage.output_tokens, counts.output_tokens),
            (&mut usage.cached_input_tokens, counts.cached_input_tokens),
            (&mut usage.cache_write_tokens, counts.cache_write_tokens),
            (&mut usage.reasoning_tokens, counts.reasoning_tokens),
        ] {
            *known = latest.max(*known);
        }
        usage.cost_usd = counts.cost_usd.filter(|cost| (0.0..1e6).contains(cost)).or(usage.cost_usd);
    }
}
