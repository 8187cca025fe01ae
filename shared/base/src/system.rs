//! Events that any stream may hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{StreamId, event};

/// Types with this prefix are Everturn's own on every stream.
pub const RESERVED_PREFIX: &str = "stream/";

/// The tombstone. What came before it is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Removed {}
event!(Removed = "stream/removed");

/// Another stream of this project is removed whenever this one is. Append it before writing there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DependentAdded {
    /// The stream that is removed with this one.
    pub stream: StreamId,
}
event!(DependentAdded = "stream/dependent-added");

/// Another stream of this project refers to this one, and gets [`ReferentRemoved`] when it is removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReferrerAdded {
    /// The stream that is told of the removal.
    pub stream: StreamId,
}
event!(ReferrerAdded = "stream/referrer-added");

/// A stream that this one refers to was removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReferentRemoved {
    /// The stream that was removed.
    pub stream: StreamId,
    /// The offset of its tombstone. A reference to a later event still holds.
    pub offset: u64,
}
event!(ReferentRemoved = "stream/referent-removed");

/// A processor stopped on this stream, and tries again with growing pauses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorOccurred {
    /// The name of the processor.
    pub processor: String,
    /// The last offset that it had handled.
    pub position: u64,
    /// Why it stopped.
    pub message: String,
}
event!(ErrorOccurred = "stream/error-occurred");

/// A processor kept appending with no outside input. It waits for [`Resumed`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Paused {
    /// The name of the processor.
    pub processor: String,
}
event!(Paused = "stream/paused");

/// Makes every paused or stopped processor try this stream again at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {}
event!(Resumed = "stream/resumed", public);

/// A processor refused a cross-post that would close a cycle or make its chain too long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrossPostRefused {
    /// The offset of the event that caused it.
    pub cause: u64,
    /// The stream that the post was meant for.
    pub target: String,
    /// Why it was refused.
    pub reason: String,
}
event!(CrossPostRefused = "stream/cross-post-refused");

/// A definition no longer exists. Its revisions stay readable, since requests refer to them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DefinitionDeleted {}
event!(DefinitionDeleted = "stream/definition-deleted");
