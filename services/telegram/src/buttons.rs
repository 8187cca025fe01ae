//! This module shows an approval as a message with two buttons, and a question's choices as one button each.

use everturn_channel::{Choices, escape_invisible};
use everturn_contracts::{
    approval::Verdict,
    calls::{Approval, ApprovalStatus, Call},
};
use everturn_sdk::StreamId;
use everturn_telegram_contract::Settings;
use serde_json::{Value, json};

use crate::{digest, html};

/// The data of a choice's button begins with this.
pub(crate) const CHOICE: &str = "q:";

/// Returns a button's data. It holds a digest, because a button carries at most 64 bytes and an approval's id
/// can be longer.
pub(crate) fn data(verdict: Verdict, approval: &str) -> String {
    let word = if verdict == Verdict::Approve { "approve" } else { "reject" };
    format!("{word}:{}", digest(approval))
}

/// Returns the keyboard of a question. Each choice has a row, because Telegram cuts labels that share one.
pub(crate) fn choices(conversation: &StreamId, question: &Choices) -> Value {
    let (id, place) = (&question.id, digest(conversation.name()));
    let row =
        |(index, label)| json!([{"text": label, "callback_data": format!("{CHOICE}{id}:{index}:{place}")}]);
    json!({"inline_keyboard": Vec::from_iter(question.choices.iter().enumerate().map(row))})
}

/// Returns the question's id and the choice's index, unless the button belongs to another conversation. After `/new`,
/// a question may have the same id as an earlier one in the chat.
pub(crate) fn read_choice<'a>(conversation: &StreamId, data: &'a str) -> Option<(&'a str, usize)> {
    let (choice, place) = data.strip_prefix(CHOICE)?.rsplit_once(':')?;
    let (id, index) = choice.split_once(':').filter(|_| place == digest(conversation.name()))?;
    Some((id, index.parse().ok()?))
}

/// Returns the HTML of the question, and its keyboard if it can be answered in Telegram.
pub(crate) fn question(id: &str, call: Option<&Call>, settings: &Settings) -> (String, Option<Value>) {
    let heading = format!("May I call {}?", tool(call));
    let elsewhere =
        format!("An operator can answer with <code>everturn approvals</code>; the id is <code>{id}</code>.");
    let (footer, has_approvers) = if settings.approvers.is_empty() {
        (format!("\nNobody may approve from Telegram. {elsewhere}"), false)
    } else {
        (String::new(), true)
    };
    let whole = format!("{heading}{}{footer}", arguments(call));
    // Nobody should approve what they cannot see.
    if !html::fits(&whole) {
        return (format!("{heading}\nThis is too long to show here. {elsewhere}"), None);
    }
    let button = |label: &str, verdict| json!({"text": label, "callback_data": data(verdict, id)});
    let row = [button("Approve", Verdict::Approve), button("Reject", Verdict::Reject)];
    (whole, has_approvers.then(|| json!({"inline_keyboard": [row]})))
}

/// Returns the HTML that replaces the question once it is closed.
pub(crate) fn outcome(call: Option<&Call>) -> String {
    let heading =
        format!("The call to {} {}.", tool(call), ending(call.and_then(|call| call.approval.as_ref())));
    let whole = format!("{heading}{}", arguments(call));
    if html::fits(&whole) { whole } else { heading }
}

/// Names the tool. `call` is `None` if the call's conversation is gone.
fn tool(call: Option<&Call>) -> String {
    call.map_or_else(|| "a tool".to_owned(), |call| format!("<code>{}</code>", html::escape(&call.tool)))
}

fn arguments(call: Option<&Call>) -> String {
    let shown =
        |call: &Call| format!("\n<pre>{}</pre>", html::escape(&escape_invisible(call.arguments.json())));
    call.map(shown).unwrap_or_default()
}

fn ending(approval: Option<&Approval>) -> String {
    let decider = approval.and_then(|approval| approval.decided_by.as_ref());
    let user = decider
        .filter(|by| by.token.starts_with("connection:"))
        .and_then(|by| by.user.as_ref()?.strip_prefix("telegram:")?.parse::<u64>().ok());
    let by = user.map(|user| format!(" by <a href=\"tg://user?id={user}\">{user}</a>")).unwrap_or_default();
    match approval.map(|approval| approval.status) {
        Some(ApprovalStatus::Approved) => format!("was approved{by}"),
        Some(ApprovalStatus::Rejected) => format!("was rejected{by}"),
        Some(ApprovalStatus::Expired) => "was not approved in time".to_owned(),
        _ => "was cancelled".to_owned(),
    }
}
