//! Declared resources: whatever a user declares whole under a name, such as an agent or a schedule.
//!
//! A domain lists each kind in its [`Descriptor`]. The gateway's routes, the OpenAPI document, the table that
//! `everturn apply` reads and the console's page all come from that entry.
//!
//! Implement [`Declared`] for a kind that is stored as plain revisions. Implement [`Resource`] for one that seals
//! credentials, or whose stream holds other events too.

mod declared;
mod operation;
mod standard;

use everturn_base::{Invalid, check_id};
use everturn_journal::{Journal, Stream};
use everturn_secrets::{Keyring, Vault};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{
    Descriptor,
    api::{Code, Level, Page, Paging, Problem, Result, limit, store, strictly},
};

pub use self::{
    declared::{Checked, Declared, OnlyRevision, Revised, append_deletion, append_revision},
    operation::{Call, Operation},
    standard::parse_declaration,
};

/// The names and settings of a kind of resource. Start from [`About::new`].
pub struct About {
    /// The kind's segment in the API's paths, and its table in a file for `everturn apply`.
    pub plural: &'static str,
    /// The kind's name in the ids of operations, such as `put_schedule`.
    pub singular: &'static str,
    /// What messages call one of them.
    pub noun: &'static str,
    /// One sentence that says what they are for. The console shows it.
    pub summary: &'static str,
    /// What the OpenAPI document says about declaring one.
    pub on_put: &'static str,
    /// What the OpenAPI document says about deleting one, if anything.
    pub on_delete: &'static str,
    /// Set if a project has exactly one. It is stored under this name, and paths hold no name.
    pub only_name: Option<&'static str>,
    /// `everturn apply` declares kinds in this order, so a kind may refer to those with lower numbers.
    pub order: u16,
    /// Who may list and read them.
    pub read_level: Level,
    /// Who may declare and delete them.
    pub write_level: Level,
    /// The fields that reading adds beside `revision` and `created_at`. A declaration ignores them, so
    /// that what was read can be put back. `name` must match the path, unless it is listed here.
    pub read_only_fields: &'static [&'static str],
    /// The error for a name that nothing has.
    pub not_found: Code,
    /// The other codes that this kind defines.
    pub other_codes: &'static [Code],
}

impl About {
    /// Describes a kind that `operate` tokens read and `admin` tokens write, and that is applied after the
    /// built-in kinds.
    pub const fn new(plural: &'static str, singular: &'static str, summary: &'static str) -> Self {
        Self {
            plural,
            singular,
            noun: singular,
            summary,
            on_put: "The body is the whole declaration. It becomes a new revision only if something differs.",
            on_delete: "",
            only_name: None,
            order: 1000,
            read_level: Level::Operate,
            write_level: Level::Admin,
            read_only_fields: &[],
            not_found: Code::NOT_FOUND,
            other_codes: &[],
        }
    }

    /// Returns the problem that none of them has this name.
    pub fn missing(&self, name: &str) -> Problem {
        Problem::new(self.not_found, format!("there is no {} named {name}", self.noun))
    }
}

/// The project that a request is about, and the means to reach what it stores.
#[derive(Clone)]
pub struct Context {
    /// The installation's journal.
    pub journal: Journal,
    /// The keys that seal credentials.
    pub keyring: Keyring,
    /// The project's name. The caller's token is known to be valid for it.
    pub project: String,
}

impl Context {
    /// Returns the vault that holds sealed credentials.
    pub fn vault(&self) -> Vault {
        Vault::new(&self.journal, &self.keyring)
    }

    /// Gives up on `work` with 503 when the broker goes away or stays silent.
    pub async fn with_deadline<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        store::with_deadline(&self.journal, work).await
    }

    /// Reads a resource that must exist, with a deadline.
    pub async fn existing<R: Resource>(&self, name: &str) -> Result<R::Shown> {
        R::check_existing_name(name)?;
        self.with_deadline(R::read(self, name)).await?.ok_or_else(|| R::ABOUT.missing(name))
    }

    /// Lists the project's streams of one kind, latest activity first, each as `read` shows it.
    pub async fn page_of<T, F>(
        &self,
        kind: &str,
        paging: Paging,
        read: impl Fn(Stream) -> F,
    ) -> Result<Page<T>>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        store::page_of(&self.journal, &self.project, kind, paging.cursor, limit(paging.limit)?, read).await
    }
}

