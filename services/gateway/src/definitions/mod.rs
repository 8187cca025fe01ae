//! Whatever is declared whole under a name, and kept as revisions.

pub(crate) mod agents;
pub(crate) mod connections;
pub(crate) mod egress;
pub(crate) mod projects;
pub(crate) mod retention;
mod routes;
pub(crate) mod secrets;
pub(crate) mod tools;

use axum::http::StatusCode;
use everturn_base::{Definition, Invalid, Timestamp, check_id, system::DefinitionDeleted};
use everturn_contracts::DEFAULT;
use everturn_journal::{Append, NewEvent, Outcome, Revision, Stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    input::Body,
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    store::{Store, append, append_work, gateway},
};

/// What the API needs to know of a kind of definition.
pub(crate) trait Declared: Definition + PartialEq {
    const NOUN: &str;
    const NOT_FOUND: Code;

    fn validate(&self) -> std::result::Result<(), Invalid>;

    fn check_name(name: &str) -> std::result::Result<(), Invalid> {
        check_id("name", name)
    }

    /// What a name that always exists means while it is not declared.
    fn undeclared(_name: &str) -> Option<Self> {
        None
    }

    /// Judged at the head that the new revision will follow.
    fn may_revise(_stream: &Stream) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct NamePath {
    pub project: String,
    pub name: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Only {
    /// Deletes only this revision, and spares a newer one.
    pub revision: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Rollback {
    revision: u64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Revised<D> {
    pub name: String,
    /// 0 for what exists from the start, until it is declared.
    revision: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub created_at: Option<Timestamp>,
    #[serde(flatten)]
    pub definition: D,
}

impl<D> Revised<D> {
    pub fn new(name: &str, Revision { number, time, definition }: Revision<D>) -> Self {
        Self { name: name.to_owned(), revision: number, created_at: Some(time), definition }
    }
}

/// What was read can be put back: the fields that reading adds are ignored.
pub(crate) fn parse<D: Declared>(name: &str, body: &Body) -> Result<D> {
    let definition: D = body.parse_ignoring(&["name", "revision", "created_at"])?;
    if body.member("name").is_some_and(|given| given != name) {
        return Err(Invalid::new("name", "differs from the name in the path").into());
    }
    definition.validate()?;
    Ok(definition)
}

pub(crate) fn missing<D: Declared>(name: &str) -> Problem {
    Problem::new(D::NOT_FOUND, format!("there is no {} named {name}", D::NOUN))
}

/// The definitions of one kind in one project.
pub(crate) struct Definitions<'a, D> {
    store: &'a Store,
    project: &'a str,
    of: std::marker::PhantomData<D>,
}

impl Store {
    pub fn definitions<'a, D: Declared>(&'a self, project: &'a str) -> Definitions<'a, D> {
        Definitions { store: self, project, of: std::marker::PhantomData }
    }
}

impl<D: Declared> Definitions<'_, D> {
    fn stream(&self, name: &str) -> Result<Stream> {
        D::check_name(name)?;
        Ok(self.store.0.definition::<D>(self.project, name)?)
    }

    pub async fn get(&self, name: &str) -> Result<Revised<D>> {
        self.store.promptly(latest(&self.stream(name)?)).await?.ok_or_else(|| missing::<D>(name))
    }

    pub async fn revision(&self, name: &str, number: u64) -> Result<D> {
        let stream = self.stream(name)?;
        let found = self.store.promptly(async { Ok(stream.revision::<D>(number).await?) }).await?;
        found.map(|revision| revision.definition).ok_or_else(|| {
            Problem::new(D::NOT_FOUND, format!("the {} {name} has no revision {number}", D::NOUN))
                .field("revision")
        })
    }

    /// `default` if it always exists, then the latest changed first.
    pub async fn list(&self, paging: Paging) -> Result<Page<Revised<D>>> {
        let has_default = D::undeclared(DEFAULT).is_some();
        let first = match paging.cursor {
            None if has_default => Some(self.get(DEFAULT).await?),
            _ => None,
        };
        let limit = limit(paging.limit)? - first.iter().len();
        let read = |stream: Stream| async move {
            if has_default && stream.id().name() == DEFAULT { Ok(None) } else { latest(&stream).await }
        };
        let others = self.store.page_of(self.project, D::KIND, paging.cursor, limit, read).await?;
        Ok(Page { items: first.into_iter().chain(others.items).collect(), next: others.next })
    }

    pub async fn put(&self, name: &str, body: &Body) -> Result<Revised<D>> {
        let stream = self.stream(name)?;
        self.store.promptly(revise(&stream, parse(name, body)?)).await
    }

    pub async fn roll_back(&self, name: &str, Rollback { revision }: Rollback) -> Result<Revised<D>> {
        let earlier = self.revision(name, revision).await?;
        self.store.promptly(revise(&self.stream(name)?, earlier)).await
    }

    pub async fn delete(&self, name: &str, only: Option<u64>) -> Result<StatusCode> {
        let (stream, event) = (self.stream(name)?, NewEvent::new(gateway(), &DefinitionDeleted {})?);
        let deleting = async {
            loop {
                let head = stream.refresh().await?;
                let in_force = stream.latest_revision::<D>().await?.map(|latest| latest.number);
                let deletion = Append { expect_offset: Some(head.offset), ..Append::of([event.clone()]) };
                if in_force.is_none_or(|number| only.is_some_and(|only| only != number))
                    || matches!(append(&stream, deletion).await?, Outcome::Committed(_))
                {
                    return Ok(StatusCode::NO_CONTENT);
                }
            }
        };
        self.store.promptly(deleting).await
    }

    /// Oldest first.
    pub async fn revisions(&self, name: &str, paging: Paging) -> Result<Page<Revised<D>>> {
        self.store
            .events(&self.stream(name)?, &paging, |event| Some(Revised::new(name, Revision::of(event)?)))
            .await
    }
}

async fn latest<D: Declared>(stream: &Stream) -> Result<Option<Revised<D>>> {
    let name = stream.id().name();
    stream.refresh().await?;
    let undeclared =
        |definition| Revised { name: name.to_owned(), revision: 0, created_at: None, definition };
    let declared = stream.latest_revision().await?.map(|latest| Revised::new(name, latest));
    Ok(declared.or_else(|| D::undeclared(name).map(undeclared)))
}

/// Appends a revision, unless the one in force is the same.
async fn revise<D: Declared>(stream: &Stream, definition: D) -> Result<Revised<D>> {
    let (name, event) = (stream.id().name(), NewEvent::new(gateway(), &definition)?);
    loop {
        let head = stream.refresh().await?;
        if let Some(same) =
            stream.latest_revision::<D>().await?.filter(|latest| latest.definition == definition)
        {
            return Ok(Revised::new(name, same));
        }
        D::may_revise(stream).await?;
        let append = Append { expect_offset: Some(head.offset), ..Append::of([event.clone()]) };
        if let Outcome::Committed(_) = append_work(stream, append, event.payload.json().len(), Ok(())).await?
            && let Some(stored) = stream.revision(head.offset + 1).await?
        {
            return Ok(Revised::new(name, stored));
        }
    }
}
