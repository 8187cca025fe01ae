//! The messages of a request, in either API's spelling.

use everturn_base::Invalid;
use everturn_contracts::{
    client::{Answered, Earlier},
    limits,
    model::AskedCall,
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::hints;
use crate::{
    clients::fields::{Fields, Parsed},
    conversations::attachments::Upload,
};

pub(super) enum Item {
    User { text: String, uploads: Vec<Upload> },
    Assistant { text: String, calls: Vec<AskedCall> },
    Output(Output),
}

pub(super) struct Output {
    pub call: String,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Transcript {
    /// The request's field that held the messages: `messages` or `input`.
    pub field: &'static str,
    /// The system and developer messages, wherever they stood.
    pub system: Vec<String>,
    pub items: Vec<Item>,
}

impl Transcript {
    pub fn of_messages(body: &mut Fields) -> Parsed<Self> {
        let mut transcript = Self { field: "messages", ..Self::default() };
        body.objects("messages")?.into_iter().try_for_each(|message| transcript.add_message(message))?;
        Ok(transcript)
    }

    pub fn of_input(body: &mut Fields) -> Parsed<Self> {
        let mut transcript = Self { field: "input", ..Self::default() };
        if let Some(text) = body.take_if_text("input") {
            transcript.items.push(Item::User { text, uploads: Vec::new() });
        }
        for mut item in body.objects("input")? {
            match item.take::<String>("type")?.as_deref() {
                None | Some("message") => transcript.add_message(item)?,
                Some("function_call") => {
                    let id = item.require("call_id")?;
                    transcript.add_reply(String::new(), vec![call(id, item)?]);
                }
                Some("function_call_output") => transcript.add_output(item, "call_id", "output")?,
                // A reasoning item must be another provider's, because Everturn's responses have none. No model here
                // could read it.
                Some("reasoning") => {}
                Some(_) => {
                    let reason =
                        "must be `message`, `function_call`, `function_call_output` or `item_reference`";
                    return Err(item.invalid("type", reason));
                }
            }
        }
        Ok(transcript)
    }

    fn add_message(&mut self, mut message: Fields) -> Parsed<()> {
        let (role, name) = (message.require::<String>("role")?, message.take::<String>("name")?);
        match role.as_str() {
            "system" | "developer" => self.system.push(only_text(&mut message, "content")?),
            "user" => {
                let (text, uploads) = content(&mut message, "content")?;
                if text.trim().is_empty() && uploads.is_empty() {
                    return Err(message.invalid("content", "must not be blank"));
                }
                let text = name.map(|name| format!("{name}: {text}")).unwrap_or(text);
                self.items.push(Item::User { text, uploads });
            }
            "assistant" => {
                let calls = message.objects("tool_calls")?.into_iter().map(nested_call);
                self.add_reply(only_text(&mut message, "content")?, calls.collect::<Parsed<_>>()?);
            }
            "tool" => return self.add_output(message, "tool_call_id", "content"),
            _ => {
                return Err(
                    message.invalid("role", "must be `system`, `developer`, `user`, `assistant` or `tool`")
                );
            }
        }
        message.skip(&hints::OF_ITEMS);
        message.end()
    }

    /// Adds a reply, or extends the last one, because the Responses API splits one reply into several items.
    fn add_reply(&mut self, more: String, more_calls: Vec<AskedCall>) {
        let Some(Item::Assistant { text, calls }) = self.items.last_mut() else {
            return self.items.push(Item::Assistant { text: more, calls: more_calls });
        };
        if !text.is_empty() && more.starts_with(|first: char| !first.is_whitespace()) {
            text.push_str("\n\n");
        }
        text.push_str(&more);
        calls.extend(more_calls);
    }

    fn add_output(&mut self, mut item: Fields, id: &str, text: &str) -> Parsed<()> {
        self.items.push(Item::Output(Output { call: item.require(id)?, text: only_text(&mut item, text)? }));
        // The call has named its function already.
        item.skip(&["name"]);
        item.skip(&hints::OF_ITEMS);
        item.end()
    }

    /// Returns the index of the last reply, and its calls.
    pub fn last_reply(&self) -> Option<(usize, &[AskedCall])> {
        self.items.iter().enumerate().rev().find_map(|(index, item)| match item {
            Item::Assistant { calls, .. } => Some((index, calls.as_slice())),
            _ => None,
        })
    }

    /// Takes the outputs at the start, which answer a reply that is not among the items.
    pub fn take_first_outputs(&mut self) -> Vec<Output> {
        let count = self.items.iter().take_while(|item| matches!(item, Item::Output(_))).count();
        let output = |item| if let Item::Output(output) = item { Some(output) } else { None };
        self.items.drain(..count).filter_map(output).collect()
    }

    /// Returns the history, in which each reply is joined with its results, and the files of all the messages.
    pub fn into_history(self) -> Parsed<(Vec<Earlier>, Vec<Upload>)> {
        let (mut history, mut all_uploads) = (Vec::new(), Vec::new());
        let mut items = self.items.into_iter().peekable();
        while let Some(item) = items.next() {
            history.push(match item {
                Item::User { text, uploads } => {
                    let files = uploads.iter().map(|upload| upload.file.clone()).collect();
                    all_uploads.extend(uploads);
                    Earlier::User { text, files }
                }
                Item::Assistant { text, calls } => {
                    let mut outputs = Vec::new();
                    while let Some(Item::Output(output)) =
                        items.next_if(|item| matches!(item, Item::Output(_)))
                    {
                        outputs.push(output);
                    }
                    let results = results(self.field, calls.iter().map(|call| call.id.clone()), outputs)?;
                    let calls =
                        calls.into_iter().zip(results).map(|(call, result)| Answered { call, result });
                    Earlier::Assistant { text, calls: calls.collect() }
                }
                Item::Output(output) => return Err(unasked(self.field, &output)),
            });
        }
        Ok((history, all_uploads))
    }
}

/// Returns a digest that two lists of items share only if a model would read the same in them.
pub(super) fn digest(items: &[Item]) -> String {
    let mut hasher = Sha256::new();
    for item in items {
        let said = match item {
            Item::User { text, uploads } => {
                json!(["user", text, Vec::from_iter(uploads.iter().map(|upload| &upload.file.blob.digest))])
            }
            Item::Assistant { text, calls } => json!(["assistant", text, calls]),
            Item::Output(Output { call, text }) => json!(["output", call, text]),
        };
        hasher.update(said.to_string());
    }
    hex::encode(&hasher.finalize()[..16])
}

/// Returns exactly one result for each call, in the order of the calls.
pub(super) fn results(
    field: &str,
    calls: impl Iterator<Item = String>,
    outputs: Vec<Output>,
) -> Parsed<Vec<String>> {
    let mut left = std::collections::HashMap::<_, std::collections::VecDeque<_>>::new();
    outputs.into_iter().for_each(|output| left.entry(output.call.clone()).or_default().push_back(output));
    let take = |call: String| {
        let output = left.get_mut(&call).and_then(|outputs| outputs.pop_front());
        output
            .map(|output| output.text)
            .ok_or_else(|| Invalid::new(field, format!("has no output for the call {call}")))
    };
    let results = calls.map(take).collect::<Parsed<_>>()?;
    left.values().flatten().next().map_or(Ok(results), |output| Err(unasked(field, output)))
}

pub(super) fn unasked(field: &str, output: &Output) -> Invalid {
    Invalid::new(
        field,
        format!("has an output for {}, which is no open call of the reply before it", output.call),
    )
}

fn nested_call(mut outer: Fields) -> Parsed<AskedCall> {
    let asked = call(outer.require("id")?, outer.object("function")?)?;
    outer.allow_only("type", &[json!("function")])?;
    outer.skip(&hints::OF_ITEMS);
    outer.end().map(|()| asked)
}

fn call(id: String, mut function: Fields) -> Parsed<AskedCall> {
    let (name, arguments) = (function.require("name")?, function.require("arguments")?);
    function.skip(&hints::OF_ITEMS);
    function.end().map(|()| AskedCall { id, name, arguments, signature: None })
}

fn only_text(holder: &mut Fields, member: &str) -> Parsed<String> {
    match content(holder, member)? {
        (text, uploads) if uploads.is_empty() => Ok(text),
        _ => Err(holder.invalid(member, "may hold only text: files belong in a user's message")),
    }
}

fn content(holder: &mut Fields, member: &str) -> Parsed<(String, Vec<Upload>)> {
    let (mut texts, mut uploads) = (Vec::from_iter(holder.take_if_text(member)), Vec::new());
    for mut part in holder.objects(member)? {
        match part.require::<String>("type")?.as_str() {
            "text" | "input_text" | "output_text" => texts.push(part.require("text")?),
            "refusal" => texts.push(part.require("refusal")?),
            "input_image" => uploads.push(upload(&mut part, "image_url")?),
            "input_file" => uploads.push(upload(&mut part, "file_data")?),
            kind @ ("image_url" | "file") => {
                let mut inner = part.object(kind)?;
                uploads.push(upload(&mut inner, if kind == "file" { "file_data" } else { "url" })?);
                inner.end()?;
            }
            _ => return Err(part.invalid("type", "is not supported: a part is text, an image or a file")),
        }
        part.skip(&hints::OF_ITEMS);
        part.end()?;
    }
    if uploads.len() > limits::ATTACHMENTS {
        return Err(holder.invalid(member, format!("may hold {} files at most", limits::ATTACHMENTS)));
    }
    Ok((texts.join("\n"), uploads))
}

fn upload(part: &mut Fields, member: &str) -> Parsed<Upload> {
    part.skip(&hints::OF_FILES);
    let url = part.take::<String>(member)?.unwrap_or_default();
    Upload::of_data_url(&part.name(member), part.take("filename")?, &url)
}
