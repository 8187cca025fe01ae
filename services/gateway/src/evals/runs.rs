//! Starting, reading and stopping evaluation runs.

use std::collections::BTreeMap;

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use everturn_agent_contract::ledger;
use everturn_base::{Event, Invalid, Timestamp, check_id};
use everturn_contracts::{DEFAULT, agent::Agent, model::Usage, usage::check_budget};
use everturn_descriptor::{
    api::{KEY_HEADER, Page, idempotency_key, limit, references},
    suspension,
};
use everturn_evals_contract::{
    case::result_text,
    limits,
    run::{self, Discarded, Plan, Run, Status, StopAsked},
    summary::{Summary, scores_by_case, share_passed},
};
use everturn_journal::{Append, Folded, NewEvent, Stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};

use super::datasets;
use crate::http::{
    input::{At, Body, ProjectPath, Query},
    problem::{Code, Problem, Result},
    store::{Store, append, append_work, gateway},
};

const CONCURRENCY: u32 = 8;
const MAX_COST_USD: f64 = 10.0;
const MAX_TOKENS: u64 = 10_000_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct RunPath {
    pub project: String,
    pub evaluation: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    dataset: Option<String>,
    agent: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewEvaluation {
    dataset: String,
    agent: String,
    /// The revision or the draft to try. The default is the revision in force.
    revision: Option<u64>,
    /// Whether to try the revision in force too, if that is another one. The default is true.
    baseline: Option<bool>,
    /// How often each case is tried. The default is 1.
    repeats: Option<u32>,
    /// How many trials run at once. The default is 8.
    concurrency: Option<u32>,
    /// The agent whose model judges rubrics. The default is the one that is tried, as it is in force.
    judge: Option<String>,
    /// For some tools, the result of any call that matches no recorded one.
    #[serde(default)]
    stubs: BTreeMap<String, Value>,
    /// Lets such a call be made, if its tool is marked `read_only`.
    #[serde(default)]
    run_read_only: bool,
    /// No trial starts once the run has cost this much. The default is 10.
    max_cost_usd: Option<f64>,
    /// No trial starts once the run has used this many tokens. The default is 10,000,000.
    max_tokens: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Evaluation {
    id: String,
    status: Status,
    dataset: String,
    agent: String,
    repeats: u32,
    /// How many trials it has in all, and how many of those have ended.
    trials: usize,
    ended_trials: usize,
    /// How the revision that is tried has done so far.
    candidate: Summary,
    /// How the revision that was in force has done, if it is tried too.
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<Summary>,
    /// How many cases pass less often than with the baseline, and how many more often.
    worse_cases: usize,
    better_cases: usize,
    /// All that it has used, with the judges of rubrics.
    usage: Usage,
    max_cost_usd: f64,
    max_tokens: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    ended_at: Option<Timestamp>,
}

pub(super) fn not_found() -> Problem {
    Problem::new(Code::EVALUATION_NOT_FOUND, "there is no such evaluation")
}

pub(super) async fn fold(stream: &Stream) -> Result<Folded<Run>> {
    stream.refresh().await?;
    Ok(stream.view(Run::VIEW).await?)
}

impl Evaluation {
    async fn read(stream: Stream) -> Result<Option<Self>> {
        let run = fold(&stream).await?.state;
        let Some(plan) = run.plan.as_ref().filter(|_| !run.is_discarded) else { return Ok(None) };
        let [tried, before] = [false, true].map(|is_baseline| scores_by_case(&run, plan, is_baseline));
        let changes = Vec::from_iter(
            tried
                .iter()
                .filter_map(|(case, scores)| Some(share_passed(scores) - share_passed(before.get(case)?))),
        );
        Ok(Some(Self {
            id: stream.id().name().to_owned(),
            status: run.status(),
            dataset: plan.dataset.clone(),
            agent: plan.agent.clone(),
            repeats: plan.repeats,
            trials: plan.trial_count(),
            ended_trials: run.scores.len(),
            candidate: Summary::of(plan.revision, &tried),
            baseline: plan.baseline.map(|revision| Summary::of(revision, &before)),
            worse_cases: changes.iter().filter(|change| **change < 0.0).count(),
            better_cases: changes.iter().filter(|change| **change > 0.0).count(),
            usage: run.usage,
            max_cost_usd: plan.max_cost_usd,
            max_tokens: plan.max_tokens,
            created_at: run.created_at,
            ended_at: run.ended.map(|(_, time)| time),
        }))
    }

    async fn answer(store: &Store, stream: Stream) -> Result<Json<Self>> {
        Ok(Json(store.with_deadline(Self::read(stream)).await?.ok_or_else(not_found)?))
    }
}

impl NewEvaluation {
    async fn into_plan(self, store: &Store, project: &str) -> Result<Plan> {
        let (repeats, concurrency) = (self.repeats.unwrap_or(1), self.concurrency.unwrap_or(CONCURRENCY));
        for (field, value, most) in
            [("repeats", repeats, limits::REPEATS), ("concurrency", concurrency, limits::TRIALS_AT_ONCE)]
        {
            if !(1..=most).contains(&value) {
                return Err(Invalid::new(field, format!("must be from 1 to {most}")).into());
            }
        }
        check_budget("max_cost_usd", self.max_cost_usd)?;
        check_id("agent", &self.agent)?;
        references::check_agent(&store.0, project, &self.agent, self.revision).await?;
        if let Some(judge) = &self.judge {
            references::check_agent(&store.0, project, judge, None)
                .await
                .map_err(|problem| problem.field("judge"))?;
        }
        let in_force =
            references::in_force::<Agent>(&store.0, project, &self.agent).await?.map(|latest| latest.number);
        let in_force = in_force.or((self.agent == DEFAULT).then_some(0));
        let revision = self.revision.or(in_force).unwrap_or_default();
        let cases = datasets::existing(store, &datasets::open(store, project, &self.dataset)?).await?;
        let plan = Plan {
            dataset: self.dataset,
            dataset_incarnation: cases.incarnation,
            cases: cases.state.cases.keys().copied().collect(),
            judge: self
                .judge
                .unwrap_or_else(|| if in_force.is_some() { &self.agent } else { DEFAULT }.to_owned()),
            agent: self.agent,
            revision,
            baseline: in_force.filter(|in_force| *in_force != revision && self.baseline != Some(false)),
            repeats,
            concurrency,
            stubs: self.stubs.iter().map(|(tool, result)| (tool.clone(), result_text(result))).collect(),
            run_read_only: self.run_read_only,
            max_cost_usd: self.max_cost_usd.unwrap_or(MAX_COST_USD),
            max_tokens: self.max_tokens.unwrap_or(MAX_TOKENS),
        };
        match plan.trial_count() {
            0 => Err(Invalid::new("dataset", "has no case").into()),
            1..=limits::TRIALS => Ok(plan),
            count => Err(Invalid::new(
                "repeats",
                format!("would make {count} trials, and a run may have {}", limits::TRIALS),
            )
            .into()),
        }
    }
}

/// Start an evaluation
///
/// It tries an agent on each case of a dataset. No call reaches a tool, unless `run_read_only` allows it.
#[utoipa::path(post, path = "/v1/projects/{project}/evaluations", operation_id = "start_evaluation",
    params(ProjectPath, ("Idempotency-Key" = Option<String>, Header, description = "The same key gives the same run")),
    request_body = NewEvaluation, responses((status = 201, description = "The run", body = Evaluation)))]
