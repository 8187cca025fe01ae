//! Identifies who made a request, and checks that their token is still valid.

use std::{
    future::pending,
    pin::pin,
    sync::{Arc, OnceLock},
};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header::AUTHORIZATION, request::Parts},
};
use everturn_base::{
    Event,
    system::{DefinitionDeleted, Removed},
};
use everturn_contracts::{
    DEFAULT,
    approval::Decider,
    audit::{Actor, ActorKind},
    conversation::Principal,
    project,
};
use everturn_descriptor::api::{Level, references::conversation_not_found};
use everturn_journal::Stream;
use everturn_projects_contract::token::{Pin, Reach, Scope, Token};
use futures::TryStreamExt;
use subtle::ConstantTimeEq;

use crate::http::{
    app::App,
    bearer, lineage,
    problem::{Code, Problem, Result, forbidden},
    project::project_since,
    sign_on::Person,
    store::Store,
};

#[derive(Clone)]
pub(crate) struct Caller {
    app: App,
    /// The caller's stored token, or `None` for the root token and for a person who has signed on.
    held: Option<Arc<Held>>,
    /// The person who has signed on, if the bearer token is the identity provider's.
    person: Option<Arc<Person>>,
    /// The project that the root token or a person has entered.
    entered: Option<String>,
}

struct Held {
    token: Token,
    stream: Stream,
    /// The conversation that a tenant's or a user's token has entered in this request, with its incarnation.
    conversation: OnceLock<(Stream, u64)>,
}

/// Returns the name under which a token's decisions are recorded. Whoever issues a token chooses its name, and must
/// not be able to pass for the root token, a callback, a connection or a person.
fn recorded_name(token: &Token) -> String {
    let name = &token.name;
    if token.pin.is_some() {
        format!("chat/{name}")
    } else if ["admin", "root", "callback"].contains(&name.trim().to_lowercase().as_str())
        || name.contains(['/', ':'])
    {
        format!("token/{name}")
    } else {
        name.clone()
    }
}

fn unauthorized() -> Problem {
    Problem::new(
        Code::UNAUTHORIZED,
        "the token is missing, unknown, revoked or expired; send one as `Authorization: Bearer TOKEN`",
    )
}

