//! Counts the requests that each caller has in progress.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub(super) struct Seats(Arc<Mutex<HashMap<String, u32>>>);

/// Counts as one of its owner's requests until it is dropped.
pub(super) struct Seat {
    seats: Seats,
    owner: String,
}

impl Seats {
    /// Returns a seat, unless its owner has `most` already.
    pub fn take(&self, owner: &str, most: u32) -> Option<Seat> {
        let mut counts = self.0.lock();
        match counts.get_mut(owner) {
            Some(count) if *count >= most => return None,
            Some(count) => *count += 1,
            None => {
                counts.insert(owner.to_owned(), 1);
            }
        }
        Some(Seat { seats: self.clone(), owner: owner.to_owned() })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = self.seats.0.lock();
        match counts.get_mut(&self.owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                counts.remove(&self.owner);
            }
        }
    }
}
