//! The built-in tool that reads on in a large result.

use everturn_base::limits;
use everturn_contracts::{
    calls::{ReadResult, ToolCall, ToolResult},
    tool::READ_RESULT,
};
use everturn_processor::{Attempt, Failure, Outcome, Processor, Settled};

/// Leaves room for the last line.
const PIECE_BYTES: usize = limits::EXCERPT_BYTES - 256;

pub(crate) async fn read_result<P: Processor>(attempt: &Attempt<P, ToolCall>) -> Result<ToolResult, Failure> {
    let invalid = |reason: String| Failure::permanent("invalid_arguments", reason);
    let ReadResult { result, from } =
        attempt.request.arguments.decode().map_err(|error| invalid(error.to_string()))?;
    let settled = if (1..attempt.id).contains(&result) { attempt.event(result).await? } else { None };
    let Some(Settled::<ToolCall> { outcome: Outcome::Succeeded(stored), .. }) = settled else {
        return Err(invalid(format!("there is no result with the number {result}")));
    };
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
    let text = format!("{}\n[Bytes {start} to {end} of {}. {onward}]", &text[start..end], text.len());
    Ok(ToolResult { text, whole: None })
}

pub(crate) async fn whole_text<P: Processor, O>(
    attempt: &Attempt<P, O>,
    result: ToolResult,
) -> Result<String, Failure> {
    let Some(blob) = &result.whole else { return Ok(result.text) };
    let bytes = attempt.blob(blob).await?;
    let bytes =
        bytes.ok_or_else(|| Failure::permanent("result_missing", "the result is no longer stored"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
