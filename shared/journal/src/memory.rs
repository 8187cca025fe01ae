//! Counts the memory that a client's request takes, and makes the request wait for room.
//!
//! The gateway runs each request in the scope of an [`Account`]. What the request reads from the journal is then
//! counted without any handler's help. Outside such a scope, the functions here do nothing.
//!
//! # Why no request waits for ever
//!
//! A request *holds* bytes while it waits for something: for its client, for a model, or for more room. All that is
//! held comes from three eighths of the pool. A request that needs more than it can get there at once waits for a
//! *working* permit of a quarter at most, so one project alone always gets it in the end. With that permit it never
//! waits for room again, and it gives the permit back before it waits for a client or a model. What it still has is
//! then held, even if that overdraws the three eighths. The budget is then *crowded*, and the gateway drops clients
//! that hold bytes and do not move.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use everturn_base::{FairPool, Host, Permit, Task};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Result;

/// A request may take this much without being counted, so that a small one touches no pool and never waits.
const FREE_BYTES: u64 = 128 << 10;
/// What is read is also decoded, copied into an answer and written as JSON.
const READ_COPIES: u64 = 4;
/// The working permit of a request that reads. It covers the copies of a full page.
const READING_BYTES: u64 = 24 << 20;
/// The least working permit. It leaves room for the few reads that follow a write.
const LEAST_WORKING_BYTES: u64 = 2 << 20;

tokio::task_local!(static ACCOUNT: Account);

/// A process's memory for requests, which it draws from [`Host::memory`].
#[derive(Clone)]
pub struct RequestMemory(Arc<Pools>);

struct Pools {
    host: Host,
    /// The part from which bytes may be held. Whatever is taken here is taken from the host's pool too.
    holding: FairPool,
    became_crowded: Notify,
}

/// Bytes that are held while their owner waits.
pub struct Held([Permit; 2]);

impl Held {
    fn amount(&self) -> u64 {
        self.0[0].amount()
    }
}

impl RequestMemory {
    pub fn new(host: &Host) -> Self {
        let holding = FairPool::new(host.memory().capacity() / 8 * 3);
        Self(Arc::new(Pools { host: host.clone(), holding, became_crowded: Notify::new() }))
    }

    pub fn account(&self, project: &str) -> Account {
        Account(Arc::new(Books {
            memory: self.clone(),
            project: project.to_owned(),
            balance: Mutex::default(),
            changed: Notify::new(),
            waiting: AtomicUsize::new(0),
        }))
    }

    /// Counts bytes that exist already as held.
    pub fn charge(&self, project: &str, bytes: u64) -> Held {
        let mut held = Held([&self.0.holding, self.pool()].map(|pool| pool.charge(project, 0)));
        self.resize(&mut held, bytes);
        held
    }

    /// Waits until what is held may be keeping other requests waiting.
    pub async fn crowded(&self) {
        let became_crowded = self.0.became_crowded.notified();
        if !self.is_crowded() {
            became_crowded.await;
        }
    }

    fn is_crowded(&self) -> bool {
        self.0.holding.waiting() > 0 || self.0.holding.held() > self.0.holding.capacity()
    }

    fn pool(&self) -> &FairPool {
        self.0.host.memory()
    }

    fn resize(&self, held: &mut Held, bytes: u64) {
        let grows = bytes > held.amount();
        held.0.iter_mut().for_each(|permit| permit.resize(bytes));
        if grows && self.is_crowded() {
            self.0.became_crowded.notify_waiters();
        }
    }
}

/// The memory of one request.
#[derive(Clone)]
pub struct Account(Arc<Books>);

struct Books {
    memory: RequestMemory,
    project: String,
    balance: Mutex<Balance>,
    /// This is notified when a wait for the working permit ends.
    changed: Notify,
    waiting: AtomicUsize,
}

#[derive(Default)]
struct Balance {
    /// What the request needs for the step that it is at.
    needed: u64,
    /// What it keeps from one step to the next.
    kept: u64,
    held: Option<Held>,
    working: Option<Permit>,
    /// A task waits for the working permit, so that none is granted to a future that is no longer polled.
    asking: Option<Task>,
    is_parked: bool,
}

