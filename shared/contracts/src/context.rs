//! Keeping a conversation within its model's window.

use everturn_base::{
    Timestamp, event, events, obligation,
    obligation::{Outcome, Settled},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    approval::Decider,
    conversation::ConversationEvent,
    is_false,
    model::{ModelName, Usage},
};

/// The code of a model call whose history does not fit. Its turn goes on once there is room.
pub const EXHAUSTED: &str = "context_exhausted";

/// Asks a model for a summary that takes the place of the oldest part of the history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compaction {
    /// The number of the first entry of the history that is kept.
    pub keep_from: u64,
    pub models: Vec<ModelName>,
    pub context_window: u32,
    /// It is an attempt to recover from exhaustion.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_recovery: bool,
}
obligation!(Compaction = "agent/compaction" => Summary);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub text: String,
    pub usage: Usage,
}

/// An attempt to recover with no model's help: only the summary and the last messages are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restarted {
    pub keep_bytes: usize,
}
event!(Restarted = "agent/context-restarted");

/// An operator clears the latch, so that recovery has all its attempts again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cleared {
    pub by: Decider,
}
event!(Cleared = "conversation/exhaustion-cleared");

events! {
    pub enum ContextEvent {
        Compaction(Compaction),
        Compacted(Settled<Compaction>),
        Restarted(Restarted),
        Cleared(Cleared),
    }
}

/// Set when the history does not fit. Only a recovery that worked, or an operator, clears it.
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
                Outcome::Succeeded(_) => drop(latch.take_if(|exhausted| exhausted.attempts > 0)),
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
            // One that was under way when the latch was set serves as the first attempt.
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
