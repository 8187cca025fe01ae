//! Issuing, listing and revoking a project's tokens.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use everturn_base::{Invalid, StreamId, Timestamp, check_id};
use everturn_contracts::{
    DEFAULT,
    audit::{Act, Actor},
    conversation::Principal,
    limits,
};
use everturn_descriptor::api::{Level, Page, Paging, limit, references};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_projects_contract::{
    erasure_record::{Subject, record},
    token::{self, Pin, Reach, Scope, Token},
};
use everturn_telemetry::current_trace;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{
    conversations,
    http::{
        audit,
        bearer::{PREFIX, digest, locate, read},
        caller::Caller,
        input::{At, Body, ProjectPath, Query},
        lineage::{has_revoked_issuer, is_revoked},
        problem::{Code, Problem, Result, forbidden},
        project::project_since,
        routes::{Access, Routes},
        store::{GATEWAY, Store, append_work, gateway},
    },
};

pub(crate) fn routes() -> Routes {
    let operate = Access::from(Level::Operate).for_tenants();
    Routes::default()
        .with(operate.audited_by_handler(), [routes!(list, issue)])
        .with(operate, [routes!(get, revoke)])
        .with(Access::from(Level::Chat).for_tenants(), [routes!(get_own)])
}

const DEFAULT_CHAT_LIFE: Duration = Duration::from_secs(60 * 60);
/// The most tokens that may lead to one token. Each request checks them all.
const MOST_ISSUERS: usize = 16;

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
    /// A name that is recorded with the decisions that the token makes. The default is the token's id.
    name: Option<String>,
    /// How long the token is valid. By default a chat token expires after an hour, and other tokens never do.
    expires_in_seconds: Option<u32>,
    /// The one conversation that a chat token reaches. Without it, the token reaches those of `principal`.
    conversation: Option<String>,
    /// The one agent that a chat token reaches. The default is `default`.
    agent: Option<String>,
    /// The principal to set on a chat token's conversation, or else the user whose conversations it reaches.
    principal: Option<Principal>,
    /// The one tenant whose conversations the token reaches. The scope `admin` cannot have one.
    tenant: Option<String>,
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
    /// The user whose conversations a chat token reaches, if it has no `conversation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<Principal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    /// Who issued it. If that was a token, revoking that one ends this one too.
    #[serde(skip_serializing_if = "Option::is_none")]
    issued_by: Option<Actor>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
}

fn level_to_manage(scope: Scope) -> Level {
    if scope == Scope::Chat { Level::Operate } else { Level::Admin }
}

fn is_within(token: &Token, tenant: Option<&str>) -> bool {
    tenant.is_none_or(|tenant| token.tenant.as_deref() == Some(tenant))
}

/// Returns the token if it is valid, and is not hidden from a caller who is limited to `tenant`.
async fn show(stream: &Stream, tenant: Option<&str>) -> Result<Option<Shown>> {
    let (journal, id) = (stream.journal(), stream.id());
    let Some((token, issued)) = read(stream).await? else { return Ok(None) };
    let is_shown = is_within(&token, tenant)
        && !token.has_expired(journal.host().now())
        && !has_revoked_issuer(journal, id.project(), &token).await?;
    Ok(is_shown.then(|| Shown::of(id, token, issued.time)))
}

impl Shown {
    fn of(
        stream: &StreamId,
        Token { name, scope, expires_at, pin, tenant, issued_by, .. }: Token,
        created_at: Timestamp,
    ) -> Self {
        let (reach, agent) = pin.map(|pin| (pin.reach, pin.agent)).unzip();
        let (conversation, principal) = match reach {
            Some(Reach::Conversation { conversation, .. }) => (Some(conversation), None),
            Some(Reach::User { principal }) => (None, Some(principal)),
            None => (None, None),
        };
        Self {
            id: stream.name().to_owned(),
            token: None,
            name,
            scope,
            conversation,
            principal,
            agent,
            tenant,
            issued_by,
            created_at,
            expires_at,
        }
    }
}

