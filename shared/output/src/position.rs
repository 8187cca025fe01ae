//! How much of a turn a reader has been shown, and what brings it up to date.

use std::{fmt, str::FromStr};

use everturn_base::Invalid;
use everturn_contracts::turns::STEP_SEPARATOR;
use everturn_journal::Frame;

use crate::Update;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub(crate) turn: u64,
    /// All that follows from the events up to here has been shown.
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
    /// What makes the text shown equal to `text`, whose bytes after `earlier` came from `attempt`.
    pub(crate) fn catch_up(&mut self, text: &str, earlier: usize, attempt: u32) -> Option<Update> {
        let is_prefix = self.bytes <= earlier || self.attempt == attempt;
        let rest = text.get(self.bytes..).filter(|_| is_prefix);
        (self.attempt, self.bytes) = (attempt, text.len());
        match rest {
            Some("") => None,
            Some(rest) => Some(Update::Text(rest.to_owned())),
            None => Some(Update::Reset(text.to_owned())),
        }
    }

    /// The part of a frame that is new, for an attempt that follows `earlier` bytes of other steps.
    /// `None` when it is old, or there is a gap before it.
    pub(crate) fn advance(&mut self, frame: &Frame, earlier: usize) -> Option<Update> {
        let separator = if earlier == 0 { "" } else { STEP_SEPARATOR };
        let (at, text) = match usize::try_from(frame.at).ok()? {
            0 => (earlier, format!("{separator}{}", frame.text)),
            at => (at.checked_add(earlier + separator.len())?, frame.text.clone()),
        };
        let new = text.get(self.bytes.checked_sub(at)?..)?;
        self.bytes += new.len();
        (!new.is_empty()).then(|| Update::Text(new.to_owned()))
    }
}
