//! Counts the worker's writes in one run, crashes at one of them, and keeps a log of them for a failure's message.

use std::sync::Arc;

use everturn_base::{Host, Signal};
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
    /// This is the host of the current worker.
    pub host: Mutex<Option<Host>>,
}

/// Lets a hook kill the worker that runs it, as an abort or a lack of memory would.
#[derive(Clone)]
pub struct Killer(pub(crate) Arc<Steps>);

impl Killer {
    /// Kills the worker. The call returns, but nothing that the worker does afterwards reaches the broker.
    pub fn kill(&self) {
        if let Some(host) = self.0.host.lock().as_ref().filter(|host| !host.is_frozen()) {
            host.freeze();
            self.0.note("a hook killed the worker".to_owned());
            self.0.crashed.notify_one();
        }
    }
}

#[derive(Default)]
struct Record {
    story: Vec<String>,
    /// Each write has two steps, one just before it and one just after.
    steps: usize,
    commits: usize,
    /// This counts reads and writes, apart from the fleet's own upkeep.
    requests: usize,
    deliveries: usize,
    refusals: Vec<&'static str>,
}

impl Steps {
    pub fn new(crash_at: Option<usize>) -> Arc<Self> {
        let is_delivering = Signal::new(true);
        Arc::new(Self {
            crash_at,
            record: Mutex::default(),
            crashed: Notify::new(),
            is_delivering,
            host: Mutex::default(),
        })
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

    /// Returns a count that stands still when the worker has nothing to do.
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

    pub fn story(&self) -> Vec<String> {
        self.record.lock().story.clone()
    }

    pub fn explain_failure(&self) -> String {
        let story = self.story();
        let crash = self.crash_at.map(|step| format!(" with a crash at step {step}")).unwrap_or_default();
        format!(
            "The scenario failed{crash}. What happened last:\n  {}",
            story[story.len().saturating_sub(20)..].join("\n  ")
        )
    }
}

impl Interference for Steps {
    fn write(&self, write: &Write) -> Fate {
        if self.host.lock().as_ref().is_some_and(Host::is_frozen) {
            return Fate::CrashBefore;
        }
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
