//! Limits what a project keeps in the bucket of sealed values.

use everturn_base::limits;
use futures::StreamExt;

use super::{OverLimit, weight};
use crate::{Error, Journal, Result, layout::escape};

/// The kinds of key that count against a project's limit: its secrets, and the credentials of what it declares.
const LIMITED_KINDS: [&str; 2] = ["secret", "connection"];
/// A sealed value is stored as text, which makes it up to this many times as large.
const SEALING_FACTOR: usize = 2;

/// Room that is promised to a sealed value. Hold it until the value is stored.
pub struct SealedReservation {
    journal: Journal,
    project: String,
    values: u32,
    bytes: u64,
}

impl Drop for SealedReservation {
    fn drop(&mut self) {
        let mut state = self.journal.0.capacity.0.lock();
        let (values, bytes) = &mut state.account(&self.project).sealing;
        *values -= self.values;
        *bytes -= self.bytes;
    }
}

impl Journal {
    /// Fails if a project has no room to seal a value of this size. `is_new` says whether the value counts against
    /// `limits.secrets`, as one that replaces another does not.
    pub async fn reserve_sealed(
        &self,
        project: &str,
        bytes: usize,
        is_new: bool,
    ) -> Result<SealedReservation> {
        let (values, bytes) = (u32::from(is_new), weight(project, bytes * SEALING_FACTOR));
        let (values_ahead, bytes_ahead) = {
            let mut state = self.0.capacity.0.lock();
            let sealing = &mut state.account(project).sealing;
            std::mem::replace(sealing, (sealing.0 + values, sealing.1 + bytes))
        };
        let reservation =
            SealedReservation { journal: self.clone(), project: project.to_owned(), values, bytes };

        let (quota, bucket) = (self.quota(project).await?, self.secrets());
        self.read_room(bucket.log()).await?;
        let fill = self.0.capacity.0.lock().room(bucket.log()).fill();
        let added = bytes_ahead + bytes;
        let free = fill.free(limits::STORAGE_PERCENT).checked_sub(added).ok_or(Error::Full)?;
        let most_bytes = quota.sealed_share.map_or(u64::MAX, |share| free.saturating_mul(share));
        let most_values = quota.secrets.filter(|_| is_new);
        // While the whole bucket holds less than the project may, there is no need to look at what is whose.
        if most_values.is_none() && (fill.bytes + added <= most_bytes || self.is_alone(project).await?) {
            return Ok(reservation);
        }
        let (held_values, held_bytes) = self.sealed_by(project).await;
        if let Some(most) = most_values.filter(|most| held_values + values_ahead >= *most) {
            let met = format!("this project has the {most} secrets and credentials that it may");
            return Err(Error::OverLimit(OverLimit { limit: OverLimit::SECRETS, met }));
        }
        if held_bytes.min(fill.bytes) + added > most_bytes && !self.is_alone(project).await? {
            return Err(Error::OverLimit(OverLimit::share(OverLimit::SECRETS, "secrets")));
        }
        Ok(reservation)
    }

    /// Returns how many of a project's values count against its limit, and how many bytes all its values take.
    pub(super) async fn sealed_by(&self, project: &str) -> (u32, u64) {
        let mut entries = self.secrets().watch(&[format!("{}.>", escape(project))]);
        let (mut values, mut bytes) = (0, 0);
        while let Some(Some(entry)) = entries.next().await {
            let is_limited = entry.key.split('.').nth(1).is_some_and(|kind| LIMITED_KINDS.contains(&kind));
            values += u32::from(is_limited && entry.value.is_some());
            bytes += weight(&entry.key, entry.value.map_or(0, |value| value.len()));
        }
        (values, bytes)
    }
}
