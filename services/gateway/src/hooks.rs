//! What comes in for a connection: its vendor's webhooks, and requests for new threads or for lost webhooks.

use std::pin::pin;

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use everturn_base::{
    Event, EventSet, Invalid, Obligation,
    obligation::{Outcome, Settled},
    system::Removed,
};
use everturn_contracts::{
    conversation::Message,
    hook::{self, OpenThread, Opening, Redelivery, Routed},
    turns::TurnError,
};
use everturn_descriptor::{
    api::{Level, idempotency_key, references},
    hooks::{Connected, Connections, Refusal, Verified},
    suspension,
};
use everturn_journal::Stream;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{
    admission::{Work, admit},
    http::{
        app::App,
        caller::Caller,
        input::{At, Body, NamePath, Query, raw_body},
        problem::{Code, Problem, Result},
        project::project_since,
        routes::Routes,
        store::Store,
    },
};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .without_token([routes!(receive)])
        .with(Level::Operate, [routes!(open_thread), routes!(redeliver)])
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewThread {
    /// Where to open the thread, in the vendor's terms. For Slack it is a channel's id.
    to: String,
    /// The first message of the thread's conversation.
    text: String,
    /// What people see at the head of the thread, in place of `text`.
    title: Option<String>,
    /// The agent that answers, in place of the connection's agent.
    agent: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Wait {
    /// Waits until the work is done, and then answers 200.
    #[serde(default)]
    wait: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Thread {
    channel: String,
    /// The id of the thread's conversation. It is set once the thread is open.
    conversation: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Redeliveries {
    /// How many deliveries the vendor was asked to send again. It is set once the request is done.
    deliveries: Option<u64>,
}

async fn open(app: &App, store: &Store, at: &NamePath) -> Result<Connected> {
    let opening = async {
        project_since(store, &at.project).await?;
        Ok(Connections::new(&store.0, &app.keyring).open(&at.project, &at.name).await?)
    };
    store.with_deadline(opening).await?.ok_or_else(|| references::connection_not_found(&at.name).into())
}

/// Take a vendor's webhook
///
/// It is checked by the vendor's signature, and stored before it is acknowledged.
#[utoipa::path(post, path = "/hooks/{project}/{name}", operation_id = "receive_hook", security(()),
    params(NamePath), responses((status = 200, description = "It is stored, was stored before, or is of no use")))]
pub(crate) async fn receive(
    State(app): State<App>,
    store: Store,
    At(at): At<NamePath>,
    request: Request,
) -> Result<Response> {
    let connected = open(&app, &store, &at).await?;
    let (kind, headers) =
        (everturn_descriptor::hooks::kind(&connected.connection.kind)?, request.headers().clone());
    let body = raw_body(request, kind.largest_body()).await?.into();
    let request =
        everturn_descriptor::hooks::Request { headers: &headers, body: &body, now: store.0.host().now() };
    match kind.verify(&connected, &request) {
        Ok(Verified::Deliver(delivery)) => {
            store.with_deadline(async { Ok(delivery.store(&store.0, &connected).await?) }).await?;
            Ok(StatusCode::OK.into_response())
        }
        Ok(Verified::Answer(answer)) => Ok(Json(answer).into_response()),
        Ok(Verified::Ignore) => Ok(StatusCode::OK.into_response()),
        Err(Refusal::Unproven(reason)) => Err(Problem::new(Code::UNAUTHORIZED, reason)),
        Err(Refusal::Malformed(invalid)) => Err(invalid.into()),
    }
}

/// Open a thread
///
/// Its head is posted, the agent answers under it, and people can go on from there.
#[utoipa::path(post, path = "/v1/projects/{project}/connections/{name}/threads", operation_id = "open_thread",
    params(NamePath, Wait, ("Idempotency-Key" = Option<String>, Header,
        description = "The same key and `to` give the same thread, whatever the text")),
    request_body = NewThread,
    responses((status = 202, description = "The request is stored", body = Thread), (status = 200, description = "It is open", body = Thread)))]
