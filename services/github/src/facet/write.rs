//! One attempt at one write: read back what is in doubt, and then write the newest version.

use std::time::Duration;

use everturn_processor::{Attempt, Backoff, Failure, Performs, Recovery, Terms, patiently};

use super::{Facet, owed::Owed, wanted::Wanted};
use crate::{
    api::{Api, codes},
    events::{Absent, Address, Version, Write, Written},
    markdown,
    marker::Marker,
};

/// Reading back has found nothing, and it is too early to trust that.
pub(super) const STILL_IN_FLIGHT: &str = "write_in_flight";
const NOT_ALLOWED: &str = "repository_not_allowed";
/// The failures that cancel a response, since the right to make it is gone.
pub(super) const WITHDRAWN: [&str; 4] =
    [codes::FORBIDDEN, codes::NOT_FOUND, "connection_deleted", NOT_ALLOWED];
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

/// What an attempt works with.
pub(super) struct Pen<'a> {
    pub api: Api<'a>,
    pub address: &'a Address,
    pub owed: &'a Owed,
    pub wanted: &'a Wanted,
    pub marker: Marker,
    pub login: String,
}

/// GitHub's id for a comment or a check run of ours, and its version.
pub(super) type Found = (u64, Version);

impl Performs<Write> for Facet {
    /// A doubt can outlast its write, so the state keeps it, and `perform` reads back by itself.
    fn terms(&self, write: &Write) -> Terms {
        let expires_in = Duration::from_secs(write.life_seconds);
        Terms { expires_in, recovery: Recovery::Repeat, backoff: BACKOFF, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Write>) -> Result<Written, Failure> {
        let (issue, id) = (&attempt.state, attempt.request.owed);
        let Some((owed, wanted)) = issue.owed(id).filter(|(owed, _)| !owed.is_deleted) else {
            return Ok(Written::Gone);
        };
        let is_restored = is_restored(attempt, owed.turn).await?;
        let api = self.0.open(attempt, &issue.connection).await?;
        if !api.settings.allows(&issue.address.repository) {
            return Err(Failure::permanent(NOT_ALLOWED, "the connection no longer allows this repository"));
        }
        let (marker, login) = (Marker::new(&api.connected, &owed.response.reference), api.login().await?);
        let pen = Pen { api, address: &issue.address, owed, wanted: &wanted, marker, login };
        if owed.doubt.is_some() || is_restored {
            let in_flight = owed.doubt.unwrap_or_default().since(attempt.now());
            let found = if owed.is_check { pen.find_check().await? } else { pen.find_comment().await? };
            if let Some((id, version)) = found.filter(|(_, version)| Some(*version) > owed.shown) {
                return Ok(Written::Shown { id: Some(id), version });
            }
            if !in_flight.is_zero() {
                return Err(codes::wait(STILL_IN_FLIGHT, "an earlier write may still land", in_flight));
            }
            attempt.record("absent", Absent { owed: id }).await?;
        }
        if owed.is_check { pen.write_check().await } else { pen.write_comment().await }
    }
}

/// Whether the turn began before a restore, so that GitHub may know more than the journal does.
async fn is_restored(attempt: &Attempt<Facet, Write>, turn: u64) -> Result<bool, Failure> {
    let stream = attempt.journal().stream(attempt.stream());
    let message = patiently(|| stream.event_at(turn)).await?;
    Ok(message.is_some_and(|message| message.lineage.cause_era < attempt.journal().layout().era))
}

impl Pen<'_> {
    pub fn shown(&self, id: Option<u64>) -> Written {
        Written::Shown { id, version: self.wanted.version }
    }

    /// The pull request's head, if it is no longer the commit that a finished review is of.
    pub async fn newer_head(&self) -> Result<Option<String>, Failure> {
        let reviewed = self.owed.response.reviewed.as_ref();
        let Some(reviewed) = reviewed.filter(|_| self.wanted.version == Version::Reply) else {
            return Ok(None);
        };
        Ok(Some(self.api.head(self.address).await?).filter(|head| head != reviewed))
    }

    pub fn text(&self, newer_head: Option<&str>, measure: fn(&str) -> usize) -> String {
        let response = &self.owed.response;
        let known = [self.name(), response.asker.as_deref().unwrap_or_default()];
        let text = markdown::reply(&self.wanted.text, &known, measure);
        match response.reviewed.as_ref().zip(newer_head) {
            Some((old, new)) => {
                format!("**Stale:** this review is of {old:.64}, and the head is now {new:.64}.\n\n{text}")
            }
            None => text,
        }
    }

    /// What people call the bot.
    pub fn name(&self) -> &str {
        self.login.trim_end_matches("[bot]")
    }
}
