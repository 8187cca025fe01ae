//! What Slack refuses.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;

/// Slack cuts up or truncates a longer post, which a test should notice, so the fake refuses it.
const TEXT_UNITS: usize = 4000;
const EDIT_BYTES: usize = 4000;
const BUTTON_LABEL_UNITS: usize = 75;
const ACTIONS: usize = 25;
const SECTION_UNITS: usize = 3000;
const BLOCKS: usize = 50;
const BUTTON_VALUE_UNITS: usize = 2000;
const POST_BURST: u32 = 10;

/// For each limit, when its allowance will be whole again, and when a pause that was asked for ends.
#[derive(Default)]
pub(super) struct Limits(HashMap<String, (Instant, Instant)>);

impl Limits {
    /// Counts a call, or says how many seconds to wait. `pause` refuses it in any case.
    pub fn admit(&mut self, method: &str, arguments: &Value, pause: Option<u64>) -> Result<(), u64> {
        let minute = Duration::from_secs(60);
        let (key, gap, burst) = match method {
            "chat.postMessage" => (arguments["channel"].to_string(), Duration::from_secs(1), POST_BURST),
            "auth.test" | "assistant.threads.setStatus" => (method.to_owned(), minute / 600, 600),
            "apps.connections.open" => (method.to_owned(), minute, 20),
            _ => (method.to_owned(), minute / 50, 50),
        };
        let now = Instant::now();
        let (whole_at, paused_until) = self.0.entry(key).or_insert((now, now));
        if let Some(seconds) = pause {
            *paused_until = now + Duration::from_secs(seconds);
        }
        let spent = whole_at.saturating_duration_since(now);
        let wait = spent.saturating_sub(gap * (burst - 1)).max(paused_until.saturating_duration_since(now));
        if !wait.is_zero() {
            return Err(wait.as_secs_f64().ceil() as u64);
        }
        *whole_at = now + spent + gap;
        Ok(())
    }
}

pub(super) fn check_message(arguments: &Value) -> Result<(), &'static str> {
    let units = |text: &Value| text.as_str().unwrap_or_default().encode_utf16().count();
    let blocks = arguments["blocks"].as_array().map(Vec::as_slice).unwrap_or_default();
    let is_bad = |block: &Value| {
        let buttons = block["elements"].as_array().filter(|_| block["type"] == "actions");
        let buttons = buttons.map(Vec::as_slice).unwrap_or_default();
        let ids: HashSet<_> = buttons.iter().map(|button| button["action_id"].as_str()).collect();
        (block["type"] == "section" && !(1..=SECTION_UNITS).contains(&units(&block["text"]["text"])))
            || buttons.len() > ACTIONS.min(ids.len())
            || buttons.iter().any(|button| {
                units(&button["value"]) > BUTTON_VALUE_UNITS
                    || !(1..=BUTTON_LABEL_UNITS).contains(&units(&button["text"]["text"]))
            })
    };
    match units(&arguments["text"]) {
        0 if blocks.is_empty() => Err("no_text"),
        units if units > TEXT_UNITS => Err("msg_too_long"),
        _ if blocks.len() > BLOCKS || blocks.iter().any(is_bad) => Err("invalid_blocks"),
        _ => Ok(()),
    }
}

pub(super) fn check_edit(arguments: &Value) -> Result<(), &'static str> {
    if arguments["text"].as_str().unwrap_or_default().len() > EDIT_BYTES {
        Err("msg_too_long")
    } else {
        Ok(())
    }
}

/// Returns the metadata that Slack keeps. It drops metadata whose type has a period in it.
pub(super) fn metadata(arguments: &Value) -> Value {
    let metadata = &arguments["metadata"];
    let has_type = metadata["event_type"].as_str().is_some_and(|name| !name.contains('.'));
    if has_type && metadata["event_payload"].is_object() { metadata.clone() } else { Value::Null }
}
