//! Issuing, listing and revoking a project's tokens.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use everturn_base::{EventSet, Invalid, StreamId, Timestamp, check_id, limits};
use everturn_contracts::{
    DEFAULT,
    conversation::Principal,
    project,
    token::{self, Pin, Scope, Token},
};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_telemetry::current_trace;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};

use super::{Caller, Level};
use crate::{
    conversations::{self, ProjectPath},
    definitions::{agents, projects::project_since},
    input::{At, Body, Query},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    store::{GATEWAY, Store, append_work, gateway},
};

/// Lets people and scanners recognise a token.
const PREFIX: &str = "everturn";
const DEFAULT_CHAT_LIFE: Duration = Duration::from_secs(60 * 60);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct TokenPath {
    project: String,
    /// The token's `id`.
    token: String,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewToken {
    scope: Scope,
    /// Recorded with what the token decides. The default is its id.
    name: Option<String>,
    /// The default is an hour for a chat token, and never for others.
    expires_in_seconds: Option<u32>,
    /// Required for a chat token.
    conversation: Option<String>,
    /// For a chat token. The default is `default`.
    agent: Option<String>,
    /// For a chat token: sets its conversation's principal.
    principal: Option<Principal>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Token)]
pub(crate) struct Shown {
    id: String,
    /// The bearer token, shown only when it is issued.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    name: String,
    scope: Scope,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
}

/// The stream that would hold a token with this text.
pub(super) fn locate(text: &str) -> Option<StreamId> {
    let [PREFIX, project, id, _secret] = text.split('.').collect::<Vec<_>>()[..] else { return None };
    project::check_name(project).and_then(|()| token::stream(project, id)).ok()
}

pub(super) fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// The token and when it was issued. It asks the broker each time, so a revocation holds everywhere at once.
pub(super) async fn read(stream: &Stream) -> Result<Option<(Token, Timestamp)>> {
    stream.refresh().await?;
    Ok(stream.event_at(1).await?.and_then(|event| Some((Token::decode(&event)?.ok()?, event.time))))
}

fn level_to_manage(scope: Scope) -> Level {
    if scope == Scope::Chat { Level::Operate } else { Level::Admin }
}

async fn show(stream: &Stream) -> Result<Option<Shown>> {
    let now = stream.journal().host().now();
    let holding = read(stream).await?.filter(|(token, _)| !token.has_expired(now));
    Ok(holding.map(|(token, created_at)| Shown::of(stream.id(), token, created_at)))
}

impl Shown {
    fn of(
        stream: &StreamId,
        Token { name, scope, expires_at, pin, .. }: Token,
        created_at: Timestamp,
    ) -> Self {
        let (conversation, agent) = pin.map(|pin| (pin.conversation, pin.agent)).unzip();
        Self {
            id: stream.name().to_owned(),
            token: None,
            name,
            scope,
            conversation,
            agent,
            created_at,
            expires_at,
        }
    }
}

fn not_found() -> Problem {
    Problem::new(Code::TokenNotFound, "there is no such token")
}

impl NewToken {
    fn check(&self) -> std::result::Result<(), Invalid> {
        self.name.as_ref().map_or(Ok(()), |name| check_id("name", name))?;
        self.conversation.as_ref().map_or(Ok(()), |id| check_id("conversation", id))?;
        self.agent.as_ref().map_or(Ok(()), |agent| check_id("agent", agent))?;
        self.principal.as_ref().map_or(Ok(()), Principal::check)?;
        let is_chat = self.scope == Scope::Chat;
        let longest = if is_chat { limits::CHAT_TOKEN_LIFE.as_secs() } else { u32::MAX.into() };
        if self.expires_in_seconds.is_some_and(|seconds| !(1..=longest).contains(&seconds.into())) {
            return Err(Invalid::new("expires_in_seconds", format!("must be from 1 to {longest}")));
        }
        if is_chat && self.conversation.is_none() {
            return Err(Invalid::new("conversation", "is required for a chat token"));
        }
        let pins = [
            ("conversation", self.conversation.is_some()),
            ("agent", self.agent.is_some()),
            ("principal", self.principal.is_some()),
        ];
        match pins.into_iter().find(|(_, is_given)| *is_given && !is_chat) {
            Some((field, _)) => Err(Invalid::new(field, "applies only to a chat token")),
            None => Ok(()),
        }
    }

