//! Prints a conversation's transcript.

use anyhow::Result;
use everturn_base::limits;
use everturn_contracts::question::Question;
use everturn_conversation::transcript::{Item, Role};
use reqwest::Method;
use serde_json::value::RawValue;

use crate::{
    client::{Client, Page, encode, segment},
    terminal,
};

pub async fn print(
    client: &Client,
    id: &str,
    channel: Option<&str>,
    last: Option<usize>,
    json: bool,
) -> Result<()> {
    let channel = channel.map(|channel| format!("?channel={}", encode(channel))).unwrap_or_default();
    let conversation = format!("conversations/{}", segment(id)?);
    let (path, mut printed) = (format!("{conversation}/messages{channel}"), 0);
    let mut show = |item: Box<RawValue>| {
        printed += 1;
        if json { terminal::json(&item) } else { terminal::line(entry(&serde_json::from_str(item.get())?)) }
    };
    match last {
        Some(count) => latest(client, &path, count).await?.into_iter().try_for_each(&mut show)?,
        None => client.each(&path, None, usize::MAX, &mut show).await?,
    }
    if printed == 0 {
        // A mistyped id has an empty transcript too, but this request fails for it.
        client.send(client.request(Method::GET, &format!("{conversation}{channel}"))).await?;
    }
    Ok(())
}

async fn latest(client: &Client, path: &str, count: usize) -> Result<Vec<Box<RawValue>>> {
    let (mut items, mut cursor) = (Vec::new(), None);
    while items.len() < count {
        let limit = (count - items.len()).min(limits::PAGE_ITEMS).to_string();
        let query = [("latest", Some("true".to_owned())), ("limit", Some(limit)), ("cursor", cursor)];
        let page: Page<_> = client.json(client.request(Method::GET, path).query(&query)).await?;
        items.splice(..0, page.items);
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    Ok(items)
}

/// Returns a message under its speaker's name. Further lines are indented, so that no text can pass for another message.
pub fn entry(item: &Item) -> String {
    let speaker = match (item.role, &item.person, &item.call) {
        (Role::User, ..) => if item.is_context { "context" } else { "user" }.to_owned(),
        (_, Some(person), _) => format!("{} (a person)", person.name.as_deref().unwrap_or("operator")),
        (_, _, Some(call)) => format!("{} (a tool)", call.tool),
        _ => item.agent.clone().unwrap_or_else(|| "assistant".to_owned()),
    };
    let result = item.call.as_ref().and_then(|call| call.result.clone());
    let text = item.question.as_ref().map(question_text).or(result).unwrap_or_else(|| item.text.clone());
    let files = item
        .files
        .iter()
        .map(|file| format!("[file: {}, {} bytes]", terminal::one_line(&file.name), file.bytes));
    let error = item.error.iter().map(|error| format!("[failed: {} ({})]", error.message, error.code));
    let lines =
        Vec::from_iter(Some(text).filter(|text| !text.is_empty()).into_iter().chain(files).chain(error));
    format!("{}: {}", terminal::one_line(&speaker), lines.join("\n").replace('\n', "\n  "))
}

/// Returns a question with its choices, or with the fields that its answer should have.
pub fn question_text(question: &Question) -> String {
    let choices = question.choices.iter().map(|choice| format!("- {choice}"));
    let fields = question
        .schema
        .as_ref()
        .and_then(|schema| schema["properties"].as_object())
        .filter(|fields| fields.len() > 1);
    let form = fields.map(|fields| {
        format!(
            "(Answer with a JSON object of {}.)",
            Vec::from_iter(fields.keys().map(String::as_str)).join(", ")
        )
    });
    Vec::from_iter([question.question.clone()].into_iter().chain(choices).chain(form)).join("\n")
}
