//! This module shows an approval as a message with two buttons.

use everturn_channel::escape_invisible;
use everturn_contracts::calls::{Approval, ApprovalStatus, Call};
use everturn_slack_contract::{Settings, is_id};
use serde_json::{Value, json};

use super::blocks::{button, section};
use crate::{
    api,
    mrkdwn::{self, SECTION_UNITS},
};

pub(crate) const APPROVE: &str = "everturn_approve";
pub(crate) const REJECT: &str = "everturn_reject";
const MOST_SECTIONS: usize = 3;
/// This much of a guard's note fits in a section, however much of it has to be escaped.
const NOTE_CHARS: usize = 500;
const EDITED: &str = "The arguments were changed after the agent wrote them. These are the ones in force:";

/// Builds the message. `call` is `None` if the call's conversation is gone.
pub(super) fn message(
    channel: &str,
    id: &str,
    call: Option<&Call>,
    is_open: bool,
    settings: &Settings,
) -> Value {
    let tool = mrkdwn::escape_entities(call.map_or("a tool", |call| &call.tool));
    let arguments = call.map_or_else(String::new, |call| escape_invisible(call.arguments.json()));
    let mut sections = mrkdwn::split(&format!("```\n{arguments}\n```"), SECTION_UNITS);
    // Nobody should approve what they cannot see.
    let is_whole = sections.len() <= MOST_SECTIONS;
    sections.truncate(MOST_SECTIONS);
    let heading = if is_open {
        format!("May I call `{tool}`?")
    } else {
        format!("The call to `{tool}` {}.", ending(call.and_then(|call| call.approval.as_ref())))
    };
    let note = call.and_then(|call| call.approval.as_ref()?.note.as_deref()).map(|note| {
        let note: String = escape_invisible(note).chars().take(NOTE_CHARS).collect();
        format!("A guard asks for this approval: {}", mrkdwn::escape_entities(&note))
    });
    let edited = call.and_then(|call| call.original_arguments.as_ref()).map(|_| EDITED.to_owned());
    let texts = [&heading].into_iter().chain(&note).chain(&edited).chain(&sections);
    let mut blocks: Vec<_> = texts.map(|text| section(text)).collect();
    if is_open && is_whole && !settings.approvers.is_empty() {
        let mut buttons = [button(APPROVE, id, "Approve"), button(REJECT, id, "Reject")];
        (buttons[0]["style"], buttons[1]["style"]) = ("primary".into(), "danger".into());
        blocks.push(json!({"type": "actions", "elements": buttons}));
    } else if is_open {
        let why = if is_whole { "Nobody may approve from Slack" } else { "This is too long to show here" };
        blocks.push(section(&format!(
            "{why}. An operator can answer with `everturn approvals`; the id is `{id}`."
        )));
    }
    let mut message = api::message(channel, &heading);
    message["blocks"] = blocks.into();
    message
}

fn ending(approval: Option<&Approval>) -> String {
    let decider = approval.and_then(|approval| approval.decided_by.as_ref());
    let user = decider
        .filter(|by| by.token.starts_with("connection:"))
        .and_then(|by| by.user.as_ref()?.strip_prefix("slack:"));
    let by = user.filter(|user| is_id(user)).map(|user| format!(" by <@{user}>")).unwrap_or_default();
    match approval.map(|approval| approval.status) {
        Some(ApprovalStatus::Approved) => format!("was approved{by}"),
        Some(ApprovalStatus::Rejected) => format!("was rejected{by}"),
        Some(ApprovalStatus::Expired) => "was not approved in time".to_owned(),
        _ => "was cancelled".to_owned(),
    }
}