fn not_found() -> Problem {
    Problem::new(Code::TOKEN_NOT_FOUND, "there is no such token")
}

impl NewToken {
    fn check(&self) -> std::result::Result<(), Invalid> {
        self.name.as_ref().map_or(Ok(()), |name| check_id("name", name))?;
        self.conversation.as_ref().map_or(Ok(()), |id| check_id("conversation", id))?;
        self.agent.as_ref().map_or(Ok(()), |agent| check_id("agent", agent))?;
        self.principal.as_ref().map_or(Ok(()), Principal::check)?;
        self.tenant.as_ref().map_or(Ok(()), |tenant| check_id("tenant", tenant))?;
        if self.scope == Scope::Work && self.tenant.is_some() {
            return Err(Invalid::new(
                "tenant",
                "cannot limit the scope `work`, whose worker serves all tenants",
            ));
        }
        if self.scope == Scope::Admin && self.tenant.is_some() {
            return Err(Invalid::new(
                "tenant",
                "cannot limit the scope `admin`, which changes what all tenants share",
            ));
        }
        let is_chat = self.scope == Scope::Chat;
        let longest = if is_chat { limits::CHAT_TOKEN_LIFE.as_secs() } else { u32::MAX.into() };
        if self.expires_in_seconds.is_some_and(|seconds| !(1..=longest).contains(&seconds.into())) {
            return Err(Invalid::new("expires_in_seconds", format!("must be from 1 to {longest}")));
        }
        if is_chat && self.conversation.is_none() {
            let Some(principal) = &self.principal else {
                return Err(Invalid::new(
                    "conversation",
                    "is required for a chat token that has no `principal`",
                ));
            };
            if principal.is_stand_in() {
                return Err(Invalid::new(
                    "principal.user",
                    "stands for a token, and so for any number of people",
                ));
            }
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

    /// Gives the token its issuer's tenant, and puts a chat token's principal under that tenant.
    fn within_tenant(mut self, caller: &Caller) -> Result<Self> {
        self.tenant = caller.own_tenant("tenant", self.tenant)?;
        self.principal = caller.own_principal(self.principal)?;
        let Some(tenant) = &self.tenant else { return Ok(self) };
        if let Some(principal) = &mut self.principal {
            if principal.tenant.get_or_insert_with(|| tenant.clone()).as_str() != tenant {
                return Err(Invalid::new("principal.tenant", "must be the token's `tenant`").into());
            }
        } else if self.scope == Scope::Chat && caller.tenant().is_none() {
            return Err(Invalid::new("tenant", "needs `principal` beside it in a chat token").into());
        }
        Ok(self)
    }

    async fn pin(&self, store: &Store, caller: &Caller, project: &str) -> Result<Option<Pin>> {
        if self.scope != Scope::Chat {
            return Ok(None);
        }
        let agent = self.agent.as_deref().unwrap_or(DEFAULT).to_owned();
        references::check_agent(&store.0, project, &agent, None).await?;
        if let (None, Some(principal)) = (&self.conversation, self.principal.clone()) {
            conversations::user_lists::begin(&store.0, project).await?;
            return Ok(Some(Pin { agent, reach: Reach::User { principal } }));
        }
        let conversation = self.conversation.clone().unwrap_or_default();
        let stream = store.conversation(project, &conversation)?;
        let incarnation = stream.refresh().await?.incarnation;
        if self.principal.is_some() || self.tenant.is_some() {
            let wanted =
                conversations::Description { principal: self.principal.clone(), ..Default::default() };
            conversations::describe(caller, &stream, wanted).await?;
        }
        Ok(Some(Pin { agent, reach: Reach::Conversation { conversation, incarnation } }))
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
    let (wanted, issuers) = (wanted.within_tenant(&caller)?, caller.lineage());
    if issuers.len() > MOST_ISSUERS {
        return Err(forbidden(format!(
            "{MOST_ISSUERS} tokens have led to this one, so it cannot issue another"
        )));
    }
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
            pin: wanted.pin(&store, &caller, &at.project).await?,
            expires_at: life.map(|life| host.now() + life),
            tenant: wanted.tenant.clone(),
            issued_by: Some(caller.actor()),
            issuers,
        };
        let stream = store.0.stream(&token::stream(&at.project, &id)?);
        let append = Append::of([NewEvent::new(gateway(), &token)?]);
        let _unconditional = append_work(&stream, append, body.bytes(), Ok(())).await?;
        Ok(Shown::of(stream.id(), token, host.now()))
    };
    // A backend issues a chat token for each visit, which is no administrative act.
    let shown = if wanted.scope == Scope::Chat {
        store.with_deadline(issuing).await?
    } else {
        let act = Act::new("issue_token", format!("tokens/{id}"), audit::actor(&caller));
        audit::recorded(&store, &at.project, act, store.with_deadline(issuing)).await?
    };
    Ok((StatusCode::CREATED, Json(Shown { token: Some(text), ..shown })))
}

/// List the valid tokens, newest first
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
    let (level, tenant) = (caller.level(), caller.tenant());
    let visible = |stream: Stream| async move {
        Ok(show(&stream, tenant).await?.filter(|shown| level >= level_to_manage(shown.scope)))
    };
    Ok(Json(store.page_of(&at.project, token::KIND, paging.cursor, limit(paging.limit)?, visible).await?))
}

