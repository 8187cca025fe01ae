//! Conversations: reading, describing and removing them.

pub(crate) mod attachments;
pub(crate) mod channel;
pub(crate) mod controls;
pub(crate) mod external;
pub(crate) mod fork;
pub(crate) mod messages;
pub(crate) mod mounts;
mod removal;
mod search;

use axum::{Json, http::StatusCode};
use everturn_base::{StreamId, Timestamp, check_id};
use everturn_contracts::{
    conversation::{self, Created, Principal, PrincipalSet, Titled},
    model::Usage,
    overview::Overview,
    turns::Wait,
};
use everturn_journal::{Append, Folded, NewEvent, Outcome, Stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::channel::InChannel;
pub(crate) use self::removal::remove_with_tasks;
use crate::{
    input::{At, Body, Query},
    page::{Page, limit},
    problem::{Code, Problem, Result},
    store::{Store, append_work, gateway},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ProjectPath {
    pub project: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ConversationPath {
    pub project: String,
    /// Any printable text, percent-encoded.
    pub id: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Only those of this channel.
    channel: Option<String>,
    /// Text in its id, title or user, or in the messages and replies of its last 400 events. Case does not count.
    search: Option<String>,
    /// The principal's.
    user: Option<String>,
    tenant: Option<String>,
    /// The `next` of the page before.
    #[serde(alias = "after")]
    cursor: Option<String>,
    limit: Option<usize>,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
pub(crate) struct Description {
    title: Option<String>,
    /// Whom all later messages are from. It cannot be changed.
    principal: Option<Principal>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Conversation {
    id: String,
    /// Set if the conversation is a thread in a channel, such as `slack`. Pass it as `?channel=` to reach that.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    /// The one that was set, or else the beginning of the first message.
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<Principal>,
    /// What its open turns need from a person.
    waiting_for: Vec<Wait>,
    paused: bool,
    /// True, or absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    context_exhausted: Option<bool>,
    /// Of its model calls, its summaries and its tasks.
    usage: Usage,
    /// The ids of those that nobody has resolved.
    uncertain_calls: Vec<String>,
    /// Set if it is another agent's task.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Parent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    forked_from: Option<fork::Origin>,
    /// The message or reply in which a search found its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    excerpt: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    active_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct Parent {
    conversation: String,
    /// Set if the conversation is a thread in a channel, such as `slack`. Pass it as `?channel=` to reach that.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    call: String,
}

impl Conversation {
    async fn read(stream: &Stream) -> Result<Option<Self>> {
        let Folded { offset, incarnation, state } = overview(stream).await?;
        let Some(last) = stream.event_at(offset).await?.filter(|_| offset > incarnation) else {
            return Ok(None);
        };
        let parent = state.task.as_ref().map(|task| Parent {
            conversation: id_of(&task.parent),
            channel: channel_of(&task.parent),
            call: task.call.to_string(),
        });
        Ok(Some(Self {
            id: id_of(stream.id()),
            channel: channel_of(stream.id()),
            title: state.title.clone(),
            principal: state.principal.clone(),
            waiting_for: state.waiting_for(),
            paused: state.is_paused,
            context_exhausted: state.latch.0.is_some().then_some(true),
            usage: state.usage,
            uncertain_calls: state.calls.uncertain.keys().map(u64::to_string).collect(),
            parent,
            forked_from: state.fork.as_ref().map(Into::into),
            excerpt: None,
            active_at: last.time,
        }))
    }

    async fn answer(store: &Store, stream: &Stream) -> Result<Json<Self>> {
        store.promptly(Self::read(stream)).await?.map(Json).ok_or_else(not_found)
    }
}

impl Store {
    pub fn conversation(&self, project: &str, id: &str) -> Result<Stream> {
        Ok(self.0.stream(&match &self.1 {
            Some(InChannel { channel }) => StreamId::new(project, [conversation::KIND, channel, id])?,
            None => conversation::stream(project, id)?,
        }))
    }
}

pub(crate) fn not_found() -> Problem {
    Problem::new(Code::ConversationNotFound, "there is no such conversation")
}

pub(crate) fn birth() -> Result<NewEvent> {
    Ok(NewEvent::birth(gateway(), &Created {})?)
}

pub(crate) fn id_of(stream: &StreamId) -> String {
    stream.name().to_owned()
}

pub(crate) fn channel_of(stream: &StreamId) -> Option<String> {
    stream.channel().map(str::to_owned)
}

/// With every commit that was acknowledged before this call.
pub(crate) async fn overview(stream: &Stream) -> Result<Folded<Overview>> {
    stream.refresh().await?;
    Ok(stream.view("overview").await?)
}

/// Whether a principal passes a list's filters.
pub(crate) fn is_of(principal: Option<&Principal>, user: Option<&str>, tenant: Option<&str>) -> bool {
    user.is_none_or(|user| principal.is_some_and(|principal| principal.user == user))
        && tenant.is_none_or(|tenant| {
            principal.is_some_and(|principal| principal.tenant.as_deref() == Some(tenant))
        })
}

fn check_principal(overview: &Overview, named: Option<&Principal>) -> Result<()> {
    if overview.principal.as_ref().zip(named).is_some_and(|(set, named)| set != named) {
        let detail = "this conversation has another principal, which cannot be changed";
        return Err(Problem::new(Code::PrincipalConflict, detail).field("principal"));
    }
    Ok(())
}

/// Creates the conversation if need be.
pub(crate) async fn describe(
    stream: &Stream,
    title: Option<String>,
    principal: Option<Principal>,
) -> Result<()> {
    loop {
        let Folded { offset, state, .. } = overview(stream).await?;
        check_principal(&state, principal.as_ref())?;
        let mut events = vec![birth()?];
        if let Some(title) = title.clone().filter(|title| state.title.as_ref() != Some(title)) {
            events.push(NewEvent::new(gateway(), &Titled { title })?);
        }
        if let Some(principal) = principal.clone().filter(|_| state.principal.is_none()) {
            events.push(NewEvent::new(gateway(), &PrincipalSet { principal })?);
        }
        let decision = Append { expect_offset: Some(offset), ..Append::of(events) };
        if !matches!(append_work(stream, decision, 0, Ok(())).await?, Outcome::Moved { .. }) {
            return Ok(());
        }
    }
}

/// List conversations, latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/conversations", operation_id = "list_conversations",
    params(ProjectPath, Filter), responses((status = 200, description = "A page", body = Page<Conversation>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Conversation>>> {
    let (user, tenant, limit) = (filter.user.as_deref(), filter.tenant.as_deref(), limit(filter.limit)?);
    let (channel, words) = (filter.channel.as_deref(), filter.search.as_deref());
    let read = |stream: Stream| async move {
        if channel.is_some() && stream.id().channel() != channel {
            return Ok(None);
        }
        let found = Conversation::read(&stream).await?;
        match (found.filter(|found| is_of(found.principal.as_ref(), user, tenant)), words) {
            (Some(found), Some(words)) => search::matching(&stream, found, words).await,
            (found, _) => Ok(found),
        }
    };
    store.page_of(&at.project, conversation::KIND, filter.cursor.clone(), limit, read).await.map(Json)
}

/// Read a conversation
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}", operation_id = "get_conversation",
    params(ConversationPath), responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn get(store: Store, At(at): At<ConversationPath>) -> Result<Json<Conversation>> {
    Conversation::answer(&store, &store.conversation(&at.project, &at.id)?).await
}

/// Set a conversation's title or principal
///
/// It creates the conversation if need be.
#[utoipa::path(put, path = "/v1/projects/{project}/conversations/{id}", operation_id = "put_conversation",
    params(ConversationPath), request_body = Description, responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn put(
    store: Store,
    At(at): At<ConversationPath>,
    body: Body,
) -> Result<Json<Conversation>> {
    let (stream, Description { title, principal }) =
        (store.conversation(&at.project, &at.id)?, body.parse()?);
    title.as_ref().map_or(Ok(()), |title| check_id("title", title))?;
    principal.as_ref().map_or(Ok(()), Principal::check)?;
    store.promptly(describe(&stream, title, principal)).await?;
    Conversation::answer(&store, &stream).await
}

/// Remove a conversation, its tasks, and all that they hold
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}", operation_id = "remove_conversation",
    params(ConversationPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn remove(store: Store, At(at): At<ConversationPath>) -> Result<StatusCode> {
    remove_with_tasks(&store, &store.conversation(&at.project, &at.id)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Whether what was done for this principal is the business of the conversation's chat token.
pub(crate) async fn is_users_own(stream: &Stream, principal: Option<&Principal>) -> Result<bool> {
    Ok(principal.is_none() || overview(stream).await?.state.principal.as_ref() == principal)
}