impl Account {
    /// Counts what `work` takes on this account.
    pub async fn scope<T>(&self, work: impl Future<Output = T>) -> T {
        ACCOUNT.scope(self.clone(), work).await
    }

    pub fn project(&self) -> &str {
        &self.0.project
    }

    /// Returns what the request needs for the step that it is at.
    pub fn needed(&self) -> u64 {
        self.0.balance.lock().needed
    }

    /// Returns whether the request holds bytes, and has done no work that took room since it last waited.
    pub fn is_parked(&self) -> bool {
        self.0.balance.lock().is_parked
    }

    /// Returns whether the budget is crowded, and this request's project is one of those that crowd it.
    pub fn is_crowding(&self) -> bool {
        self.0.memory.is_crowded() && self.0.memory.0.holding.holds_its_share(self.project())
    }

    /// Waits until the request may hold a body of this size while it arrives.
    pub async fn hold(&self, bytes: u64) {
        let (memory, project) = (&self.0.memory, self.project());
        // An amount that is too large for the pool would never be granted, so the rest of it is charged.
        let first = bytes.min(memory.0.holding.capacity() / 2);
        let mut acquiring = pin!(memory.0.holding.acquire(project, first));
        let part = match futures::poll!(acquiring.as_mut()) {
            std::task::Poll::Ready(part) => part,
            std::task::Poll::Pending => {
                memory.0.became_crowded.notify_waiters();
                acquiring.await
            }
        };
        let granted = Held([part, memory.pool().acquire(project, first).await]);
        let balance = &mut *self.0.balance.lock();
        balance.needed += bytes;
        self.add_held(balance, granted, bytes);
    }

    /// Gives the working permit back, and holds what the request still needs. Call it before waiting for a client.
    pub fn park(&self) {
        let balance = &mut *self.0.balance.lock();
        let (memory, total) = (&self.0.memory, balance.needed + balance.kept);
        match &mut balance.held {
            _ if total <= FREE_BYTES => balance.held = None,
            Some(held) => memory.resize(held, total),
            None => balance.held = Some(memory.charge(self.project(), total)),
        }
        (balance.working, balance.is_parked) = (None, balance.held.is_some());
        if balance.asking.take().is_some() {
            self.0.changed.notify_waiters();
        }
    }

    /// Gives everything back.
    pub fn close(&self) {
        self.0.balance.lock().kept = 0;
        self.rest();
    }

    fn rest(&self) {
        self.0.balance.lock().needed = 0;
        self.park();
    }

    fn add_held(&self, balance: &mut Balance, granted: Held, bytes: u64) {
        let total = balance.held.as_ref().map_or(0, Held::amount) + bytes;
        match &mut balance.held {
            Some(held) => held.0.iter_mut().for_each(|permit| permit.resize(total)),
            None => self.0.memory.resize(balance.held.insert(granted), total),
        }
    }

    /// Sets what the request needs, if there is room for that now.
    fn try_cover(&self, balance: &mut Balance, needed: u64) -> bool {
        let total = needed + balance.kept;
        let covered = balance.held.as_ref().map_or(0, Held::amount)
            + balance.working.as_ref().map_or(0, Permit::amount);
        if total > covered.max(FREE_BYTES) {
            let (memory, more) = (&self.0.memory, total - covered);
            if let Some(working) = &mut balance.working {
                working.resize(working.amount() + more);
            } else if let Some(part) = memory.0.holding.try_acquire(self.project(), more)
                && let Some(whole) = memory.pool().try_acquire(self.project(), more)
            {
                self.add_held(balance, Held([part, whole]), more);
            } else {
                return false;
            }
            balance.is_parked = false;
        }
        balance.needed = needed;
        true
    }

    /// Changes what the request needs. If there is no room for that now, it waits for a working permit of this size.
    async fn cover(&self, needed: impl Fn(u64) -> u64, working_bytes: u64) {
        let _waiting = Waiting::begin(self);
        loop {
            let changed = self.0.changed.notified();
            {
                let balance = &mut *self.0.balance.lock();
                if self.try_cover(balance, needed(balance.needed)) {
                    return;
                }
                balance.asking.get_or_insert_with(|| self.ask(working_bytes));
            }
            changed.await;
        }
    }

