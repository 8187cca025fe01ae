//! Sums up the trials of a run.

use std::collections::BTreeMap;

use everturn_contracts::model::Usage;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::run::{Outcome, Plan, Run, Score};

/// The number of standard deviations that hold 95% of a normal distribution.
const Z: f64 = 1.96;

/// How one revision did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = EvaluationSummary)]
pub struct Summary {
    pub revision: u64,
    /// The cases that have been tried.
    pub cases: usize,
    /// The cases of which at least one trial failed.
    pub failed_cases: usize,
    pub trials: usize,
    pub passed_trials: usize,
    /// The mean of the cases' shares of passed trials. It is absent until a case has been tried.
    pub pass_rate: Option<f64>,
    /// The 95% Wilson interval of that rate. It counts cases and not trials, because repeats of a case are not independent.
    pub pass_rate_interval: Option<[f64; 2]>,
    /// The calls that matched no recorded one.
    pub divergences: u64,
    /// What the agent used, without the judges of rubrics.
    pub usage: Usage,
    pub p50_ms: Option<u64>,
    pub p95_ms: Option<u64>,
}

/// Returns the scores of each case that one of the two revisions has been tried on.
pub fn scores_by_case<'a>(run: &'a Run, plan: &Plan, is_baseline: bool) -> BTreeMap<u64, Vec<&'a Score>> {
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for trial in plan.trials().filter(|trial| trial.is_baseline == is_baseline) {
        if let Some(score) = run.scores.get(&trial.index).filter(|score| score.outcome != Outcome::Skipped) {
            cases.entry(trial.case).or_default().push(score);
        }
    }
    cases
}

pub fn passed(scores: &[&Score]) -> usize {
    scores.iter().filter(|score| score.outcome == Outcome::Passed).count()
}

pub fn share_passed(scores: &[&Score]) -> f64 {
    passed(scores) as f64 / scores.len() as f64
}

impl Summary {
    pub fn of(revision: u64, cases: &BTreeMap<u64, Vec<&Score>>) -> Self {
        let scores = Vec::from_iter(cases.values().flatten().copied());
        let mut times = Vec::from_iter(scores.iter().map(|score| score.milliseconds));
        times.sort_unstable();
        let percentile =
            |percent: usize| times.get((times.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        let count = cases.len() as f64;
        let pass_rate = (!cases.is_empty())
            .then(|| cases.values().map(|scores| share_passed(scores)).sum::<f64>() / count);
        let mut usage = Usage::default();
        for score in &scores {
            usage += score.usage;
        }
        Self {
            revision,
            cases: cases.len(),
            failed_cases: cases.values().filter(|scores| passed(scores) < scores.len()).count(),
            trials: scores.len(),
            passed_trials: passed(&scores),
            pass_rate,
            pass_rate_interval: pass_rate.map(|rate| wilson(rate, count)),
            divergences: scores.iter().map(|score| u64::from(score.divergences)).sum(),
            usage,
            p50_ms: percentile(50),
            p95_ms: percentile(95),
        }
    }
}

fn wilson(rate: f64, count: f64) -> [f64; 2] {
    let weight = Z * Z / count;
    let spread = Z * (rate * (1.0 - rate) / count + weight / (4.0 * count)).sqrt();
    [-spread, spread].map(|spread| ((rate + weight / 2.0 + spread) / (1.0 + weight)).clamp(0.0, 1.0))
}
