//! The built-in tool that reads the rest of a large result.

use everturn_contracts::limits;
use everturn_contracts::{
    calls::{ReadResult, ToolCall, ToolResult},
    tool::READ_RESULT,
};
use everturn_sdk::{Attempt, Failure, Outcome, Processor, Settled, host};

/// A piece is a little shorter than an excerpt, which leaves room for its last line.
const PIECE_BYTES: usize = limits::EXCERPT_BYTES - 256;

pub(crate) async fn read_result<P: Processor>(attempt: &Attempt<P, ToolCall>) -> Result<String, Failure> {
    let invalid = |reason: String| Failure::permanent("invalid_arguments", reason);
    let ReadResult { result, from } = host::arguments(&attempt.request)?;
    let settled = if (1..attempt.id).contains(&result) { attempt.event(result).await? } else { None };
    let Some(Settled::<ToolCall> { outcome: Outcome::Succeeded(stored), .. }) = settled else {
        return Err(invalid(format!("there is no result with the number {result}")));
    };
    attempt.reserve_memory(stored.whole.as_ref().map_or(0, |blob| 2 * blob.bytes)).await;
    let text = whole_text(attempt, stored).await?;
    if from >= text.len() as u64 {
        return Err(invalid(format!("the result has only {} bytes", text.len())));
    }
    let start = text.floor_char_boundary(from as usize);
    let end = text.floor_char_boundary(start + PIECE_BYTES);
    let onward = if end == text.len() {
        "That is its end.".to_owned()
    } else {
        format!(r#"To go on, call {READ_RESULT} with {{"result": {result}, "from": {end}}}."#)
    };
    Ok(format!("{}\n[Bytes {start} to {end} of {}. {onward}]", &text[start..end], text.len()))
}

pub(crate) async fn whole_text<P: Processor, O>(
    attempt: &Attempt<P, O>,
    result: ToolResult,
) -> Result<String, Failure> {
    let Some(blob) = &result.whole else { return Ok(result.text) };
    let bytes = attempt.blob(blob).await?;
    let bytes =
        bytes.ok_or_else(|| Failure::permanent("result_missing", "the result is no longer stored"))?;
    Ok(String::from_utf8(bytes.into())
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