pub(crate) async fn start(
    store: Store,
    At(at): At<ProjectPath>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Evaluation>)> {
    let wanted: NewEvaluation = body.parse()?;
    let id = match idempotency_key(&headers)? {
        Some(key) => hex::encode(&Sha256::digest(key)[..8]),
        None => hex::encode(store.0.host().random::<8>()),
    };
    let stream = store.0.stream(&run::stream(&at.project, &id)?);
    let starting = async {
        let Folded { incarnation, state, .. } = fold(&stream).await?;
        // The conversations of a run are named after it, and a name can be used only once.
        let is_other = state
            .plan
            .as_ref()
            .is_some_and(|plan| (&plan.dataset, &plan.agent) != (&wanted.dataset, &wanted.agent));
        if incarnation > 0 || state.is_discarded || is_other {
            return Err(
                Problem::new(Code::IDEMPOTENCY_CONFLICT, "another run has had this key").field(KEY_HEADER)
            );
        }
        if state.plan.is_none() {
            suspension::admit_work(&store.0, &at.project).await?;
            ledger::admit_message(&store.0, &at.project, None).await?;
            let event = NewEvent::birth(gateway(), &wanted.into_plan(&store, &at.project).await?)?;
            let bytes = event.payload.json().len();
            let _stored_or_repeated = append_work(&stream, Append::of([event]), bytes, Ok(())).await?;
        }
        Ok(())
    };
    store.with_deadline(Box::pin(starting)).await?;
    Ok((StatusCode::CREATED, Evaluation::answer(&store, stream).await?))
}