impl Caller {
    pub async fn identify(app: &App, headers: &HeaderMap) -> Result<Self> {
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, text) = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(unauthorized)?;
        let identified = Self::holding(app, text.trim()).await;
        if identified.as_ref().is_err_and(|problem| problem.code() == Code::UNAUTHORIZED) {
            app.wrong_tokens.record();
        }
        identified
    }

    async fn holding(app: &App, text: &str) -> Result<Self> {
        let mut caller = Self { app: app.clone(), held: None, person: None, entered: None };
        if app.root_token.matches(text) {
            return Ok(caller);
        }
        let Some(id) = bearer::locate(text) else {
            let sign_on = app.sign_on.as_ref().ok_or_else(unauthorized)?;
            // This is boxed, so that the other requests do not carry its large future.
            let person = Box::pin(sign_on.identify(text)).await?.ok_or_else(unauthorized)?;
            if let Some(era) = person.session_era {
                app.check_token_era(era).await?;
            }
            caller.person = Some(Arc::new(person));
            return Ok(caller);
        };
        let store = Store::of(app)?;
        let stream = store.0.stream(&id);
        match store.with_deadline(bearer::read(&stream)).await? {
            Some((token, issued))
                if token.digest.as_bytes().ct_eq(bearer::digest(text).as_bytes()).into() =>
            {
                let held = Held { token, stream, conversation: OnceLock::new() };
                store.with_deadline(held.check(&store)).await?;
                app.check_token_era(issued.lineage.era).await?;
                caller.held = Some(Arc::new(held));
                Ok(caller)
            }
            _ => {
                // Wrong guesses must not fill the memory with stream handles.
                stream.release().await;
                Err(unauthorized())
            }
        }
    }

    pub fn level(&self) -> Level {
        match (&self.held, &self.person) {
            (Some(held), _) => held.token.scope.into(),
            (None, Some(person)) => person.level_in(self.entered.as_deref()),
            (None, None) => Level::Root,
        }
    }

    pub fn require(&self, level: Level) -> Result<()> {
        match level {
            _ if self.level() >= level => Ok(()),
            Level::Root => Err(forbidden("this needs the installation's token, EVERTURN_TOKEN")),
            Level::Admin => Err(forbidden("this needs a token with the scope `admin`")),
            Level::Operate | Level::Chat => {
                Err(forbidden("this needs a token with the scope `operate` or `admin`"))
            }
        }
    }

    pub async fn enter(&mut self, project: &str) -> Result<()> {
        match &self.held {
            Some(held) if held.stream.id().project() == project => Ok(()),
            Some(_) => Err(forbidden("this token is for another project")),
            None => {
                if self.person.as_ref().is_some_and(|person| !person.may_enter(project)) {
                    return Err(forbidden("your account has no role in this project"));
                }
                self.entered = Some(project.to_owned());
                self.confirm().await
            }
        }
    }

    /// Returns the token's project, or `None` for the root token.
    pub fn project(&self) -> Option<&str> {
        Some(self.held.as_ref()?.stream.id().project())
    }

    pub fn person(&self) -> Option<&Person> {
        self.person.as_deref()
    }

    /// Returns the conversations and the agent that a chat token is limited to, or `None` for any other token.
    pub fn pin(&self) -> Option<&Pin> {
        self.held.as_ref()?.token.pin.as_ref()
    }

    /// Returns the id of a chat token's one conversation, if it is pinned to one.
    pub fn pinned_conversation(&self) -> Option<&str> {
        match &self.pin()?.reach {
            Reach::Conversation { conversation, .. } => Some(conversation),
            Reach::User { .. } => None,
        }
    }

    /// Returns the user whose conversations a chat token reaches, if it is pinned to one.
    pub fn user(&self) -> Option<&Principal> {
        match &self.pin()?.reach {
            Reach::Conversation { .. } => None,
            Reach::User { principal } => Some(principal),
        }
    }

    /// Returns the incarnation to which a chat token's request must be written: the pinned one, or the one that it has
    /// entered.
    pub fn incarnation(&self) -> Option<u64> {
        match self.pin()?.reach {
            Reach::Conversation { incarnation, .. } => Some(incarnation),
            Reach::User { .. } => self.conversation().map(|(_, incarnation)| *incarnation),
        }
    }

    /// Returns the stream of the caller's token, or `None` for the root token and for a person.
    pub fn token_stream(&self) -> Option<&Stream> {
        Some(&self.held.as_ref()?.stream)
    }

    /// Returns the tenant that the token is limited to. A chat token has none, because its pin is narrower.
    pub fn tenant(&self) -> Option<&str> {
        self.held.as_ref().filter(|held| held.token.pin.is_none())?.token.tenant.as_deref()
    }

    /// Returns whether the token has the scope `run`.
    pub fn only_runs(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.token.scope == Scope::Run)
    }

    /// Returns whether the token has the scope `work`.
    pub fn only_works(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.token.scope == Scope::Work)
    }

    /// Returns the ids of the tokens whose revocation must end a token that this caller issues.
    pub fn lineage(&self) -> Vec<String> {
        let Some(held) = &self.held else { return Vec::new() };
        [&held.token.issuers[..], &[held.stream.id().name().to_owned()]].concat()
    }

    pub fn decider(&self, user: Option<String>) -> Decider {
        let token = match &self.held {
            None if let Some(person) = &self.person => format!("sso/{}", person.name),
            None => "admin".to_owned(),
            Some(held) => recorded_name(&held.token),
        };
        Decider { token, user }
    }

    /// Returns who is acting, for the audit trail.
    pub fn actor(&self) -> Actor {
        match (&self.held, &self.person) {
            (Some(held), _) => Actor::new(ActorKind::Token, held.stream.id().name(), &held.token.name),
            (None, Some(person)) => Actor::new(ActorKind::Person, &person.subject, &person.name),
            (None, None) => Actor::new(ActorKind::Root, "root", "root"),
        }
    }

    pub(super) fn note_conversation(&self, stream: &Stream, incarnation: u64) {
        if let Some(held) = &self.held {
            held.conversation.get_or_init(|| (stream.clone(), incarnation));
        }
    }

    fn conversation(&self) -> Option<&(Stream, u64)> {
        self.held.as_ref()?.conversation.get()
    }

    /// Checks that the conversation which the token has entered is not known to have been removed since.
    /// Whatever this gateway has read of a later one makes it known.
    pub(super) async fn confirm_conversation(&self) -> Result<()> {
        let Some((stream, incarnation)) = self.conversation() else { return Ok(()) };
        if stream.head().await?.incarnation == *incarnation {
            // It may have been empty when it was entered, and have become another user's since.
            if self.user().is_some() {
                Box::pin(self.confirm_owner(stream)).await?;
            }
            Ok(())
        } else {
            Err(conversation_not_found().into())
        }
    }

    /// Checks again that the token is valid, and that the project exists.
    pub async fn confirm(&self) -> Result<()> {
        if let Some(held) = &self.held {
            let store = Store::of(&self.app)?;
            store.with_deadline(bearer::read(&held.stream)).await?.ok_or_else(unauthorized)?;
            store.with_deadline(held.check(&store)).await?;
            if let Some((conversation, _)) = self.conversation() {
                store.with_deadline(async { Ok(conversation.refresh().await?) }).await?;
                self.confirm_conversation().await?;
            }
        } else if self.person.as_ref().is_some_and(|person| person.expires_at <= self.app.process.host.now())
        {
            return Err(unauthorized());
        } else if let Some(project) = self.entered.as_ref().filter(|project| *project != DEFAULT) {
            let store = Store::of(&self.app)?;
            store.with_deadline(project_since(&store, project)).await?;
        }
        Ok(())
    }

    /// Waits until the token expires, it or one of its issuers is revoked, or its project is deleted.
    pub async fn lapsed(self) -> Problem {
        if let Some(person) = &self.person {
            self.app.process.host.sleep_until(person.expires_at).await;
            return unauthorized();
        }
        let Some(Held { token, stream, .. }) = self.held.as_deref() else { return pending().await };
        let journal = stream.journal();
        let expiry = async {
            match token.expires_at {
                Some(time) => journal.host().sleep_until(time).await,
                None => pending().await,
            }
        };
        let deletion = async {
            if stream.id().project() == DEFAULT {
                return pending().await;
            }
            let registration = journal.stream(&project::stream(stream.id().project())?);
            wait_for::<DefinitionDeleted>(&registration, token.project_since).await
        };
        let watched = tokio::select! {
            () = expiry => Ok(()),
            watched = deletion => watched,
            watched = wait_for::<Removed>(stream, 0) => watched,
            watched = lineage::issuer_revoked(journal, stream.id().project(), token) => watched,
        };
        watched.err().unwrap_or_else(unauthorized)
    }
}

