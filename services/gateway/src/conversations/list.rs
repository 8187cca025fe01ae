//! Lists conversations. The search domain picks out those that pass a filter. Without it, the gateway reads each
//! conversation of the project until a page is full.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use everturn_base::{Invalid, StreamId, Timestamp};
use everturn_contracts::{conversation, feedback::Sentiment, recording, turns::Status};
use everturn_descriptor::api::{Level, Page, limit};
use everturn_journal::Stream;
use everturn_search_contract::{Filter, List, check_query};
use futures::future::try_join_all;
use serde::Deserialize;
use tokio::sync::Semaphore;
use utoipa::IntoParams;

use super::{Conversation, is_of, own, search};
use crate::http::{
    caller::Caller,
    input::{At, ProjectPath, Query},
    problem::{Code, Result, forbidden},
    store::{READ_TOGETHER, Store, unless_damaged},
};

/// The cursors of the index begin with this, which tells them from those of the catalogue.
const INDEX_CURSOR: char = 'i';

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Asked {
    /// Lists only the conversations of this channel.
    channel: Option<String>,
    /// Words to find in a conversation's id, title or user, or in one of its messages or replies. Case is ignored.
    search: Option<String>,
    /// Lists only the conversations whose principal is this user.
    user: Option<String>,
    tenant: Option<String>,
    /// Lists only the conversations in which this agent was the last to take up a turn.
    agent: Option<String>,
    #[param(inline)]
    status: Option<Status>,
    #[param(inline)]
    feedback: Option<Sentiment>,
    /// Lists only those whose last activity was at this time or later. It is an RFC 3339 time, or a date in UTC.
    since: Option<String>,
    /// Lists only those whose last activity was before this time.
    until: Option<String>,
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    cursor: Option<String>,
    limit: Option<usize>,
}

/// Reads the time or the date in a parameter.
pub(crate) fn time_of(field: &str, text: Option<String>) -> Result<Option<Timestamp>> {
    let parse = |text: String| {
        let time = if text.contains(':') { text } else { format!("{text}T00:00:00Z") };
        let reason =
            "must be a date such as 2027-01-31, or a time such as 2027-01-31T09:00:00Z; write `+` as `%2B`";
        serde_json::from_value(time.into()).map_err(|_| Invalid::new(field, reason).into())
    };
    text.map(parse).transpose()
}

/// List conversations, latest activity first
///
/// A chat token for a user gets that user's own, newest first, and takes no filter. Each then has only `id`, `title`,
/// `status`, `created_at` and `active_at`. Any other chat token is refused.
#[utoipa::path(get, path = "/v1/projects/{project}/conversations", operation_id = "list_conversations",
    params(ProjectPath, Asked), responses((status = 200, description = "A page", body = Page<Conversation>)))]
pub(crate) async fn list(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    Query(asked): Query<Asked>,
) -> Result<Response> {
    let Some(user) = caller.user() else {
        caller.require(Level::Operate)?;
        return Ok(of_project(store, caller, at, asked).await?.into_response());
    };
    let Asked {
        channel,
        search,
        user: named,
        tenant,
        agent,
        status,
        feedback,
        since,
        until,
        cursor,
        limit: most,
    } = asked;
    if status.is_some()
        || feedback.is_some()
        || [channel, search, named, tenant, agent, since, until].iter().any(Option::is_some)
    {
        return Err(forbidden("a chat token's list takes only `limit` and `cursor`"));
    }
    Ok(Json(own::page(&store, &at.project, user, cursor.as_deref(), limit(most)?).await?).into_response())
}

async fn of_project(
    store: Store,
    caller: Caller,
    at: ProjectPath,
    asked: Asked,
) -> Result<Json<Page<Conversation>>> {
    let Asked { channel, search, user, tenant, agent, status, feedback, since, until, cursor, .. } = asked;
    let (since, until) = (time_of("since", since)?, time_of("until", until)?);
    let filter = Filter { user, tenant: caller.own_tenant("tenant", tenant)?, channel, since, until };
    let words = search.filter(|words| !words.trim().is_empty());
    words.as_ref().map_or(Ok(()), |words| check_query("search", words))?;
    let before = cursor.as_ref().and_then(|cursor| cursor.strip_prefix(INDEX_CURSOR)?.parse().ok());
    let wanted = List { filter, agent, status, feedback, words, before, limit: limit(asked.limit)? };
    let is_filtered = wanted.filter != Filter::default()
        || wanted.agent.is_some()
        || status.is_some()
        || feedback.is_some()
        || wanted.words.is_some();
    if before.is_some() || (is_filtered && cursor.is_none()) {
        match from_index(&store, &at.project, &wanted).await {
            Err(problem) if problem.code() == Code::SEARCH_UNAVAILABLE && before.is_none() => {}
            // The index knows only whole words, and the text may be a part of one.
            Ok(page) if page.items.is_empty() && wanted.words.is_some() && before.is_none() => {}
            ended => return ended.map(Json),
        }
    }
    from_catalogue(&store, &at.project, &wanted, cursor).await.map(Json)
}

/// Reads a conversation, if it passes every filter but that of its words.
async fn read(
    stream: &Stream,
    List { filter, agent, status, feedback, .. }: &List,
) -> Result<Option<Conversation>> {
    if recording::is_trial(stream.id())
        || (filter.channel.is_some() && stream.id().channel() != filter.channel.as_deref())
    {
        return Ok(None);
    }
    Ok(Conversation::read(stream).await?.filter(|found| {
        is_of(found.principal.as_ref(), filter.user.as_deref(), filter.tenant.as_deref())
            && (agent.is_none() || found.agent == *agent)
            && (status.is_none() || found.status == *status)
            && (feedback.is_none() || found.feedback == *feedback)
            && filter.since.is_none_or(|since| found.active_at >= since)
            && filter.until.is_none_or(|until| found.active_at < until)
    }))
}

async fn from_index(store: &Store, project: &str, wanted: &List) -> Result<Page<Conversation>> {
    let (mut items, mut before) = (Vec::new(), wanted.before);
    let show = |(id, passage): (StreamId, Option<String>)| async move {
        let excerpt =
            passage.zip(wanted.words.as_ref()).map(|(passage, words)| search::excerpt_of(&passage, words));
        let found = unless_damaged(read(&store.0.stream(&id), wanted)).await?;
        Result::Ok(found.map(|found| Conversation { excerpt, ..found }))
    };
    loop {
        let part = List { before, limit: (wanted.limit - items.len()).min(READ_TOGETHER), ..wanted.clone() };
        let listing = everturn_search_contract::list(&store.0, project, part).await?;
        let reads = Vec::from_iter(listing.items.into_iter().map(show));
        items.extend(store.with_deadline(try_join_all(reads)).await?.into_iter().flatten());
        before = listing.next;
        if before.is_none() || items.len() >= wanted.limit {
            return Ok(Page { items, next: before.map(|before| format!("{INDEX_CURSOR}{before}")) });
        }
    }
}

async fn from_catalogue(
    store: &Store,
    project: &str,
    wanted: &List,
    cursor: Option<String>,
) -> Result<Page<Conversation>> {
    let searches = &Semaphore::new(search::SEARCHED_TOGETHER);
    let show = |stream: Stream| async move {
        let Some(words) = &wanted.words else { return read(&stream, wanted).await };
        let _searching = everturn_journal::memory::waiting(searches.acquire()).await;
        match read(&stream, wanted).await? {
            Some(found) => search::matching(&stream, found, words).await,
            None => Ok(None),
        }
    };
    store.page_of(project, conversation::KIND, cursor, wanted.limit, show).await
}
