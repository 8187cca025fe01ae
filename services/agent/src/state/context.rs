//! Tracks how full the model's window is, and decides when a compaction is due.

use std::time::Duration;

use everturn_contracts::{
    context::{Compaction, ContextEvent, Latch},
    conversation::{ModelCall, Reply},
    model::{ModelName, Usage},
};
use everturn_sdk::{Backoff, Outcome, Timestamp};
use serde::{Deserialize, Serialize};

use super::History;

/// Few texts have more bytes in a token, so estimates from this are on the low side.
pub(crate) const BYTES_PER_TOKEN: usize = 4;
/// This window is assumed for a model that the model table does not know.
const DEFAULT_WINDOW: u32 = 128_000;
/// A compaction in the background leaves at least the last message and its reply.
const RECENT_ENTRIES: usize = 2;
const AFTER_FAILURE: Backoff =
    Backoff { first: Duration::from_secs(60), longest: Duration::from_secs(60 * 60) };

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Context {
    pub latch: Latch,
    /// The open compaction's offset, and the first entry that it keeps.
    pub compacting: Option<(u64, u64)>,
    /// The models of the latest model call.
    models: Vec<ModelName>,
    stated_window: Option<u32>,
    /// The window of the model that last answered, if the models have not changed since.
    known_window: Option<u32>,
    /// Where the history began when the model was last sent it.
    prompted_from: u64,
    /// The provider's latest count of this history, and the history's size then. Each replaces the last.
    report: Option<(u64, usize)>,
    fixed_tokens: u64,
    /// A model has been called since the last compaction. Without that, no other compaction starts.
    was_called_since_compaction: bool,
    failures: u32,
    not_before: Timestamp,
}

impl Context {
    pub fn stated_window(&self) -> Option<u32> {
        self.stated_window
    }

    /// Returns the window in tokens. If a guess is too large, the model says so, and recovery makes room.
    pub fn window(&self) -> u32 {
        self.stated_window.or(self.known_window).unwrap_or(DEFAULT_WINDOW)
    }

    /// Returns the model that is tried first, and an estimate of what it is sent.
    pub fn next_request(&self, history_bytes: usize) -> (ModelName, Usage) {
        let tokens = self.fixed_tokens + history_bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        (self.models.first().cloned().unwrap_or_default(), Usage { estimated: true, ..Usage::new(tokens, 0) })
    }

    pub fn note_call(&mut self, time: Timestamp, call: &ModelCall) {
        if self.models != call.models {
            (self.models, self.known_window) = (call.models.clone(), None);
        }
        (self.stated_window, self.fixed_tokens) = (call.context_window, call.fixed_tokens);
        // Another model's window is known only once it has answered.
        self.was_called_since_compaction =
            time >= self.not_before && self.stated_window.or(self.known_window).is_some();
    }

    /// Keeps a compaction from starting, because code keeps a history of its own and may never use a model of ours.
    pub fn note_code(&mut self) {
        self.was_called_since_compaction = false;
    }

    pub fn note_prompt(&mut self, history: &History) {
        self.prompted_from = history.first();
    }

    /// Records a reply's token count. With hosted tools the provider reads the history several times, so that
    /// count is ignored.
    pub fn note_reply(&mut self, time: Timestamp, reply: &Reply, has_hosted_work: bool, history: &History) {
        self.known_window = Some(reply.context_window.unwrap_or(DEFAULT_WINDOW));
        // A count from before a compaction says nothing about the history after it.
        if self.prompted_from != history.first() {
            return;
        }
        self.was_called_since_compaction = time >= self.not_before;
        if let Some(usage) = reply.usage.filter(|_| !has_hosted_work) {
            self.report = Some((usage.total().saturating_sub(usage.reasoning_tokens), history.bytes()));
        }
    }

    pub fn apply(&mut self, offset: u64, time: Timestamp, event: &ContextEvent, history: &mut History) {
        match event {
            ContextEvent::Compaction(compaction) => {
                self.compacting = Some((offset, history.first_kept_by(compaction)))
            }
            ContextEvent::Compacted(settled) => {
                let Some((_, keep_from)) =
                    self.compacting.take_if(|(request, _)| *request == settled.request)
                else {
                    return;
                };
                if let Outcome::Succeeded(summary) = &settled.outcome {
                    history.compact(keep_from, &summary.text);
                    (self.report, self.failures) = (None, 0);
                } else {
                    self.failures += 1;
                    self.not_before = time + AFTER_FAILURE.delay(self.failures);
                }
                self.was_called_since_compaction = false;
            }
            ContextEvent::Restarted(restarted) => {
                history.restart(restarted.keep_bytes);
                (self.report, self.was_called_since_compaction) = (None, false);
            }
            ContextEvent::Started(_) | ContextEvent::AttemptFailed(_) | ContextEvent::Cleared(_) => {}
        }
    }

    /// Returns the compaction that is due, if half of the window is used.
    pub fn due_compaction(&self, history: &History) -> Option<Compaction> {
        let window = u64::from(self.window());
        let tokens_in = |bytes: usize| (bytes / BYTES_PER_TOKEN) as u64;
        let reported = self.report.map_or(0, |(tokens, then)| {
            tokens.saturating_add(tokens_in(history.bytes().saturating_sub(then)))
        });
        // What no compaction can remove must not cause one on every turn.
        let threshold = (window / 2).max(self.fixed_tokens + window.saturating_sub(self.fixed_tokens) / 4);
        let is_full = reported.max(tokens_in(history.bytes())) >= threshold
            || history.bytes() >= everturn_agent_contract::limits::WINDOW_BYTES / 2;
        let is_due = is_full && self.was_called_since_compaction && self.compacting.is_none();
        self.compaction(history, history.cut(RECENT_ENTRIES).filter(|_| is_due)?, false).into()
    }

    pub fn compaction(&self, history: &History, keep_from: u64, is_recovery: bool) -> Compaction {
        Compaction {
            keep_from,
            keep_at: history.position_of(keep_from),
            models: self.models.clone(),
            context_window: self.window(),
            is_recovery,
        }
    }
}
