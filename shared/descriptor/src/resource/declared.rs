//! The kinds of resource that are stored as plain revisions.

use everturn_base::{Definition, Invalid, Timestamp, check_id, obligation::Fault, system::DefinitionDeleted};
use everturn_contracts::{DEFAULT, turns::TurnError};
use everturn_journal::{Append, NewEvent, Outcome, Revision, Stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{About, Call, Context, Operation, Resource, standard};
use crate::api::{
    Method, Page, Paging, Problem, Result, StatusCode, limit,
    references::in_force,
    store::{self, append, append_work, gateway},
};

/// A kind of resource whose stream holds only its revisions. It is a [`Resource`], and it also gets routes
/// that list its revisions and roll it back.
pub trait Declared: Sized + 'static {
    /// The kind's names and settings.
    const ABOUT: About;

    /// The event that one revision is stored as.
    type Definition: Definition + PartialEq + ToSchema;

    /// Finds the mistakes in a definition that do not depend on what is stored.
    fn validate(definition: &Self::Definition) -> std::result::Result<(), Invalid>;

    /// Checks a name. `field` is what the error blames.
    fn validate_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        check_id(field, name)
    }

    /// Checks what depends on both the name and the definition.
    fn validate_named(_name: &str, _definition: &Self::Definition) -> std::result::Result<(), Invalid> {
        Ok(())
    }

    /// Returns what a name means while it is not declared, if that name always exists.
    fn undeclared(_name: &str) -> Option<Self::Definition> {
        None
    }

    /// Refuses a new revision because of what is stored, such as one that names something missing. `stream` is at
    /// the head that the revision would follow.
    fn admit(_stream: &Stream, _definition: &Self::Definition) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Finds problems that are no reason to refuse, since other declarations may still follow. It must set its own
    /// deadline.
    fn warnings(
        _context: &Context,
        _revised: &Revised<Self::Definition>,
    ) -> impl Future<Output = Vec<Fault>> + Send {
        async { Vec::new() }
    }

    /// Returns the routes that it has beside the usual ones.
    fn actions() -> Vec<Operation> {
        Vec::new()
    }

    /// Stores a definition that has been validated. Override it to seal a part of the definition.
    fn store(
        context: &Context,
        name: &str,
        definition: Self::Definition,
    ) -> impl Future<Output = Result<Revised<Self::Definition>>> + Send {
        append_revision::<Self>(context, name, definition)
    }

    /// Deletes the revision in force, unless `only` names another. Override it to erase what was sealed.
    fn withdraw(context: &Context, name: &str, only: Option<u64>) -> impl Future<Output = Result<()>> + Send {
        append_deletion::<Self>(context, name, only)
    }

    /// See [`Resource::is_comparable`].
    fn is_shown_whole(_shown: &Value) -> bool {
        true
    }

    /// See [`Resource::may_prune`].
    fn is_prunable(_shown: &Value) -> bool {
        true
    }
}

#[derive(Serialize, ToSchema)]
pub struct Revised<D> {
    pub name: String,
    /// The revision's number. It is 0 for something that exists from the start, until that is declared.
    pub revision: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub created_at: Option<Timestamp>,
    #[serde(flatten)]
    #[schema(inline)]
    pub definition: D,
}

impl<D> Revised<D> {
    /// Shows a stored revision.
    pub fn new(name: &str, Revision { number, time, definition, .. }: Revision<D>) -> Self {
        Self { name: name.to_owned(), revision: number, created_at: Some(time), definition }
    }

    /// Shows the definition in another form, such as one without its credentials.
    pub fn map<S>(self, show: impl FnOnce(D) -> S) -> Revised<S> {
        let Self { name, revision, created_at, definition } = self;
        Revised { name, revision, created_at, definition: show(definition) }
    }
}

impl<D: Definition> Revised<D> {
    /// Reads the revision that is in force, if there is one.
    pub async fn read(context: &Context, name: &str) -> Result<Option<Self>> {
        Ok(in_force(&context.journal, &context.project, name).await?.map(|latest| Self::new(name, latest)))
    }

