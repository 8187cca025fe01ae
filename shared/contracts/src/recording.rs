//! A conversation whose calls get recorded results, and so have no effect. Evaluations are made of such conversations, and
//! a fork can be one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{
    Payload, StreamId, Timestamp, event,
    obligation::{Fault, Outcome},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calls::{CallEvent, Origin, Target, ToolCall, ToolResult},
    conversation::{self, Principal},
    is_false,
    question::ASK_USER,
    tool::ToolRef,
};

/// The conversations of evaluations are kept apart under this name, as a channel's are.
pub const CHANNEL: &str = "evals";
/// The code of a call that has neither a recorded result nor a stub.
pub const NOT_RECORDED: &str = "not_recorded";
/// No tool can have this name, so no host takes a call that is addressed to it.
const PLAYED_BACK: &str = "(recorded)";

/// Returns whether a stream is the conversation of an evaluation, of which nobody outside is to be told.
pub fn is_trial(stream: &StreamId) -> bool {
    stream.kind() == conversation::KIND && stream.channel() == Some(CHANNEL)
}

/// Returns the target of a call that is answered from a recording.
pub fn target() -> Target {
    let tool = ToolRef { name: PLAYED_BACK.to_owned(), revision: 0, is_mounted: false };
    Target::Function { domain: "agent".to_owned(), tool }
}

pub fn is_played_back(target: &Target) -> bool {
    matches!(target, Target::Function { tool, .. } if tool.name == PLAYED_BACK)
}

/// From here on, no call of this conversation reaches a tool, unless that tool is marked as read-only and is allowed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recording {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<RecordedCall>,
    /// For some tools, the result of any call that matches no recorded one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stubs: BTreeMap<String, String>,
    /// A call that has neither is made, if its tool is marked as read-only.
    #[serde(default, skip_serializing_if = "is_false")]
    pub run_read_only: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}
event!(Recording = "conversation/tools-recorded");

/// What makes a conversation one try at an evaluation's case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    pub case: StreamId,
    /// The conversation that the case was made from, with its incarnation. An erasure finds the trial by this, even if the
    /// case has been deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<(StreamId, u64)>,
    /// When the message was first sent. The model is told this time, so that "next Friday" means what it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_at: Option<Timestamp>,
    /// No model call starts once the turn has used this many tokens.
    pub most_tokens: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecordedCall {
    pub tool: String,
    /// The arguments as the caller wrote them.
    pub arguments: Payload,
    pub outcome: Outcome<ToolResult>,
    /// What a step of an agent's code returned, if that is not the result's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Payload>,
}

/// An evaluation asks for a call to the user's function that checks a case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckDue {
    pub tool: String,
    pub facts: Payload,
}
event!(CheckDue = "evaluation/check-due");

impl Recording {
    /// Returns the indexes of the recorded calls that a call matches. The order of the arguments' members does not count. A
    /// question is never put in the same words twice, so any question matches.
    pub fn matches<'a>(&'a self, tool: &'a str, arguments: &Payload) -> impl Iterator<Item = usize> + 'a {
        let wanted = arguments.canonical().ok();
        let is_same = move |call: &RecordedCall| {
            call.tool == tool && (tool == ASK_USER || call.arguments.canonical().ok() == wanted)
        };
        self.calls.iter().enumerate().filter(move |(_, call)| is_same(call)).map(|(index, _)| index)
    }

    /// Returns whether a call has a recorded result or a stub.
    pub fn has_answer(&self, tool: &str, arguments: &Payload) -> bool {
        self.stubs.contains_key(tool) || self.matches(tool, arguments).next().is_some()
    }
}

/// A recording, and how much of it a conversation has used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Playback {
    pub recording: Arc<Recording>,
    used: BTreeSet<usize>,
    /// The recorded call that answers each open call.
    chosen: BTreeMap<u64, usize>,
}

impl Playback {
    pub fn new(recording: &Recording) -> Self {
        Self { recording: Arc::new(recording.clone()), ..Self::default() }
    }

    /// Returns the recorded call that the next such call gets. Calls that are the same get their results in order, and
    /// the last one repeats.
    fn next_match(&self, tool: &str, arguments: &Payload) -> Option<usize> {
        let matches = Vec::from_iter(self.recording.matches(tool, arguments));
        matches.iter().find(|index| !self.used.contains(index)).or(matches.last()).copied()
    }

    /// Folds the event at this offset.
    pub fn follow(&mut self, offset: u64, event: &CallEvent) {
        match event {
            CallEvent::Requested(call) if let Some(index) = self.next_match(&call.tool, &call.arguments) => {
                self.used.insert(index);
                self.chosen.insert(offset, index);
            }
            CallEvent::Settled(settled) => {
                self.chosen.remove(&settled.request);
            }
            _ => {}
        }
    }

    /// Returns whom the conversation's tokens are charged to in its principal's place, if it is a trial.
    pub fn payer(&self) -> Option<Principal> {
        self.recording.trial.as_ref().map(|_| Principal::of_evaluations())
    }

    fn recorded(&self, id: u64) -> Option<&RecordedCall> {
        self.recording.calls.get(*self.chosen.get(&id)?)
    }

    /// Returns what an open call returns to an agent's code, if that is not the text of its result.
    pub fn value(&self, id: u64, call: &ToolCall) -> Option<Payload> {
        match self.recorded(id) {
            Some(recorded) => recorded.value.clone(),
            None => Payload::from_json(self.recording.stubs.get(&call.tool)?.clone()).ok(),
        }
    }

    /// Returns the outcome of an open call. It is never uncertain, because that would call for a person.
    pub fn outcome(&self, id: u64, call: &ToolCall) -> Outcome<ToolResult> {
        match (self.recorded(id).map(|recorded| &recorded.outcome), self.recording.stubs.get(&call.tool)) {
            (Some(Outcome::Uncertain(fault)), _) => Outcome::Failed(Fault::new(
                "uncertain",
                format!("nobody knows whether this call took effect: {}", fault.message),
            )),
            (Some(outcome), _) => outcome.clone(),
            (None, Some(stub)) => Outcome::Succeeded(stub.clone().into()),
            // A new reply never matches what a guard once judged, and blocking them all would show nothing.
            (None, None) if matches!(call.origin, Origin::Guard { .. }) => {
                Outcome::Succeeded(r#"{"verdict": "allow"}"#.to_owned().into())
            }
            (None, None) => Outcome::Failed(Fault::new(
                NOT_RECORDED,
                "This call was not made, and no result is on record for it.",
            )),
        }
    }
}
