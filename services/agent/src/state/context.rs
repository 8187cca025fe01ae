//! How full the model's window is.

use std::time::Duration;

use everturn_contracts::{
    context::{Compaction, ContextEvent, Latch},
    conversation::ModelCall,
    model::{ModelName, Provider, Usage},
};
use everturn_processor::{Backoff, Outcome, Timestamp};
use serde::{Deserialize, Serialize};

use super::History;

/// Few texts need more, so this errs towards too few tokens.
pub(crate) const BYTES_A_TOKEN: usize = 4;
/// A compaction in the background leaves at least the last message and its reply.
const RECENT_ENTRIES: usize = 2;
const AFTER_FAILURE: Backoff =
    Backoff { first: Duration::from_secs(60), longest: Duration::from_secs(60 * 60) };

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Context {
    pub latch: Latch,
    /// The open compaction's offset, and the first entry that it keeps.
    pub compacting: Option<(u64, u64)>,
    /// Of the latest model call.
    models: Vec<ModelName>,
    stated_window: Option<u32>,
    /// Where the history began when the model was last sent it.
    prompted_from: u64,
    /// The provider's latest count of this history, and the history's size then. Each replaces the last.
    report: Option<(u64, usize)>,
    fixed_tokens: u64,
    /// A model was called since the last compaction began. Without that, none is tried again.
    has_news: bool,
    failures: u32,
    not_before: Timestamp,
}

impl Context {
    pub fn stated_window(&self) -> Option<u32> {
        self.stated_window
    }

    /// In tokens. If a guess is too large, the model says so, and recovery makes room.
    pub fn window(&self) -> u32 {
        self.stated_window.unwrap_or(match self.models.first() {
            Some(ModelName::Hosted { provider: Provider::Anthropic, .. }) => 200_000,
            Some(ModelName::Hosted { provider: Provider::Gemini, .. }) => 1_000_000,
            _ => 128_000,
        })
    }

    pub fn note_call(&mut self, time: Timestamp, call: &ModelCall) {
        self.models.clone_from(&call.models);
        (self.stated_window, self.fixed_tokens) = (call.context_window, call.fixed_tokens);
        self.has_news = time >= self.not_before;
    }

    pub fn note_prompt(&mut self, history: &History) {
        self.prompted_from = history.first();
    }

    pub fn note_reply(&mut self, time: Timestamp, usage: Option<Usage>, history: &History) {
        // A count from before a compaction says nothing about the history after it.
        if self.prompted_from != history.first() {
            return;
        }
        self.has_news = time >= self.not_before;
        if let Some(tokens) = usage.map(Usage::total) {
            self.report = Some((tokens, history.bytes()));
        }
    }

    pub fn apply(&mut self, offset: u64, time: Timestamp, event: &ContextEvent, history: &mut History) {
        match event {
            ContextEvent::Compaction(compaction) => self.compacting = Some((offset, compaction.keep_from)),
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
                self.has_news = false;
            }
            ContextEvent::Restarted(restarted) => {
                history.restart(restarted.keep_bytes);
                (self.report, self.has_news) = (None, false);
            }
            ContextEvent::Cleared(_) => {}
        }
    }

    /// The compaction that is due now that half of the window is used.
    pub fn due_compaction(&self, history: &History) -> Option<Compaction> {
        let window = u64::from(self.window());
        let tokens_in = |bytes: usize| (bytes / BYTES_A_TOKEN) as u64;
        let reported = self.report.map_or(0, |(tokens, then)| {
            tokens.saturating_add(tokens_in(history.bytes().saturating_sub(then)))
        });
        // What no compaction can remove must not cause one on every turn.
        let threshold = (window / 2).max(self.fixed_tokens + window.saturating_sub(self.fixed_tokens) / 4);
        let is_full = reported.max(tokens_in(history.bytes())) >= threshold
            || history.bytes() >= everturn_base::limits::WINDOW_BYTES / 2;
        let is_due = is_full && self.has_news && self.compacting.is_none();
        self.compaction(history.cut(RECENT_ENTRIES).filter(|_| is_due)?, false).into()
    }

    pub fn compaction(&self, keep_from: u64, is_recovery: bool) -> Compaction {
        Compaction { keep_from, models: self.models.clone(), context_window: self.window(), is_recovery }
    }
}
