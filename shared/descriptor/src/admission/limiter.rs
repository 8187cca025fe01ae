//! What one process remembers in order to limit messages. None of it is stored, or shared with other processes.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_base::{StreamId, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

const MINUTE_SECONDS: i64 = 60;

fn second_of(time: Timestamp) -> i64 {
    time.as_micros() / 1_000_000
}

/// Counts what happened in each second of the last minute, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Window(VecDeque<(i64, u64)>);

impl Window {
    pub fn add(&mut self, time: Timestamp, count: u64) {
        let now = second_of(time);
        self.0.retain(|(second, _)| second + MINUTE_SECONDS > now);
        match self.0.back_mut() {
            // Writers' clocks may disagree, so a time can lie before the last one.
            Some((second, sum)) if *second >= now => *sum += count,
            _ => self.0.push_back((now, count)),
        }
    }

    fn subtract(&mut self, time: Timestamp, count: u64) {
        if let Some((_, sum)) = self.0.iter_mut().find(|(second, _)| *second >= second_of(time)) {
            *sum = sum.saturating_sub(count);
        }
    }

    /// Returns how long `count` more must wait so that no minute holds more than `most`, or `None` if they fit now.
    pub fn wait(&self, time: Timestamp, count: u64, most: u32) -> Option<Duration> {
        let (now, mut held) = (second_of(time), count);
        let recent = self.0.iter().rev().take_while(|(second, _)| second + MINUTE_SECONDS > now);
        let (in_the_way, _) = [(now, 0)].into_iter().chain(recent.copied()).find(|(_, sum)| {
            held += sum;
            held > most.into()
        })?;
        Some(Duration::from_secs((in_the_way + MINUTE_SECONDS - now).min(MINUTE_SECONDS).unsigned_abs()))
    }
}

/// Some messages that count against the rate of a project, or of one of its tenants.
pub(super) struct Charge {
    pub project: String,
    pub tenant: Option<String>,
    pub messages: u64,
    pub per_minute: u32,
}

impl Charge {
    fn key(&self) -> (String, Option<String>) {
        (self.project.clone(), self.tenant.clone())
    }
}

/// The windows of the projects and tenants that have a rate. Only those that sent a message in the last two minutes
/// take memory.
#[derive(Default)]
pub(super) struct Rates {
    windows: HashMap<(String, Option<String>), Window>,
    swept_at: i64,
}

impl Rates {
    /// Takes all the charges or none. It fails with the one that must wait longest, and that wait.
    pub fn take<'a>(&mut self, time: Timestamp, charges: &'a [Charge]) -> Result<(), (&'a Charge, Duration)> {
        let (now, unused) = (second_of(time), Window::default());
        if (now - self.swept_at).abs() >= MINUTE_SECONDS {
            self.swept_at = now;
            self.windows
                .retain(|_, window| window.0.back().is_some_and(|(last, _)| last + MINUTE_SECONDS > now));
        }
        let waits = charges.iter().filter_map(|charge| {
            let window = self.windows.get(&charge.key()).unwrap_or(&unused);
            Some((charge, window.wait(time, charge.messages, charge.per_minute)?))
        });
        if let Some(refusal) = waits.max_by_key(|(_, wait)| *wait) {
            return Err(refusal);
        }
        for charge in charges {
            self.windows.entry(charge.key()).or_default().add(time, charge.messages);
        }
        Ok(())
    }

    /// Gives back charges that were taken at `time`.
    pub fn refund(&mut self, time: Timestamp, charges: &[Charge]) {
        for charge in charges {
            if let Some(window) = self.windows.get_mut(&charge.key()) {
                window.subtract(time, charge.messages);
            }
        }
    }
}

/// One lock for each stream that a request holds or waits for.
#[derive(Clone, Default)]
pub(super) struct StreamLocks(Arc<Mutex<HashMap<StreamId, Weak<Entry>>>>);

