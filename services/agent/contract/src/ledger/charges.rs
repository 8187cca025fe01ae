//! Finds what model calls have used in a commit.

use std::sync::Arc;

use everturn_base::{
    EventSet, StoredEvent, events,
    obligation::{Outcome, Settled},
};
use everturn_contracts::{
    context::Compaction,
    conversation::ModelCall,
    judgement::Judgement,
    model::{ModelName, Usage},
    usage::{Attribution, Spent},
};
use everturn_journal::{Delivery, Error, Journal, Places, Result};

use super::{
    day_of, month_of,
    rows::{Counts, Values},
};

events! {
    /// Each token is in exactly one of these. The end of a task repeats the usage of its own conversation.
    pub enum Charged {
        Replied(Settled<ModelCall>),
        Summarised(Settled<Compaction>),
        Judged(Settled<Judgement>),
        Spent(Spent),
    }
}

impl Charged {
    fn into_parts(self) -> Option<(Option<ModelName>, Attribution, Usage)> {
        match self {
            Self::Replied(Settled { outcome: Outcome::Succeeded(reply), .. }) => {
                Some((Some(reply.model), reply.attribution, reply.usage?))
            }
            Self::Summarised(Settled { outcome: Outcome::Succeeded(summary), .. }) => {
                Some((summary.model, summary.attribution, summary.usage))
            }
            Self::Judged(Settled { outcome: Outcome::Succeeded(judged), .. }) => {
                Some((judged.model, judged.attribution, judged.usage))
            }
            Self::Spent(spent) => Some((Some(spent.model), spent.attribution, spent.usage)),
            Self::Replied(_) | Self::Summarised(_) | Self::Judged(_) => None,
        }
    }
}

/// All that the ledger needs of one commit.
pub struct Charges {
    pub(super) places: Places,
    day: String,
    pub(super) items: Vec<(Values, Counts)>,
}

impl Charges {
    /// Returns the charges among a commit's events, if there are any. The events of forks and imports are copies,
    /// which their source has been charged for.
    pub fn among(commit: &Delivery, events: &[Arc<StoredEvent>]) -> Option<Self> {
        let day = day_of(events.first()?.time);
        let item = |event: &Arc<StoredEvent>| {
            let (model, Attribution { agent, principal, operator_pays }, usage) =
                Charged::decode(event)?.ok()?.into_parts()?;
            let (user, tenant) =
                principal.map(|principal| (principal.user, principal.tenant)).unwrap_or_default();
            let model = model.map(String::from).unwrap_or_default();
            let values = [user, tenant.unwrap_or_default(), day.clone(), agent.unwrap_or_default(), model];
            Some((values, Counts::of(&usage, operator_pays)))
        };
        let items = Vec::from_iter(events.iter().filter(|event| !event.lineage.is_imported).filter_map(item));
        if items.is_empty() {
            return None;
        }
        Some(Self { places: commit.places().ok()?, day, items })
    }

    /// Works like [`Charges::among`], and reads the events first. A damaged commit has no charges.
    pub async fn read(journal: &Journal, commit: &Delivery) -> Result<Option<Self>> {
        if !commit.may_hold(Charged::contains) {
            return Ok(None);
        }
        match journal.events_until_purged(commit).await {
            Err(error @ Error::Damaged(_)) => {
                tracing::warn!(stream = %commit.stream, %error, "the ledger passed over a commit");
                Ok(None)
            }
            events => Ok(Self::among(commit, &events?)),
        }
    }

    pub(super) fn month(&self) -> &str {
        month_of(&self.day)
    }
}
