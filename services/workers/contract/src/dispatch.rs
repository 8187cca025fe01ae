//! The broadcasts with which gateways and the `workers` domain match work to waiting claims.
//!
//! A claim tells every replica what it wants. A replica that has such work names it to the claim, which tries to take
//! it and reports back. Any message may get lost, so a claim repeats itself and a replica offers again.

use std::{collections::BTreeSet, time::Duration};

use everturn_base::{StreamId, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::protocol::WorkKind;

/// Every replica of the domain listens to this topic for a [`ToDomain`].
pub const TOPIC: &str = "workers";
/// A waiting claim is repeated this often, so that a new replica learns of it.
pub const REPEAT_EVERY: Duration = Duration::from_secs(1);

/// Returns the topic on which the claim or the survey with this id is answered.
pub fn reply_topic(id: &str) -> String {
    format!("{TOPIC}-{id}")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToDomain {
    Want(Want),
    Report(Report),
    /// Each replica answers with some [`Part`](crate::survey::Part)s, for one project or for all.
    Survey {
        project: Option<String>,
        id: String,
    },
}

/// What a worker says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = WorkerProfile)]
pub struct Profile {
    pub id: String,
    pub build: String,
    pub sdk: Option<String>,
    pub agents: BTreeSet<String>,
    pub tools: BTreeSet<String>,
    /// It is shutting down, and is offered nothing more.
    pub draining: bool,
}

impl Profile {
    /// Returns whether it takes new turns of this agent, or new calls to this tool.
    pub fn serves(&self, kind: WorkKind, name: &str) -> bool {
        let names = match kind {
            WorkKind::Turn => &self.agents,
            WorkKind::Call => &self.tools,
        };
        !self.draining && names.contains(name)
    }
}

/// A claim is waiting.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Want {
    pub project: String,
    pub claim: String,
    /// How long ago the claim arrived. It is 0 unless this is a repetition.
    pub waited_ms: u64,
    pub worker: Profile,
    /// How many more leases it can take.
    pub slots: u32,
    /// The nonces of the leases that it holds. The other messages name leases in that way too.
    pub holding: BTreeSet<String>,
}

/// What a claim has done since its last report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub project: String,
    pub claim: String,
    pub worker: String,
    pub state: ClaimState,
    /// It has taken these offers, or has found that it cannot.
    pub tried: Vec<Work>,
    /// It has found that these leases are neither cancelled nor over.
    pub live: Vec<String>,
    /// Its answer says that these leases are cancelled or over.
    pub told: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimState {
    #[default]
    Open,
    Answered,
    /// The worker hung up.
    Gone,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToClaim {
    Offers(Vec<Offered>),
    /// These leases may be cancelled or over.
    Check(Vec<String>),
    /// This replica watches these leases, and will speak up if they change.
    Watched(Vec<String>),
    /// The project has more workers than a replica keeps track of.
    Refused,
}

/// A run or a tool call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub stream: StreamId,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offered {
    pub work: Work,
    /// When it began to wait for a worker.
    pub since: Timestamp,
}
