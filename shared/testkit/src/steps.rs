//! The worker's writes in one run: counting them, crashing at one, and telling their story.

use std::sync::Arc;

use everturn_base::Signal;
use everturn_broker::{Error, Write};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Fate, Interference};

pub(crate) struct Steps {
    crash_at: Option<usize>,
    record: Mutex<Record>,
    pub crashed: Notify,
    pub is_delivering: Signal<bool>,
}

#[derive(Default)]
struct Record {
    story: Vec<String>,
    /// Two for each write: just before it, and just after.
    steps: usize,
    commits: usize,
    /// Reads and writes, apart from the fleet's own upkeep.
    requests: usize,
    deliveries: usize,
    refusals: Vec<&'static str>,
}

impl Steps {
    pub fn new(crash_at: Option<usize>) -> Arc<Self> {
        let is_delivering = Signal::new(true);
        Arc::new(Self { crash_at, record: Mutex::default(), crashed: Notify::new(), is_delivering })
    }

    pub fn count(&self) -> usize {
        self.record.lock().steps
    }

    pub fn commits(&self) -> usize {
        self.record.lock().commits
    }

    pub fn requests(&self) -> usize {
        self.record.lock().requests
    }

    /// Stands still when the worker has nothing to do.
    pub fn activity(&self) -> usize {
        let record = self.record.lock();
        record.requests + record.deliveries
    }

    pub fn note(&self, what: String) {
        self.record.lock().story.push(what);
    }

    pub fn refuse_next(&self, event_type: &'static str) {
        self.record.lock().refusals.push(event_type);
    }

    pub fn unused_refusals(&self) -> Vec<&'static str> {
        self.record.lock().refusals.clone()
    }

    pub fn story(&self) -> String {
        let story = &self.record.lock().story;
        let crash = self.crash_at.map(|step| format!(" with a crash at step {step}")).unwrap_or_default();
        format!(
            "The scenario failed{crash}. What happened last:\n  {}",
            story[story.len().saturating_sub(20)..].join("\n  ")
        )
    }
}

impl Interference for Steps {
    fn write(&self, write: &Write) -> Fate {
        if write.subject.contains("_fleet.") && !write.subject.contains("_fleet.due.") {
            return Fate::Delivered;
        }
        let record = &mut *self.record.lock();
        let what = write
            .label
            .as_deref()
            .map_or_else(|| write.subject.clone(), |types| format!("{types} to {}", write.subject));
        let holds = |event_type: &&str| {
            write.label.iter().flat_map(|label| label.split(',')).any(|held| held == *event_type)
        };
        record.requests += 1;
        if let Some(index) = record.refusals.iter().position(holds) {
            record.refusals.remove(index);
            record.story.push(format!("the broker refused {what}"));
            return Fate::Refused(Error::Full);
        }
        record.commits += usize::from(write.label.is_some());
        record.steps += 2;
        let (fate, verb) = match self.crash_at {
            Some(step) if step + 2 == record.steps => (Fate::CrashBefore, "crashed before writing"),
            Some(step) if step + 1 == record.steps => (Fate::CrashAfter, "crashed after writing"),
            _ => (Fate::Delivered, "wrote"),
        };
        if !matches!(fate, Fate::Delivered) {
            self.crashed.notify_one();
        }
        record.story.push(format!("the worker {verb} {what}"));
        fate
    }

    fn delay(&self, log: &str, is_feed: bool) -> BoxFuture<'static, ()> {
        let is_journal = !log.ends_with("_fleet");
        let record = &mut *self.record.lock();
        record.requests += usize::from(is_journal && !is_feed);
        record.deliveries += usize::from(is_journal && is_feed);
        let is_delivering = self.is_delivering.clone();
        Box::pin(async move {
            if is_journal && is_feed {
                is_delivering.wait_for(|is| is).await;
            }
        })
    }
}