pub(crate) async fn open_thread(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<NamePath>,
    Query(Wait { wait }): Query<Wait>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Thread>)> {
    let NewThread { to, text, title, agent } = body.parse()?;
    let channel = open(&app, &store, &at).await?.connection.kind;
    everturn_descriptor::hooks::kind(&channel)?.check_place(&to)?;
    Message::new(&text).check()?;
    if title.as_ref().is_some_and(|title| title.trim().is_empty()) {
        return Err(Invalid::new("title", "must not be blank").into());
    }
    if let Some(agent) = &agent {
        references::check_agent(&store.0, &at.project, agent, None).await?;
    }
    let key =
        idempotency_key(&headers)?.map_or_else(|| hex::encode(store.0.host().random::<16>()), str::to_owned);
    let (router, opening) = (
        store.0.stream(&hook::stream(&at.project, &channel, &at.name, &to)?),
        Opening { text, title, agent },
    );
    let _admission = store.with_deadline(admit(&caller, &router, Work::Conversation)).await?;
    let request = store
        .with_deadline(async {
            Ok(everturn_descriptor::hooks::request_thread(&router, &key, &opening).await?)
        })
        .await?;
    if !wait {
        return Ok((StatusCode::ACCEPTED, Json(Thread { channel, conversation: None })));
    }
    drop((body, opening));
    everturn_journal::memory::rest();
    tokio::select! {
        opened = opened(&router, request) => Ok((StatusCode::OK, Json(Thread { channel, conversation: Some(opened?) }))),
        problem = caller.lapsed() => Err(problem),
    }
}

async fn opened(router: &Stream, request: u64) -> Result<String> {
    match result_of::<OpenThread>(router, request, Code::THREAD_NOT_OPENED).await? {
        Routed::Delivered { conversation } => Ok(conversation),
        Routed::Ignored { reason } => Err(Problem::new(Code::THREAD_NOT_OPENED, reason)),
        Routed::Noted { .. } => Err(Problem::new(Code::THREAD_NOT_OPENED, "no conversation was begun")),
    }
}

/// Ask for failed webhooks again
///
/// This is for GitHub, which never retries a webhook by itself.
#[utoipa::path(post, path = "/v1/projects/{project}/connections/{name}/redeliveries", operation_id = "redeliver",
    params(NamePath, Wait),
    responses((status = 202, description = "The request is stored", body = Redeliveries), (status = 200, description = "The vendor has been asked", body = Redeliveries)))]
pub(crate) async fn redeliver(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<NamePath>,
    Query(Wait { wait }): Query<Wait>,
) -> Result<(StatusCode, Json<Redeliveries>)> {
    let kind = open(&app, &store, &at).await?.connection.kind;
    if !everturn_descriptor::hooks::kind(&kind)?.redelivers() {
        return Err(
            Invalid::new("name", format!("a {kind} connection cannot ask for failed webhooks")).into()
        );
    }
    let router = store.0.stream(&hook::stream(&at.project, &kind, &at.name, Redelivery::PLACE)?);
    let request = store
        .with_deadline(async {
            suspension::admit_work(&store.0, &at.project).await?;
            Ok(everturn_descriptor::hooks::request_redelivery(&router).await?)
        })
        .await?;
    if !wait {
        return Ok((StatusCode::ACCEPTED, Json(Redeliveries { deliveries: None })));
    }
    tokio::select! {
        done = result_of::<Redelivery>(&router, request, Code::REDELIVERY_FAILED) => {
            Ok((StatusCode::OK, Json(Redeliveries { deliveries: Some(done?.deliveries) })))
        }
        problem = caller.lapsed() => Err(problem),
    }
}

/// Waits for a request's settlement and returns its result. Any outcome but a success becomes a problem with this code.
async fn result_of<O: Obligation>(router: &Stream, request: u64, code: Code) -> Result<O::Output> {
    let mut events = pin!(router.follow(request));
    let reason = loop {
        let event = events.try_next().await?.filter(|event| event.event_type != Removed::TYPE);
        let Some(event) = event else { break None };
        match Settled::<O>::decode(&event) {
            Some(Ok(settled)) if settled.request == request => match settled.outcome {
                Outcome::Succeeded(output) => return Ok(output),
                failure => break TurnError::of(&failure).map(|error| error.message),
            },
            _ => {}
        }
    };
    Err(Problem::new(code, reason.as_deref().unwrap_or("the request was removed")))
}
