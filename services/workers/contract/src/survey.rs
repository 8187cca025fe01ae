//! Asks the domain's replicas for the workers that they know, and for the work that waits.

use std::{collections::BTreeMap, time::Duration};

use everturn_base::Timestamp;
use everturn_contracts::work::DOMAIN;
use everturn_journal::Journal;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use utoipa::ToSchema;

use crate::{
    dispatch::{Profile, REPEAT_EVERY, TOPIC, ToDomain, Want, reply_topic},
    protocol::WorkKind,
};

/// A replica that stays silent this long is taken for dead.
const PATIENCE: Duration = Duration::from_secs(3);

/// A replica answers in parts, so that no message is large. Each names its project.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Worker(String, WorkerInfo),
    Unclaimed(String, Unclaimed),
    End,
}

/// A worker that has been heard from in the last seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerInfo {
    #[serde(flatten)]
    pub profile: Profile,
    /// How many more leases it can take.
    pub slots: u32,
    /// How many leases it holds.
    pub running: usize,
}

impl From<&Want> for WorkerInfo {
    fn from(want: &Want) -> Self {
        Self { profile: want.worker.clone(), slots: want.slots, running: want.holding.len() }
    }
}

/// The turns of one agent, or the calls to one tool, that wait for a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = UnclaimedWork)]
pub struct Unclaimed {
    pub kind: WorkKind,
    pub name: String,
    pub count: usize,
    /// How many of them no running worker may take. The others wait for a free slot.
    pub unserved: usize,
    /// When the oldest began to wait.
    #[schema(value_type = String, format = DateTime)]
    pub oldest_at: Timestamp,
}

/// A project's workers, and the work that waits for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Workers)]
pub struct Survey {
    pub workers: Vec<WorkerInfo>,
    pub unclaimed: Vec<Unclaimed>,
}

impl Survey {
    fn add_worker(&mut self, worker: WorkerInfo) {
        if let Err(place) = self.workers.binary_search_by(|known| known.profile.id.cmp(&worker.profile.id)) {
            self.workers.insert(place, worker);
        }
    }

    fn add_unclaimed(&mut self, part: Unclaimed) {
        match self.unclaimed.binary_search_by(|sum| (sum.kind, &sum.name).cmp(&(part.kind, &part.name))) {
            Ok(place) => {
                let sum = &mut self.unclaimed[place];
                sum.count += part.count;
                sum.unserved += part.unserved;
                sum.oldest_at = sum.oldest_at.min(part.oldest_at);
            }
            Err(place) => self.unclaimed.insert(place, part),
        }
    }
}

/// The workers of an installation's projects, and the work that waits for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = AllWorkers)]
pub struct Surveys {
    /// Whether the `workers` domain answered. If not, no work is handed out, and none is listed.
    pub is_dispatching: bool,
    /// The projects that have workers or unclaimed work.
    pub projects: BTreeMap<String, Survey>,
}

/// Surveys one project. Returns `None` if the domain is not running.
pub async fn of_project(journal: &Journal, project: &str) -> Option<Survey> {
    let mut surveys = ask(journal, Some(project)).await;
    surveys.is_dispatching.then(|| surveys.projects.remove(project).unwrap_or_default())
}

/// Surveys every project. If the domain is not running, it listens for the workers that wait in vain.
pub async fn of_installation(journal: &Journal) -> Surveys {
    let mut surveys = ask(journal, None).await;
    if !surveys.is_dispatching {
        let messages = journal.broadcasts::<ToDomain>(TOPIC).await;
        let mut messages = messages.take_until(Box::pin(sleep(REPEAT_EVERY + REPEAT_EVERY / 4)));
        while let Some(message) = messages.next().await {
            if let ToDomain::Want(want) = message {
                surveys.projects.entry(want.project.clone()).or_default().add_worker(WorkerInfo::from(&want));
            }
        }
    }
    surveys
}

/// Joins the replicas' answers. Each knows every worker, but only its own streams' work.
async fn ask(journal: &Journal, project: Option<&str>) -> Surveys {
    let mut awaited = everturn_fleet::count_workers(journal, DOMAIN).await;
    let id = hex::encode(journal.host().random::<12>());
    let parts = journal.broadcasts::<Part>(&reply_topic(&id)).await;
    journal.broadcast(TOPIC, &ToDomain::Survey { project: project.map(str::to_owned), id }).await;
    let (mut parts, mut surveys) = (parts.take_until(Box::pin(sleep(PATIENCE))), Surveys::default());
    while awaited > 0
        && let Some(part) = parts.next().await
    {
        match part {
            Part::Worker(project, worker) => surveys.projects.entry(project).or_default().add_worker(worker),
            Part::Unclaimed(project, work) => {
                surveys.projects.entry(project).or_default().add_unclaimed(work)
            }
            Part::End => {
                awaited -= 1;
                surveys.is_dispatching = true;
            }
        }
    }
    surveys
}
