//! Tracks how far an actor has got with its stream: what it knows to exist, and what its per-event hook has run
//! for.
//!
//! The hook runs in order, so one offset would do if every build wanted the same events. But an earlier owner
//! may have passed an event that only this build wants. So the actor also keeps the offset after which its own
//! interests are known to be served, and goes back when a commit from before that is delivered.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_base::{Offset, Sequence, StoredEvent, Timestamp};
use everturn_fleet::{Due, InterestSet, Interests, Reservation};
use everturn_journal::{Error, Result, Stream};

use super::mailbox::Mail;

/// How long a narrower build keeps a place for a wider one, in case of a rollback.
const RESERVED_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(super) struct Progress {
    /// The hook's blocking effects are done up to this offset.
    pub position: Offset,
    /// The hook has run for all of this build's interests after this offset.
    pub hooked_after: Offset,
    /// This is the highest offset that is known to exist.
    pub through: Offset,
    pub must_refresh: bool,
    pub reservation: Option<Reservation>,
    interests: Arc<Interests>,
    /// This is the stream's shard, unless the hook runs for all history.
    shard: Option<u32>,
    /// This is the mail that `position` does not allow for yet.
    unplaced: Option<Mail>,
    /// Activations from this sequence on may lie ahead of `position`, and are still to be looked up.
    unsure_from: Option<Sequence>,
    /// This holds the stream's last offset at each activation's sequence that has been looked up.
    activations: BTreeMap<Sequence, Offset>,
}

impl Progress {
    /// Everything before the first mail is done, unless the stream's `due` entry says otherwise.
    pub fn new(interests: Arc<Interests>, shard: Option<u32>, due: Option<&Due>, now: Timestamp) -> Self {
        let mut progress = Self {
            position: Offset::MAX,
            hooked_after: Offset::MAX,
            through: Offset::ZERO,
            must_refresh: false,
            reservation: None,
            interests,
            shard,
            unplaced: None,
            unsure_from: None,
            activations: BTreeMap::new(),
        };
        if let Some(due) = due {
            progress.resume(due, now);
        }
        progress
    }

    fn resume(&mut self, due: &Due, now: Timestamp) {
        let is_served = self.interests.are_covered_by(&due.interests);
        self.position = due.position;
        self.hooked_after = if is_served { due.hooked_after } else { due.position };
        if !is_served || due.stopped.is_some() || due.deaths > 0 {
            self.unsure_from = Some(Sequence::ZERO);
        }
        self.take_over_entry(due, now);
    }

    /// Takes on what an entry covers, so that this actor may replace it. That holds for the entry that the actor
    /// began with, and for one that another worker has written since. Returns whether `position` moved back.
    pub fn take_over_entry(&mut self, due: &Due, now: Timestamp) -> bool {
        (self.through, self.must_refresh) = (self.through.max(due.through), true);
        self.reserve(&due.interests, due.position, now + RESERVED_FOR);
        let Some(earlier) = &due.reservation else { return false };
        self.reserve(&earlier.interests, earlier.position, earlier.until);
        if !self.interests.can_take_up(earlier) {
            return false;
        }
        self.position = self.position.min(earlier.position);
        self.hooked_after = self.hooked_after.min(earlier.position);
        self.unsure_from = Some(Sequence::ZERO);
        true
    }

    /// Keeps a place for those of another build's interests that this one lacks.
    fn reserve(&mut self, others: &InterestSet, position: Offset, until: Timestamp) {
        let mut lacking = self.interests.lacking(others);
        if lacking.0.is_empty() {
            return;
        }
        let kept = self.reservation.get_or_insert(Reservation {
            interests: InterestSet::default(),
            position,
            until,
        });
        kept.interests.0.append(&mut lacking.0);
        (kept.position, kept.until) = (kept.position.min(position), kept.until.max(until));
    }

    pub fn interests(&self) -> &InterestSet {
        self.interests.own()
    }

    pub fn take_mail(&mut self, mail: Mail) {
        self.through = self.through.max(mail.through);
        self.must_refresh |= mail.is_old;
        self.unplaced = Some(mail.join(self.unplaced));
    }

    /// Moves `position` back if the mail calls for that. Returns whether it did, since the fold is then of no use.
    pub async fn place_mail(&mut self, stream: &Stream) -> Result<bool> {
        let from = self.unsure_from.into_iter().chain(self.unplaced.map(|mail| mail.first_sequence)).min();
        match self.look_up_activations(stream, from.unwrap_or(Sequence::MAX)).await {
            Ok(()) => self.unsure_from = None,
            Err(error @ Error::Unavailable(_)) => return Err(error),
            // The fold will meet the same damage and stop the stream. Its entry must then not pass the mail.
            Err(_) => self.unsure_from = from,
        }
        let Some(Mail { after, start, .. }) = self.unplaced.take() else { return Ok(false) };
        let at_activation =
            start.activation.map(|sequence| *self.activations.get(&sequence).unwrap_or(&after));
        let start = start.offset.into_iter().chain(at_activation).min().unwrap_or(after);
        if start >= self.hooked_after {
            return Ok(false);
        }
        (self.position, self.hooked_after) = (start, start);
        Ok(true)
    }

    async fn look_up_activations(&mut self, stream: &Stream, from: Sequence) -> Result<()> {
        let Some(shard) = self.shard else { return Ok(()) };
        for sequence in self.interests.activations(shard) {
            if sequence >= from && !self.activations.contains_key(&sequence) {
                if stream.refresh().await?.position() < self.through {
                    return Err(Error::Unavailable("the head is behind what was delivered".to_owned()));
                }
                self.activations.insert(sequence, stream.offset_at(sequence).await?);
            }
        }
        Ok(())
    }

    /// Returns whether an event was written before any build of the processor wanted its type.
    pub fn predates_interest(&self, stream: &Stream, event: &StoredEvent) -> bool {
        let Some(shard) = self.shard.filter(|_| !self.activations.is_empty()) else { return false };
        let interests =
            self.interests.in_type(&event.event_type).filter(|(_, it)| it.selection.touches(stream));
        let since = interests.map(|(number, _)| self.interests.wanted_since(number, shard)).min();
        since
            .and_then(|sequence| self.activations.get(&sequence))
            .is_some_and(|last| event.position() <= *last)
    }

    /// Returns when the reservation ends, and forgets one that has.
    pub fn reserved_until(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.reservation.take_if(|reservation| reservation.until <= now);
        self.reservation.as_ref().map(|reservation| reservation.until)
    }

    /// Returns an entry that records this progress, and is due at once.
    pub fn to_due(&self) -> Due {
        Due {
            position: self.position,
            hooked_after: self.hooked_after,
            through: self.through,
            interests: self.interests().clone(),
            reservation: self.reservation.clone(),
            ..Due::default()
        }
    }
}