    /// Lists the revisions that are in force, the latest changed first.
    pub async fn list(context: &Context, paging: Paging) -> Result<Page<Self>> {
        let read = |stream: Stream| async move { Self::read(context, stream.id().name()).await };
        context.page_of(D::KIND, paging, read).await
    }
}

/// The answer to a declaration.
#[derive(Serialize, ToSchema)]
pub struct Checked<D> {
    #[serde(flatten)]
    #[schema(inline)]
    revised: Revised<D>,
    /// Problems that did not prevent storing the declaration, such as a name that matches no tool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<TurnError>,
}

impl<D> Checked<D> {
    /// Adds warnings to a revision.
    pub fn new(revised: Revised<D>, warnings: &[Fault]) -> Self {
        Self { revised, warnings: warnings.iter().map(TurnError::from).collect() }
    }
}

/// The query of a deletion.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OnlyRevision {
    /// Deletes only this revision, and spares a newer one.
    pub revision: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
struct Rollback {
    revision: u64,
}

impl<K: Declared> Resource for K {
    const ABOUT: About = <K as Declared>::ABOUT;
    type Declaration = K::Definition;
    type Shown = Revised<K::Definition>;

    fn check(definition: &K::Definition) -> std::result::Result<(), Invalid> {
        K::validate(definition)
    }

    fn check_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        K::validate_name(field, name)
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Self::Shown>> {
        let implied =
            |definition| Revised { name: name.to_owned(), revision: 0, created_at: None, definition };
        Ok(Revised::read(context, name).await?.or_else(|| K::undeclared(name).map(implied)))
    }

    /// Lists `default` first if it always exists, and then the latest changed first.
    async fn list(context: &Context, paging: Paging) -> Result<Page<Self::Shown>> {
        let has_default = K::undeclared(DEFAULT).is_some();
        let first = match paging.cursor {
            None if has_default => context.with_deadline(Self::read(context, DEFAULT)).await?,
            _ => None,
        };
        let limit = limit(paging.limit)? - first.iter().len();
        let read = |stream: Stream| async move {
            let name = stream.id().name();
            if has_default && name == DEFAULT { Ok(None) } else { Self::read(context, name).await }
        };
        let Context { journal, project, .. } = context;
        let others =
            store::page_of(journal, project, K::Definition::KIND, paging.cursor, limit, read).await?;
        Ok(Page { items: first.into_iter().chain(others.items).collect(), next: others.next })
    }

    async fn put(context: &Context, name: &str, definition: K::Definition) -> Result<Self::Shown> {
        K::validate_named(name, &definition)?;
        K::store(context, name, definition).await
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        K::withdraw(context, name, None).await
    }

    fn operations() -> Vec<Operation> {
        let own = if <K as Declared>::ABOUT.only_name.is_some() {
            Operation::standard::<K>()
        } else {
            with_history::<K>()
        };
        own.into_iter().chain(K::actions()).collect()
    }

    fn is_comparable(shown: &Value) -> bool {
        K::is_shown_whole(shown)
    }

    fn may_prune(shown: &Value) -> bool {
        K::is_prunable(shown)
    }
}

/// Appends a revision, unless the one in force is the same.
pub async fn append_revision<K: Declared>(
    context: &Context,
    name: &str,
    definition: K::Definition,
) -> Result<Revised<K::Definition>> {
    let (stream, event) = (stream::<K>(context, name)?, NewEvent::new(gateway(), &definition)?);
    loop {
        let head = stream.refresh().await?;
        let latest = stream.revision_to_replace::<K::Definition>().await?;
        if let Some(same) = latest.filter(|latest| latest.definition == definition) {
            return Ok(Revised::new(name, same));
        }
        K::admit(&stream, &definition).await?;
        let append = Append { expect_offset: Some(head.offset), ..Append::of([event.clone()]) };
        if let Outcome::Committed(_) =
            append_work(&stream, append, event.payload.json().len(), Ok(())).await?
            && let Some(stored) = stream.revision(head.offset + 1).await?
        {
            return Ok(Revised::new(name, stored));
        }
    }
}

