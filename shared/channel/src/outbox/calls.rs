//! This module shows the progress of background calls, and the results that are the user's to see.

use std::collections::BTreeMap;

use everturn_contracts::calls::{CallEvent, Origin, Progress, ToolResult};
use everturn_sdk::Outcome;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Item, Outgoing, follow::with_files};
use crate::markdown;

/// This holds the open calls, except those of guards, of which a user is shown nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ShownCalls(BTreeMap<u64, ShownCall>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ShownCall {
    tool: String,
    is_in_background: bool,
    shows_result: bool,
}

impl ShownCalls {
    /// Folds the event at `offset`, and returns the messages that it calls for.
    pub fn follow(&mut self, offset: u64, event: &CallEvent, item: impl Fn(Outgoing) -> Item) -> Vec<Item> {
        let id = event.call(offset);
        let report = |call: &ShownCall, words: &str, is_last| {
            let text = markdown::escape(&format!("{}: {words}", call.tool));
            let subject = Some(format!("call/{id}"));
            call.is_in_background.then(|| Item {
                subject,
                only_replaces: is_last,
                ..item(Outgoing::Progress(text))
            })
        };
        match event {
            CallEvent::Requested(request) if !matches!(request.origin, Origin::Guard { .. }) => {
                let call = ShownCall {
                    tool: request.tool.clone(),
                    is_in_background: request.handling.background,
                    shows_result: request.handling.show_result,
                };
                self.0.insert(id, call);
                Vec::new()
            }
            CallEvent::Progressed(progressed) if let Some(call) = self.0.get(&id) => {
                Vec::from_iter(report(call, &describe(&progressed.progress), false))
            }
            CallEvent::Settled(settled) if let Some(call) = self.0.remove(&id) => {
                let (ending, result) = match &settled.outcome {
                    Outcome::Succeeded(result) => ("done", Some(result)),
                    Outcome::Cancelled { .. } => ("cancelled", None),
                    Outcome::Failed(_) | Outcome::Expired { .. } => ("failed", None),
                    Outcome::Uncertain(_) => ("its outcome is unknown", None),
                };
                let result = result.filter(|result| call.shows_result || result.for_user).and_then(shown);
                report(&call, ending, true).into_iter().chain(result.map(&item)).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn describe(Progress { message, fraction }: &Progress) -> String {
    let message = message.as_deref().filter(|message| !message.trim().is_empty()).unwrap_or("working");
    match fraction {
        Some(fraction) => format!("{message} ({:.0}%)", (fraction * 100.0).floor()),
        None => message.to_owned(),
    }
}

pub(super) fn shown(ToolResult { text, whole, files, .. }: &ToolResult) -> Option<Outgoing> {
    // A line in brackets only tells the model which file it is.
    if !files.is_empty() && text.starts_with('[') && text.ends_with(".]") && !text.contains('\n') {
        return Some(with_files(String::new(), files));
    }
    // The beginning of a long result does not parse, even if the whole would.
    let is_json =
        text.starts_with(['{', '[']) && (whole.is_some() || serde_json::from_str::<IgnoredAny>(text).is_ok());
    let text = if is_json { format!("```json\n{text}\n```") } else { text.clone() };
    let note = if whole.is_some() { "(The rest is too long to show here.)" } else { "" };
    let text = markdown::paragraphs([text.as_str(), note]);
    (!text.is_empty() || !files.is_empty()).then(|| with_files(text, files))
}
