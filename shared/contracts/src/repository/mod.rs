//! A repository on GitHub, whose default branch a folder follows.

mod state;
mod tools;

use everturn_base::{Definition, Invalid, StreamId, event, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    state::{Declared, Tracked, TrackedEvent, Work},
    tools::{OPEN_PULL_REQUEST, TOOLS},
};
use crate::{is_false, workspace};

pub const DOMAIN: &str = "github";
const NAME_BYTES: usize = 100;

/// One revision of a repository's declaration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Repository {
    /// The GitHub connection that reaches it.
    pub connection: String,
    /// `OWNER/NAME`
    pub remote: String,
    /// If GitHub has none of that name, a private one is made.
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

/// The name of the folder that holds a repository's files.
pub fn folder_name(name: &str) -> String {
    format!("{}/{name}", Repository::KIND)
}

/// The repository whose files a folder holds.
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
    /// GitHub's, which outlasts a change of the name.
    pub id: u64,
    /// `OWNER/NAME`, as GitHub spelt it then.
    pub remote: String,
}

/// The default branch may have moved: a push says so, or a person. After a failed link, it asks for another.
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
    /// An empty repository has none.
    pub commit: Option<String>,
    /// How many paths the folder lacks: submodules, and files whose size or name a workspace refuses.
    pub left_out: u64,
}