    fn ask(&self, bytes: u64) -> Task {
        let (memory, project) = (&self.0.memory, self.0.project.clone());
        let (pool, books) = (memory.pool().clone(), Arc::downgrade(&self.0));
        memory.0.host.spawn(async move {
            let permit = pool.acquire(&project, bytes.min(pool.capacity() / 4)).await;
            let Some(books) = books.upgrade() else { return };
            let mut balance = books.balance.lock();
            if balance.asking.take().is_some() {
                (balance.working, balance.is_parked) = (Some(permit), false);
                books.changed.notify_waiters();
            }
        })
    }
}

struct Waiting(Account);

impl Waiting {
    fn begin(account: &Account) -> Self {
        account.0.waiting.fetch_add(1, Relaxed);
        Self(account.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.0.waiting.fetch_sub(1, Relaxed);
    }
}

fn current() -> Option<Account> {
    ACCOUNT.try_with(Account::clone).ok()
}

/// Returns what a request needs once it has read `bytes` more. No handler gathers more than a page, however much it
/// reads.
fn after_reading(needed: u64, bytes: u64) -> u64 {
    let copies = bytes.saturating_mul(READ_COPIES);
    needed.saturating_add(copies).min(READING_BYTES).max(needed).max(copies)
}

/// Waits until the current request may take this much in all.
pub async fn need(bytes: usize) {
    if let Some(account) = current() {
        account.cover(|needed| needed.max(bytes as u64), LEAST_WORKING_BYTES.max(bytes as u64)).await;
    }
}

/// Waits for room to read this many bytes.
pub(crate) async fn before_reading(bytes: u64) {
    if let Some(account) = current() {
        account.cover(|needed| after_reading(needed, bytes), after_reading(READING_BYTES, bytes)).await;
    }
}

/// Reads something whose size is not known beforehand. If there is no room for it, it is dropped, and read again when
/// there is. So `read` must hold no lock that outlasts it.
pub async fn counted<T, F: Future<Output = Result<T>>>(
    read: impl Fn() -> F,
    size: impl Fn(&T) -> usize,
) -> Result<T> {
    let bytes = {
        let found = read().await?;
        let Some(account) = current() else { return Ok(found) };
        let (bytes, balance) = (size(&found) as u64, &mut *account.0.balance.lock());
        if account.try_cover(balance, after_reading(balance.needed, bytes)) {
            return Ok(found);
        }
        bytes
    };
    Box::pin(before_reading(bytes)).await;
    read().await
}

/// States how much a reader keeps while it waits for more to read, and waits for room if that has grown.
pub async fn keep(bytes: usize) {
    let Some(account) = current() else { return };
    let before = std::mem::replace(&mut account.0.balance.lock().kept, bytes as u64);
    if before.max(bytes as u64) > FREE_BYTES {
        account.cover(|needed| needed, bytes as u64).await;
        if account.needed() == 0 {
            account.park();
        }
    }
}

/// Gives back all but what the request keeps. Call it when what was read has been dropped, before a long wait.
pub fn rest() {
    let _outside_a_request = ACCOUNT.try_with(Account::rest);
}

/// Calls [`Account::park`] on the current request's account.
pub fn park() {
    let _outside_a_request = ACCOUNT.try_with(Account::park);
}

/// Counts what `work` takes on the current request's account, even if it runs on another task.
pub fn inherit<F: Future<Output = ()>>(work: F) -> impl Future<Output = ()> + use<F> {
    let account = current();
    async move {
        let Some(account) = account else { return work.await };
        account.scope(work).await;
    }
}

/// Runs a wait for room, which does not count against the current request's deadline.
pub async fn waiting<T>(wait: impl Future<Output = T>) -> T {
    let _waiting = current().map(|account| Waiting::begin(&account));
    wait.await
}

/// Returns whether the current request is waiting for room.
pub fn is_waiting() -> bool {
    ACCOUNT.try_with(|account| account.0.waiting.load(Relaxed) > 0).unwrap_or(false)
}
