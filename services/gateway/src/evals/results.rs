//! A run's results, case by case.

use axum::Json;
use everturn_base::{Author, EventSet, StreamId};
use everturn_contracts::model::Usage;
use everturn_descriptor::api::{Page, limit};
use everturn_evals_contract::{
    dataset,
    run::{self, Outcome, Plan, Run, Trial},
    trial::{Graded, Report},
};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    TOGETHER, cases,
    runs::{RunPath, fold, not_found},
};
use crate::http::{
    input::{At, Query},
    problem::Result,
    store::Store,
};

/// A page ends after the case with which it has this many trials.
const PAGE_TRIALS: usize = 400;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Lists only the cases that the revision which is tried has failed.
    #[serde(default)]
    failed: bool,
    /// The `next` value of the previous page.
    cursor: Option<u64>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct CaseResult {
    /// The case's id in its dataset.
    id: String,
    /// The case as it is now. It is absent if the case has been removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    case: Option<cases::Shown>,
    /// No trial of the revision that is tried has failed.
    passed: bool,
    trials: Vec<TrialResult>,
    baseline_trials: Vec<TrialResult>,
}

#[derive(Serialize, ToSchema)]
struct TrialResult {
    outcome: Outcome,
    /// Its conversation, which is reached with `?channel=evals`.
    conversation: String,
    milliseconds: u64,
    usage: Usage,
    divergences: u32,
    /// It is absent once the conversation has been removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    report: Option<Report>,
}

/// List an evaluation's results, in the order of its cases
#[utoipa::path(get, path = "/v1/projects/{project}/evaluations/{evaluation}/results", operation_id = "list_evaluation_results",
    params(RunPath, Filter), responses((status = 200, description = "A page of the cases that have been tried", body = Page<CaseResult>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<RunPath>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<CaseResult>>> {
    let id = run::stream(&at.project, &at.evaluation)?;
    let run = store.with_deadline(fold(&store.0.stream(&id))).await?.state;
    let plan = run.plan.as_ref().filter(|_| !run.is_discarded).ok_or_else(not_found)?;
    let trials = Vec::from_iter(plan.trials().filter(|trial| Some(trial.case) > filter.cursor));
    let is_listed = |trials: &&[Trial]| {
        if filter.failed {
            has_failed(&run, trials)
        } else {
            trials.iter().any(|trial| run.scores.contains_key(&trial.index))
        }
    };
    let mut listed = trials.chunks(plan.trials_per_case().max(1)).filter(is_listed);
    let most = limit(filter.limit)?.min(PAGE_TRIALS.div_ceil(plan.trials_per_case().max(1)));
    let (page, mut items) = (Vec::from_iter(listed.by_ref().take(most)), Vec::new());
    let next = page.last().filter(|_| listed.next().is_some()).map(|trials| trials[0].case.to_string());
    for some in page.chunks(TOGETHER) {
        let reads = Vec::from_iter(some.iter().map(|trials| of_case(&store, &id, &run, plan, trials)));
        items.extend(store.with_deadline(try_join_all(reads)).await?);
    }
    Ok(Json(Page { items, next }))
}

fn has_failed(run: &Run, trials: &[Trial]) -> bool {
    let mut scores =
        trials.iter().filter(|trial| !trial.is_baseline).filter_map(|trial| run.scores.get(&trial.index));
    scores.any(|score| score.outcome == Outcome::Failed)
}

async fn of_case(
    store: &Store,
    id: &StreamId,
    run: &Run,
    plan: &Plan,
    trials: &[Trial],
) -> Result<CaseResult> {
    let case = cases::read(
        store,
        &dataset::stream(id.project(), &plan.dataset)?,
        plan.dataset_incarnation,
        trials[0].case,
    )
    .await?;
    let mut result = CaseResult {
        id: trials[0].case.to_string(),
        case: case.map(Into::into),
        passed: !has_failed(run, trials),
        trials: Vec::new(),
        baseline_trials: Vec::new(),
    };
    for trial in trials {
        let Some(score) = run.scores.get(&trial.index) else { continue };
        let conversation = run::trial_stream(id, trial.index)?;
        let shown = TrialResult {
            outcome: score.outcome,
            conversation: conversation.name().to_owned(),
            milliseconds: score.milliseconds,
            usage: score.usage,
            divergences: score.divergences,
            report: report_in(store, &conversation).await?,
        };
        if trial.is_baseline { &mut result.baseline_trials } else { &mut result.trials }.push(shown);
    }
    Ok(result)
}

/// The report is nearly always the last event, so this looks from the end.
async fn report_in(store: &Store, conversation: &StreamId) -> Result<Option<Report>> {
    let stream = store.0.stream(conversation);
    let head = stream.refresh().await?;
    for offset in (head.incarnation.max(stream.imported_through()) + 1..=head.offset).rev() {
        let event = stream.event_at(offset).await?.filter(|event| event.author != Author::Client);
        if let Some(Ok(graded)) = event.and_then(|event| Graded::decode(&event)) {
            return Ok(Some(graded.report));
        }
    }
    Ok(None)
}
