//! A user's worker that calls the gateway's code directly, and the events that give it work.

use std::{
    collections::BTreeMap,
    future::{pending, ready},
    sync::Arc,
    time::Duration,
};

use everturn_contracts::{
    calls::ToolCall,
    conversation,
    work::{Release, Released, RunBegun},
};
use everturn_descriptor::api::Result;
use everturn_journal::Journal;
use everturn_sdk::{Event, Outcome, Settled, StreamId, Task, testkit::Sim};
use everturn_workers_contract::{
    Holder, LeaseId,
    claim::{Claim, ClaimAnswer},
    dispatch::Profile,
    survey::{self, Survey},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const AGENT: &str = "billing";
pub const TOOL: &str = "refund";
/// The turn of every run. No test here needs its message.
pub const TURN: u64 = 1;

pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

pub fn run_of(agent: &str) -> RunBegun {
    parse(json!({"turns": [TURN], "agent": agent, "revision": 1}))
}

pub fn call_to_tool(timeout_seconds: u64) -> ToolCall {
    parse(json!({
        "turns": [TURN], "origin": {"model": {"request": 1, "index": 0}}, "tool": TOOL, "arguments": {},
        "target": {"function": {"domain": "workers", "tool": {"name": TOOL, "revision": 1}}},
        "timeout_seconds": timeout_seconds,
    }))
}

pub async fn deploy(sim: &Sim) {
    sim.deploy(everturn_workers::domain).await;
}

/// Appends an event to a new conversation of the project `default`.
pub async fn begin(sim: &Sim, id: &str, event: impl Event) -> StreamId {
    let stream = conversation::stream("default", id).unwrap();
    sim.append(&stream, event).await;
    stream
}

pub async fn releases(sim: &Sim, stream: &StreamId) -> Vec<Release> {
    sim.events::<Released>(stream).await.into_iter().map(|it| it.event.reason).collect()
}

/// Returns how each of a conversation's calls has ended.
pub async fn outcomes(sim: &Sim, stream: &StreamId) -> Vec<&'static str> {
    let name = |outcome: &Outcome<_>| match outcome {
        Outcome::Succeeded(_) => "succeeded",
        Outcome::Uncertain(_) => "uncertain",
        Outcome::Cancelled { .. } => "cancelled",
        _ => "failed",
    };
    sim.events::<Settled<ToolCall>>(stream).await.iter().map(|it| name(&it.event.outcome)).collect()
}

pub async fn surveyed(sim: &Sim) -> Survey {
    survey::of_project(sim.journal(), "default").await.unwrap()
}

#[derive(Clone)]
pub struct Worker {
    journal: Journal,
    pub project: String,
    pub profile: Profile,
    pub slots: u32,
    pub heard: Arc<Mutex<Heard>>,
}

/// What a worker's claims were answered with.
#[derive(Default)]
pub struct Heard {
    pub answers: usize,
    pub leases: Vec<LeaseId>,
    pub cancelled: Vec<String>,
    pub ended: Vec<String>,
    holding: BTreeMap<String, LeaseId>,
}

impl Worker {
    pub fn new(journal: &Journal, id: &str) -> Self {
        let profile = Profile {
            id: id.to_owned(),
            build: "old".to_owned(),
            agents: [AGENT.to_owned()].into(),
            tools: [TOOL.to_owned()].into(),
            ..Profile::default()
        };
        Self {
            journal: journal.clone(),
            project: "default".to_owned(),
            profile,
            slots: 8,
            heard: Arc::default(),
        }
    }

    pub fn of_build(mut self, build: &str) -> Self {
        build.clone_into(&mut self.profile.build);
        self
    }

    pub fn with_slots(self, slots: u32) -> Self {
        Self { slots, ..self }
    }

    /// Returns the gateway's part of the next claim.
    pub fn request(&self) -> impl Future<Output = Result<ClaimAnswer>> + use<> {
        let (journal, holding) = (self.journal.clone(), self.heard.lock().holding.clone());
        let slots = self.slots.saturating_sub(holding.len() as u32);
        let claim = Claim { project: self.project.clone(), worker: self.profile.clone(), slots, holding };
        async move { claim.wait(&journal, pending(), || ready(Ok(()))).await }
    }

    /// Takes in an answer, and returns its new leases.
    pub fn hear(&self, answer: ClaimAnswer) -> Vec<LeaseId> {
        let leases =
            Vec::from_iter(answer.leases.iter().map(|it| LeaseId::parse(&self.project, &it.id).unwrap()));
        let heard = &mut *self.heard.lock();
        heard.answers += 1;
        heard.holding.retain(|_, id| !answer.ended.contains(&id.to_string()));
        heard.holding.extend(leases.iter().map(|id| (id.nonce.clone(), id.clone())));
        heard.leases.extend(leases.iter().cloned());
        heard.cancelled.extend(answer.cancelled);
        heard.ended.extend(answer.ended);
        leases
    }

    pub fn forget(&self, lease: &LeaseId) {
        self.heard.lock().holding.remove(&lease.nonce);
    }

    /// Keeps a claim open. Dropping the task hangs up, as a killed worker does.
    pub fn start(&self) -> Task {
        self.claim_times(usize::MAX)
    }

    /// Sends this many claims, and then freezes.
    pub fn claim_times(&self, times: usize) -> Task {
        let worker = self.clone();
        self.journal.host().spawn(async move {
            for _ in 0..times {
                let answer = worker.request().await.unwrap();
                worker.hear(answer);
            }
        })
    }

    /// Returns the conversation of each lease that it has been given, in order.
    pub fn conversations(&self) -> Vec<String> {
        self.heard.lock().leases.iter().map(|lease| lease.stream.name().to_owned()).collect()
    }

    /// Waits for its first lease. A crash of the domain may delay that by some seconds.
    pub async fn first_lease(&self, sim: &Sim) -> Holder {
        for _ in 0..20 {
            sim.settle().await;
            let first = self.heard.lock().leases.first().map(LeaseId::to_string);
            match first {
                Some(id) => return Holder::open(&self.journal, &self.project, &id).await.unwrap(),
                None => sim.advance(SECOND / 2).await,
            }
        }
        panic!("{} was given no lease", self.profile.id);
    }
}

/// Begins a step, and returns its entry in the answer.
pub async fn begin_step(lease: &Holder, step: Value) -> Value {
    json!(lease.steps(parse(json!({"begin": [step]})), None).await.unwrap())[0].take()
}
