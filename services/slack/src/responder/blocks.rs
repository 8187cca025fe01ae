//! This module builds the blocks that approvals and questions share.

use serde_json::{Value, json};

/// Returns a block of mrkdwn in which Slack links and mentions nothing by itself.
pub(super) fn section(mrkdwn: &str) -> Value {
    json!({"type": "section", "text": {"type": "mrkdwn", "text": mrkdwn, "verbatim": true}})
}

pub(super) fn button(action: &str, value: &str, label: &str) -> Value {
    json!({"type": "button", "action_id": action, "value": value, "text": {"type": "plain_text", "text": label}})
}
