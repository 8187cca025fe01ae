//! An attempt at a write first reads back any earlier write whose outcome is unknown, and then writes the
//! newest version.

use std::time::Duration;

use everturn_sdk::{Attempt, Backoff, Failure, Performs, Recovery, Terms};

use super::{Responder, content::Content, owed::Owed};
use crate::{
    api::{Api, codes},
    events::{Address, Version, Write, WriteAbsent, Written},
    markdown,
    marker::Marker,
};

/// This code means that reading back found nothing, but an earlier write may still take effect.
pub(super) const STILL_IN_FLIGHT: &str = "write_in_flight";
const NOT_ALLOWED: &str = "repository_not_allowed";
/// These failures cancel a response, because the bot no longer has the right to make it.
pub(super) const WITHDRAWN: [&str; 4] =
    [codes::FORBIDDEN, codes::NOT_FOUND, "connection_deleted", NOT_ALLOWED];
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

/// The writer holds what one attempt needs.
pub(super) struct Writer<'a> {
    pub api: Api<'a>,
    pub address: &'a Address,
    pub owed: &'a Owed,
    pub content: &'a Content,
    pub marker: Marker,
    pub login: String,
}

/// GitHub's id for one of our comments or check runs, and its version.
pub(super) type Existing = (u64, Version);

impl Performs<Write> for Responder {
    /// An unknown outcome can outlast its write, so the state tracks it and `perform` does the reading back.
    fn terms(&self, write: &Write) -> Terms {
        let expires_in = Duration::from_secs(write.life_seconds);
        Terms { expires_in, recovery: Recovery::Repeat, backoff: BACKOFF, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Write>) -> Result<Written, Failure> {
        let (issue, id) = (&attempt.state, attempt.request.owed);
        let Some((owed, content)) = issue.owed(id).filter(|(owed, _)| !owed.is_deleted) else {
            return Ok(Written::Gone);
        };
        let is_restored = is_restored(attempt, owed.turn).await?;
        let api = self.0.open(attempt, &issue.connection).await?;
        if !api.settings.allows(&issue.address.repository) {
            return Err(Failure::permanent(NOT_ALLOWED, "the connection no longer allows this repository"));
        }
        let (marker, login) = (Marker::new(&api.connected, &owed.response.reference), api.login().await?);
        let writer = Writer { api, address: &issue.address, owed, content: &content, marker, login };
        if owed.in_doubt_until.is_some() || is_restored {
            let in_flight = owed.in_doubt_until.unwrap_or_default().since(attempt.now());
            let found =
                if owed.is_check { writer.find_check().await? } else { writer.find_comment().await? };
            if let Some((id, version)) = found.filter(|(_, version)| Some(*version) > owed.shown) {
                return Ok(Written::Shown { id: Some(id), version });
            }
            if !in_flight.is_zero() {
                return Err(codes::wait(STILL_IN_FLIGHT, "an earlier write may still land", in_flight));
            }
            attempt.record("absent", WriteAbsent { owed: id }).await?;
        }
        if owed.is_check { writer.write_check().await } else { writer.write_comment().await }
    }
}

/// Returns whether the turn began before a restore, in which case GitHub may know more than the journal does.
async fn is_restored(attempt: &Attempt<Responder, Write>, turn: u64) -> Result<bool, Failure> {
    let message = attempt.own_stream().event_at(turn).await?;
    Ok(message.is_some_and(|message| message.lineage.cause_era < attempt.store().commits().era()))
}

impl Writer<'_> {
    pub fn shown(&self, id: Option<u64>) -> Written {
        Written::Shown { id, version: self.content.version }
    }

    /// Returns the pull request's head, if that is no longer the commit of a finished review.
    pub async fn newer_head(&self) -> Result<Option<String>, Failure> {
        let reviewed = self.owed.response.reviewed.as_ref();
        let Some(reviewed) = reviewed.filter(|_| self.content.version == Version::Reply) else {
            return Ok(None);
        };
        Ok(Some(self.api.head(self.address).await?).filter(|head| head != reviewed))
    }

    pub fn text(&self, newer_head: Option<&str>, measure: fn(&str) -> usize) -> String {
        let response = &self.owed.response;
        let known = [self.name(), response.asker.as_deref().unwrap_or_default()];
        let hint = match &response.asker {
            _ if !self.content.is_question => String::new(),
            Some(asker) => format!("\n\n@{asker}, your next comment here is the answer."),
            None => format!("\n\nTo answer, mention @{} in a comment.", self.name()),
        };
        let text = markdown::reply(&(self.content.text.clone() + &hint), &known, measure);
        match response.reviewed.as_ref().zip(newer_head) {
            Some((old, new)) => {
                format!("**Stale:** this review is of {old:.64}, and the head is now {new:.64}.\n\n{text}")
            }
            None => text,
        }
    }

    /// Returns the name by which people mention the bot.
    pub fn name(&self) -> &str {
        self.login.trim_end_matches("[bot]")
    }
}
