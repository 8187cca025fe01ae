//! Follows tool calls for readers who pass them on to users.

use everturn_base::{Payload, Recorded};
use everturn_contracts::{calls::Call, conversation::ConversationEvent, question::ASK_USER};

/// The calls that may still change. It reports nothing that guards have yet to judge: neither a guard's call, nor the
/// calls that a guard's script makes, nor the draft of a question.
#[derive(Default)]
pub struct CallTracker(Vec<Call>);

/// What one event did to the calls.
pub struct CallNews {
    pub changed: Vec<Call>,
    pub begun: Option<Call>,
}

impl CallTracker {
    /// Applies an event. A call that begins with it is followed only if it is wanted.
    pub fn apply(
        &mut self,
        event: &Recorded<ConversationEvent>,
        is_wanted: impl Fn(&Call) -> bool,
    ) -> CallNews {
        let changed =
            self.0.iter_mut().filter_map(|call| (call.advance(event) && !call.guard).then(|| call.clone()));
        let changed = changed.collect();
        let mut begun = Call::begun_by(event).filter(is_wanted);
        if let Some(call) = &mut begun {
            call.guard |=
                self.0.iter().any(|script| script.guard && call.script.as_ref() == Some(&script.id));
            if call.tool == ASK_USER {
                call.arguments = Payload::default();
            }
            self.0.push(call.clone());
        }
        self.0.retain(Call::is_open);
        CallNews { changed, begun: begun.filter(|call| !call.guard) }
    }

    pub fn open(&self) -> impl Iterator<Item = &Call> {
        self.0.iter().filter(|call| !call.guard)
    }
}
