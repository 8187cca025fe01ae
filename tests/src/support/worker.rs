//! A user's worker, as a small client of the worker protocol. It does only what the test tells it to.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use super::{api::Api, until};

/// Clones are one worker. Set `api` on a clone to reach another gateway.
#[derive(Clone)]
pub struct Worker {
    pub api: Api,
    pub id: String,
    pub build: String,
    pub agents: Vec<String>,
    pub tools: Vec<String>,
    /// How many leases it holds at most.
    pub slots: usize,
    pub is_draining: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    holding: Vec<String>,
    /// The leases that have arrived, and that the test has not asked for yet.
    unread: VecDeque<Value>,
}

fn id_of(lease: &Value) -> &str {
    lease["id"].as_str().unwrap()
}

impl Worker {
    pub fn new(api: &Api, id: &str) -> Self {
        Self {
            api: api.clone(),
            id: id.to_owned(),
            build: "build-1".to_owned(),
            agents: Vec::new(),
            tools: Vec::new(),
            slots: 8,
            is_draining: false,
            state: Arc::default(),
        }
    }

    pub fn of_build(self, build: &str) -> Self {
        Self { build: build.to_owned(), ..self }
    }

    pub fn with_slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// Declares the `agents` and `tools` in `body`, and serves them from now on.
    pub async fn declare(self, mut body: Value) -> Self {
        let names = |list: &Value| -> Vec<String> {
            list.as_array().into_iter().flatten().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
        };
        let (agents, tools) = (names(&body["agents"]), names(&body["tools"]));
        body["protocol"] = json!(1);
        let (status, answer) = self.api.call(Method::POST, "work/declare", body).await;
        assert!(status < 300, "{answer}");
        Self { agents, tools, ..self }
    }

    pub async fn serving(self, agent: &str) -> Self {
        self.declare(json!({"agents": [{"name": agent}]})).await
    }

    /// Returns the body of its next claim.
    pub fn claim_body(&self) -> Value {
        let holding = self.state.lock().holding.clone();
        json!({
            "protocol": 1, "sdk": "tests", "worker": self.id, "build": self.build, "agents": self.agents,
            "tools": self.tools, "slots": self.slots.saturating_sub(holding.len()), "holding": holding,
            "draining": self.is_draining,
        })
    }

    /// Sends one claim, and returns its answer. Dropping the future hangs up, as a killed worker does.
    pub async fn claim(&self) -> Value {
        let (status, answer) = self.api.call(Method::POST, "work/claim", self.claim_body()).await;
        assert_eq!(status, 200, "{answer}");
        let state = &mut *self.state.lock();
        state.holding.retain(|id| !answer["ended"].as_array().unwrap().contains(&json!(id)));
        for lease in answer["leases"].as_array().unwrap() {
            state.holding.push(id_of(lease).to_owned());
            state.unread.push_back(lease.clone());
        }
        answer
    }

    /// Claims until it has a lease that the test has not seen, and returns that.
    pub async fn take(&self) -> Value {
        until("a lease", async || {
            if self.state.lock().unread.is_empty() {
                self.claim().await;
            }
            self.state.lock().unread.pop_front()
        })
        .await
    }

    /// Waits for a lease that the test has not seen. Something else must be claiming meanwhile.
    pub async fn given(&self) -> Value {
        until("a lease", async || self.state.lock().unread.pop_front()).await
    }

    /// Claims until the lease is in an answer's list `cancelled` or `ended`.
    pub async fn hears(&self, list: &str, lease: &Value) {
        until(list, async || self.claim().await[list].as_array()?.contains(&lease["id"]).then_some(())).await;
    }

    /// Keeps its leases alive during `work`. It then hangs up, so they lapse unless a claim follows within a second.
    pub async fn claiming_during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = Box::pin(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                _ = self.claim() => {}
            }
        }
    }

    /// Posts to one of a lease's routes, such as `wait`.
    pub async fn post(&self, lease: &Value, route: &str, body: Value) -> (u16, Value) {
        self.api.call(Method::POST, &format!("work/leases/{}/{route}", id_of(lease)), body).await
    }

    async fn accepted(&self, lease: &Value, route: &str, body: Value) -> Value {
        let (status, answer) = self.post(lease, route, body).await;
        assert!(status < 300, "{route}: {answer}");
        answer
    }

    /// Begins one step, and returns its entry in the answer.
    pub async fn begin(&self, lease: &Value, step: Value) -> Value {
        self.accepted(lease, "steps", json!({"begin": [step]})).await["steps"][0].take()
    }

    pub async fn finish(&self, lease: &Value, finish: Value) {
        self.accepted(lease, "steps", json!({"finish": [finish]})).await;
        if lease["kind"] == "call" {
            self.forget(lease);
        }
    }

    pub async fn end(&self, lease: &Value, body: Value) {
        self.accepted(lease, "end", body).await;
        self.forget(lease);
    }

    /// Leaves a lease out of its later claims.
    pub fn forget(&self, lease: &Value) {
        self.state.lock().holding.retain(|id| id != id_of(lease));
    }
}
