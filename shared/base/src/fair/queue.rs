//! Decides whose turn it is. Every pool and queue that projects share follows these rules.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

/// The operator's own project, which may fill any pool for as long as no other project has used it.
const OPERATORS_PROJECT: &str = "default";
/// A project may take from the headroom while this many times what it holds is still free.
const HEADROOM_SHARES: u64 = 4;

/// A queue of items that each need a part of something scarce. A [`FairPool`](crate::FairPool) is one whose items are
/// waiting tasks.
///
/// The next item is that of the waiting project which holds the least. Within one project, items keep the order in
/// which they came. So a project with a long backlog delays another by one release at most.
pub struct FairQueue<T> {
    capacity: u64,
    has_headroom: bool,
    /// A project other than the operator's has used the queue.
    is_shared: bool,
    held: u64,
    /// Holds a project only while it holds or waits for something.
    projects: BTreeMap<Arc<str>, Share<T>>,
    waiting: usize,
    /// Counts arrivals and grants, and so orders the projects that hold the same amount.
    clock: u64,
}

struct Share<T> {
    held: u64,
    waiters: VecDeque<Waiter<T>>,
    served_at: u64,
}

struct Waiter<T> {
    ticket: u64,
    amount: u64,
    item: T,
}

impl<T> FairQueue<T> {
    /// Makes a queue in which one project may take all of `capacity`.
    pub fn new(capacity: u64) -> Self {
        Self {
            capacity,
            has_headroom: false,
            is_shared: false,
            held: 0,
            projects: BTreeMap::new(),
            waiting: 0,
            clock: 0,
        }
    }

    /// Makes a queue for something that may be held for long, so that waiting for a release is not good enough. Its
    /// last quarter, the *headroom*, goes only to projects that hold little.
    ///
    /// One project can still come to hold the headroom: `default` may take it until another project comes, and what any
    /// project holds may grow without waiting. The others then get theirs on top, until it has given that back.
    pub fn with_headroom(capacity: u64) -> Self {
        Self { has_headroom: true, ..Self::new(capacity) }
    }

    pub(super) fn set_capacity(&mut self, capacity: u64) {
        self.capacity = capacity;
    }

    pub(super) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(super) fn held(&self) -> u64 {
        self.held
    }

    /// Returns how many projects hold or wait for something.
    pub(super) fn projects(&self) -> usize {
        self.projects.len()
    }

    /// Returns how much a project holds.
    pub fn held_by(&self, project: &str) -> u64 {
        self.projects.get(project).map_or(0, |share| share.held)
    }

    /// Returns how many items wait.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub(super) fn waiting_in(&self, project: &str) -> usize {
        self.projects.get(project).map_or(0, |share| share.waiters.len())
    }

    /// Returns what the project whose turn is next holds, if any waits. A project that holds at least as much should
    /// give back whatever it can spare.
    pub fn held_by_next(&self) -> Option<u64> {
        if self.waiting == 0 {
            return None;
        }
        self.projects.values().filter(|share| !share.waiters.is_empty()).map(|share| share.held).min()
    }

    /// Adds an item that needs `amount`, and returns its ticket.
    pub fn push(&mut self, project: &str, amount: u64, item: T) -> u64 {
        self.clock += 1;
        self.waiting += 1;
        let ticket = self.clock;
        self.share(project).waiters.push_back(Waiter { ticket, amount, item });
        ticket
    }

    /// Takes the next item if there is room for it, and counts its amount as held. Smaller items never pass one that
    /// does not fit, or it might wait for ever.
    pub fn pop(&mut self) -> Option<T> {
        if self.waiting == 0 {
            return None;
        }
        let waiting = self.projects.iter().filter(|(_, share)| !share.waiters.is_empty());
        let (project, share) = waiting.min_by_key(|(_, share)| (share.held, share.served_at))?;
        if !self.has_room(share.held, share.waiters.front()?.amount) {
            return None;
        }
        let share = self.projects.get_mut(&project.clone())?;
        let waiter = share.waiters.pop_front()?;
        self.clock += 1;
        (share.held, share.served_at) = (share.held + waiter.amount, self.clock);
        self.held += waiter.amount;
        self.waiting -= 1;
        Some(waiter.item)
    }

    /// Counts `amount` as held if nothing waits and there is room. This spares the usual case a search.
    pub(super) fn take_if_uncontended(&mut self, project: &str, amount: u64) -> bool {
        self.is_shared |= project != OPERATORS_PROJECT;
        let is_free = self.waiting == 0 && self.has_room(self.held_by(project), amount);
        if is_free {
            self.replace(project, 0, amount);
        }
        is_free
    }

    /// Returns whether a project that holds `own` may have `amount` more.
    fn has_room(&self, own: u64, amount: u64) -> bool {
        // The quarter is rounded, so that even a pool of two keeps one slot for others.
        let headroom =
            if self.has_headroom && self.is_shared { self.capacity.saturating_add(2) / 4 } else { 0 };
        let free = self.capacity.saturating_sub(self.held - self.overdraft_of_another(own, headroom));
        let is_entitled = headroom == 0
            || free >= headroom.saturating_add(amount)
            || own.saturating_mul(HEADROOM_SHARES) < free;
        (amount <= free && is_entitled) || (self.held == 0 && self.capacity > 0)
    }

    /// Returns by how much the largest project is past its part of the capacity, unless that is the one holding `own`.
    fn overdraft_of_another(&self, own: u64, headroom: u64) -> u64 {
        let part = self.capacity - headroom;
        if headroom == 0 || self.held <= part {
            return 0;
        }
        let largest = self.projects.values().map(|share| share.held).max();
        largest.filter(|largest| *largest > own).map_or(0, |largest| largest.saturating_sub(part))
    }

    /// Changes a part of what a project holds from `before` to `after`, even past the capacity.
    pub fn replace(&mut self, project: &str, before: u64, after: u64) {
        self.held = self.held - before + after;
        let share = self.share(project);
        share.held = share.held - before + after;
        if share.is_empty() {
            self.projects.remove(project);
        }
    }

    /// Removes the waiting items that `is_kept` refuses.
    pub fn retain(&mut self, is_kept: impl Fn(&T) -> bool) {
        self.projects.retain(|_, share| {
            share.waiters.retain(|waiter| is_kept(&waiter.item));
            !share.is_empty()
        });
        self.waiting = self.projects.values().map(|share| share.waiters.len()).sum();
    }

    /// Takes an item out of the queue, and returns whether it was still there.
    pub(super) fn withdraw(&mut self, project: &str, ticket: u64) -> bool {
        let was_waiting = self.projects.get_mut(project).is_some_and(|share| {
            let place = share.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket);
            place.is_ok_and(|place| share.waiters.remove(place).is_some())
        });
        self.waiting -= usize::from(was_waiting);
        was_waiting
    }

    fn share(&mut self, project: &str) -> &mut Share<T> {
        self.is_shared |= project != OPERATORS_PROJECT;
        let name =
            self.projects.get_key_value(project).map_or_else(|| project.into(), |(name, _)| name.clone());
        self.projects.entry(name).or_insert(Share {
            held: 0,
            waiters: VecDeque::new(),
            served_at: self.clock,
        })
    }
}

impl<T> Share<T> {
    fn is_empty(&self) -> bool {
        self.held == 0 && self.waiters.is_empty()
    }
}