/// Read about a token
#[utoipa::path(get, path = "/v1/projects/{project}/tokens/{token}", operation_id = "get_token",
    params(TokenPath), responses((status = 200, description = "All but the token itself", body = Shown)))]
pub(crate) async fn get(store: Store, caller: Caller, At(at): At<TokenPath>) -> Result<Json<Shown>> {
    let stream = store.0.stream(&token::stream(&at.project, &at.token)?);
    let shown = store.with_deadline(show(&stream, caller.tenant())).await?.ok_or_else(not_found)?;
    caller.require(level_to_manage(shown.scope))?;
    Ok(Json(shown))
}

/// Read about the request's own token
///
/// A page learns from it which conversation or user its chat token is for.
#[utoipa::path(get, path = "/v1/projects/{project}/token", operation_id = "get_own_token",
    params(ProjectPath), responses((status = 200, description = "All but the token itself and its issuer", body = Shown)))]
pub(crate) async fn get_own(store: Store, caller: Caller) -> Result<Json<Shown>> {
    let stream = caller.token_stream().ok_or_else(|| {
        Problem::new(Code::TOKEN_NOT_FOUND, "the root token and a person's session belong to no project")
    })?;
    let shown = store.with_deadline(show(stream, None)).await?.ok_or_else(not_found)?;
    Ok(Json(Shown { issued_by: None, ..shown }))
}

/// Revoke a token
///
/// It takes effect on every gateway at once, and ends the token's open streams and waits. It also ends every token
/// that this one issued, directly or through others, even if this one has expired.
#[utoipa::path(delete, path = "/v1/projects/{project}/tokens/{token}", operation_id = "revoke_token",
    params(TokenPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn revoke(store: Store, caller: Caller, At(at): At<TokenPath>) -> Result<StatusCode> {
    // Without this check, somebody who pastes the token in place of its id would be told that it is revoked.
    if locate(&at.token).is_some() {
        return Err(Invalid::new("token", "must be the token's `id`, and not the token").into());
    }
    let stream = store.0.stream(&token::stream(&at.project, &at.token)?);
    let revoking = async {
        let is_due = match read(&stream).await? {
            Some((token, _)) if !is_within(&token, caller.tenant()) => false,
            Some((token, _)) => caller.require(level_to_manage(token.scope)).map(|()| true)?,
            // An expired token's stream is removed, but the tokens that it issued may still be valid.
            None => caller.level() >= Level::Admin && !is_revoked(&stream).await?,
        };
        if is_due {
            record(&store.0, &at.project, Subject::Token { id: at.token.clone() }).await?;
            stream.remove_again(GATEWAY, current_trace()).await?;
        }
        Ok(StatusCode::NO_CONTENT)
    };
    store.with_deadline(revoking).await
}
