//! Stores a tool's result. The tool has acted by now, so nothing here may fail the call.

use std::time::Duration;

use bytes::Bytes;
use everturn_base::Blob;
use everturn_contracts::limits;
use everturn_contracts::{calls::ToolResult, conversation::File};
use everturn_processor::{Attempt, Failure, Processor};
use tokio::time::{Instant, timeout_at};

use super::Content;

/// How long storing a result may take. It is well within the time after which a call is overdue.
const STORING_TIME: Duration = Duration::from_secs(120);

/// Stores a result with its files. The text names any file that cannot be kept, and says why.
pub async fn keep_content<P: Processor, O>(attempt: &Attempt<P, O>, mut content: Content) -> ToolResult {
    let (deadline, mut files, mut room) = (Instant::now() + STORING_TIME, Vec::new(), limits::RESULT_BYTES);
    for file in std::mem::take(&mut content.files) {
        let why = if files.len() == limits::RESULT_FILES || file.bytes.len() > room {
            format!(
                "a result may hold {} files of {} bytes together",
                limits::RESULT_FILES,
                limits::RESULT_BYTES
            )
        } else {
            match put(attempt, file.bytes.clone(), deadline).await {
                Ok(blob) => {
                    room -= file.bytes.len();
                    files.push(File { name: file.name, media_type: file.media_type, blob });
                    continue;
                }
                Err(cause) => cause,
            }
        };
        content.note(&format!("The file {file} is lost: {why}."));
    }
    let Content { text, data, .. } = content;
    let data_at = data.as_ref().map(|_| if text.is_empty() { 0 } else { text.len() as u64 + 1 });
    let text = match data {
        Some(data) if text.is_empty() => data,
        Some(data) => format!("{text}\n{data}"),
        None => text,
    };
    if text.len() > limits::RESULT_BYTES {
        return ToolResult { files, ..keep_excerpt(&text) };
    }
    let unstored = cut_short(&text, "could not be stored");
    match ToolResult::new(text, |bytes| put(attempt, bytes.into(), deadline)).await {
        Ok(result) => ToolResult { files, data_at: data_at.filter(|at| *at > 0), ..result },
        Err(_) => ToolResult { files, ..unstored },
    }
}

async fn put<P: Processor, O>(
    attempt: &Attempt<P, O>,
    bytes: Bytes,
    deadline: Instant,
) -> Result<Blob, String> {
    let storing = async {
        attempt.own_stream().check_room_for_blob(bytes.len()).await?;
        attempt.put_blob(&bytes).await
    };
    let cause = match timeout_at(deadline, storing).await {
        Ok(Ok(blob)) => return Ok(blob),
        Ok(Err(failure)) => failure.to_string(),
        Err(_) => "the storage did not answer".to_owned(),
    };
    tracing::warn!(cause, "a part of a tool's result could not be stored");
    Err(cause)
}

/// Makes a result of the beginning of a text that is over the limit.
pub(super) fn keep_excerpt(text: &str) -> ToolResult {
    cut_short(text, &format!("is larger than {} bytes", limits::RESULT_BYTES))
}

fn cut_short(text: &str, why: &str) -> ToolResult {
    let note = format!("\n[The call succeeded, but its result {why}. The rest of it is lost.]");
    let excerpt = &text[..text.floor_char_boundary(limits::EXCERPT_BYTES - note.len())];
    format!("{excerpt}{note}").into()
}

/// Cuts a failure's message to what a model is shown.
pub fn bounded(mut failure: Failure) -> Failure {
    if let Some(fault) = failure.fault_mut() {
        fault.message.truncate(fault.message.floor_char_boundary(limits::TOOL_ERROR_BYTES));
    }
    failure
}
