//! What the roster tells an actor. It has a fixed size: the commits themselves are read from the stream.

use everturn_base::Timestamp;
use everturn_fleet::Tally;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A run of delivered commits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mail {
    pub first_sequence: u64,
    /// The offset before the first of them.
    pub after: u64,
    pub through: u64,
    /// They may not be the stream's last, or its handle may not have heard of them.
    pub is_old: bool,
    /// When the first of them was written.
    pub time: Timestamp,
}

/// What a stream adds to its worker's gauges.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    pub open: Tally,
    pub is_stopped: bool,
    /// When the first commit that is still to be processed was written.
    pub behind_since: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    flags: Mutex<Flags>,
    pub bell: Notify,
}

#[derive(Default)]
struct Flags {
    fresh: Option<Mail>,
    /// Collected, but neither done with nor covered by a `due` entry.
    held: Option<Mail>,
    is_lagging: bool,
    is_busy: bool,
    is_leaving: bool,
    standing: Standing,
}

fn join(earlier: Option<Mail>, later: Mail) -> Mail {
    earlier.map_or(later, |earlier| Mail {
        through: earlier.through.max(later.through),
        is_old: earlier.is_old || later.is_old,
        ..earlier
    })
}

impl Mailbox {
    pub fn put(&self, mail: Mail) {
        let mut flags = self.flags.lock();
        flags.fresh = Some(join(flags.fresh, mail));
        self.bell.notify_one();
    }

    /// Returns the new mail. It holds the cursor until [`Mailbox::release`].
    pub fn collect(&self) -> Option<Mail> {
        let mut flags = self.flags.lock();
        let mail = flags.fresh.take()?;
        flags.held = Some(join(flags.held, mail));
        flags.standing.behind_since.get_or_insert(mail.time);
        Some(mail)
    }

    pub fn report(&self, open: Tally, is_stopped: bool) {
        let standing = &mut self.flags.lock().standing;
        (standing.open, standing.is_stopped) = (open, is_stopped);
    }

    /// The collected mail has had its pass, though it may hold the cursor for longer.
    pub fn mark_processed(&self) {
        self.flags.lock().standing.behind_since = None;
    }

    pub fn standing(&self) -> Standing {
        let Flags { standing, fresh, .. } = *self.flags.lock();
        Standing { behind_since: standing.behind_since.or(fresh.map(|mail| mail.time)), ..standing }
    }

    pub fn held(&self) -> Option<Mail> {
        self.flags.lock().held
    }

    /// Lets the cursor pass the collected mail.
    pub fn release(&self) {
        let mut flags = self.flags.lock();
        flags.held = None;
        flags.is_lagging = false;
    }

    /// The first sequence that the cursor must not pass.
    pub fn unpassed(&self) -> Option<u64> {
        let flags = self.flags.lock();
        flags.held.or(flags.fresh).map(|mail| mail.first_sequence)
    }

    /// Asks the actor to write a `due` entry, if it holds the cursor before `sequence`.
    pub fn hurry_if_before(&self, sequence: u64) {
        let mut flags = self.flags.lock();
        if flags.held.is_some_and(|mail| mail.first_sequence < sequence) {
            flags.is_lagging = true;
            self.bell.notify_one();
        }
    }

    pub fn is_lagging(&self) -> bool {
        self.flags.lock().is_lagging
    }

    /// Before sending a `started`. It is refused once the partition is being left, so that a handover
    /// names every stream that may have an attempt.
    pub fn begin_work(&self) -> bool {
        let mut flags = self.flags.lock();
        flags.is_busy |= !flags.is_leaving;
        !flags.is_leaving
    }

    pub fn end_work(&self) {
        self.flags.lock().is_busy = false;
    }

    /// Returns whether the actor must linger to finish its attempts.
    pub fn leave(&self) -> bool {
        let mut flags = self.flags.lock();
        flags.is_leaving = true;
        self.bell.notify_one();
        flags.is_busy
    }

    pub fn is_leaving(&self) -> bool {
        self.flags.lock().is_leaving
    }
}
