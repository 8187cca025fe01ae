//! The calls that a worker makes under a lease. Their rules are in the workers domain's contract.

use axum::{
    Extension, Json,
    extract::{Request, State},
    response::Response,
};
use everturn_base::Invalid;
use everturn_contracts::{calls::Progress, work::StepKind};
use everturn_workers_contract::{
    Holder, limits,
    protocol::{Answer, Batch, Ending, WaitStatus, Waited, Waiting},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{IntoParams, ToSchema};

use super::costs::{PriceCache, over_budget};
use crate::{
    calls::download,
    conversations::external::{Taken, push_text},
    http::{
        app::App,
        input::{At, Body, aside_if_large, confirmed_body},
        problem::{Code, Problem, Result},
        store::Store,
    },
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct LeasePath {
    project: String,
    /// The lease's id, as a claim gave it.
    lease: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct LeaseFilePath {
    project: String,
    lease: String,
    /// The file's place in the lease's `files`, counting from 0.
    index: usize,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct MessageFilePath {
    project: String,
    lease: String,
    /// The `turn` of a message that `take_messages` gave.
    turn: u64,
    /// The file's place in that message's `files`, counting from 0.
    index: usize,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StepProgress {
    /// The key of a running `step` or `tool` step.
    key: String,
    message: Option<String>,
    /// The part that is done, from 0 to 1.
    fraction: Option<f64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = StepProgressAnswer)]
pub(crate) struct Reported {
    /// It is `false` if the report followed the last one too closely. Send the latest again in a second.
    recorded: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = StepAnswers)]
pub(crate) struct Answers {
    /// One answer for each begin, in their order.
    steps: Vec<Answer>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = LeaseEnded)]
pub(crate) struct Ended {}

#[derive(Deserialize, ToSchema)]
pub(crate) struct StepDelta {
    /// The key of a running `model` step.
    key: String,
    /// The number of UTF-8 bytes that come before this text.
    at: u64,
    text: String,
}

/// Reads a body that holds results. They are kept as text and never parsed, so the usual limits on the shape of JSON
/// do not apply, and a step that has run is not refused for its result's shape.
async fn with_results<T: DeserializeOwned>(request: Request) -> Result<T> {
    let bytes = confirmed_body(request, limits::LEASE_REQUEST_BYTES).await?;
    let parsed = aside_if_large(bytes.len(), || serde_json::from_slice(&bytes));
    Ok(parsed.map_err(|error| Invalid::new("body", error.to_string()))?)
}

/// Finish and begin steps
///
/// They are stored in one commit. Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/work/leases/{lease}/steps", operation_id = "record_steps",
    params(LeasePath), request_body = Batch, responses((status = 200, description = "What to do with each step", body = Answers)))]
pub(crate) async fn steps(
    Extension(prices): Extension<PriceCache>,
    store: Store,
    At(at): At<LeasePath>,
    request: Request,
) -> Result<Json<Answers>> {
    let mut batch: Batch = with_results(request).await?;
    let recording = async {
        let holder = Holder::open(&store.0, &at.project, &at.lease).await?;
        prices.add_costs(&holder, &mut batch.finish).await;
        let calls_model = batch.begin.iter().any(|begin| begin.kind == StepKind::Model);
        let over_budget = if calls_model { over_budget(&store.0, &at.project, &holder).await? } else { None };
        Ok(Json(Answers { steps: holder.steps(batch, over_budget).await? }))
    };
    store.with_deadline(recording).await
}

/// Stream the text of a model step
#[utoipa::path(post, path = "/v1/projects/{project}/work/leases/{lease}/deltas", operation_id = "push_step_delta",
    params(LeasePath), request_body = StepDelta, responses((status = 200, description = "Readers can have it", body = Taken)))]
pub(crate) async fn deltas(store: Store, At(at): At<LeasePath>, body: Body) -> Result<Json<Taken>> {
    let delta: StepDelta = body.parse()?;
    let pushing = async {
        let holder = Holder::open(&store.0, &at.project, &at.lease).await?;
        push_text(holder.stream(), &holder.live(&delta.key).await?, delta.at, &delta.text).await
    };
    store.with_deadline(pushing).await
}

