//! Accepts streamed text from a producer that counts its own bytes, and may send each piece to a different process.

use everturn_base::{Invalid, limits};
use everturn_journal::{FRAME_BYTES, Live, Result, TooLong};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// The broker holds the piece, which ends after this many bytes.
    Through(u64),
    /// The piece was refused because it would leave a gap: the broker holds only this many bytes.
    Gap(u64),
}

/// Adds a piece that follows `at` bytes. What the broker holds already is not added again.
pub async fn push(live: &Live, at: u64, text: &str) -> Result<Pushed> {
    let through = at.saturating_add(text.len() as u64);
    if through > limits::OUTPUT_BYTES as u64 {
        return Err(Invalid::new("text", TooLong.to_string()).into());
    }
    let mut end = live.end().await?;
    while end.bytes < through {
        let Some(known) = end.bytes.checked_sub(at) else { return Ok(Pushed::Gap(end.bytes)) };
        let rest = text.get(known as usize..);
        let rest = rest.ok_or_else(|| Invalid::new("text", "differs from what was pushed there before"))?;
        end = match live.append(end, &rest[..rest.floor_char_boundary(FRAME_BYTES)]).await? {
            Some(end) => end,
            None => live.end().await?,
        };
    }
    Ok(Pushed::Through(through))
}