fn with_history<K: Declared>() -> Vec<Operation> {
    let About { singular, read_level, write_level, .. } = <K as Declared>::ABOUT;
    let answering_with_warnings = |operation: Operation| {
        let name = standard::qualified::<K>("Checked");
        operation.answers_as::<Checked<K::Definition>>(&name, StatusCode::OK, "The revision in force")
    };
    let put = standard::putting::<K>(Operation::new(Method::Put, "/{name}", write_level, put::<K>));
    let delete = Operation::new(Method::Delete, "/{name}", write_level, delete_revision::<K>);
    let revisions = Operation::new(Method::Get, "/{name}/revisions", read_level, revisions::<K>)
        .named(format!("list_{singular}_revisions"), "List its revisions, oldest first")
        .takes_query::<Paging>()
        .answers_page_as::<Revised<K::Definition>>(&standard::shown_name::<K>());
    let roll_back = Operation::new(Method::Post, "/{name}/rollback", write_level, roll_back::<K>)
        .named(format!("roll_back_{singular}"), "Roll back")
        .described("The definition of an earlier revision becomes a new revision.")
        .takes_body::<Rollback>();
    let others = [
        answering_with_warnings(put),
        standard::deleting::<K>(delete).takes_query::<OnlyRevision>(),
        revisions,
        answering_with_warnings(roll_back),
    ];
    standard::reading::<K>().chain(others).collect()
}

fn stream<K: Declared>(context: &Context, name: &str) -> Result<Stream> {
    K::validate_name("name", name)?;
    Ok(context.journal.definition::<K::Definition>(&context.project, name)?)
}

async fn checked<K: Declared>(context: &Context, revised: Revised<K::Definition>) -> Checked<K::Definition> {
    let warnings = K::warnings(context, &revised).await;
    Checked::new(revised, &warnings)
}

async fn put<K: Declared>(call: Call) -> Result<Checked<K::Definition>> {
    let context = call.context.clone();
    let revised = standard::put::<K>(call).await?;
    Ok(checked::<K>(&context, revised).await)
}

async fn roll_back<K: Declared>(Call { context, name, body, .. }: Call) -> Result<Checked<K::Definition>> {
    let (Rollback { revision }, stream) = (body?.parse()?, stream::<K>(&context, &name)?);
    let Some(earlier) = context.with_deadline(async { Ok(stream.revision(revision).await?) }).await? else {
        let About { noun, not_found, .. } = <K as Declared>::ABOUT;
        return Err(Problem::new(not_found, format!("the {noun} {name} has no revision {revision}"))
            .field("revision"));
    };
    let revised = context.with_deadline(K::put(&context, &name, earlier.definition)).await?;
    Ok(checked::<K>(&context, revised).await)
}

async fn revisions<K: Declared>(call: Call) -> Result<Page<Revised<K::Definition>>> {
    let (paging, stream) = (call.query()?, stream::<K>(&call.context, &call.name)?);
    store::page_of_events(&stream, &paging, |event| Some(Revised::new(&call.name, Revision::of(event)?)))
        .await
}

async fn delete_revision<K: Declared>(call: Call) -> Result<()> {
    let OnlyRevision { revision } = call.query()?;
    K::validate_name("name", &call.name)?;
    call.context.with_deadline(K::withdraw(&call.context, &call.name, revision)).await
}

/// Deletes the revision in force, unless `only` names another.
pub async fn append_deletion<K: Declared>(context: &Context, name: &str, only: Option<u64>) -> Result<()> {
    let (stream, event) = (&stream::<K>(context, name)?, NewEvent::new(gateway(), &DefinitionDeleted {})?);
    loop {
        let head = stream.refresh().await?;
        let in_force = stream.latest_revision_number::<K::Definition>().await?;
        let deletion = Append { expect_offset: Some(head.offset), ..Append::of([event.clone()]) };
        if in_force.is_none_or(|number| only.is_some_and(|only| only != number))
            || matches!(append(stream, deletion).await?, Outcome::Committed(_))
        {
            return Ok(());
        }
    }
}
