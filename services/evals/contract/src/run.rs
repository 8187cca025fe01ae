//! An evaluation run. Its stream holds what was asked for and which trials passed, and nothing that a user has said.

use std::collections::BTreeMap;

use everturn_base::{Invalid, Recorded, Reducer, Skip, StreamId, Timestamp, check_id, event, events};
use everturn_contracts::{conversation, is_false, model::Usage, recording};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::dataset;

pub const KIND: &str = "evaluations";

pub fn stream(project: &str, id: &str) -> Result<StreamId, Invalid> {
    check_id("evaluation", id)?;
    StreamId::new(project, [KIND, id])
}

/// A run has been asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub dataset: String,
    pub dataset_incarnation: u64,
    /// The ids of the cases that the dataset had.
    pub cases: Vec<u64>,
    pub agent: String,
    pub revision: u64,
    /// The revision that was in force, if it is tried too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<u64>,
    pub repeats: u32,
    pub concurrency: u32,
    /// The agent whose model judges rubrics.
    pub judge: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stubs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub run_read_only: bool,
    pub max_cost_usd: f64,
    pub max_tokens: u64,
}
event!(Plan = "evaluation/planned");

/// One try at one case with one revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trial {
    pub index: usize,
    pub case: u64,
    pub is_baseline: bool,
}

impl Plan {
    pub fn trials_per_case(&self) -> usize {
        self.repeats as usize * (1 + usize::from(self.baseline.is_some()))
    }

    pub fn trial_count(&self) -> usize {
        self.cases.len() * self.trials_per_case()
    }

    /// Returns the trials. Those of a case are neighbours, so a run that stops early has compared the same cases.
    pub fn trials(&self) -> impl Iterator<Item = Trial> {
        let of_case = |case: &u64| std::iter::repeat_n(*case, self.trials_per_case());
        let trial =
            |(index, case)| Trial { index, case, is_baseline: self.baseline.is_some() && index % 2 == 1 };
        self.cases.iter().flat_map(of_case).enumerate().map(trial)
    }

    pub fn case_stream(&self, project: &str, case: u64) -> Result<StreamId, Invalid> {
        dataset::case_stream(&dataset::stream(project, &self.dataset)?, self.dataset_incarnation, case)
    }
}

/// Returns the conversation of a run's trial.
pub fn trial_stream(run: &StreamId, index: usize) -> Result<StreamId, Invalid> {
    StreamId::new(run.project(), [conversation::KIND, recording::CHANNEL, &format!("{}-{index}", run.name())])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TrialOutcome)]
pub enum Outcome {
    Passed,
    Failed,
    /// The case had been removed, so it counts neither way.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub outcome: Outcome,
    /// What the agent used.
    pub usage: Usage,
    /// What the judge of a rubric used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge_usage: Option<Usage>,
    pub milliseconds: u64,
    pub divergences: u32,
}

/// Some trials have ended. Each is named by its index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scored {
    pub trials: Vec<(usize, Score)>,
}
event!(Scored = "evaluation/scored");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = EvaluationStatus)]
pub enum Status {
    Running,
    /// Every trial has ended, whether or not it passed.
    Completed,
    Cancelled,
    /// It stopped at `max_cost_usd` or `max_tokens`.
    OverBudget,
}

/// No further trial is to start. Those under way are cancelled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StopAsked {}
event!(StopAsked = "evaluation/stop-asked");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ended {
    pub status: Status,
}
event!(Ended = "evaluation/ended");

/// The run is to be removed, with its conversations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Discarded {}
event!(Discarded = "evaluation/discarded");

/// The conversations of the run's trials have been removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrialsRemoved {}
event!(TrialsRemoved = "evaluation/trials-removed");

events! {
    pub enum RunEvent {
        Planned(Plan),
        Scored(Scored),
        StopAsked(StopAsked),
        Ended(Ended),
        Discarded(Discarded),
        TrialsRemoved(TrialsRemoved),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub plan: Option<Plan>,
    pub created_at: Timestamp,
    pub scores: BTreeMap<usize, Score>,
    /// All that the trials and their judges have used.
    pub usage: Usage,
    pub is_stopping: bool,
    pub ended: Option<(Status, Timestamp)>,
    pub is_discarded: bool,
    pub has_no_trials: bool,
}

impl Score {
    pub fn total_usage(&self) -> Usage {
        let mut usage = self.usage;
        if let Some(judged) = self.judge_usage {
            usage += judged;
        }
        usage
    }
}

impl Reducer for Run {
    type Consumes = RunEvent;

    fn reduce(&mut self, recorded: &Recorded<RunEvent>) -> Result<(), Skip> {
        match &recorded.event {
            RunEvent::Planned(plan) => (self.plan, self.created_at) = (Some(plan.clone()), recorded.time),
            RunEvent::Scored(scored) => {
                for (index, score) in &scored.trials {
                    if self.scores.insert(*index, score.clone()).is_none() {
                        self.usage += score.total_usage();
                    }
                }
            }
            RunEvent::StopAsked(_) => self.is_stopping = true,
            RunEvent::Ended(ended) => self.ended = self.ended.or(Some((ended.status, recorded.time))),
            RunEvent::Discarded(_) => (self.is_stopping, self.is_discarded) = (true, true),
            RunEvent::TrialsRemoved(_) => self.has_no_trials = true,
        }
        Ok(())
    }
}

impl Run {
    /// The name of this reducer's checkpoint.
    pub const VIEW: &str = "evaluation";

    pub fn status(&self) -> Status {
        self.ended.map_or(Status::Running, |(status, _)| status)
    }
}
