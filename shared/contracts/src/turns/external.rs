//! What is known of the app that answers a turn.

use crate::limits;
use everturn_base::{Timestamp, obligation::Outcome};
use serde::{Deserialize, Serialize};

use super::{Status, Turn, TurnError};
use crate::external::{APP_SILENT, ExternalEvent, NOTED_AFTER};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct External {
    pub heard_at: Timestamp,
    /// The offset of the request that is ending the turn.
    pub cutoff: Option<u64>,
}

impl External {
    /// Returns when the app counts as silent. By then, even a push that left no event is older than the limit.
    pub fn silent_at(&self) -> Timestamp {
        self.heard_at + NOTED_AFTER + limits::APP_SILENCE
    }

    pub(super) fn apply(
        &mut self,
        (id, turn): (u64, &mut Turn),
        is_cancelled: bool,
        (offset, time, event): (u64, Timestamp, &ExternalEvent),
    ) {
        match event {
            ExternalEvent::Heard(heard) if heard.turn == id => self.heard_at = time,
            ExternalEvent::Cutoff(cutoff) if cutoff.turn == id => self.cutoff = Some(offset),
            ExternalEvent::Ended(ended) if ended.turn == id => {
                (turn.text, turn.error) = (ended.text.clone(), TurnError::of(&ended.outcome));
                turn.attempts += u32::from(ended.is_rewritten);
                turn.status = match ended.outcome {
                    Outcome::Succeeded(()) => Status::Succeeded,
                    Outcome::Cancelled { .. } => Status::Cancelled,
                    _ => Status::Failed,
                };
            }
            ExternalEvent::CutOff(settled) if self.cutoff == Some(settled.request) => {
                if let Outcome::Succeeded(text) = &settled.outcome {
                    turn.text.clone_from(text);
                }
                let message = format!("its app pushed nothing for {} seconds", limits::APP_SILENCE.as_secs());
                (turn.status, turn.error) = if is_cancelled {
                    (Status::Cancelled, None)
                } else {
                    (Status::Failed, Some(TurnError { code: APP_SILENT.to_owned(), message }))
                };
            }
            _ => {}
        }
    }
}
