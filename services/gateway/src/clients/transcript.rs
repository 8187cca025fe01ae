//! A conversation's transcript: its pages, its files, and the stream of its changes.

use std::{collections::BTreeMap, pin::pin};

use axum::{
    Json,
    http::HeaderMap,
    response::{Response, sse::Event},
};
use everturn_base::Invalid;
use everturn_contracts::limits;
use everturn_conversation::{
    markdown::{self, Growing},
    transcript::{self, Item, Paging, Position, Role, Update},
};
use everturn_descriptor::api::{header, limit};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::{
    calls::download,
    conversations::{self, ConversationPath},
    http::{
        caller::Caller,
        input::{At, Query, aside_if_large, offset_id},
        problem::{Code, Problem, Result},
        sse::{event_stream, with_json},
        store::Store,
    },
};

const RESUMED: &str = "Last-Event-ID";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Listing {
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    cursor: Option<u64>,
    limit: Option<usize>,
    /// Begin with the newest page, and go back from there. Give it with each cursor too.
    #[serde(default)]
    latest: bool,
    /// Add the assistant's text as a Markdown tree.
    #[serde(default)]
    markdown: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Following {
    /// A page's `position`, or `0` for the whole transcript. The default is the present.
    after: Option<String>,
    /// Add the assistant's text as a Markdown tree. After a `delta`, the tree is its first `kept` blocks and the delta's
    /// `markdown`.
    #[serde(default)]
    markdown: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct FilePath {
    project: String,
    id: String,
    message: String,
    /// The file's index in the message's `files`, counted from 0.
    index: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Transcript {
    items: Vec<Item>,
    /// Pass it as `cursor` for the next page. A page may be short and still have one.
    #[schema(required)]
    next: Option<String>,
    /// Pass it to the transcript's stream as `after`.
    position: String,
}

/// Returns whether the caller may read messages with the policy `context`, which a backend writes for the model.
pub(super) fn sees_context(caller: &Caller) -> bool {
    caller.pin().is_none()
}

/// Returns an item as this caller may see it.
pub(super) fn shown(caller: &Caller, mut item: Item, has_markdown: bool) -> Item {
    item.error = item.failed_turn.take().and_then(|turn| caller.shown(*turn).error);
    item.call = item.call.map(|call| caller.shown_call(*call).into());
    if has_markdown && item.role == Role::Assistant {
        item.markdown = Some(aside_if_large(item.text.len(), || markdown::parse(&item.text)));
    }
    item
}

/// Read the transcript, oldest first
///
/// It has what the user, the agent and any person in the agent's place have said.
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/messages", operation_id = "list_messages",
    params(ConversationPath, Listing), responses((status = 200, description = "A page", body = Transcript)))]
pub(crate) async fn list(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    Query(listing): Query<Listing>,
) -> Result<Json<Transcript>> {
    let stream = store.conversation(&at.project, &at.id)?;
    let paging = Paging {
        cursor: listing.cursor,
        limit: limit(listing.limit)?,
        is_backward: listing.latest,
        has_context: sees_context(&caller),
    };
    let page = store.with_deadline(async { Ok(transcript::page(&stream, paging).await?) }).await?;
    Ok(Json(Transcript {
        items: page.items.into_iter().map(|item| shown(&caller, item, listing.markdown)).collect(),
        next: page.next.map(|next| next.to_string()),
        position: page.position.to_string(),
    }))
}

/// Download a file of a message
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/messages/{message}/files/{index}", operation_id = "get_message_file",
    params(FilePath), responses((status = 200, description = "The file, with its own media type", content_type = "application/octet-stream", body = Vec<u8>)))]
pub(crate) async fn file(store: Store, caller: Caller, At(at): At<FilePath>) -> Result<Response> {
    let stream = store.conversation(&at.project, &at.id)?;
    let missing =
        || Problem::new(Code::FILE_NOT_FOUND, "the transcript has no such message, or that has no such file");
    let reading = async {
        stream.refresh().await?;
        let found = transcript::files_of(&stream, offset_id(&at.message).ok_or_else(missing)?).await?;
        let (_, files) =
            found.filter(|(item, _)| !item.is_context || sees_context(&caller)).ok_or_else(missing)?;
        let file =
            at.index.parse().ok().and_then(|index| files.into_iter().nth(index)).ok_or_else(missing)?;
        Ok((stream.blob(&file.blob).await?.ok_or_else(missing)?, file))
    };
    let (bytes, file) = store.with_deadline(reading).await?;
    Ok(download(&file, bytes))
}

/// Follow a conversation
///
/// Events are `message` (it replaces any with its id, and an empty one withdraws that), `delta` (`{"id", "text"}`: add
/// the text to that message), `turn`, `call` and `conversation` (`{"paused", "agent"}`). The stream begins with the open
/// turns, the open calls and `conversation`, and does not end by itself.
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/messages/stream", operation_id = "stream_messages",
    params(ConversationPath, Following, ("Last-Event-ID" = Option<String>, Header, description = "Resume after this event, on any gateway")),
    responses((status = 200, description = "Server-sent events", content_type = "text/event-stream", body = String)))]
pub(crate) async fn stream(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    Query(following): Query<Following>,
    headers: HeaderMap,
) -> Result<Response> {
    let after: Option<Position> = match header(&headers, RESUMED)?.filter(|id| !id.is_empty()) {
        Some(id) => Some(id.parse().map_err(|invalid: Invalid| Invalid::new(RESUMED, invalid.reason))?),
        None => following.after.as_deref().map(str::parse).transpose()?,
    };
    let (stream, reader) = (store.conversation(&at.project, &at.id)?, caller.clone());
    let events = async_stream::try_stream! {
        let mut batches = pin!(transcript::follow(&stream, after).ready_chunks(limits::PAGE_ITEMS_DEFAULT));
        let mut trees = BTreeMap::<String, Growing>::new();
        while let Some(batch) = batches.next().await {
            let (mut updates, mut pause) = (batch.into_iter().peekable(), None);
            while let Some(update) = updates.next() {
                let (position, update) = update?;
                let event = |name: &str| Event::default().id(position.to_string()).event(name);
                match update {
                    Update::Message(item) if item.is_context && !sees_context(&reader) => {}
                    Update::Message(item) => {
                        let item = shown(&reader, *item, following.markdown);
                        yield with_json(event("message"), &item);
                        trees.remove(&item.id);
                        if let Some(tree) = item.markdown.filter(|_| item.is_open) {
                            trees.insert(item.id, Growing::new(item.text, tree));
                        }
                    }
                    Update::Delta { id, mut text } => {
                        while let Some(Ok((_, Update::Delta { text: more, .. }))) = updates
                            .next_if(|next| matches!(next, Ok((_, Update::Delta { id: other, .. })) if *other == id))
                        {
                            text.push_str(&more);
                        }
                        let mut delta = json!({"id": id, "text": text});
                        if let Some(tree) = trees.get_mut(&id) {
                            tree.text.push_str(&text);
                            let (kept, blocks) = tree.changes();
                            (delta["kept"], delta["markdown"], pause) = (kept.into(), json!(blocks), Some(tree.pause()));
                        }
                        yield with_json(event("delta"), &delta);
                    }
                    Update::Turn(turn) => yield with_json(event("turn"), &reader.shown(*turn)),
                    Update::Call(call) => yield with_json(event("call"), &reader.shown_call(*call)),
                    Update::Conversation(state) => yield with_json(event("conversation"), &state),
                    Update::Removed => Err(conversations::not_found())?,
                }
            }
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
        }
    };
    Ok(event_stream(caller, events))
}