async fn wait_for<E: Event>(stream: &Stream, after: u64) -> Result<()> {
    let mut events = pin!(stream.follow(after));
    while events.try_next().await?.is_some_and(|event| event.event_type != E::TYPE) {}
    Ok(())
}

impl Held {
    /// Checks everything that can invalidate a token while it is still stored.
    async fn check(&self, store: &Store) -> Result<()> {
        let (token, project) = (&self.token, self.stream.id().project());
        let is_same_project = async {
            match project_since(store, project).await {
                Err(problem) if problem.code() == Code::PROJECT_NOT_FOUND => Ok(false),
                since => Ok::<_, Problem>(since? == token.project_since),
            }
        };
        let is_same_conversation = async {
            let Some(Pin { reach: Reach::Conversation { conversation, incarnation }, .. }) = &token.pin
            else {
                return Ok(true);
            };
            Ok(store.conversation(project, conversation)?.refresh().await?.incarnation == *incarnation)
        };
        let has_revoked_issuer = lineage::has_revoked_issuer(&store.0, project, token);
        match futures::try_join!(is_same_project, is_same_conversation, has_revoked_issuer)? {
            (true, true, false) if !token.has_expired(store.0.host().now()) => Ok(()),
            _ => Err(unauthorized()),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(unauthorized)
    }
}
