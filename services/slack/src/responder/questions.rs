//! This module shows a question's choices as buttons.

use everturn_channel::Choices;
use serde_json::{Value, json};

use super::blocks::{button, section};
use crate::{
    api,
    mrkdwn::{self, SECTION_UNITS},
};

/// A button's action is this followed by its choice's index, because Slack wants each to be unique. Its value is the
/// question's id.
pub(crate) const CHOOSE: &str = "everturn_choose_";

/// Returns the messages that ask a question. The last one has the buttons.
pub(super) fn messages(channel: &str, question: &Choices) -> Vec<Value> {
    let (earlier, last) = parts(question);
    let choice = |(index, label): (usize, &String)| button(&format!("{CHOOSE}{index}"), &question.id, label);
    let buttons: Vec<_> = question.choices.iter().enumerate().map(choice).collect();
    let mut asking = api::message(channel, &last);
    asking["blocks"] = json!([section(&last), {"type": "actions", "elements": buttons}]);
    earlier.iter().map(|text| api::message(channel, text)).chain([asking]).collect()
}

/// Returns the edit that removes the buttons, and shows the choice if one was made.
pub(super) fn closed(channel: &str, ts: &str, question: &Choices, chosen: Option<&str>) -> Value {
    let mut blocks = vec![section(&parts(question).1)];
    let note = |chosen| json!({"type": "plain_text", "text": format!("Answer: {chosen}")});
    blocks.extend(chosen.map(|chosen| json!({"type": "context", "elements": [note(chosen)]})));
    let mut edit = api::message(channel, mrkdwn::beginning(&question.text, false).as_deref().unwrap_or("…"));
    (edit["ts"], edit["blocks"]) = (ts.into(), blocks.into());
    edit
}

/// Returns the parts of the question's text, with the last one apart.
fn parts(question: &Choices) -> (Vec<String>, String) {
    let mut parts = mrkdwn::split(&question.text, SECTION_UNITS);
    let last = parts.pop().unwrap_or_else(|| "…".to_owned());
    (parts, last)
}
