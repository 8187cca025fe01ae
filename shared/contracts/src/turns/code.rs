//! What is known of the code that answers a turn.

use std::collections::{BTreeMap, VecDeque};

use everturn_base::obligation::Outcome;
use serde::{Deserialize, Serialize};

use super::{Wait, add_step};
use crate::work::{StepBegun, StepFinished, StepKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeRun {
    /// The offset at which the run began.
    pub id: u64,
    /// The offsets of all its steps, in order. A step's usage may be reported after its lease has ended.
    steps: Vec<u64>,
    /// The live `model` step, followed by those that began after it, each with its text if it has finished. That text
    /// is held back until the steps before it have ended, so that nothing is put in front of what readers have seen.
    models: VecDeque<(u64, Option<String>)>,
    /// The open sleeps, and the open waits for a signal.
    waits: BTreeMap<u64, Wait>,
    /// The steps that the run waits for, while it is parked.
    pub(super) parked: Vec<u64>,
    /// What the run has said so far, if that is held back for guards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) withheld: Option<String>,
    /// The run has handed the conversation to another agent, who goes on with the turn when the run ends.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub(super) has_handed_off: bool,
}

impl CodeRun {
    pub(super) fn new(id: u64, is_guarded: bool) -> Self {
        Self { id, withheld: is_guarded.then(String::new), ..Self::default() }
    }

    pub(super) fn has_step(&self, step: u64) -> bool {
        self.steps.binary_search(&step).is_ok()
    }

    /// Returns the `model` step whose text readers are shown as it grows.
    pub(super) fn live_step(&self) -> Option<u64> {
        self.models.front().map(|(step, _)| *step)
    }

    pub(super) fn waits(&self) -> impl Iterator<Item = Wait> {
        self.parked.iter().filter_map(|step| self.waits.get(step).cloned())
    }

    pub(super) fn begin_step(&mut self, offset: u64, step: &StepBegun) {
        self.steps.push(offset);
        self.waits.extend(Wait::of_step(step).map(|wait| (offset, wait)));
        if step.kind == StepKind::Model {
            self.models.push_back((offset, None));
        }
    }

    pub(super) fn finish_step(&mut self, finished: &StepFinished, shown: &mut String) {
        self.waits.remove(&finished.step);
        if let Some((_, text)) = self.models.iter_mut().find(|(step, _)| *step == finished.step) {
            *text = Some(finished.said().to_owned());
        }
        while let Some((_, Some(text))) = self.models.pop_front_if(|(_, text)| text.is_some()) {
            add_step(self.withheld.as_mut().unwrap_or(shown), &text);
        }
    }

    /// Forgets the `model` steps that are open, and adds the text that was held back for them.
    pub(super) fn withdraw_open_steps(&mut self, shown: &mut String) {
        for text in self.models.drain(..).filter_map(|(_, text)| text) {
            add_step(self.withheld.as_mut().unwrap_or(shown), &text);
        }
    }
}

impl StepFinished {
    /// Returns what a `model` step adds to its turn's text.
    pub fn said(&self) -> &str {
        match &self.outcome {
            Outcome::Cancelled { output } => output,
            _ => &self.text,
        }
    }
}
