//! A repository on GitHub, whose default branch a folder follows.

pub(crate) mod api;
mod state;
mod tools;

use everturn_base::{Definition, Invalid, StreamId, event, obligation};
use everturn_contracts::is_false;
use everturn_workspace_contract::workspace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    state::{Declared, Tracked, TrackedEvent, Work},
    tools::{OPEN_PULL_REQUEST, TOOLS},
};

pub const DOMAIN: &str = "github";
const NAME_BYTES: usize = 100;

/// One revision of a repository's declaration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Repository {
    /// The GitHub connection that reaches it.
    pub connection: String,
    /// The repository's name on GitHub, as `OWNER/NAME`.
    pub remote: String,
    /// Creates a private repository if GitHub has none of that name.
    #[serde(default, skip_serializing_if = "is_false")]
    pub create: bool,
    /// Where the conversations of its issues and pull requests get its files, copy-on-write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mount: Option<String>,
}
event!(Repository = "repository/revised");

impl Definition for Repository {
    const KIND: &'static str = "repositories";
}

pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    everturn_base::check_id(field, name)?;
    if name.len() > NAME_BYTES {
        return Err(Invalid::new(field, format!("must be {NAME_BYTES} bytes at most")));
    }
    Ok(())
}

pub fn stream(project: &str, name: &str) -> Result<StreamId, Invalid> {
    check_name("name", name)?;
    StreamId::new(project, [Repository::KIND, name])
}

/// Returns the name of the folder that holds a repository's files.
pub fn folder_name(name: &str) -> String {
    format!("{}/{name}", Repository::KIND)
}

/// Returns the name of the repository whose files a folder holds.
pub fn of_folder(folder: &str) -> Option<&str> {
    folder.strip_prefix(Repository::KIND)?.strip_prefix('/')
}

pub fn folder(repository: &StreamId) -> Result<StreamId, Invalid> {
    workspace::folder(repository.project(), &folder_name(repository.name()))
}

/// Finds the repository that a revision names, or makes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Link(pub Repository);
obligation!(Link = "repository/link" => Linked);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Linked {
    pub connection: String,
    /// GitHub's id for the repository, which stays the same when it is renamed.
    pub id: u64,
    /// The repository's `OWNER/NAME`, as GitHub spelt it when the link was made.
    pub remote: String,
}

/// A push or a person has said that the default branch may have moved. After a failed link, this asks for a new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outdated {}
event!(Outdated = "repository/outdated");

/// Fills the folder from the default branch, as it is when the attempt is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Import(pub Linked);
obligation!(Import = "repository/import" => Head);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = RepositoryHead)]
pub struct Head {
    pub branch: String,
    /// The commit at the head of the branch. An empty repository has none.
    pub commit: Option<String>,
    /// How many paths the folder lacks: submodules, and files whose size or name a workspace refuses.
    pub left_out: u64,
}
