//! What the guards have said so far about each message, call and reply that they are judging.

use std::collections::BTreeMap;

use everturn_contracts::{
    calls::{CallEvent, Gate, OpenCall, OpenCalls, Origin, REJECTED, Refused, ToolCall, ToolResult},
    guard::{BLOCKED, FAILED},
    limits,
    turns::TurnError,
};
use everturn_sdk::{Fault, Outcome, Payload};
use serde::{Deserialize, Serialize};

use crate::text::clipped;

/// The verdicts, by the offset of what is judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdicts(BTreeMap<u64, Chain>);

/// The verdicts of the guards that have judged one subject, each of which saw what the previous one left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// How many guards have answered.
    pub answered: usize,
    /// The call whose verdict is awaited.
    pub open_call: Option<u64>,
    /// The text, or the arguments as JSON, that a guard has put in the subject's place.
    pub rewritten: Option<String>,
    /// A guard has asked for a person, for this reason.
    pub asks: Option<String>,
    /// Why the subject is blocked, and what the user is told.
    pub blocked: Option<(Fault, String)>,
}

#[derive(Deserialize)]
struct Verdict {
    verdict: Kind,
    text: Option<String>,
    arguments: Option<Payload>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Allow,
    Rewrite,
    Block,
    Ask,
}

impl Verdicts {
    pub fn of(&self, subject: u64) -> Chain {
        self.0.get(&subject).cloned().unwrap_or_default()
    }

    pub fn forget(&mut self, subject: u64) {
        self.0.remove(&subject);
    }

    /// Folds an event. `ended` is the call that it ended, and `calls` are as they are after it.
    pub fn follow(&mut self, offset: u64, event: &CallEvent, ended: Option<&OpenCall>, calls: &OpenCalls) {
        match event {
            CallEvent::Requested(ToolCall { origin: Origin::Guard { subject, .. }, .. }) => {
                self.0.entry(*subject).or_default().open_call = Some(offset);
            }
            CallEvent::Refused(Refused { origin: Origin::Guard { subject, .. }, tool, error, .. }) => {
                self.0.entry(*subject).or_default().fail(tool, &error.message);
            }
            CallEvent::Settled(settled)
                if let Some(ToolCall { origin: Origin::Guard { subject, .. }, tool, .. }) =
                    ended.map(|it| &it.request)
                    && let Some(chain) = self.0.get_mut(subject)
                    && chain.open_call == Some(settled.request) =>
            {
                chain.open_call = None;
                let is_call = calls.open.get(subject).is_some_and(|call| call.gate == Gate::Guarded);
                // A guard that was called for a turn which has since ended is called again if its verdict is needed.
                if !matches!(settled.outcome, Outcome::Cancelled { .. })
                    && !ended.is_some_and(|call| call.is_abandoned)
                {
                    chain.take(tool, &settled.outcome, is_call);
                }
            }
            CallEvent::Passed(_) | CallEvent::QuestionAsked(_) | CallEvent::Settled(_) => {
                self.forget(event.call(offset))
            }
            _ => {}
        }
    }
}

impl Chain {
    fn take(&mut self, guard: &str, outcome: &Outcome<ToolResult>, is_call: bool) {
        self.answered += 1;
        let verdict = match outcome {
            Outcome::Succeeded(result) => parse(result),
            Outcome::Failed(fault) if fault.code == REJECTED => {
                self.blocked =
                    Some((Fault::new(BLOCKED, "a person who reviewed it has rejected it"), String::new()));
                return;
            }
            failure => Err(TurnError::of(failure).map(|error| error.message).unwrap_or_default()),
        };
        let Verdict { verdict, text, arguments, reason } = match verdict {
            Ok(verdict) => verdict,
            Err(cause) => return self.fail(guard, &cause),
        };
        let reason = reason.map(|reason| clipped(&reason, limits::COMMENT_BYTES).to_string());
        let text = text.filter(|text| !text.trim().is_empty());
        match verdict {
            Kind::Allow => {}
            Kind::Rewrite => match if is_call { arguments.map(|it| it.json().to_owned()) } else { text } {
                Some(rewritten) => self.rewritten = Some(rewritten),
                None if is_call => self.fail(guard, "its `rewrite` has no `arguments`"),
                None => self.fail(guard, "its `rewrite` has no `text`"),
            },
            Kind::Block => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                let error = Fault::new(BLOCKED, format!("the guard {guard} has blocked it{reason}"));
                self.blocked = Some((error, text.unwrap_or_default()));
            }
            Kind::Ask => {
                self.asks =
                    Some(reason.unwrap_or_else(|| format!("The guard {guard} has asked for a person.")))
            }
        }
    }

    fn fail(&mut self, guard: &str, cause: &str) {
        let error =
            Fault::new(FAILED, format!("it is blocked, because the guard {guard} gave no verdict: {cause}"));
        self.blocked = Some((error, String::new()));
    }
}

/// Reads a verdict. The error never quotes the result, which may quote the text that is being judged.
fn parse(result: &ToolResult) -> Result<Verdict, String> {
    if result.whole.is_some() {
        return Err(format!("its result is larger than {} bytes", limits::EXCERPT_BYTES));
    }
    let text = result.data_at.and_then(|at| result.text.get(at as usize..)).unwrap_or(&result.text).trim();
    // A model that judges is apt to put its JSON in a Markdown fence.
    let fenced = text.strip_prefix("```").and_then(|text| text.strip_suffix("```"));
    serde_json::from_str(fenced.map_or(text, |text| text.trim_start_matches("json"))).map_err(|_| {
        "its result must be a JSON object whose `verdict` is allow, rewrite, block or ask".to_owned()
    })
}
