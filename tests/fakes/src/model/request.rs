//! Reads a request in any format.

use axum::http::HeaderMap;
use serde_json::Value;

use super::{Call, Format};

#[derive(Clone, Debug)]
pub struct Request {
    pub format: Format,
    pub model: String,
    pub system: Option<String>,
    /// Each message's role and text. The roles are `user`, `assistant` and, for each result, `tool`, in every
    /// format. A user's text is without the paragraph that says when it was sent.
    pub messages: Vec<(String, String)>,
    /// The names of the functions that the model may call.
    pub functions: Vec<String>,
    /// Every call in the history, oldest first.
    pub calls: Vec<Call>,
    pub headers: HeaderMap,
    /// The body, which is null if it was not JSON.
    pub body: Value,
    /// The message with which the fake refused it for breaking a rule or overflowing the window.
    pub refusal: Option<String>,
}

impl Request {
    pub(super) fn parse(
        format: Format,
        model_in_path: Option<&str>,
        headers: HeaderMap,
        body: &[u8],
    ) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let mut request = Self {
            format,
            model: model_in_path.or(body["model"].as_str()).unwrap_or_default().to_owned(),
            system: None,
            messages: Vec::new(),
            functions: Vec::new(),
            calls: Vec::new(),
            headers,
            body: Value::Null,
            refusal: None,
        };
        match format {
            Format::OpenAi => request.read_chat(&body),
            Format::Responses => request.read_responses(&body),
            Format::Anthropic => request.read_anthropic(&body),
            Format::Gemini => request.read_gemini(&body),
        }
        if body["tool_choice"]["type"] != "none" {
            request.functions = declared(format, &body).map(|(name, _)| name.to_owned()).collect();
        }
        Self { body, ..request }
    }

    pub fn last_user_text(&self) -> &str {
        self.messages.iter().rfind(|(role, _)| role == "user").map_or("", |(_, text)| text)
    }

    /// Returns the text of every result, oldest first.
    pub fn results(&self) -> Vec<&str> {
        self.messages.iter().filter(|(role, _)| role == "tool").map(|(_, text)| text.as_str()).collect()
    }

    /// Returns the results that the request ends with. There are none if a user spoke last.
    pub fn last_results(&self) -> Vec<&str> {
        let start = self.messages.iter().rposition(|(role, _)| role != "tool").map_or(0, |other| other + 1);
        self.messages[start..].iter().map(|(_, text)| text.as_str()).collect()
    }

    /// Returns the size of all messages, arguments and results, which is what the window limits.
    pub fn text_bytes(&self) -> usize {
        let texts = self.messages.iter().map(|(_, text)| text);
        texts.chain(self.calls.iter().map(|call| &call.arguments)).map(String::len).sum()
    }

    fn read_chat(&mut self, body: &Value) {
        for message in items(&body["messages"]) {
            match string(&message["role"]) {
                "system" | "developer" if self.system.is_none() => {
                    self.system = Some(text_of(&message["content"]))
                }
                role => self.say(role, words_of(role, &message["content"])),
            }
            for call in items(&message["tool_calls"]) {
                self.called(&call["id"], &call["function"]["name"], &call["function"]["arguments"]);
            }
        }
    }

    fn read_responses(&mut self, body: &Value) {
        self.system = body.get("instructions").map(text_of);
        for item in items(&body["input"]) {
            match string(&item["type"]) {
                "" | "message" => match string(&item["role"]) {
                    "system" | "developer" if self.system.is_none() && self.messages.is_empty() => {
                        self.system = Some(text_of(&item["content"]));
                    }
                    role => self.say(role, words_of(role, &item["content"])),
                },
                "function_call_output" => self.say("tool", text_of(&item["output"])),
                "function_call" => {
                    // The other formats put calls in a message, even when it has no text.
                    if self.messages.last().is_none_or(|(role, _)| role != "assistant") {
                        self.say("assistant", String::new());
                    }
                    self.called(&item["call_id"], &item["name"], &item["arguments"]);
                }
                _ => {}
            }
        }
    }

    fn read_anthropic(&mut self, body: &Value) {
        self.system = body.get("system").map(text_of);
        for message in items(&body["messages"]) {
            let (content, before) = (&message["content"], self.messages.len());
            for block in items(content) {
                match string(&block["type"]) {
                    "tool_use" => self.called(&block["id"], &block["name"], &block["input"]),
                    "tool_result" => self.say("tool", text_of(&block["content"])),
                    _ => {}
                }
            }
            if self.messages.len() == before || !text_of(content).is_empty() {
                let role = string(&message["role"]);
                self.say(role, words_of(role, content));
            }
        }
    }

    fn read_gemini(&mut self, body: &Value) {
        self.system = body.get("systemInstruction").map(|content| text_of(&content["parts"]));
        for content in items(&body["contents"]) {
            let (parts, before) = (&content["parts"], self.messages.len());
            for part in items(parts) {
                if let Some(call) = part.get("functionCall") {
                    self.called(&call["id"], &call["name"], &call["args"]);
                }
                if let Some(response) = part.pointer("/functionResponse/response") {
                    let result = response.get("error").or(response.get("output")).unwrap_or(response);
                    self.say("tool", as_text(result));
                }
            }
            if self.messages.len() == before || !text_of(parts).is_empty() {
                let role = if content["role"] == "model" { "assistant" } else { "user" };
                self.say(role, words_of(role, parts));
            }
        }
    }

    fn say(&mut self, role: &str, text: String) {
        self.messages.push((role.to_owned(), text));
    }

    fn called(&mut self, id: &Value, name: &Value, arguments: &Value) {
        let arguments = as_text(arguments);
        self.calls.push(Call { id: string(id).to_owned(), name: string(name).to_owned(), arguments });
    }
}

/// Returns the name and the schema of each function in `tools`.
pub(super) fn declared(format: Format, body: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let functions = items(&body["tools"]).flat_map(move |tool| match format {
        Format::OpenAi => vec![(&tool["function"], "parameters")],
        Format::Responses if tool["type"] == "function" => vec![(tool, "parameters")],
        Format::Anthropic if matches!(string(&tool["type"]), "" | "custom") => vec![(tool, "input_schema")],
        Format::Gemini => {
            items(&tool["functionDeclarations"]).map(|one| (one, "parametersJsonSchema")).collect()
        }
        _ => Vec::new(),
    });
    functions.map(|(function, schema)| (string(&function["name"]), &function[schema]))
}

pub(super) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Returns the texts in content, which is a string or a list of parts that have a `text`.
fn texts(content: &Value) -> impl Iterator<Item = &str> {
    let parts = items(content).filter(|part| part["thought"] != true);
    parts.map(|part| string(&part["text"])).chain([string(content)])
}

pub(super) fn text_of(content: &Value) -> String {
    texts(content).collect()
}

fn words_of(role: &str, content: &Value) -> String {
    if role == "user" { texts(content).map(without_time).collect() } else { text_of(content) }
}

/// Removes a last paragraph such as `[Sent Friday 2027-01-01 10:12 UTC]`.
fn without_time(text: &str) -> &str {
    let (words, last) = text.rsplit_once("\n\n").unwrap_or(("", text));
    let time = last.strip_prefix("[Sent ").and_then(|rest| rest.split_once("day "));
    let is_time = time
        .is_some_and(|(_, time)| time.replace(|c: char| c.is_ascii_digit(), "0") == "0000-00-00 00:00 UTC]");
    if is_time { words } else { text }
}