/// List evaluations, latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/evaluations", operation_id = "list_evaluations",
    params(ProjectPath, Filter), responses((status = 200, description = "A page", body = Page<Evaluation>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Evaluation>>> {
    let Filter { dataset, agent, cursor, limit: most } = filter;
    let is_wanted = |run: &Evaluation| {
        dataset.as_ref().is_none_or(|it| *it == run.dataset)
            && agent.as_ref().is_none_or(|it| *it == run.agent)
    };
    let read = |stream| async move { Ok(Evaluation::read(stream).await?.filter(is_wanted)) };
    store.page_of(&at.project, run::KIND, cursor, limit(most)?, read).await.map(Json)
}

/// Read an evaluation
#[utoipa::path(get, path = "/v1/projects/{project}/evaluations/{evaluation}", operation_id = "get_evaluation",
    params(RunPath), responses((status = 200, description = "The run", body = Evaluation)))]
pub(crate) async fn get(store: Store, At(at): At<RunPath>) -> Result<Json<Evaluation>> {
    Evaluation::answer(&store, store.0.stream(&run::stream(&at.project, &at.evaluation)?)).await
}

/// Appends an event to a run that exists, once.
async fn tell(store: &Store, at: &RunPath, event: impl Event) -> Result<Stream> {
    let stream = store.0.stream(&run::stream(&at.project, &at.evaluation)?);
    let telling = async {
        let head = stream.refresh().await?;
        if !head.is_empty() {
            let fact = Append {
                incarnation: Some(head.incarnation),
                is_cleanup: true,
                ..Append::of([NewEvent::birth(gateway(), &event)?])
            };
            let _stored_or_removed = append(&stream, fact).await?;
        }
        Ok(())
    };
    store.with_deadline(telling).await?;
    Ok(stream)
}

/// Cancel an evaluation
///
/// The results so far are kept. Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/evaluations/{evaluation}/cancel", operation_id = "cancel_evaluation",
    params(RunPath), responses((status = 200, description = "The run, which ends in a moment", body = Evaluation)))]
pub(crate) async fn cancel(store: Store, At(at): At<RunPath>) -> Result<Json<Evaluation>> {
    Evaluation::answer(&store, tell(&store, &at, StopAsked {}).await?).await
}

/// Delete an evaluation, with its conversations
#[utoipa::path(delete, path = "/v1/projects/{project}/evaluations/{evaluation}", operation_id = "delete_evaluation",
    params(RunPath), responses((status = 204, description = "It is gone")))]
pub(crate) async fn delete(store: Store, At(at): At<RunPath>) -> Result<StatusCode> {
    tell(&store, &at, Discarded {}).await.map(|_| StatusCode::NO_CONTENT)
}
