//! A processor's state. It is a fold of one stream's events and nothing else, so whoever may read those may see it.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response, sse},
};
use everturn_base::{Invalid, Offset, Payload, StreamId, retry::Backoff};
use everturn_contracts::limits;
use everturn_fleet::{Contract, StateAnswer, StateQuestion, ask_for_state};
use everturn_journal::{Stream, memory};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    http::{
        app::App,
        caller::Caller,
        input::{At, Query, wants_events},
        problem::{Code, Problem, Result},
        sse::{event_stream, with_json},
        store::Store,
    },
    streams::Named,
};

/// The shortest time between two updates. A follower gets the whole state each time, so a busy stream's changes are
/// sent together.
const LEAST_GAP: Duration = Duration::from_millis(100);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct StatePath {
    #[expect(dead_code, reason = "`Named` reads it")]
    project: String,
    /// The processor's name, or its id `DOMAIN.NAME`.
    processor: String,
    /// The stream's path, such as `app/orders/17`.
    #[expect(dead_code, reason = "`Named` reads it")]
    path: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct AsOf {
    /// The last event to fold. The default is the stream's last.
    offset: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ProcessorState {
    /// The processor's id, `DOMAIN.NAME`.
    pub processor: String,
    pub offset: u64,
    /// The version of the processor's reducer.
    pub version: u32,
    #[schema(value_type = Value)]
    pub state: Payload,
}

async fn find(app: &App, store: &Store, name: &str, stream: &StreamId) -> Result<Arc<Contract>> {
    let mut contracts = app.contracts(store, Some(stream)).await?;
    contracts.retain(|contract| contract.projects.include(stream.project()));
    contracts.retain(|contract| contract.name == name || contract.id() == name);
    match &contracts[..] {
        [only] => Ok(only.clone()),
        [] => Err(Problem::new(
            Code::PROCESSOR_NOT_FOUND,
            format!("no processor named {name} folds this stream"),
        )),
        several => {
            let ids: Vec<_> = several.iter().map(|contract| contract.id()).collect();
            Err(Invalid::new("processor", format!("could be any of {}", ids.join(", "))).into())
        }
    }
}

/// Asks a worker for the state at an offset. Returns `None` if the stream was removed after that offset.
async fn ask(contract: &Contract, stream: &Stream, offset: u64) -> Result<Option<ProcessorState>> {
    let question = StateQuestion { stream: stream.id().clone(), offset: Offset::new(offset) };
    let asking = ask_for_state(stream.journal(), contract, &question);
    let away = |detail: String| Problem::new(Code::PROCESSOR_UNAVAILABLE, detail);
    let late = |_| away(format!("no worker of the domain {} answered in time", contract.domain));
    match tokio::time::timeout(limits::STATE_TIME, asking).await.map_err(late)?? {
        Some(StateAnswer::State(state, version)) => {
            Ok(Some(ProcessorState { processor: contract.id(), offset, version, state }))
        }
        Some(StateAnswer::Removed) => Ok(None),
        Some(StateAnswer::Unavailable(cause)) => Err(Problem::new(Code::BROKER_UNAVAILABLE, cause)),
        Some(StateAnswer::Failed(cause)) => Err(Problem::new(Code::STATE_UNREADABLE, cause)),
        None => Err(away(format!("no worker of the domain {} is running", contract.domain))),
    }
}

/// Yields the state now, and again whenever it changes. It keeps waiting while the workers or the broker are
/// unavailable.
fn follow(contract: Arc<Contract>, stream: Stream) -> impl futures::Stream<Item = Result<ProcessorState>> {
    async_stream::try_stream! {
        let (mut shown, mut retries) = (None, Backoff::BROKER.start());
        loop {
            let asking = async { ask(&contract, &stream, stream.refresh().await?.offset).await };
            let found = match asking.await {
                Err(problem) if matches!(problem.code(), Code::PROCESSOR_UNAVAILABLE | Code::BROKER_UNAVAILABLE) => None,
                found => found?,
            };
            let Some(found) = found else {
                retries.pause().await;
                continue;
            };
            retries.reset();
            let offset = found.offset;
            if shown.replace(found.state.clone()).as_ref() != Some(&found.state) {
                yield found;
            }
            memory::keep(shown.as_ref().map_or(0, |state| state.json().len())).await;
            memory::rest();
            tokio::time::sleep(LEAST_GAP).await;
            stream.wait_past(offset).await;
        }
    }
}

/// Read a processor's state
///
/// A worker of its domain folds the stream for it, and runs no hook. With `Accept: text/event-stream`, an event
/// named `state` holds the state now, and another follows whenever it changes.
#[utoipa::path(get, path = "/v1/projects/{project}/state/{processor}/{*path}", operation_id = "get_state", params(StatePath, AsOf),
    responses((status = 200, description = "The state, or server-sent events", content((ProcessorState = "application/json"), (String = "text/event-stream")))))]
pub(crate) async fn get(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    Named(id): Named,
    At(at): At<StatePath>,
    Query(AsOf { offset }): Query<AsOf>,
    headers: HeaderMap,
) -> Result<Response> {
    let (contract, stream) = (find(&app, &store, &at.processor, &id).await?, store.0.stream(&id));
    if wants_events(&headers)? {
        if offset.is_some() {
            return Err(Invalid::new("offset", "cannot be followed, since its state never changes").into());
        }
        let events = follow(contract, stream).take_until(app.process.draining()).map(|state| {
            state.map(|state| {
                with_json(sse::Event::default().event("state").id(state.offset.to_string()), &state)
            })
        });
        return Ok(event_stream(caller, events));
    }
    let head = store.with_deadline(async { Ok(stream.refresh().await?) }).await?;
    let offset = offset.unwrap_or(head.offset);
    if offset > head.offset {
        return Err(Invalid::new("offset", format!("is past the stream's last, {}", head.offset)).into());
    }
    let removed =
        || Problem::new(Code::NOT_FOUND, "the stream was removed after this offset").field("offset");
    Ok(Json(ask(&contract, &stream, offset).await?.ok_or_else(removed)?).into_response())
}
