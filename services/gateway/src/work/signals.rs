//! Tells an agent's code that something has happened for which it may be waiting.

use axum::{Json, http::HeaderMap};
use everturn_base::check_id;
use everturn_contracts::work::Signal;
use everturn_descriptor::{
    api::{self, KEY_HEADER, idempotency_key},
    suspension,
};
use everturn_journal::{Append, NewEvent, Outcome};
use everturn_workers_contract::{limits, pending_signals};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    conversations::{self, ConversationPath},
    http::{
        input::{At, Body, check_size},
        problem::{Code, Problem, Result},
        store::{Store, append_work, gateway},
    },
};

#[derive(Serialize, ToSchema)]
pub(crate) struct SignalStored {
    /// The offset of its event.
    id: String,
}

/// Send a signal
///
/// It ends one wait for its name, now or later. A repeat with the same `Idempotency-Key` is stored once.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/signals", operation_id = "send_signal",
    params(ConversationPath, ("Idempotency-Key" = Option<String>, Header)), request_body = Signal,
    responses((status = 200, description = "It is stored", body = SignalStored)))]
pub(crate) async fn post(
    store: Store,
    At(at): At<ConversationPath>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<SignalStored>> {
    let (stream, signal) = (store.conversation(&at.project, &at.id)?, body.parse::<Signal>()?);
    check_id("name", &signal.name)?;
    check_size("data", Some(signal.data.json()), limits::STEP_RESULT_BYTES)?;
    // The gateway is the author, so a client's key must not be able to pass for one of the services' own.
    let key = idempotency_key(&headers)?.map(|key| format!("signal/{key}"));
    let event = NewEvent { key, ..NewEvent::new(gateway(), &signal)? };
    let sending = async {
        let head = stream.refresh().await?;
        if head.is_empty() {
            return Err(conversations::not_found());
        }
        let mut admitted = suspension::admit_work(&store.0, &at.project).await;
        if pending_signals(&stream).await? >= limits::PENDING_SIGNALS {
            let detail = format!("{} signals already wait in this conversation", limits::PENDING_SIGNALS);
            admitted = Err(api::Problem::new(Code::QUEUE_FULL, detail));
        }
        let append = Append { incarnation: Some(head.incarnation), ..Append::of([event]) };
        match append_work(&stream, append, body.bytes(), admitted.map_err(Problem)).await? {
            Outcome::Committed(offsets) | Outcome::Duplicate(offsets) if let [offset] = offsets[..] => {
                Ok(Json(SignalStored { id: offset.to_string() }))
            }
            Outcome::Conflict { .. } => {
                let detail = "this key was used for something else in this conversation";
                Err(Problem::new(Code::IDEMPOTENCY_CONFLICT, detail).field(KEY_HEADER))
            }
            _ => Err(conversations::not_found()),
        }
    };
    store.with_deadline(sending).await
}
