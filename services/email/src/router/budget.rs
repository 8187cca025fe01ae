//! The reply budget limits how much mail is answered. It counts by thread and by connection, and never by
//! sender, whose address may change each time.

use std::{collections::VecDeque, time::Duration};

use everturn_email_contract::limits;
use everturn_sdk::{Timestamp, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The delivery at this offset is to be answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct BudgetSpent {
    pub delivery: u64,
    pub token: String,
    /// The mail arrived at this time. Using it keeps a backlog from counting as a burst.
    pub at: Timestamp,
}
event!(BudgetSpent = "email/reply-budget-spent");

/// The budget holds what was spent in the last day.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Budget(VecDeque<BudgetSpent>);

impl Budget {
    pub fn apply(&mut self, spent: &BudgetSpent) {
        self.0.retain(|earlier| spent.at.since(earlier.at) < DAY);
        self.0.push_back(spent.clone());
    }

    pub fn allows(&self, wanted: &BudgetSpent, per_hour: usize) -> bool {
        let within = |span| self.0.iter().filter(move |spent| wanted.at.since(spent.at) < span);
        let in_thread = within(DAY).filter(|spent| spent.token == wanted.token).count();
        self.0.contains(wanted)
            || (within(HOUR).count() < per_hour && in_thread < limits::MAIL_THREAD_REPLIES)
    }
}
