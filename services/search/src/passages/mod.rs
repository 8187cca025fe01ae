//! Reads files, and cuts text into passages.

use everturn_sdk::{Bytes, Host};

/// Changes whenever a text would be cut or read differently, so that every index is built again.
pub(crate) const VERSION: u32 = 1;
/// While a file is read and indexed, it takes about this many times its size in memory.
pub(crate) const MEMORY_FACTOR: u64 = 4;

pub(crate) struct Passage {
    pub text: String,
    /// The headings that it stands under.
    pub heading: Option<String>,
    /// The page of a PDF, counted from 1.
    pub page: Option<u32>,
}

/// Returns a file's passages, or a sentence that says why it cannot be read. It blocks no thread of the runtime.
pub(crate) async fn read_file(_: &Host, _path: &str, bytes: Bytes) -> Result<Vec<Passage>, String> {
    let text = everturn_sdk::text::decode(&bytes, "").map_err(|error| error.to_string())?;
    Ok(split(&text)
        .into_iter()
        .map(|text| Passage { text: text.to_owned(), heading: None, page: None })
        .collect())
}

/// Cuts a message into passages, none of them blank. A message of a usual length stays whole.
pub(crate) fn split(text: &str) -> Vec<&str> {
    Vec::from_iter(Some(text).filter(|text| !text.trim().is_empty()))
}
