//! Conversations: reading, describing and removing them.

pub(crate) mod attachments;
mod binding;
mod chat_token;
mod controls;
pub(crate) mod external;
mod feedback;
pub(crate) mod fork;
mod handoffs;
pub(crate) mod list;
pub(crate) mod messages;
mod mounts;
mod own;
mod removal;
mod search;
pub(crate) mod submission;
pub(crate) mod turns;
mod uploads;
pub(crate) mod user_lists;

use axum::{Json, http::StatusCode};
use everturn_base::{Invalid, StreamId, Timestamp, check_id};
use everturn_contracts::{
    conversation::{Created, Principal, Titled},
    feedback::Sentiment,
    model::Usage,
    overview::Overview,
    trusted::TrustedContext,
    turns::{Status, Wait},
};
use everturn_conversation::binding::Binding;
use everturn_descriptor::api::{Level, references::conversation_not_found};
use everturn_journal::{Append, Folded, NewEvent, Outcome, Stream};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::http::{
    caller::Caller,
    input::{At, Body},
    problem::{Problem, Result, forbidden},
    routes::{Access, Routes},
    store::{Store, append_work, gateway},
};

pub(crate) use self::removal::remove_with_tasks;
use self::user_lists::Listing;

pub(crate) fn routes() -> Routes {
    let (chat, operate) = (Access::from(Level::Chat).for_run().for_traffic(), Access::from(Level::Operate));
    Routes::default()
        .with(chat.for_tenants_to_create(), [routes!(messages::send), routes!(uploads::post)])
        .with(Access::from(Level::Chat).for_tenants(), [routes!(list::list)])
        .with(
            chat.for_tenants(),
            [
                routes!(turns::list),
                routes!(turns::get),
                routes!(turns::stream),
                routes!(turns::cancel),
                routes!(turns::retry),
                routes!(feedback::give, feedback::list, feedback::take_back),
            ],
        )
        .with(operate.for_tenants_to_create().for_traffic(), [routes!(put)])
        .with(
            operate.for_tenants().for_traffic(),
            [routes!(fork::post), routes!(external::push), routes!(external::end), routes!(handoffs::reply)],
        )
        .with(
            operate.for_tenants(),
            [
                routes!(get, remove),
                routes!(controls::pause),
                routes!(controls::resume),
                routes!(controls::clear),
                routes!(handoffs::hand_off),
            ],
        )
        .with(operate, [routes!(mounts::list), routes!(mounts::get)])
        .with(Level::Admin, [routes!(mounts::put, mounts::delete)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ConversationPath {
    pub project: String,
    /// The conversation's id. It may be any printable text, percent-encoded.
    pub id: String,
}

/// Changes to a conversation. A field that is left out stays as it is.
#[derive(Default, Deserialize, ToSchema)]
pub(crate) struct Description {
    pub title: Option<String>,
    /// Whom all later messages are from. It cannot be changed.
    pub principal: Option<Principal>,
    /// Several principals may write here. It cannot be undone, or be set on a conversation with a principal.
    pub shared: Option<bool>,
    /// They follow the agent's own in the system prompt of every request. `null` or `""` clears them.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub instructions: Option<String>,
    /// An IANA zone, such as `Europe/Paris`, in which the model is told times. `null` or `""` clears it.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub timezone: Option<String>,
}

/// Reads a field that is present, so that `null` differs from leaving the field out.
fn null_as_empty<'de, D: Deserializer<'de>>(field: D) -> std::result::Result<Option<String>, D::Error> {
    Ok(Some(Option::deserialize(field)?.unwrap_or_default()))
}

impl Description {
    /// Returns a conversation's trusted context as it would be after these changes.
    fn applied_to(&self, current: &TrustedContext) -> TrustedContext {
        let merged = |wanted: &Option<String>, current: &Option<String>| {
            wanted.as_ref().or(current.as_ref()).filter(|text| !text.is_empty()).cloned()
        };
        TrustedContext {
            instructions: merged(&self.instructions, &current.instructions),
            timezone: merged(&self.timezone, &current.timezone),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Conversation {
    id: String,
    /// The channel, such as `slack`, if the conversation is a thread in one. Pass it as `?channel=` to reach that
    /// conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    /// The title that was set, or else the beginning of the first message.
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<Principal>,
    /// It is true if several principals may write here, and otherwise absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<bool>,
    /// What the backend has told the agent about this conversation. A list leaves them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
    /// The agent that last took up a turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    /// The status of its oldest open turn, or else of the turn that ended last.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    /// It is absent if no turn is rated.
    #[serde(skip_serializing_if = "Option::is_none")]
    feedback: Option<Sentiment>,
    /// What its open turns are waiting for.
    waiting_for: Vec<Wait>,
    paused: bool,
    /// It is true if the history does not fit the model's context window, and otherwise absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    context_exhausted: Option<bool>,
    /// The usage of the conversation's model calls, summaries and tasks.
    usage: Usage,
    /// The usage without the tasks, which are conversations of their own. Summed over all conversations, it counts each
    /// token once.
    own_usage: Usage,
    /// The ids of the uncertain calls that nobody has resolved.
    uncertain_calls: Vec<String>,
    /// The conversation and the call that assigned this one, if it is another agent's task.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Parent>,
    /// It is true if its calls get recorded results and reach no tool, and otherwise absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_tools: Option<bool>,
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
    /// The channel, such as `slack`, if the conversation is a thread in one. Pass it as `?channel=` to reach that
    /// conversation.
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
        let binding = match &state.principal {
            Some(principal) => Binding::Bound(principal.clone()).into(),
            None => Binding::of(stream).await?.state,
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
            principal: binding.principal().cloned(),
            shared: binding.is_shared().then_some(true),
            instructions: None,
            timezone: state.trusted.timezone.clone(),
            agent: state.agent.clone(),
            status: state.status(),
            feedback: state.ratings.sentiment(),
            waiting_for: state.waiting_for(),
            paused: state.is_paused,
            context_exhausted: state.latch.0.is_some().then_some(true),
            usage: state.spending.total(),
            own_usage: state.spending.own,
            uncertain_calls: state.calls.uncertain.keys().map(u64::to_string).collect(),
            parent,
            recorded_tools: state.has_recorded_tools.then_some(true),
            forked_from: state.fork.as_ref().map(Into::into),
            excerpt: None,
            active_at: last.time,
        }))
    }

    async fn answer(store: &Store, stream: &Stream) -> Result<Json<Self>> {
        let reading = async {
            let listed = Self::read(stream).await?.ok_or_else(not_found)?;
            let instructions = stream.view::<Overview>("overview").await?.state.trusted.instructions.clone();
            Ok(Json(Self { instructions, ..listed }))
        };
        store.with_deadline(reading).await
    }
}

pub(crate) fn not_found() -> Problem {
    conversation_not_found().into()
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

/// Reads a conversation's overview, including every commit that was acknowledged before this call.
pub(crate) async fn overview(stream: &Stream) -> Result<Folded<Overview>> {
    stream.refresh().await?;
    Ok(stream.view("overview").await?)
}

/// Returns whether a principal passes a list's filters.
pub(crate) fn is_of(principal: Option<&Principal>, user: Option<&str>, tenant: Option<&str>) -> bool {
    user.is_none_or(|user| principal.is_some_and(|principal| principal.user == user))
        && tenant.is_none_or(|tenant| {
            principal.is_some_and(|principal| principal.tenant.as_deref() == Some(tenant))
        })
}

/// Sets a conversation's title, principal, sharing or trusted context, and creates the conversation if necessary.
pub(crate) async fn describe(caller: &Caller, stream: &Stream, wanted: Description) -> Result<()> {
    let (title, principal, shared) = (&wanted.title, wanted.principal.clone(), wanted.shared);
    if caller.tenant().is_some() && shared == Some(true) {
        return Err(
            forbidden("a shared conversation is no tenant's, so this token cannot make one").field("shared")
        );
    }
    let principal = caller.own_principal(principal)?;
    loop {
        let Folded { offset, state, .. } = overview(stream).await?;
        let binding = Binding::of(stream).await?;
        caller.check_owner(stream.id(), &binding)?;
        let Folded { incarnation, state: binding, .. } = binding;
        let principal = principal
            .clone()
            .or_else(|| caller.default_principal().filter(|_| binding.principal().is_none()));
        let mut events = vec![birth()?];
        if let Some(title) = title.clone().filter(|title| state.title.as_ref() != Some(title)) {
            events.push(NewEvent::new(gateway(), &Titled { title })?);
        }
        if let Some(set) = principal.as_ref().map_or(Ok(None), |principal| binding.bind(principal))? {
            events.push(NewEvent::new(gateway(), &set)?);
        }
        if let Some(shared) = shared.map_or(Ok(None), |is_shared| binding.share(is_shared))? {
            events.push(NewEvent::new(gateway(), &shared)?);
        }
        let (trusted, mut bytes) = (wanted.applied_to(&state.trusted), 0);
        if trusted != state.trusted {
            bytes = trusted.instruction_bytes();
            events.push(NewEvent::new(gateway(), &trusted)?);
        }
        let decision = Append { expect_offset: Some(offset), ..Append::of(events) };
        let writing = Box::pin(append_work(stream, decision, bytes, Ok(())));
        let outcome = match &principal {
            Some(principal) => {
                Listing { conversation: stream, incarnation, principal, is_by_user: false }
                    .around(writing)
                    .await?
            }
            None => writing.await?,
        };
        if !matches!(outcome, Outcome::Moved { .. }) {
            return Ok(());
        }
    }
}

/// Read a conversation
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}", operation_id = "get_conversation",
    params(ConversationPath), responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn get(store: Store, At(at): At<ConversationPath>) -> Result<Json<Conversation>> {
    Conversation::answer(&store, &store.conversation(&at.project, &at.id)?).await
}

/// Set a conversation's title, principal, instructions or time zone, or share it
///
/// It creates the conversation if need be.
#[utoipa::path(put, path = "/v1/projects/{project}/conversations/{id}", operation_id = "put_conversation",
    params(ConversationPath), request_body = Description, responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn put(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    body: Body,
) -> Result<Json<Conversation>> {
    let (stream, wanted) = (store.conversation(&at.project, &at.id)?, body.parse::<Description>()?);
    wanted.title.as_ref().map_or(Ok(()), |title| check_id("title", title))?;
    wanted.principal.as_ref().map_or(Ok(()), Principal::check)?;
    wanted.applied_to(&TrustedContext::default()).check()?;
    if wanted.principal.is_some() && wanted.shared == Some(true) {
        return Err(Invalid::new("shared", "cannot be true beside `principal`").into());
    }
    store.with_deadline(describe(&caller, &stream, wanted)).await?;
    Conversation::answer(&store, &stream).await
}

/// Remove a conversation, its tasks, and all that they hold
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}", operation_id = "remove_conversation",
    params(ConversationPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn remove(store: Store, At(at): At<ConversationPath>) -> Result<StatusCode> {
    remove_with_tasks(&store, &store.conversation(&at.project, &at.id)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns whether work that was done for this principal belongs to the user of the conversation's chat token.
pub(crate) async fn is_users_own(stream: &Stream, principal: Option<&Principal>) -> Result<bool> {
    Ok(principal.is_none() || overview(stream).await?.state.principal.as_ref() == principal)
}