/// A kind of resource. The gateway puts a deadline on `read`, `put` and `delete`, and checks names before it
/// calls them.
pub trait Resource: Sized + 'static {
    /// The kind's names and settings.
    const ABOUT: About;

    /// What a user writes.
    type Declaration: Serialize + DeserializeOwned + JsonSchema + ToSchema + Send + Sync;

    /// What the API answers with. It must have the field `name`, and no credential.
    type Shown: Serialize + ToSchema + Send + Sync;

    /// Finds the mistakes in a declaration that do not depend on what is stored.
    fn check(declaration: &Self::Declaration) -> std::result::Result<(), Invalid>;

    /// Returns the resource with this name, if there is one.
    fn read(context: &Context, name: &str) -> impl Future<Output = Result<Option<Self::Shown>>> + Send;

    /// Returns one page of the project's resources. [`Context::page_of`] suits most kinds.
    fn list(context: &Context, paging: Paging) -> impl Future<Output = Result<Page<Self::Shown>>> + Send;

    /// Stores a declaration that has passed [`Resource::check`].
    fn put(
        context: &Context,
        name: &str,
        declaration: Self::Declaration,
    ) -> impl Future<Output = Result<Self::Shown>> + Send;

    /// Deletes the resource. It must succeed if there is none.
    fn delete(context: &Context, name: &str) -> impl Future<Output = Result<()>> + Send;

    /// Checks a name that a user declares. `field` is what the error blames.
    fn check_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        check_id(field, name)
    }

    /// Checks a name that is read or deleted. Override it if something else can create names that users cannot.
    fn check_existing_name(name: &str) -> std::result::Result<(), Invalid> {
        Self::check_name("name", name)
    }

    /// Rewords the refusal of a malformed body. Override it if the refusal could quote a credential.
    fn redact(problem: Problem) -> Problem {
        problem
    }

    /// Returns the kind's routes. Override it to add some to [`Operation::standard`].
    fn operations() -> Vec<Operation> {
        Operation::standard::<Self>()
    }

    /// Returns the fields that a declaration may have.
    fn fields() -> Vec<String> {
        let schema = schemars::schema_for!(Self::Declaration);
        schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys).cloned().collect()
    }

    /// Returns the values of the field `kind` that this program knows, if descriptors can add to them.
    fn variants() -> Vec<&'static str> {
        Vec::new()
    }

    /// Says whether declaring again what the API shows is sure to change nothing. It is not if a credential is
    /// hidden. `everturn apply` skips such a resource when the file declares the same.
    fn is_comparable(_shown: &Value) -> bool {
        true
    }

    /// Says whether `everturn apply --prune` may delete what the API shows.
    fn may_prune(_shown: &Value) -> bool {
        true
    }
}

/// A [`Resource`] as a value, which a [`Descriptor`] can list.
pub struct ResourceKind {
    /// See [`Resource::ABOUT`].
    pub about: About,
    /// See [`Resource::operations`].
    pub operations: fn() -> Vec<Operation>,
    /// See [`Resource::check_name`].
    pub check_name: fn(&str, &str) -> std::result::Result<(), Invalid>,
    /// Checks a declaration, and returns it as the body to send.
    pub check: fn(Value) -> std::result::Result<Value, Invalid>,
    /// Returns the body that would declare what the API shows, if that can be known.
    pub declaration_of: fn(Value) -> Option<Value>,
    /// See [`Resource::fields`].
    pub fields: fn() -> Vec<String>,
    /// See [`Resource::variants`].
    pub variants: fn() -> Vec<&'static str>,
    /// See [`Resource::may_prune`].
    pub may_prune: fn(&Value) -> bool,
}

impl ResourceKind {
    /// Describes the kind `R`.
    pub const fn of<R: Resource>() -> Self {
        Self {
            about: R::ABOUT,
            operations: R::operations,
            check_name: R::check_name,
            check: checked_body::<R>,
            declaration_of: declaration_of::<R>,
            fields: R::fields,
            variants: R::variants,
            may_prune: R::may_prune,
        }
    }

    /// Returns the kinds of every domain that this program links, in the order in which they are applied.
    pub fn all() -> Vec<&'static Self> {
        let mut all = Vec::from_iter(Descriptor::all().iter().flat_map(|descriptor| descriptor.resources));
        all.sort_by_key(|kind| kind.about.order);
        all
    }
}

fn checked_body<R: Resource>(given: Value) -> std::result::Result<Value, Invalid> {
    let declaration = strictly(given, "", &[])?;
    R::check(&declaration)?;
    serde_json::to_value(declaration).map_err(|error| Invalid::new("", error.to_string()))
}

fn declaration_of<R: Resource>(shown: Value) -> Option<Value> {
    let shown = Some(shown).filter(R::is_comparable)?;
    serde_json::to_value(serde_json::from_value::<R::Declaration>(shown).ok()?).ok()
}
