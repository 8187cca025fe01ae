//! The keys by which documents are found. Each is a digest that includes the project, so no filter can reach into
//! another project, and no name is ever part of a query's syntax.

use std::fmt;

use everturn_contracts::{conversation::Principal, feedback::Sentiment, turns::Status};
use everturn_sdk::StreamId;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Key(pub u128);

/// What can be said of a document.
#[derive(Serialize)]
pub(crate) enum Tag<'a> {
    /// It comes from this stream.
    Stream(&'a StreamId),
    /// It is a passage of this folder or memory.
    Text(&'a StreamId),
    /// It is a passage of one file of a folder.
    File(&'a StreamId, &'a str),
    /// It is a passage of one incarnation of a conversation. A later one may be somebody else's, so a passage that a
    /// search has chosen must not be confused with one of that.
    Incarnation(&'a StreamId, u64),
    /// It is one line of a memory.
    Line(&'a StreamId, usize),
    /// It is a passage of a conversation.
    Said,
    /// It is the record of a conversation.
    Conversation,
    User(&'a str),
    Tenant(&'a str),
    Channel(&'a str),
    Agent(&'a str),
    Status(Status),
    Feedback(Sentiment),
    /// It is a passage of a conversation that is this principal's alone.
    Owner(&'a Principal),
}

impl Tag<'_> {
    pub fn key(&self, project: &str) -> Key {
        Key::digest(serde_json::json!([project, self]).to_string().as_bytes())
    }
}

impl Key {
    pub fn of(stream: &StreamId) -> Self {
        Tag::Stream(stream).key(stream.project())
    }

    pub fn digest(bytes: &[u8]) -> Self {
        let digest: [u8; 32] = Sha256::digest(bytes).into();
        Self(u128::from_be_bytes(digest.as_chunks().0[0]))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
