//! Finds the text that a reader does not have yet.

use everturn_contracts::turns::STEP_SEPARATOR;
use everturn_journal::{Frame, Stream, memory, stored_text};

/// Returns the steps that a turn's text has gained since it was `known` bytes long.
pub fn added_text(text: &str, known: usize) -> &str {
    let added = text.get(known..).unwrap_or_default();
    added.strip_prefix(STEP_SEPARATOR).filter(|_| known > 0).unwrap_or(added)
}

/// Returns the part of a frame that follows the first `known` bytes of its attempt. A frame may arrive twice. One that
/// follows a gap can be dropped, because it will be sent again, or else its text comes when the attempt ends.
pub fn new_text(frame: &Frame, known: usize) -> &str {
    let repeated = (known as u64).checked_sub(frame.at);
    repeated.and_then(|repeated| frame.text.get(repeated as usize..)).unwrap_or_default()
}

/// Returns what an attempt has streamed so far. A failure to read it is ignored, because the journal's text is still
/// correct without it.
pub(crate) async fn live_text(stream: &Stream, (request, attempt): (u64, u32)) -> String {
    let live = stream.live(request, attempt);
    memory::counted(|| stored_text(&live), String::len).await.unwrap_or_default()
}
