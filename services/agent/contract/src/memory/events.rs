//! The events of a memory's stream.

use std::collections::BTreeMap;

use everturn_base::{StreamId, Timestamp, event, events, obligation, obligation::Settled};
use everturn_contracts::conversation::Principal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The lines of each file, by its path.
pub type Files = BTreeMap<String, Vec<Line>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MemoryLine")]
pub struct Line {
    pub text: String,
    pub written_at: Timestamp,
    pub by: WrittenBy,
    /// The turns that wrote this line, or a line that it was made from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Source>,
}

/// Who wrote a line. A person writes through the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WrittenBy {
    Agent,
    Person,
    Consolidation,
}

/// A turn that wrote to a memory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MemorySource")]
pub struct Source {
    pub time: Timestamp,
    pub place: Place,
    pub turn: u64,
    /// If the turn is a task's, these are the conversations that it works for, the nearest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<Place>,
}

/// One incarnation of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MemoryPlace")]
pub struct Place {
    pub conversation: StreamId,
    pub incarnation: u64,
}

impl Source {
    /// Returns the conversations whose erasure takes what this turn wrote.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        [&self.place].into_iter().chain(&self.parents)
    }
}

/// Replaces `removed` lines of a file with `lines`, beginning at the index `at`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Splice {
    pub at: usize,
    pub removed: usize,
    pub lines: Vec<Line>,
}

impl Splice {
    pub(super) fn applied_to<'a>(&'a self, file: &'a [Line]) -> impl Iterator<Item = &'a Line> {
        file.iter().take(self.at).chain(&self.lines).chain(file.iter().skip(self.at + self.removed))
    }
}

/// Files of a user's memory have changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    pub by: WrittenBy,
    /// The conversation in which an agent made the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<StreamId>,
    /// The change to each file, by its path.
    pub splices: BTreeMap<String, Splice>,
}
event!(Changed = "memory/changed");

/// A conversation is about to write to this memory. Its erasure finds the memory by this event, and so can stop a write
/// that is still on its way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Joined {
    /// The conversation, and those that it is a task of.
    pub places: Vec<Place>,
}
event!(Joined = "memory/joined");

/// An erasure has rewritten the stream, which begins again with the lines that were kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restored {
    pub files: Files,
}
event!(Restored = "memory/restored");

/// Asks an agent's model to shorten a user's notes. The result is the number of lines that it moved to the archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Consolidation {
    pub agent: String,
    /// The user whose memory this is, to whom the model call is charged.
    pub principal: Principal,
}
obligation!(Consolidation = "memory/consolidation" => u64);

events! {
    pub enum MemoryEvent {
        Changed(Changed),
        Restored(Restored),
        Requested(Consolidation),
        Settled(Settled<Consolidation>),
    }
}
