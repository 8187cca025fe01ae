//! Lets a person answer in the agent's place, or hand a conversation to another agent.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use everturn_base::{Invalid, Timestamp, check_id};
use everturn_contracts::handoff::{HandedOff, Replied};
use everturn_descriptor::api::{KEY_HEADER, idempotency_key, references};
use everturn_journal::{Append, Folded, NewEvent, Outcome};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Conversation, ConversationPath,
    attachments::{self, Attached, Attachment},
    not_found, overview,
};
use crate::http::{
    caller::Caller,
    input::{At, Body, aside_if_large},
    problem::{Code, Problem, Result},
    store::{Store, append, append_work, gateway},
};

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewReply {
    #[serde(default)]
    text: String,
    /// The name under which the user and the model are shown the reply.
    name: Option<String>,
    #[serde(default)]
    attachments: Vec<Attachment>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct PostedReply {
    /// The id of its message in the transcript.
    id: String,
    text: String,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Handoff {
    /// The agent that answers from the next turn on.
    agent: String,
}

/// Reply in the agent's place
///
/// Each queued turn ends with this text, and the model is later told that a person wrote it. Pause the conversation first
/// to keep the agent from answering. A reply to a paused conversation also cancels the turn that the agent had begun.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/replies", operation_id = "send_reply",
    params(ConversationPath, ("Idempotency-Key" = Option<String>, Header, description = "The same key and body give the same reply")),
    request_body = NewReply, responses((status = 201, description = "The reply is stored", body = PostedReply)))]
pub(crate) async fn reply(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<PostedReply>)> {
    let stream = store.conversation(&at.project, &at.id)?;
    let NewReply { text, name, attachments } = aside_if_large(body.bytes(), || body.parse())?;
    name.as_ref().map_or(Ok(()), |name| check_id("name", name))?;
    if text.trim().is_empty() && attachments.is_empty() {
        return Err(Invalid::new("text", "must not be blank").into());
    }
    let key = idempotency_key(&headers)?.map(|key| format!("reply/{key}"));
    let storing = async {
        let head = stream.refresh().await?;
        if head.is_empty() {
            return Err(not_found());
        }
        let Attached { files, uploads } =
            attachments::gather(&caller, &stream, attachments, head.incarnation).await?;
        let reply = Replied { text, files, by: caller.decider(name.clone()), name };
        let event = NewEvent { key, ..NewEvent::new(gateway(), &reply)? };
        let fact = Append { incarnation: Some(head.incarnation), ..Append::of([event]) };
        let stored = attachments::store(&stream, &uploads).await;
        let offset = match append_work(&stream, fact, reply.text.len(), stored).await? {
            Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => offsets.last().copied(),
            Outcome::Conflict { winner, .. } => {
                let detail = format!("reply {} has this key, and another body", winner.offset);
                return Err(Problem::new(Code::IDEMPOTENCY_CONFLICT, detail).field(KEY_HEADER));
            }
            Outcome::Removed | Outcome::Moved { .. } | Outcome::Fenced => None,
        };
        let event = stream.event_at(offset.ok_or_else(not_found)?).await?.ok_or_else(not_found)?;
        Ok(PostedReply { id: event.offset.to_string(), text: reply.text, created_at: event.time })
    };
    Ok((StatusCode::CREATED, Json(store.with_deadline(storing).await?)))
}

/// Hand a conversation to an agent
///
/// That agent answers from the next turn on, and sees the whole history.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/handoffs", operation_id = "hand_off_conversation",
    params(ConversationPath), request_body = Handoff, responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn hand_off(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    body: Body,
) -> Result<Json<Conversation>> {
    let (stream, Handoff { agent }) = (store.conversation(&at.project, &at.id)?, body.parse()?);
    check_id("agent", &agent)?;
    let handing = async {
        references::check_agent(stream.journal(), &at.project, &agent, None).await?;
        let Folded { offset, incarnation, state } = overview(&stream).await?;
        let is_done = state.handed_to.as_ref() == Some(&agent) && state.agent == state.handed_to;
        if offset > incarnation && !is_done {
            let handoff = HandedOff { agent, turns: Vec::new(), revision: 0, by: Some(caller.decider(None)) };
            let fact = Append {
                incarnation: Some(incarnation),
                ..Append::of([NewEvent::new(gateway(), &handoff)?])
            };
            let _stored_or_removed = append(&stream, fact).await?;
        }
        Ok(())
    };
    store.with_deadline(handing).await?;
    Conversation::answer(&store, &stream).await
}