struct Entry {
    locks: StreamLocks,
    id: StreamId,
    lock: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct StreamLock {
    _guard: OwnedMutexGuard<()>,
    _entry: Arc<Entry>,
}

impl StreamLocks {
    pub async fn lock(&self, id: &StreamId) -> StreamLock {
        let entry = self.entry(id);
        StreamLock { _guard: entry.lock.clone().lock_owned().await, _entry: entry }
    }

    fn entry(&self, id: &StreamId) -> Arc<Entry> {
        let mut entries = self.0.lock();
        entries.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let entry = Arc::new(Entry { locks: self.clone(), id: id.clone(), lock: Arc::default() });
            entries.insert(id.clone(), Arc::downgrade(&entry));
            entry
        })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut entries = self.locks.0.lock();
        // A new entry may have taken the place already.
        if entries.get(&self.id).is_some_and(|entry| entry.strong_count() == 0) {
            entries.remove(&self.id);
        }
    }
}

#[derive(Default)]
pub(super) struct Limiter {
    pub rates: Mutex<Rates>,
    pub conversations: StreamLocks,
}

#[cfg(test)]
mod tests {
    use everturn_base::Host;
    use futures::FutureExt;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_micros(second * 1_000_000)
    }

    fn charge(tenant: Option<&str>, per_minute: u32) -> Charge {
        Charge { project: "shop".to_owned(), tenant: tenant.map(str::to_owned), messages: 1, per_minute }
    }

    #[tokio::test]
    async fn no_minute_holds_more_than_the_rate_and_the_stated_wait_is_the_shortest_that_works() {
        let (host, mut window, mut admitted) =
            (Host::simulated(7, at(0)), Window::default(), Vec::<(i64, u64)>::new());
        let (mut now, mut refusals) = (0_i64, 0);
        for _ in 0..2000 {
            let [step, count] = host.random::<2>();
            let count = u64::from(count % 3) + 1;
            now += i64::from(step % 4);
            let held: u64 = admitted.iter().filter(|(time, _)| time + 60 > now).map(|(_, count)| count).sum();
            let wait = window.wait(at(now), count, 30);
            assert_eq!(wait.is_none(), held + count <= 30);
            if let Some(wait) = wait {
                let then = now + wait.as_secs().cast_signed();
                assert!(window.wait(at(then), count, 30).is_none());
                assert!(window.wait(at(then - 1), count, 30).is_some());
                refusals += 1;
            } else {
                window.add(at(now), count);
                admitted.push((now, count));
            }
            assert!(window.0.len() <= 60);
        }
        assert!(refusals > 100 && admitted.len() > 100);
    }

    #[test]
    fn a_refused_or_refunded_message_counts_against_no_rate() {
        let mut rates = Rates::default();
        let [first, second] = ["a", "b"].map(|tenant| [charge(None, 2), charge(Some(tenant), 1)]);
        assert!(rates.take(at(0), &first).is_ok());
        let (met, wait) = rates.take(at(10), &first).unwrap_err();
        assert_eq!((met.tenant.as_deref(), wait.as_secs()), (Some("a"), 50));
        assert!(rates.take(at(10), &second).is_ok());
        rates.refund(at(10), &second);
        assert!(rates.take(at(11), &second).is_ok());
    }

    #[tokio::test]
    async fn idle_tenants_and_conversations_take_no_memory() {
        let mut rates = Rates::default();
        for second in 0..1000 {
            assert!(rates.take(at(second), &[charge(Some(&second.to_string()), 1)]).is_ok());
            assert!(rates.windows.len() <= 120);
        }
        let (locks, id) = (StreamLocks::default(), StreamId::new("shop", ["conversations", "c"]).unwrap());
        let held = locks.lock(&id).await;
        assert!(locks.lock(&id).now_or_never().is_none());
        drop(held);
        assert!(locks.0.lock().is_empty());
    }
}
