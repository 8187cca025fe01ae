//! Keeping a conversation within its model's window.

use everturn_base::{
    Timestamp, event, events, obligation,
    obligation::{AttemptFailed, Outcome, Settled, Started},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    approval::Decider,
    conversation::ConversationEvent,
    is_false,
    model::{ModelName, Usage},
    usage::Attribution,
};

/// The code of a model call whose history does not fit. Its turn goes on once there is room.
pub const EXHAUSTED: &str = "context_exhausted";

/// Asks a model for a summary that takes the place of the oldest part of the history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compaction {
    /// The number of the first history entry that is kept, as the build that wrote it counted them. It is read only if
    /// `keep_at` is absent.
    pub keep_from: u64,
    /// Where the part of the history that is kept begins. Events in storage format 1 do not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_at: Option<HistoryPosition>,
    pub models: Vec<ModelName>,
    pub context_window: u32,
    /// This compaction is an attempt to recover from an exhausted context.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_recovery: bool,
}
obligation!(Compaction = "agent/compaction" => Summary);

/// A place in a conversation's history. It stays valid in forks and imports, because they keep every offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HistoryPosition {
    /// The entries that joined the history at an event with a lower offset come before this place.
    pub offset: u64,
    /// This many of the entries that joined at `offset` also come before it, as when a client sends a whole history in
    /// one message.
    pub index: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub text: String,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    #[serde(default, skip_serializing_if = "Attribution::is_unknown")]
    pub attribution: Attribution,
}

/// An attempt to recover from an exhausted context without calling a model. Only the summary and the last messages are
/// kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restarted {
    pub keep_bytes: usize,
}
event!(Restarted = "agent/context-restarted");

/// An operator has cleared the exhausted state, so recovery gets all its attempts again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cleared {
    pub by: Decider,
}
event!(Cleared = "conversation/exhaustion-cleared");

events! {
    pub enum ContextEvent {
        Compaction(Compaction),
        Started(Started<Compaction>),
        AttemptFailed(AttemptFailed<Compaction>),
        Compacted(Settled<Compaction>),
        Restarted(Restarted),
        Cleared(Cleared),
    }
}

/// Records that the history does not fit the model's window. Only a successful recovery or an operator clears it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latch(pub Option<Exhausted>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exhausted {
    pub attempts: u32,
    pub last_attempt_at: Option<Timestamp>,
    /// An attempt has made room, and the next model call will show whether that was enough.
    pub is_on_trial: bool,
}

impl Latch {
    pub fn apply(&mut self, time: Timestamp, event: &ConversationEvent) {
        match (event, &mut self.0) {
            (ConversationEvent::Settled(settled), latch) => match &settled.outcome {
                Outcome::Failed(fault) if fault.code == EXHAUSTED => {
                    latch.get_or_insert_default().is_on_trial = false
                }
                Outcome::Succeeded(_) => {
                    latch.take_if(|exhausted| exhausted.attempts > 0);
                }
                _ => {}
            },
            (ConversationEvent::Context(ContextEvent::Cleared(_)), latch) => *latch = None,
            (ConversationEvent::Context(event), Some(exhausted)) => exhausted.apply(time, event),
            _ => {}
        }
    }
}

impl Exhausted {
    fn apply(&mut self, time: Timestamp, event: &ContextEvent) {
        match event {
            ContextEvent::Compaction(Compaction { is_recovery: true, .. }) => {
                (self.attempts, self.last_attempt_at) = (self.attempts + 1, Some(time));
            }
            // A compaction that was already under way when the context became exhausted counts as the first attempt.
            ContextEvent::Compacted(Settled { outcome: Outcome::Succeeded(_), .. }) => {
                (self.attempts, self.is_on_trial) = (self.attempts.max(1), true);
            }
            ContextEvent::Restarted(_) => {
                (self.attempts, self.last_attempt_at, self.is_on_trial) =
                    (self.attempts + 1, Some(time), true);
            }
            _ => {}
        }
    }
}
