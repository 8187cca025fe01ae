//! Cutting text to a size.

use std::sync::Arc;

/// The longest beginning that has at most this many bytes.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The same, and it says so if anything is missing.
pub(crate) fn clipped(text: &str, bytes: usize) -> Arc<str> {
    if text.len() <= bytes { text.into() } else { format!("{}… [cut short]", head(text, bytes)).into() }
}
