//! Tracks how much of a turn a reader has been shown, and computes the updates that it still needs.

use std::{fmt, str::FromStr};

use everturn_base::Invalid;
use everturn_contracts::turns::STEP_SEPARATOR;
use everturn_journal::Frame;

use crate::output::Update;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub(crate) turn: u64,
    /// The reader has been shown all the updates caused by events up to this offset.
    pub(crate) offset: u64,
    /// Which of the turn's attempts the end of the text came from.
    pub(crate) attempt: u32,
    pub(crate) bytes: usize,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.turn, self.offset, self.attempt, self.bytes)
    }
}

impl FromStr for Position {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let [turn, offset, attempt, bytes] = text.split('.').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                turn: turn.parse().ok()?,
                offset: offset.parse().ok()?,
                attempt: attempt.parse().ok()?,
                bytes: bytes.parse().ok()?,
            })
        };
        parse().ok_or_else(|| Invalid::new("Last-Event-ID", "is not an id that a turn's stream gave"))
    }
}

impl Position {
    /// Returns the update, if one is needed, that makes the shown text equal to `text`. The bytes of `text` after
    /// `earlier` came from `attempt`.
    pub(crate) fn catch_up(&mut self, text: &str, earlier: usize, attempt: u32) -> Option<Update> {
        self.move_to(text, self.bytes <= earlier || self.attempt == attempt, attempt)
    }

    /// Does the same for a producer whose final text may differ from what it streamed, as an agent's code is free to.
    /// `live` is what the reader is known to have been shown after `earlier`.
    pub(crate) fn catch_up_from(
        &mut self,
        text: &str,
        earlier: usize,
        live: &str,
        attempt: u32,
    ) -> Option<Update> {
        self.move_to(text, self.bytes <= earlier || text.get(earlier..self.bytes) == Some(live), attempt)
    }

    fn move_to(&mut self, text: &str, is_prefix: bool, attempt: u32) -> Option<Update> {
        let rest = text.get(self.bytes..).filter(|_| is_prefix);
        (self.attempt, self.bytes) = (attempt, text.len());
        match rest {
            Some("") => None,
            Some(rest) => Some(Update::Text(rest.to_owned())),
            None => Some(Update::Reset(text.to_owned())),
        }
    }

    /// Returns the part of a frame that is new, for an attempt whose text follows `earlier` bytes from previous steps.
    /// Returns `None` if the frame has been shown already, or there is a gap before it.
    pub(crate) fn advance(&mut self, frame: &Frame, earlier: usize) -> Option<String> {
        let separator = if earlier == 0 { "" } else { STEP_SEPARATOR };
        let (at, text) = match usize::try_from(frame.at).ok()? {
            0 => (earlier, format!("{separator}{}", frame.text)),
            at => (at.checked_add(earlier + separator.len())?, frame.text.clone()),
        };
        let new = text.get(self.bytes.checked_sub(at)?..)?;
        self.bytes += new.len();
        (!new.is_empty()).then(|| new.to_owned())
    }
}
