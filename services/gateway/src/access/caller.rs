//! Whose request it is, and whether their token still holds.

use std::{future::pending, pin::pin, sync::Arc};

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
    project,
    token::{Pin, Token},
};
use everturn_journal::Stream;
use futures::TryStreamExt;
use subtle::ConstantTimeEq;

use super::{Level, forbidden, tokens};
use crate::{
    App,
    definitions::projects::project_since,
    problem::{Code, Problem, Result},
    store::Store,
};

#[derive(Clone)]
pub(crate) struct Caller {
    app: App,
    /// `None` for the root token.
    held: Option<Arc<Held>>,
    /// The project that the root token has entered.
    entered: Option<String>,
}

struct Held {
    token: Token,
    stream: Stream,
}

fn unauthorized() -> Problem {
    Problem::new(
        Code::Unauthorized,
        "the token is missing, unknown, revoked or expired; send one as `Authorization: Bearer TOKEN`",
    )
}

impl Caller {
    pub async fn identify(app: &App, headers: &HeaderMap) -> Result<Self> {
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, text) = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(unauthorized)?;
        let (text, mut caller) = (text.trim(), Self { app: app.clone(), held: None, entered: None });
        if text.as_bytes().ct_eq(app.token.as_bytes()).into() {
            return Ok(caller);
        }
        let (id, store) = (tokens::locate(text).ok_or_else(unauthorized)?, Store::of(app)?);
        let stream = store.0.stream(&id);
        match store.promptly(tokens::read(&stream)).await? {
            Some((token, _)) if token.digest.as_bytes().ct_eq(tokens::digest(text).as_bytes()).into() => {
                let held = Held { token, stream };
                store.promptly(held.check(&store)).await?;
                caller.held = Some(Arc::new(held));
                Ok(caller)
            }
            _ => {
                // Guesses must not fill the memory with handles.
                stream.release().await;
                Err(unauthorized())
            }
        }
    }

    pub fn level(&self) -> Level {
        self.held.as_ref().map_or(Level::Root, |held| held.token.scope.into())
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

    pub(super) async fn enter(&mut self, project: &str) -> Result<()> {
        match &self.held {
            Some(held) if held.stream.id().project() == project => Ok(()),
            Some(_) => Err(forbidden("this token is for another project")),
            None => {
                self.entered = (project != DEFAULT).then(|| project.to_owned());
                self.confirm().await
            }
        }
    }

    /// `None` for the root token.
    pub fn project(&self) -> Option<&str> {
        Some(self.held.as_ref()?.stream.id().project())
    }

    /// Set for a chat token.
    pub fn pin(&self) -> Option<&Pin> {
        self.held.as_ref()?.token.pin.as_ref()
    }

    pub fn decider(&self, user: Option<String>) -> Decider {
        let token = match &self.held {
            None => "admin".to_owned(),
            // Whoever mints one chooses its name, and must not be able to pass for an administrator.
            Some(held) if held.token.pin.is_some() => format!("chat/{}", held.token.name),
            Some(held) => held.token.name.clone(),
        };
        Decider { token, user }
    }

    /// Checks again that the token holds, and that the project exists.
    pub async fn confirm(&self) -> Result<()> {
        if let Some(held) = &self.held {
            let store = Store::of(&self.app)?;
            store.promptly(tokens::read(&held.stream)).await?.ok_or_else(unauthorized)?;
            store.promptly(held.check(&store)).await?;
        } else if let Some(project) = &self.entered {
            let store = Store::of(&self.app)?;
            store.promptly(project_since(&store, project)).await?;
        }
        Ok(())
    }

    /// Ends when the token is revoked or expires, or its project is deleted.
    pub async fn lapsed(self) -> Problem {
        let Some(Held { token, stream }) = self.held.as_deref() else { return pending().await };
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
    /// All that can end a token which is still stored.
    async fn check(&self, store: &Store) -> Result<()> {
        let (token, project) = (&self.token, self.stream.id().project());
        let is_same_project = async {
            match project_since(store, project).await {
                Err(problem) if problem.code() == Code::ProjectNotFound => Ok(false),
                since => Ok::<_, Problem>(since? == token.project_since),
            }
        };
        let is_same_conversation = async {
            let Some(pin) = &token.pin else { return Ok(true) };
            Ok(store.conversation(project, &pin.conversation)?.refresh().await?.incarnation
                == pin.incarnation)
        };
        match futures::try_join!(is_same_project, is_same_conversation)? {
            (true, true) if !token.has_expired(store.0.host().now()) => Ok(()),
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
