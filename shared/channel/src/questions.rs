//! This module words an agent's questions for a channel, and checks the answers that come from buttons.

use everturn_contracts::{
    calls::OpenCalls,
    conversation::{Message, Principal},
    overview::Overview,
    question::Question,
};
use everturn_sdk::{Failure, StreamHandle};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Outgoing,
    markdown::{escape, paragraphs},
};

/// A press is ignored for this reason if its question was answered or cancelled, or has expired.
pub const QUESTION_CLOSED: &str = "question_closed";
/// A press is ignored for this reason if the question was put to somebody else.
pub const ANOTHER_PERSON: &str = "another_person";
/// If a choice is longer than this, all are listed in the text, because vendors cut or refuse longer labels.
const LABEL_CHARS: usize = 60;

/// A question whose choices can be buttons.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    /// This is the question's id, which is a number. A button should carry it, and its choice's index.
    pub id: String,
    /// This Markdown holds the question, and may begin with what the agent said before it.
    pub text: String,
    /// These are the labels, as plain text. There are 1 to 24, of 60 characters at most.
    pub choices: Vec<String>,
}

impl Choices {
    /// Returns the Markdown for a channel that has no buttons.
    pub fn as_list(&self) -> String {
        let list: Vec<_> = self.choices.iter().map(|choice| format!("- {}", escape(choice))).collect();
        paragraphs([self.text.as_str(), &list.join("\n")])
    }

    fn of(question: &Question, said: &str) -> Self {
        let choices = choices_of(question);
        let form = question.schema.as_ref().filter(|_| choices.is_empty()).map(explain).unwrap_or_default();
        Self { id: question.id.clone(), text: paragraphs([said, &question.question, &form]), choices }
    }
}

/// Returns the message that asks a question, after the text `said`.
pub(crate) fn outgoing(question: &Question, said: &str) -> Outgoing {
    let asked = Choices::of(question, said);
    let is_label = |choice: &String| choice.chars().count() <= LABEL_CHARS && !choice.trim().is_empty();
    if !asked.choices.is_empty() && asked.choices.iter().all(is_label) {
        Outgoing::Question(asked)
    } else {
        Outgoing::Text(asked.as_list())
    }
}

/// Returns the message that closes a question which was sent as `asked`.
pub(crate) fn closed(asked: Choices, answer: Option<&str>) -> Outgoing {
    let is_chosen =
        |choice: &&String| answer.is_some_and(|answer| answer.trim().eq_ignore_ascii_case(choice));
    Outgoing::QuestionClosed { chosen: asked.choices.iter().find(is_chosen).cloned(), question: asked }
}

/// Returns the question's own choices, or else the only values that its schema allows.
fn choices_of(question: &Question) -> Vec<String> {
    match question.schema.as_ref().and_then(only_field) {
        Some(field) if question.choices.is_empty() => Some(options(field))
            .filter(|it| it.len() <= everturn_contracts::limits::CHOICES)
            .unwrap_or_default(),
        _ => question.choices.clone(),
    }
}

/// Returns the schema of the one value that is asked for, unless there are several.
fn only_field(schema: &Value) -> Option<&Value> {
    match schema["properties"].as_object() {
        Some(fields) => fields.values().next().filter(|_| fields.len() == 1),
        None => Some(schema),
    }
}

fn options(field: &Value) -> Vec<String> {
    if field["type"] == "boolean" {
        return vec!["Yes".to_owned(), "No".to_owned()];
    }
    let named = field["oneOf"].as_array().into_iter().flatten().filter_map(|option| option.get("const"));
    let listed = field["enum"].as_array().into_iter().flatten().chain(named);
    listed.map(|option| option.as_str().map_or_else(|| option.to_string(), str::to_owned)).collect()
}

/// Says how to type an answer that fits a schema.
fn explain(schema: &Value) -> String {
    if let Some(field) = only_field(schema) {
        return format!("Please answer with {}", describe(field, false));
    }
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
    let line = |(name, field): (&String, &Value)| {
        let label = field["title"].as_str().filter(|title| !title.contains(':')).unwrap_or(name);
        format!("- {}: {}", escape(label), describe(field, !is_required(name)))
    };
    let lines: Vec<_> = schema["properties"].as_object().into_iter().flatten().map(line).collect();
    if lines.is_empty() {
        return String::new();
    }
    format!("Please answer with a line `name: value` for each of these:\n\n{}", lines.join("\n"))
}

fn describe(field: &Value, is_optional: bool) -> String {
    let options = options(field);
    let kind = match (field["type"].as_str(), field["format"].as_str()) {
        _ if !options.is_empty() => &options.join(" or "),
        (Some("integer"), _) => "a whole number",
        (Some("number"), _) => "a number",
        (Some("array"), _) => "a list in JSON",
        (Some("object"), _) => "an object in JSON",
        (_, Some("date")) => "a date such as 2030-12-31",
        (_, Some("date-time")) => "a time such as 2030-12-31T18:00:00Z",
        (_, Some("email")) => "an email address",
        (_, Some("uri")) => "a URL",
        _ => "text",
    };
    let optional = if is_optional { ", if you wish" } else { "" };
    escape(format!("{kind}{optional}. {}", field["description"].as_str().unwrap_or_default()).trim_end())
}

/// Returns the open questions, each with whether `sender` may answer it.
fn open<'a>(calls: &'a OpenCalls, sender: &'a Principal) -> impl Iterator<Item = (u64, Question, bool)> {
    calls.questions().map(move |(call, id, asked)| {
        let asked_of = calls.open.get(&call).and_then(|call| call.request.principal.as_ref());
        (id, asked.shown(id), asked_of.is_none_or(|principal| principal == sender))
    })
}

pub(crate) async fn open_for(stream: &StreamHandle, sender: &Principal) -> Result<Option<Question>, Failure> {
    stream.refresh().await?;
    let overview = stream.view::<Overview>("overview").await?.state;
    Ok(open(&overview.calls, sender).find_map(|(_, question, is_theirs)| is_theirs.then_some(question)))
}

/// Returns the text of a choice, or the reason why `sender` cannot answer with it.
pub(crate) async fn choice(
    stream: &StreamHandle,
    id: &str,
    index: usize,
    sender: &Principal,
) -> Result<Result<String, &'static str>, Failure> {
    stream.refresh().await?;
    let overview = stream.view::<Overview>("overview").await?.state;
    let now = stream.store().host().now();
    let found =
        open(&overview.calls, sender).find(|(_, question, _)| question.id == id && now < question.expires_at);
    let Some((asked_at, question, is_theirs)) = found else { return Ok(Err(QUESTION_CLOSED)) };
    if !is_theirs {
        return Ok(Err(ANOTHER_PERSON));
    }
    // An answer may be waiting for the agent to take it. A second press would then start a turn of its own.
    for turn in overview.turns.0.range(asked_at..).map(|(turn, _)| *turn) {
        if stream.event::<Message>(turn).await?.is_some_and(|message| message.answers.as_deref() == Some(id))
        {
            return Ok(Err(QUESTION_CLOSED));
        }
    }
    Ok(choices_of(&question).into_iter().nth(index).ok_or(QUESTION_CLOSED))
}
