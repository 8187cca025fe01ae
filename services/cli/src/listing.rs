//! Printing what the API answers.

use anyhow::Result;
use serde_json::Value;

use crate::{client::Client, terminal};

/// A table's column: its heading, and a function that returns an item's cell.
pub type Column = (&'static str, fn(&Value) -> String);

/// Formats a value for a table, on one line and with no character that could hide or reorder its neighbours.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => terminal::one_line(text),
        other => terminal::one_line(&other.to_string()),
    }
}

/// Returns the items of a value that is a list.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub async fn print<const N: usize>(
    client: &Client,
    path: &str,
    most: usize,
    columns: [Column; N],
    json: bool,
) -> Result<()> {
    let mut rows = vec![columns.map(|(heading, _)| heading.to_owned())];
    let take = |item: Box<serde_json::value::RawValue>| {
        if json {
            return terminal::json(&item);
        }
        let item = serde_json::from_str(item.get())?;
        rows.push(columns.map(|(_, show)| show(&item)));
        Ok(())
    };
    client.each(path, None, most, take).await?;
    if json { Ok(()) } else { terminal::table(&rows) }
}

/// Sends a request, and prints its answer or else `done`.
pub async fn confirm(
    client: &Client,
    request: reqwest::RequestBuilder,
    done: &str,
    json: bool,
) -> Result<()> {
    let answer = client.send(request).await?.text().await?;
    if !json {
        terminal::line(done)
    } else if answer.is_empty() {
        Ok(())
    } else {
        terminal::line(answer.replace(['\n', '\r'], " "))
    }
}
