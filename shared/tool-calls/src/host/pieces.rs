//! Gives a model a file in pieces, each of which it is shown whole.

use bytes::Bytes;
use everturn_base::text;
use everturn_contracts::limits::{EXCERPT_BYTES, KIB};
use everturn_processor::Failure;

use super::{Content, NewFile, sniff};

/// The most text that one answer holds. It leaves room for a note on how to read on, because an answer over the excerpt
/// limit would itself be stored as a file.
pub const PIECE_BYTES: usize = EXCERPT_BYTES - 3 * KIB;

/// Returns an image or a PDF whole, and of a text the piece that begins at the byte `from`. `tool` reads on.
pub fn file_piece(path: &str, bytes: Bytes, from: usize, tool: &str) -> Result<Content, Failure> {
    if let Some(media_type) = sniff(&bytes) {
        return Ok(NewFile::new(path, media_type, bytes).into());
    }
    let text = text::decode(&bytes, "").map_err(|_| {
        let reason = "is not UTF-8 text, text with a byte order mark, an image or a PDF";
        Failure::permanent("file_conflict", format!("{path} {reason}; it has {} bytes", bytes.len()))
    })?;
    text_piece(&text, from, tool)
}

/// Returns the piece of a text that begins at the byte `from`, and says how to read on with `tool`.
pub fn text_piece(text: &str, from: usize, tool: &str) -> Result<Content, Failure> {
    let length = text.len();
    if from > length {
        let message = format!("from: is past the end: the text has {length} bytes");
        return Err(Failure::permanent("invalid_arguments", message));
    }
    let start = text.floor_char_boundary(from);
    let end = text.floor_char_boundary(start + PIECE_BYTES);
    let mut piece = text[start..end].to_owned();
    if end < length {
        piece +=
            &format!("\n[Bytes {start} to {end} of {length}. To go on, call {tool} with \"from\": {end}.]");
    }
    Ok(piece.into())
}
