use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A reference to a large value of one stream, fit for a payload.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, prost::Message)]
pub struct Blob {
    /// The incarnation of the stream that holds it.
    #[prost(uint64, tag = "1")]
    pub incarnation: u64,
    /// SHA-256, in hex.
    #[prost(string, tag = "2")]
    pub digest: String,
    /// Its size.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
}
