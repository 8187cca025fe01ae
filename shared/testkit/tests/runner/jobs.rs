//! A processor that does whatever its requests say, and the vendor that it calls.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use everturn_base::FairPool;
use everturn_processor::{
    Attempt, Domain, Failure, Finding, Nothing, Outcome, Performs, Plan, Processor, Recorded, Recovery,
    Reducer, Settled, Skip, Started, StreamId, Streams, Terms, WorkerSettings, event, events, obligation,
};
use everturn_testkit::Sim;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    Harmless,
    Checkable,
    Dangerous,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub kind: Kind,
    pub seconds: u64,
}
obligation!(Job = "test/job" => u32);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Order {
    Cancel(u64),
    Hold(u64),
    Release(u64),
    /// The reducer panics on it.
    Poison,
    /// The reducer panics when this job starts.
    PoisonStart(u64),
}
event!(Order = "test/order", public);

events! {
    pub enum JobEvent { Order(Order), Started(Started<Job>) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Orders {
    cancelled: BTreeSet<u64>,
    held: BTreeSet<u64>,
    poisoned: BTreeSet<u64>,
}

impl Reducer for Orders {
    type Consumes = JobEvent;

    fn reduce(&mut self, recorded: &Recorded<JobEvent>) -> Result<(), Skip> {
        match recorded.event {
            JobEvent::Order(Order::Cancel(job)) => self.cancelled.insert(job),
            JobEvent::Order(Order::Hold(job)) => self.held.insert(job),
            JobEvent::Order(Order::Release(job)) => self.held.remove(&job),
            JobEvent::Order(Order::Poison) => panic!("poison"),
            JobEvent::Order(Order::PoisonStart(job)) => self.poisoned.insert(job),
            JobEvent::Started(Started { request, .. }) if self.poisoned.contains(&request) => {
                panic!("poison")
            }
            JobEvent::Started(_) => true,
        };
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Vendor(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    calls: Vec<(StreamId, String)>,
    failures: VecDeque<Failure>,
    gate: Option<FairPool>,
    findings: VecDeque<Result<Finding<u32>, Failure>>,
}

impl Vendor {
    pub async fn deploy(sim: &Sim) -> (Self, StreamId) {
        Self::deploy_with(sim, WorkerSettings::default()).await
    }

    pub async fn deploy_with(sim: &Sim, settings: WorkerSettings) -> (Self, StreamId) {
        let vendor = Self::default();
        let kept = vendor.clone();
        sim.deploy_with(settings, move || Domain::new("test").in_projects(["*"]).with(kept.clone())).await;
        (vendor, sim.stream("app/jobs"))
    }

    /// Makes the jobs of each stream with `gated` in its name wait for one of this many slots.
    pub fn gate(&self, slots: u64) -> FairPool {
        self.0.lock().gate.insert(FairPool::new(slots)).clone()
    }

    pub fn fails(&self, failure: Failure) {
        self.0.lock().failures.push_back(failure);
    }

    pub fn finds(&self, finding: Result<Finding<u32>, Failure>) {
        self.0.lock().findings.push_back(finding);
    }

    pub fn keys(&self) -> Vec<String> {
        self.0.lock().calls.iter().map(|(_, key)| key.clone()).collect()
    }

    pub fn streams(&self) -> Vec<StreamId> {
        self.0.lock().calls.iter().map(|(stream, _)| stream.clone()).collect()
    }

    pub fn calls(&self) -> usize {
        self.0.lock().calls.len()
    }
}

impl Processor for Vendor {
    const NAME: &'static str = "jobs";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Orders;
    type Emits = Nothing;
    type Performs = (Job,);

    fn reconcile(&self, orders: &Orders, plan: &mut Plan<Self>) {
        orders.cancelled.iter().for_each(|job| plan.cancel(*job));
        orders.held.iter().for_each(|job| plan.hold(*job));
    }
}

impl Performs<Job> for Vendor {
    fn terms(&self, job: &Job) -> Terms {
        let recovery = match job.kind {
            Kind::Harmless => Recovery::Repeat,
            Kind::Checkable => Recovery::ReadBack,
            Kind::Dangerous => Recovery::Uncertain,
        };
        Terms { recovery, expires_in: 10 * crate::MINUTE, max_failures: 5, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Job>) -> Result<u32, Failure> {
        let gate = self.0.lock().gate.clone().filter(|_| attempt.stream().path().contains("gated"));
        let _slot = match gate {
            Some(gate) => Some(attempt.queue_for(gate.acquire(attempt.stream().project(), 1)).await),
            None => None,
        };
        self.0.lock().calls.push((attempt.stream().clone(), attempt.idempotency_key()));
        if let Some(failure) = self.0.lock().failures.pop_front() {
            return Err(failure);
        }
        attempt.output.push("so far")?;
        tokio::time::sleep(Duration::from_secs(attempt.request.seconds)).await;
        Ok(attempt.number)
    }

    async fn read_back(&self, _: &Attempt<Self, Job>) -> Result<Finding<u32>, Failure> {
        self.0.lock().findings.pop_front().unwrap_or(Ok(Finding::Unknown))
    }
}

pub fn job(kind: Kind, seconds: u64) -> Job {
    Job { kind, seconds }
}

/// Returns each outcome as a word, with its result or its error code.
pub async fn outcomes(sim: &Sim, stream: &StreamId) -> Vec<String> {
    let describe = |settled: Recorded<Settled<Job>>| match settled.event.outcome {
        Outcome::Succeeded(attempt) => format!("succeeded {attempt}"),
        Outcome::Failed(fault) => format!("failed {}", fault.code),
        Outcome::Cancelled { output } => format!("cancelled {output:?}"),
        Outcome::Expired { .. } => "expired".to_owned(),
        Outcome::Uncertain(fault) => format!("uncertain {}", fault.code),
    };
    sim.events(stream).await.into_iter().map(describe).collect()
}
