//! Cuts text to a size.

use std::sync::Arc;

/// Returns the longest beginning that has at most this many bytes.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Works like [`head`], and adds a note if it cut anything off.
pub(crate) fn clipped(text: &str, bytes: usize) -> Arc<str> {
    if text.len() <= bytes { text.into() } else { format!("{}… [cut short]", head(text, bytes)).into() }
}
