//! A handler's access to the journal. The work is done by [`store`], which the kinds of resource use too.

use std::{sync::Arc, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};
use everturn_base::StreamId;
use everturn_contracts::conversation;
use everturn_descriptor::{
    api::{Page, store},
    resource::{Context, Resource},
};
use everturn_fleet::{Contract, Contracts};
use everturn_journal::{Append, Journal, Outcome, Stream};
use everturn_secrets::Vault;
use utoipa::IntoParams;

use super::{
    app::App,
    problem::{Code, Problem, Result},
};

pub(crate) use everturn_descriptor::api::store::{
    FILLING_TIME, GATEWAY, READ_TOGETHER, earlier_outcome, gateway, unless_damaged,
};

#[derive(Clone, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct InChannel {
    /// The conversation's `channel`, such as `slack`, if it has one.
    #[param(required = false)]
    pub channel: String,
}

/// The journal, and the channel of the conversation in the request's path.
pub(crate) struct Store(pub Journal, pub Option<InChannel>);

impl FromRequestParts<App> for Store {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(Self::of(app)?.0, parts.extensions.get().cloned()))
    }
}

impl Store {
    pub fn of(app: &App) -> Result<Self> {
        if app.journal.get().is_some_and(Journal::has_loss) {
            let detail = "the broker has lost data, so nothing is read or written; run `everturn doctor`";
            return Err(Problem::new(Code::BROKER_UNAVAILABLE, detail));
        }
        Self::even_after_a_loss(app)
    }

    /// Returns the journal for those who report on it.
    pub fn even_after_a_loss(app: &App) -> Result<Self> {
        let journal = app.journal.get().filter(|journal| journal.is_connected());
        journal
            .cloned()
            .map(|journal| Self(journal, None))
            .ok_or_else(|| Problem::new(Code::BROKER_UNAVAILABLE, "the broker is away; nothing was written"))
    }

    pub fn conversation(&self, project: &str, id: &str) -> Result<Stream> {
        Ok(self.0.stream(&match &self.1 {
            Some(InChannel { channel }) => StreamId::new(project, [conversation::KIND, channel, id])?,
            None => conversation::stream(project, id)?,
        }))
    }

    /// Returns a context with no keys, which can do everything but seal and open credentials.
    pub fn context(&self, project: &str) -> Context {
        Context { journal: self.0.clone(), keyring: Default::default(), project: project.to_owned() }
    }

    /// Reads a resource that must exist.
    pub async fn resource<R: Resource>(&self, project: &str, name: &str) -> Result<R::Shown> {
        Ok(self.context(project).existing::<R>(name).await?)
    }

    /// See [`store::page_of`].
    pub async fn page_of<T, F>(
        &self,
        project: &str,
        kind: &str,
        cursor: Option<String>,
        limit: usize,
        read: impl Fn(Stream) -> F,
    ) -> Result<Page<T>>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        store::page_of(&self.0, project, kind, cursor, limit, read).await
    }

    /// Gives up with 503 when the broker goes away or stays silent.
    pub fn with_deadline<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        self.in_time(store::PATIENCE, work)
    }

    /// Like [`Store::with_deadline`], for work that may take longer.
    pub fn in_time<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // Each async function that takes a future holds further copies of it, and nested ones would fill the stack.
        store::in_time(&self.0, patience, Box::pin(work))
    }
}

impl App {
    pub fn vault(&self, store: &Store) -> Vault {
        Vault::new(&store.0, &self.keyring)
    }

    /// Returns the contracts of all processors, or of those that fold one stream.
    pub(crate) async fn contracts(
        &self,
        store: &Store,
        stream: Option<&StreamId>,
    ) -> Result<Vec<Arc<Contract>>> {
        let watched = self.contracts.get_or_init(|| Contracts::watch(&store.0));
        let mut contracts = store.with_deadline(async { Ok(watched.all().await) }).await?;
        contracts.retain(|contract| stream.is_none_or(|stream| contract.covers(stream)));
        Ok(contracts)
    }
}

/// See [`store::append`].
pub(crate) async fn append(stream: &Stream, append: Append) -> Result<Outcome> {
    Ok(store::append(stream, append).await?)
}

/// See [`store::append_work`].
pub(crate) async fn append_work(
    stream: &Stream,
    append: Append,
    bytes: usize,
    admitted: Result<()>,
) -> Result<Outcome> {
    Ok(store::append_work(stream, append, bytes, admitted.map_err(|problem| problem.0)).await?)
}
