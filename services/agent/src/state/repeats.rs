//! Notices a model that makes the same call again and again, and gets nowhere.

use std::collections::BTreeMap;

use everturn_agent_contract::limits;
use everturn_contracts::{calls::ToolResult, model::AskedCall};
use everturn_sdk::{Outcome, Payload};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Step, wording};
use crate::text::head;

/// The model is warned once a call has had the same result this many times.
const WARNED_AT: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repeats {
    /// The calls of one turn, by a digest of their tool and arguments.
    streaks: BTreeMap<u64, Streak>,
    /// The tools that the model has yet to be warned about.
    unwarned_tools: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Streak {
    /// A digest of the latest result.
    result: u64,
    /// How many times in a row the call has had that result.
    length: u32,
}

impl Repeats {
    pub fn note(&mut self, call: &AskedCall, outcome: &Outcome<ToolResult>) {
        let result = digest([serde_json::to_vec(outcome).unwrap_or_default().as_slice()]);
        let streak = self.streaks.entry(key_of(call)).or_default();
        *streak = Streak { result, length: if streak.result == result { streak.length + 1 } else { 1 } };
        if streak.length == WARNED_AT {
            self.unwarned_tools.push(head(&call.name, limits::TOOL_NAME_BYTES).to_owned());
        }
        // A dangerous call gets this far only with a person's approval, so the count begins again.
        if matches!(outcome, Outcome::Succeeded(_)) {
            streak.length %= limits::REPEATED_CALLS;
        }
    }

    /// Returns what the next model call should tell the model.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.unwarned_tools.iter().map(|tool| wording::of_repeated_call(tool, WARNED_AT))
    }

    pub fn clear_warnings(&mut self) {
        self.unwarned_tools.clear();
    }

    /// Returns whether the call at `index` would be one too many. Once the model has been warned, identical
    /// calls in the same step count too.
    pub fn needs_approval(&self, step: &Step, index: usize) -> bool {
        let call = &step.slots[index].call;
        let is_same_call =
            |other: &AskedCall| (&other.name, &other.arguments) == (&call.name, &call.arguments);
        let same_calls = step.slots[..=index].iter().filter(|slot| is_same_call(&slot.call)).count() as u32;
        let streak = self.streaks.get(&key_of(call)).filter(|streak| streak.length >= WARNED_AT);
        streak.is_some_and(|streak| streak.length + same_calls >= limits::REPEATED_CALLS)
    }
}

fn key_of(call: &AskedCall) -> u64 {
    let canonical = Payload::from_json(call.arguments.clone()).and_then(|arguments| arguments.canonical());
    digest([call.name.as_bytes(), b" ", canonical.as_deref().unwrap_or(call.arguments.as_bytes())])
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let whole = parts.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    whole[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
