//! Shares something scarce between projects.

mod queue;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use self::queue::FairQueue;

/// A pool of slots or bytes that is shared fairly between projects.
///
/// When room comes free, it goes to the waiting project that holds the least. Within one project, work is served in
/// the order in which it came. So a project with a long backlog delays another by one release at most.
#[derive(Clone)]
pub struct FairPool(Arc<Mutex<Waiters>>);

type Waiters = FairQueue<oneshot::Sender<()>>;

/// A part of a [`FairPool`], which goes back to the pool when this is dropped.
#[must_use = "dropping a permit gives it back"]
pub struct Permit {
    pool: FairPool,
    project: Box<str>,
    amount: u64,
    /// The permit's place in its project's queue, for as long as it may not have been granted.
    ticket: Option<u64>,
}

impl FairPool {
    /// Makes a pool of `capacity` slots or bytes, all of which one project may take.
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(FairQueue::new(capacity))))
    }

    /// Makes a pool whose last quarter is kept for projects that hold little. See [`FairQueue::with_headroom`].
    pub fn with_headroom(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(FairQueue::with_headroom(capacity))))
    }

    /// Changes the capacity. Permits that are already out stay valid.
    pub fn set_capacity(&self, capacity: u64) {
        let mut waiters = self.0.lock();
        waiters.set_capacity(capacity);
        grant(&mut waiters);
    }

    /// Returns how much the pool has in all.
    pub fn capacity(&self) -> u64 {
        self.0.lock().capacity()
    }

    /// Returns how much is out as permits.
    pub fn held(&self) -> u64 {
        self.0.lock().held()
    }

    /// Returns how much one project holds.
    pub fn held_by(&self, project: &str) -> u64 {
        self.0.lock().held_by(project)
    }

    /// Returns how many requests are waiting for room.
    pub fn waiting(&self) -> usize {
        self.0.lock().waiting()
    }

    /// Returns how many of one project's requests are waiting for room.
    pub fn waiting_in(&self, project: &str) -> usize {
        self.0.lock().waiting_in(project)
    }

    /// Returns whether a project holds at least the average of those that hold or wait for something.
    pub fn holds_its_share(&self, project: &str) -> bool {
        let waiters = self.0.lock();
        let (own, average) = (waiters.held_by(project), waiters.held() / waiters.projects().max(1) as u64);
        own > 0 && own >= average
    }

    /// Waits for `amount`. A request for more than the capacity is granted once it has the pool to itself.
    pub async fn acquire(&self, project: &str, amount: u64) -> Permit {
        let (mut permit, granted) = self.enqueue(project, amount);
        if let Some(granted) = granted {
            // The sender stays in the queue until it has sent, since only this permit can remove it.
            let _always_sent = granted.await;
        }
        permit.ticket = None;
        permit
    }

    /// Takes `amount` if it is this project's turn and there is room now.
    pub fn try_acquire(&self, project: &str, amount: u64) -> Option<Permit> {
        let (mut permit, granted) = self.enqueue(project, amount);
        if let Some(mut granted) = granted {
            granted.try_recv().ok()?;
        }
        permit.ticket = None;
        Some(permit)
    }

    /// Counts `amount` at once, even past the capacity. Use it for something that exists already, so that other work
    /// waits until it is gone.
    pub fn charge(&self, project: &str, amount: u64) -> Permit {
        let mut permit = self.permit(project, 0, None);
        permit.resize(amount);
        permit
    }

    /// Returns a permit, and the signal that it has been granted unless it was granted at once.
    fn enqueue(&self, project: &str, amount: u64) -> (Permit, Option<oneshot::Receiver<()>>) {
        let mut waiters = self.0.lock();
        if waiters.take_if_uncontended(project, amount) {
            return (self.permit(project, amount, None), None);
        }
        let (sender, granted) = oneshot::channel();
        let ticket = waiters.push(project, amount, sender);
        grant(&mut waiters);
        (self.permit(project, amount, Some(ticket)), Some(granted))
    }

    fn permit(&self, project: &str, amount: u64, ticket: Option<u64>) -> Permit {
        Permit { pool: self.clone(), project: project.into(), amount, ticket }
    }
}

fn grant(waiters: &mut Waiters) {
    while let Some(granted) = waiters.pop() {
        // If the waiter has just given up, its permit is about to return the amount.
        let _given_up = granted.send(());
    }
}

impl Permit {
    /// Returns how much this permit holds.
    pub fn amount(&self) -> u64 {
        self.amount
    }

    /// Changes the amount without waiting. Like [`FairPool::charge`], growing may pass the capacity.
    pub fn resize(&mut self, amount: u64) {
        let mut waiters = self.pool.0.lock();
        waiters.replace(&self.project, std::mem::replace(&mut self.amount, amount), amount);
        grant(&mut waiters);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut waiters = self.pool.0.lock();
        let was_waiting = self.ticket.is_some_and(|ticket| waiters.withdraw(&self.project, ticket));
        waiters.replace(&self.project, if was_waiting { 0 } else { self.amount }, 0);
        grant(&mut waiters);
    }
}