    async fn pin(&self, store: &Store, project: &str) -> Result<Option<Pin>> {
        let Some(conversation) = self.conversation.clone() else { return Ok(None) };
        let agent = self.agent.as_deref().unwrap_or(DEFAULT).to_owned();
        agents::check_addressee(store, project, &agent, None).await?;
        let stream = store.conversation(project, &conversation)?;
        let incarnation = stream.refresh().await?.incarnation;
        if self.principal.is_some() {
            conversations::describe(&stream, None, self.principal.clone()).await?;
        }
        Ok(Some(Pin { agent, conversation, incarnation }))
    }
}

/// Issue a token
///
/// Only this answer shows it. The scope `operate` may issue chat tokens only.
#[utoipa::path(post, path = "/v1/projects/{project}/tokens", operation_id = "issue_token",
    params(ProjectPath), request_body = NewToken, responses((status = 201, description = "The token", body = Shown)))]
pub(crate) async fn issue(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    body: Body,
) -> Result<(StatusCode, Json<Shown>)> {
    let (wanted, host) = (body.parse::<NewToken>()?, store.0.host());
    caller.require(level_to_manage(wanted.scope))?;
    wanted.check()?;
    let id = hex::encode(host.random::<12>());
    let text = format!("{PREFIX}.{}.{id}.{}", at.project, hex::encode(host.random::<32>()));
    let life = wanted.expires_in_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let life = life.or((wanted.scope == Scope::Chat).then_some(DEFAULT_CHAT_LIFE));
    let issuing = async {
        let token = Token {
            name: wanted.name.clone().unwrap_or_else(|| id.clone()),
            scope: wanted.scope,
            digest: digest(&text),
            project_since: project_since(&store, &at.project).await?,
            pin: wanted.pin(&store, &at.project).await?,
            expires_at: life.map(|life| host.now() + life),
        };
        let stream = store.0.stream(&token::stream(&at.project, &id)?);
        let append = Append::of([NewEvent::new(gateway(), &token)?]);
        let _unconditional = append_work(&stream, append, body.bytes(), Ok(())).await?;
        Ok(Shown::of(stream.id(), token, host.now()))
    };
    let shown = store.promptly(issuing).await?;
    Ok((StatusCode::CREATED, Json(Shown { token: Some(text), ..shown })))
}

/// List the tokens that hold, newest first
///
/// The scope `operate` sees chat tokens only.
#[utoipa::path(get, path = "/v1/projects/{project}/tokens", operation_id = "list_tokens",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Shown>)))]
pub(crate) async fn list(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Shown>>> {
    let level = caller.level();
    let visible = |stream: Stream| async move {
        Ok(show(&stream).await?.filter(|shown| level >= level_to_manage(shown.scope)))
    };
    Ok(Json(store.page_of(&at.project, token::KIND, paging.cursor, limit(paging.limit)?, visible).await?))
}

/// Read about a token
#[utoipa::path(get, path = "/v1/projects/{project}/tokens/{token}", operation_id = "get_token",
    params(TokenPath), responses((status = 200, description = "All but the token itself", body = Shown)))]
pub(crate) async fn get(store: Store, caller: Caller, At(at): At<TokenPath>) -> Result<Json<Shown>> {
    let stream = store.0.stream(&token::stream(&at.project, &at.token)?);
    let shown = store.promptly(show(&stream)).await?.ok_or_else(not_found)?;
    caller.require(level_to_manage(shown.scope))?;
    Ok(Json(shown))
}

/// Revoke a token
///
/// It holds on every gateway at once, and ends the token's open streams and waits.
#[utoipa::path(delete, path = "/v1/projects/{project}/tokens/{token}", operation_id = "revoke_token",
    params(TokenPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn revoke(store: Store, caller: Caller, At(at): At<TokenPath>) -> Result<StatusCode> {
    // Otherwise whoever pastes the token for its id would be told that it is gone.
    if locate(&at.token).is_some() {
        return Err(Invalid::new("token", "must be the token's `id`, and not the token").into());
    }
    let stream = store.0.stream(&token::stream(&at.project, &at.token)?);
    let revoking = async {
        if let Some((token, _)) = read(&stream).await? {
            caller.require(level_to_manage(token.scope))?;
            stream.remove(GATEWAY, current_trace()).await?;
        }
        Ok(StatusCode::NO_CONTENT)
    };
    store.promptly(revoking).await
}
