//! A mailbox tells an actor which commits have been delivered. It has a fixed size: the commits themselves are
//! read from the stream.

use everturn_base::{Offset, Sequence, Timestamp};
use everturn_fleet::OpenCount;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A run of delivered commits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mail {
    pub first_sequence: Sequence,
    /// This is the offset before the first of the commits.
    pub after: Offset,
    /// This says where the per-event hook must begin for the commits.
    pub start: HookStart,
    pub through: Offset,
    /// The commits may not be the stream's last, or its handle may not have seen them.
    pub is_old: bool,
    /// The first of the commits was written at this time.
    pub time: Timestamp,
}

/// The hook must run from the earlier of two places.
#[derive(Clone, Copy, Debug)]
pub(super) struct HookStart {
    /// This is the offset before the first commit that was written after the processor came to want it.
    pub offset: Option<Offset>,
    /// Older commits are only folded. For those, this is the sequence at which the processor came to want them.
    pub activation: Option<Sequence>,
}

impl Mail {
    /// Merges two runs of commits. A processor's interests may be fed apart, so `other` is not always the later of
    /// the two.
    pub fn join(self, other: Option<Self>) -> Self {
        let Some(other) = other else { return self };

        Self {
            first_sequence: self.first_sequence.min(other.first_sequence),
            after: self.after.min(other.after),
            start: HookStart {
                offset: self.start.offset.into_iter().chain(other.start.offset).min(),
                activation: self.start.activation.into_iter().chain(other.start.activation).min(),
            },
            through: self.through.max(other.through),
            is_old: self.is_old || other.is_old,
            time: self.time.min(other.time),
        }
    }
}

/// What a stream adds to its worker's gauges.
#[derive(Clone, Copy, Default)]
pub(super) struct StreamGauges {
    pub open: OpenCount,
    pub is_stopped: bool,
    /// The first commit that is still to be processed was written at this time.
    pub behind_since: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    flags: Mutex<Flags>,
    pub wake_up: Notify,
}

#[derive(Default)]
struct Flags {
    fresh: Option<Mail>,
    /// This mail has been collected, but is neither done with nor covered by a `due` entry.
    held: Option<Mail>,
    is_lagging: bool,
    is_busy: bool,
    is_leaving: bool,
    has_inherited_work: bool,
    gauges: StreamGauges,
}

impl Mailbox {
    pub fn put(&self, mail: Mail) {
        let mut flags = self.flags.lock();
        flags.fresh = Some(mail.join(flags.fresh));
        self.wake_up.notify_one();
    }

    /// Returns the new mail. It holds the cursor until [`Mailbox::release`].
    pub fn collect(&self) -> Option<Mail> {
        let mut flags = self.flags.lock();
        let mail = flags.fresh.take()?;
        flags.held = Some(mail.join(flags.held));
        flags.gauges.behind_since.get_or_insert(mail.time);
        Some(mail)
    }

    pub fn report(&self, open: OpenCount, is_stopped: bool) {
        let gauges = &mut self.flags.lock().gauges;
        (gauges.open, gauges.is_stopped) = (open, is_stopped);
    }

    /// Notes that the collected mail has had its pass, though it may hold the cursor for longer.
    pub fn mark_processed(&self) {
        let mut flags = self.flags.lock();
        flags.gauges.behind_since = None;
        flags.has_inherited_work = false;
    }

    pub fn gauges(&self) -> StreamGauges {
        let Flags { gauges, fresh, .. } = *self.flags.lock();
        StreamGauges { behind_since: gauges.behind_since.or(fresh.map(|mail| mail.time)), ..gauges }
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

    /// Returns the first sequence that the cursor must not pass.
    pub fn unpassed(&self) -> Option<Sequence> {
        let flags = self.flags.lock();
        flags.held.into_iter().chain(flags.fresh).map(|mail| mail.first_sequence).min()
    }

    /// Asks the actor to write a `due` entry, if it holds the cursor before `sequence`.
    pub fn request_due_entry_if_before(&self, sequence: Sequence) {
        let mut flags = self.flags.lock();
        if flags.held.is_some_and(|mail| mail.first_sequence < sequence) {
            flags.is_lagging = true;
            self.wake_up.notify_one();
        }
    }

    pub fn is_lagging(&self) -> bool {
        self.flags.lock().is_lagging
    }

    /// Asks whether the actor may send a `started` event. That is refused once the partition is being left, so
    /// that a handover names every stream that may have an attempt.
    pub fn begin_work(&self) -> bool {
        let mut flags = self.flags.lock();
        flags.is_busy |= !flags.is_leaving;
        !flags.is_leaving
    }

    /// Returns whether the actor may have an attempt that is starting, running or not yet recorded.
    pub fn is_busy(&self) -> bool {
        self.flags.lock().is_busy
    }

    pub fn end_work(&self) {
        self.flags.lock().is_busy = false;
    }

    /// Tells the actor that its partition is being left, and returns whether it must stay to finish its attempts.
    pub fn leave(&self) -> bool {
        let mut flags = self.flags.lock();
        flags.is_leaving = true;
        self.wake_up.notify_one();
        flags.is_busy
    }

    /// Notes that the actor's first pass is for work that an earlier owner may have left unfinished.
    pub fn note_inherited_work(&self) {
        self.flags.lock().has_inherited_work = true;
    }

    pub fn has_inherited_work(&self) -> bool {
        self.flags.lock().has_inherited_work
    }

    pub fn is_leaving(&self) -> bool {
        self.flags.lock().is_leaving
    }
}