/// Report a step's progress
///
/// The conversation's user is shown it.
#[utoipa::path(post, path = "/v1/projects/{project}/work/leases/{lease}/progress", operation_id = "report_step_progress",
    params(LeasePath), request_body = StepProgress, responses((status = 200, description = "The step is still running", body = Reported)))]
pub(crate) async fn progress(store: Store, At(at): At<LeasePath>, body: Body) -> Result<Json<Reported>> {
    let StepProgress { key, message, fraction } = body.parse()?;
    let reporting = async {
        let holder = Holder::open(&store.0, &at.project, &at.lease).await?;
        Ok(Json(Reported { recorded: holder.report(&key, &Progress { message, fraction }).await? }))
    };
    store.with_deadline(reporting).await
}

/// Wait for steps, or park the turn
#[utoipa::path(post, path = "/v1/projects/{project}/work/leases/{lease}/wait", operation_id = "wait_for_steps",
    params(LeasePath), request_body = Waiting, responses((status = 200, description = "What to do next", body = Waited)))]
pub(crate) async fn wait(
    State(app): State<App>,
    store: Store,
    At(at): At<LeasePath>,
    body: Body,
) -> Result<Json<Waited>> {
    let waiting: Waiting = body.parse()?;
    let holder =
        store.with_deadline(async { Ok(Holder::open(&store.0, &at.project, &at.lease).await?) }).await?;
    let waited = store.in_time(2 * limits::LONG_WAIT, async { Ok(holder.wait(&waiting).await?) });
    tokio::select! {
        waited = waited => waited.map(Json),
        // A wait that may park is short, and its answer must be the true one.
        () = app.process.draining(), if !waiting.may_park => {
            Ok(Json(Waited { status: WaitStatus::Pending, keys: Vec::new() }))
        }
    }
}

/// End a turn, or give it back
#[utoipa::path(post, path = "/v1/projects/{project}/work/leases/{lease}/end", operation_id = "end_lease",
    params(LeasePath), request_body = Ending, responses((status = 200, description = "The lease is over", body = Ended)))]
pub(crate) async fn end(
    Extension(prices): Extension<PriceCache>,
    store: Store,
    At(at): At<LeasePath>,
    request: Request,
) -> Result<Json<Ended>> {
    let mut ending: Ending = with_results(request).await?;
    let ended = async {
        let holder = Holder::open(&store.0, &at.project, &at.lease).await?;
        prices.add_costs(&holder, &mut ending.finish).await;
        Ok(holder.end(ending).await?)
    };
    store.with_deadline(ended).await.map(|()| Json(Ended {}))
}

/// Download a file of a turn's message
#[utoipa::path(get, path = "/v1/projects/{project}/work/leases/{lease}/files/{index}", operation_id = "get_lease_file",
    params(LeaseFilePath), responses((status = 200, description = "The file, with its own media type", content_type = "application/octet-stream", body = Vec<u8>)))]
pub(crate) async fn file(store: Store, At(at): At<LeaseFilePath>) -> Result<Response> {
    read_file(&store, &at, None).await
}

/// Download a file of a message that has joined a turn
#[utoipa::path(get, path = "/v1/projects/{project}/work/leases/{lease}/messages/{turn}/files/{index}", operation_id = "get_lease_message_file",
    params(MessageFilePath), responses((status = 200, description = "The file, with its own media type", content_type = "application/octet-stream", body = Vec<u8>)))]
pub(crate) async fn message_file(store: Store, At(at): At<MessageFilePath>) -> Result<Response> {
    let MessageFilePath { project, lease, turn, index } = at;
    read_file(&store, &LeaseFilePath { project, lease, index }, Some(turn)).await
}

async fn read_file(store: &Store, at: &LeaseFilePath, turn: Option<u64>) -> Result<Response> {
    let missing = || Problem::new(Code::FILE_NOT_FOUND, "this turn has no such file").field("index");
    let reading = async {
        let holder = Holder::open(&store.0, &at.project, &at.lease).await?;
        let file = holder.files(turn).await?.into_iter().nth(at.index).ok_or_else(missing)?;
        Ok(download(&file, holder.stream().blob(&file.blob).await?.ok_or_else(missing)?))
    };
    store.with_deadline(reading).await
}
