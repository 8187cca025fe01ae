//! Storing what a tool gave. The tool has acted by now, so nothing here can fail.

use std::time::Duration;

use everturn_base::limits;
use everturn_contracts::calls::ToolResult;
use everturn_processor::{Attempt, Failure, Processor, patiently};

/// Well within the time after which a call is overdue.
const STORING_TIME: Duration = Duration::from_secs(120);

pub async fn keep<P: Processor, O>(attempt: &Attempt<P, O>, text: String) -> ToolResult {
    if text.len() > limits::RESULT_BYTES {
        return keep_excerpt(&text);
    }
    let unstored = cut_short(&text, "could not be stored");
    let storing = ToolResult::new(text, async |bytes| {
        let stream = attempt.journal().stream(attempt.stream());
        // Below a commit's size it would look for room in the journal, and not among the blobs.
        patiently(|| stream.check_room(bytes.len().max(limits::COMMIT_BYTES))).await?;
        attempt.put_blob(&bytes.into()).await
    });
    match tokio::time::timeout(STORING_TIME, storing).await {
        Ok(Ok(result)) => result,
        failed => {
            let cause = failed.map(Result::err);
            tracing::warn!(?cause, "only the beginning of a tool's result is kept");
            unstored
        }
    }
}

/// For the beginning of a result that is over the limit.
pub fn keep_excerpt(text: &str) -> ToolResult {
    cut_short(text, &format!("is larger than {} bytes", limits::RESULT_BYTES))
}

fn cut_short(text: &str, why: &str) -> ToolResult {
    let note = format!("\n[The call succeeded, but its result {why}. The rest of it is lost.]");
    let excerpt = &text[..text.floor_char_boundary(limits::EXCERPT_BYTES - note.len())];
    ToolResult { text: format!("{excerpt}{note}"), whole: None }
}

/// Cuts a failure's message to what a model is shown.
pub fn bounded(mut failure: Failure) -> Failure {
    if let Failure::Transient { fault, .. } | Failure::Permanent(fault) | Failure::Unknown(fault) =
        &mut failure
    {
        fault.message.truncate(fault.message.floor_char_boundary(limits::TOOL_ERROR_BYTES));
    }
    failure
}
