//! Pauses and resumes conversations, and clears an exhausted context. Each route writes only if it changes something,
//! so repeats are harmless.

use axum::Json;
use everturn_base::Event;
use everturn_contracts::{
    context::Cleared,
    conversation::{Paused, Resumed},
    overview::Overview,
};
use everturn_journal::{Append, Folded, NewEvent};

use super::{Conversation, ConversationPath, overview};
use crate::http::{
    caller::Caller,
    input::At,
    problem::Result,
    store::{Store, append, gateway},
};

async fn control(
    store: &Store,
    at: &ConversationPath,
    event: impl Event,
    is_needed: fn(&Overview) -> bool,
) -> Result<Json<Conversation>> {
    let stream = store.conversation(&at.project, &at.id)?;
    let Folded { offset, incarnation, state } = store.with_deadline(overview(&stream)).await?;
    if offset > incarnation && is_needed(&state) {
        let fact =
            Append { incarnation: Some(incarnation), ..Append::of([NewEvent::new(gateway(), &event)?]) };
        let _stored_or_removed = store.with_deadline(append(&stream, fact)).await?;
    }
    Conversation::answer(store, &stream).await
}

/// Pause a conversation
///
/// What is under way finishes. No model call starts and no tool call is requested until it is resumed.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/pause", operation_id = "pause_conversation",
    params(ConversationPath), responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn pause(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
) -> Result<Json<Conversation>> {
    control(&store, &at, Paused { by: caller.decider(None) }, |overview| !overview.is_paused).await
}

/// Resume a conversation
///
/// It ends a pause that a person asked for, or one that the step limit caused.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/resume", operation_id = "resume_conversation",
    params(ConversationPath), responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn resume(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
) -> Result<Json<Conversation>> {
    let is_held = |overview: &Overview| {
        overview.is_paused || overview.turns.0.values().any(|open| open.pause.is_some())
    };
    control(&store, &at, Resumed { by: caller.decider(None) }, is_held).await
}

/// Clear `context_exhausted`
///
/// Recovery then has all its attempts again.
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}/context-exhausted", operation_id = "clear_context_exhausted",
    params(ConversationPath), responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn clear(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
) -> Result<Json<Conversation>> {
    control(&store, &at, Cleared { by: caller.decider(None) }, |overview| overview.latch.0.is_some()).await
}
