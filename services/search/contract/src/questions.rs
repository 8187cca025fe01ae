//! What other services ask the search domain, and what it answers. None of this is stored in the journal.

use everturn_base::{Invalid, StreamId, Timestamp};
use everturn_contracts::{conversation::Principal, feedback::Sentiment, turns::Status};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limits;

pub const TOPIC: &str = "search";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub project: String,
    pub request: Request,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Its answer is a list of [`Hit`]s.
    Search(Search),
    /// Its answer is a [`Listing`].
    List(List),
    /// Its answer is the [`FolderIndex`] of the folder with this name.
    Folder(String),
}

/// An answer, or why the index cannot give one now.
pub type Answer<T> = Result<T, String>;

/// Asks for the best passages among all those of the named places.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    pub query: String,
    pub limit: usize,
    pub places: Vec<Place>,
    /// Only the conversations that pass it are searched. It must be empty if another place is named.
    pub filter: Filter,
    /// Nothing of this conversation is found.
    pub except: Option<StreamId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Place {
    Folder(String),
    /// All the project's conversations.
    Conversations,
    /// The conversations that are this principal's alone, without their tasks.
    PastOf(Principal),
    MemoryOf(Principal),
}

/// Conditions on a conversation, and on the time of a passage or of a conversation's last activity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub user: Option<String>,
    pub tenant: Option<String>,
    pub channel: Option<String>,
    pub since: Option<Timestamp>,
    /// The first time that is too late.
    pub until: Option<Timestamp>,
}

/// A passage that was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    /// The folder, the conversation or the memory that holds it.
    pub stream: StreamId,
    pub incarnation: u64,
    pub location: Location,
    pub text: String,
    #[serde(default)]
    pub score: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    File { path: String, heading: Option<String>, page: Option<u32> },
    Turn { turn: u64, role: Role, time: Timestamp },
    Memory { path: String, time: Timestamp },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = SpeakerRole)]
pub enum Role {
    User,
    Assistant,
}

/// Asks for conversations, latest activity first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct List {
    pub filter: Filter,
    pub agent: Option<String>,
    pub status: Option<Status>,
    pub feedback: Option<Sentiment>,
    /// Only conversations with a passage, or with names, that hold all these words are listed.
    pub words: Option<String>,
    /// The `next` of the page before.
    pub before: Option<i64>,
    pub limit: usize,
}

/// A page of conversations. It may be short and still have a next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    /// Each conversation, with its latest passage that holds the words.
    pub items: Vec<(StreamId, Option<String>)>,
    pub next: Option<i64>,
}

/// How much of a folder can be searched.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct FolderIndex {
    /// It is false while the folder has changes that a search may not find yet.
    pub current: bool,
    /// How many files were read, and how many passages they have.
    pub files: usize,
    pub passages: u64,
    /// How many files could not be read.
    pub unreadable_files: usize,
    /// The first 100 of those, by path.
    pub unreadable: Vec<UnreadableFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UnreadableFile {
    pub path: String,
    pub reason: String,
}

/// Checks a query, which `field` holds.
pub fn check_query(field: &str, query: &str) -> Result<(), Invalid> {
    if query.trim().is_empty() {
        Err(Invalid::new(field, "must not be blank"))
    } else if query.len() > limits::QUERY_BYTES {
        Err(Invalid::new(
            field,
            format!("is {} bytes long, and the limit is {}", query.len(), limits::QUERY_BYTES),
        ))
    } else {
        Ok(())
    }
}
