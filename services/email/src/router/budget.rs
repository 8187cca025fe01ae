//! The reply budget. It counts by thread and by connection, never by sender, whose address may change each time.

use std::{collections::VecDeque, time::Duration};

use everturn_base::limits;
use everturn_processor::{Timestamp, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The delivery at this offset is to be answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Spent {
    pub delivery: u64,
    pub token: String,
    /// When it arrived, so that a backlog does not count as a burst.
    pub at: Timestamp,
}
event!(Spent = "email/reply-budget-spent");

/// The last day's spending.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Budget(VecDeque<Spent>);

impl Budget {
    pub fn apply(&mut self, spent: &Spent) {
        self.0.retain(|earlier| spent.at.since(earlier.at) < DAY);
        self.0.push_back(spent.clone());
    }

    pub fn allows(&self, wanted: &Spent, per_hour: usize) -> bool {
        let within = |span| self.0.iter().filter(move |spent| wanted.at.since(spent.at) < span);
        let in_thread = within(DAY).filter(|spent| spent.token == wanted.token).count();
        self.0.contains(wanted)
            || (within(HOUR).count() < per_hour && in_thread < limits::MAIL_THREAD_REPLIES)
    }
}
