//! What agents remember of one principal, as a few text files in a stream of that principal's own.

use std::collections::BTreeMap;

use everturn_base::{Invalid, Nothing, Recorded, Reducer, Skip, StreamId, Timestamp};
use everturn_contracts::conversation::Principal;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const KIND: &str = "memories";
/// The name under which the fold [`Memory`] is cached.
pub const VIEW: &str = "memory";

/// Returns a principal's memory. A stream's name outlasts its erasure, so the name is a digest.
pub fn stream(project: &str, Principal { tenant, user }: &Principal) -> Result<StreamId, Invalid> {
    let digest = Sha256::digest(serde_json::json!([tenant, user]).to_string());
    StreamId::new(project, [KIND, &hex::encode(&digest[..16])])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub files: BTreeMap<String, Vec<Line>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub text: String,
    pub written_at: Timestamp,
}

impl Reducer for Memory {
    type Consumes = Nothing;

    fn reduce(&mut self, _: &Recorded<Nothing>) -> Result<(), Skip> {
        Ok(())
    }
}
