//! One piece of work: a call, or a run with its steps, and the lease on it.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::Timestamp;
use everturn_contracts::{
    conversation::Principal,
    guard::Guard,
    model::ModelName,
    work::{Claimed, Release, StepKind},
};
use serde::{Deserialize, Serialize};

use crate::{board::Doubt, retries::Effects};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub epoch: u64,
    pub worker: String,
    pub nonce: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Work {
    /// The agent or the tool.
    pub name: String,
    pub requested_at: Timestamp,
    /// When it last became ready for a worker.
    pub since: Timestamp,
    pub lease: Option<Lease>,
    /// The build of its latest lease.
    pub build: Option<String>,
    /// The journal says that nobody has claimed it since.
    pub is_noted: bool,
    /// A person has approved the call.
    pub is_approved: bool,
    /// It is `None` for a call.
    pub run: Option<Run>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The turns that it began with, followed by those that have joined it.
    pub turns: Vec<u64>,
    pub principal: Option<Principal>,
    pub guards: Vec<Guard>,
    /// The steering messages that have come since the code last asked for any, and have not joined it as answers.
    pub steering: BTreeSet<u64>,
    pub steps: BTreeMap<u64, Step>,
    /// The offset of the step that each key names.
    pub keys: BTreeMap<String, u64>,
    /// Why its latest lease ended.
    pub released: Option<Release>,
    /// How many leases in a row have lapsed with no step ending.
    pub lapses: u32,
    pub is_cancelled: bool,
    /// The tools that are uncertain in the conversation which handed over the task, or in a task of this run.
    pub inherited_doubts: Vec<String>,
    /// The calls that the code has been told are uncertain. One that is found to have happened stays here, because
    /// the code is not told that, and may go on to repeat it.
    pub doubts: BTreeMap<u64, Doubt>,
    /// Its own effects, and those of the turns that it retries.
    pub effects: Effects,
    /// It retries a turn whose effects are no longer known.
    pub has_unknown_past: bool,
    /// The builds whose code does not fit its steps.
    pub refused_builds: BTreeSet<String>,
    pub tokens: u64,
    /// A model that it has used, and whose cost is not known.
    pub unpriced_model: Option<ModelName>,
    pub text_bytes: usize,
    /// The digest of the last text that a step added.
    pub last_said: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub key: String,
    pub kind: StepKind,
    pub name: String,
    /// The digest of its arguments, if its kind compares them.
    pub digest: Option<String>,
    pub until: Option<Timestamp>,
    pub call: Option<u64>,
    pub is_approved: bool,
    /// The offset of the event that holds its outcome.
    pub outcome: Option<u64>,
    /// It is uncertain, and no worker has been told so. Once one has, the outcome must stay, or a later replay would
    /// take another path through the code.
    pub may_be_resolved: bool,
    /// The offset of the answer to its question, if that does not fit the question's schema.
    pub misfit: Option<u64>,
}

impl Work {
    pub fn new(name: &str, time: Timestamp, run: Option<Run>) -> Self {
        Self {
            name: name.to_owned(),
            requested_at: time,
            since: time,
            lease: None,
            build: None,
            is_noted: false,
            is_approved: false,
            run,
        }
    }

    pub fn claim(&mut self, epoch: u64, Claimed { worker, build, nonce, .. }: &Claimed) {
        self.lease = Some(Lease { epoch, worker: worker.clone(), nonce: nonce.clone() });
        (self.build, self.is_noted) = (Some(build.clone()), false);
        let Some(run) = &mut self.run else { return };
        run.released = None;
        for step in run.steps.values_mut() {
            step.may_be_resolved = false;
        }
    }

    pub fn release(&mut self, time: Timestamp, reason: &Release) {
        (self.lease, self.since) = (None, time);
        let Some(run) = &mut self.run else { return };
        run.lapses += u32::from(*reason == Release::Lapsed);
        run.released = Some(reason.clone());
        if matches!(reason, Release::Held { .. }) {
            run.refused_builds.extend(self.build.clone());
        }
        // A model step that was cut off leaves nothing, and begins anew.
        run.steps.retain(|_, step| !step.is_open_model_step());
        run.keys.retain(|_, offset| run.steps.contains_key(offset));
    }
}

impl Run {
    pub fn step(&self, key: &str) -> Option<(u64, &Step)> {
        let offset = *self.keys.get(key)?;
        Some((offset, self.steps.get(&offset)?))
    }

    /// Returns the result of the same call in a turn that this run retries, unless another step has taken it. `id` is
    /// the run's own offset.
    pub fn earlier_result(&self, id: u64, call: &Doubt) -> Option<u64> {
        let same = self.effects.range(..id).filter(|(_, effect)| effect.call == *call);
        let is_free = |result: &u64| self.steps.values().all(|step| step.outcome != Some(*result));
        same.filter_map(|(_, effect)| effect.result).find(is_free)
    }

    pub fn open_model_steps(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().filter(|(_, step)| step.is_open_model_step()).map(|(offset, _)| *offset)
    }
}

impl Step {
    pub fn is_open_model_step(&self) -> bool {
        self.kind == StepKind::Model && self.outcome.is_none()
    }
}
