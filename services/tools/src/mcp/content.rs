//! Turns the result of an MCP call into text, data and files.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use everturn_contracts::limits;
use everturn_sdk::{
    Failure,
    host::{Content, NewFile},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{failure, session::Session};
use crate::{accounts::is_unauthorized, answer::Answer, room::Room};

/// How long all the resources that one result links to may take to read.
const LINKS_TIME: Duration = Duration::from_secs(10);

/// The parts of one result, in their order.
#[derive(Default)]
struct Parts {
    lines: Vec<String>,
    files: Vec<NewFile>,
}

pub(super) async fn of_result(
    session: &Session,
    room: &Room,
    function: &str,
    mut result: Value,
) -> Result<Answer, Failure> {
    let mut take = |name: &str| result.get_mut(name).map(Value::take).filter(|value| !value.is_null());
    let (structured, is_error) = (take("structuredContent"), take("isError") == Some(true.into()));
    let blocks = match take("content") {
        Some(Value::Array(blocks)) => blocks,
        None if structured.is_some() || is_error => Vec::new(),
        _ => return Err(failure::unreadable("it has no content")),
    };
    let (mut parts, deadline) = (Parts::default(), Instant::now() + LINKS_TIME);
    let (data, repeated) = data_of(structured, &blocks);
    for (index, block) in blocks.iter().enumerate().filter(|(index, _)| !repeated.contains(index)) {
        let name = format!("{function}-{}", index + 1);
        match block["type"].as_str().unwrap_or_default() {
            "resource" => parts.add_resource(&block["resource"], &name),
            "resource_link" => parts.add_link(session, room, block, (!is_error).then_some(deadline)).await,
            _ if let Some(text) = block["text"].as_str() => parts.lines.push(text.to_owned()),
            _ if let Some(base64) = block["data"].as_str() => {
                parts.add_file(&name, &block["mimeType"], base64)
            }
            kind => parts.lines.push(format!("[A part of the kind {kind:?} cannot be read.]")),
        }
    }
    if is_error {
        let lost = (!parts.files.is_empty()).then(|| "[The files of an error are not kept.]".to_owned());
        let lines: Vec<_> = parts.lines.into_iter().chain(data).chain(lost).collect();
        return Err(function_failure(&lines.join("\n")));
    }
    // Structured content has no audience, so it may be shown only if a block says the same.
    let is_for_user =
        !blocks.is_empty() && blocks.iter().all(is_for_user) && (data.is_none() || !repeated.is_empty());
    Ok(Answer { is_for_user, ..Content { text: parts.lines.join("\n"), data, files: parts.files }.into() })
}

fn is_for_user(block: &Value) -> bool {
    block["annotations"]["audience"]
        .as_array()
        .is_some_and(|audience| audience.iter().any(|role| role == "user"))
}

/// Returns the failure of a function that has run. Its words must not pass for a 401, after which the call is made again.
fn function_failure(text: &str) -> Failure {
    let failure = Failure::permanent("tool_refused", text);
    if is_unauthorized(&failure) {
        return Failure::permanent("tool_refused", format!("the function failed: {text}"));
    }
    failure
}

/// Returns the result's data as text, and the indexes of the blocks that only repeat it.
///
/// Servers repeat structured content as text for older clients. Python's also wraps any value that is not
/// an object as `{"result": …}`, and gives a list as one block for each item.
fn data_of(structured: Option<Value>, blocks: &[Value]) -> (Option<String>, BTreeSet<usize>) {
    let Some(structured) = structured else { return Default::default() };
    let texts = blocks.iter().enumerate().filter_map(|(index, block)| Some((index, block["text"].as_str()?)));
    let texts: Vec<_> = texts.collect();
    let spells =
        |text: &str, value: &Value| value == text || text.parse::<Value>().is_ok_and(|it| it == *value);
    let wrapped = structured.as_object().filter(|members| members.len() == 1).and_then(|it| it.get("result"));
    // The server's own spelling is kept, since it may have more digits than a parsed number.
    if let Some((index, text)) = texts.iter().find(|(_, text)| spells(text, &structured)) {
        return (Some((*text).to_owned()), [*index].into());
    }
    match (wrapped, &texts[..]) {
        (Some(Value::Array(items)), _)
            if items.len() == texts.len()
                && texts.iter().zip(items).all(|((_, text), item)| spells(text, item)) =>
        {
            (Some(structured.to_string()), texts.iter().map(|(index, _)| *index).collect())
        }
        (Some(value), [(index, text)]) if spells(text, value) => (Some((*text).to_owned()), [*index].into()),
        _ => (Some(structured.to_string()), Default::default()),
    }
}

impl Parts {
    fn add_resource(&mut self, resource: &Value, usual_name: &str) {
        match (resource["text"].as_str(), resource["blob"].as_str()) {
            (Some(text), _) => self.lines.push(text.to_owned()),
            (None, base64) => {
                self.add_file(
                    name_in(resource).unwrap_or(usual_name),
                    &resource["mimeType"],
                    base64.unwrap_or_default(),
                );
            }
        }
    }

    /// A model cannot follow a link by itself, so the resource is read from the server if that can be done.
    async fn add_link(&mut self, session: &Session, room: &Room, link: &Value, deadline: Option<Instant>) {
        let about = ["uri", "name", "mimeType", "description"].map(|field| link[field].as_str());
        self.lines.push(format!("[A link: {}]", about.into_iter().flatten().collect::<Vec<_>>().join(", ")));
        let has_resources = session.info().is_some_and(|info| info.capabilities.resources.is_some());
        let Some(deadline) = deadline.filter(|_| has_resources) else { return };
        let bytes = self.files.iter().map(|file| file.bytes().len() as u64).sum::<u64>();
        let bytes = bytes.saturating_add(link["size"].as_u64().unwrap_or(0));
        if bytes >= limits::RESULT_BYTES as u64
            || self.files.len() >= limits::RESULT_FILES
            || Instant::now() >= deadline
        {
            return self
                .lines
                .push("[It was not read, because the result has reached its limits.]".to_owned());
        }
        // The request's own time-out is longer, because reaching that would end the session.
        let reading = session.read(&link["uri"], 2 * LINKS_TIME, room);
        let Some(Ok(read)) = room.pauses.within(deadline - Instant::now(), reading).await else {
            return self.lines.push("[The server did not give its content.]".to_owned());
        };
        for resource in read["contents"].as_array().into_iter().flatten() {
            let name = link["name"].as_str().or(name_in(resource)).unwrap_or_default();
            let media_type =
                if resource["mimeType"].is_string() { &resource["mimeType"] } else { &link["mimeType"] };
            match resource["text"].as_str() {
                Some(text) => {
                    // The text has come as JSON, so it is UTF-8 whatever its type says.
                    let media_type = everturn_sdk::text::essence(media_type.as_str().unwrap_or("text/plain"));
                    self.add(NewFile::new(name, &media_type, text.to_owned().into()));
                }
                None => self.add_file(name, media_type, resource["blob"].as_str().unwrap_or_default()),
            }
        }
    }

    fn add_file(&mut self, name: &str, media_type: &Value, base64: &str) {
        // Some servers wrap the lines, and some leave the padding out.
        let unwrapped: String = base64.split_ascii_whitespace().collect();
        match BASE64_STANDARD_NO_PAD.decode(unwrapped.trim_end_matches('=')) {
            Ok(bytes) => self.add(NewFile::new(name, media_type.as_str().unwrap_or_default(), bytes.into())),
            Err(error) => {
                self.lines.push(format!("[The file {name} is lost, because it is not base64: {error}]"))
            }
        }
    }

    fn add(&mut self, file: NewFile) {
        self.lines.push(format!("[The file {file}]"));
        self.files.push(file);
    }
}

fn name_in(resource: &Value) -> Option<&str> {
    resource["uri"].as_str()?.split(['?', '#']).next()?.rsplit('/').next().filter(|name| !name.is_empty())
}
