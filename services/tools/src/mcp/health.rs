//! Remembers which servers have gone silent, so that only one turn waits for each.

use std::{collections::HashMap, sync::Arc, time::Duration};

use everturn_sdk::{Failure, Task};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    endpoint::{Endpoint, Key},
    listing,
};

/// How long a turn waits for each answer of a server that it has not found slow.
const WAIT_LIMIT: Duration = Duration::from_secs(5);
/// A program gets longer, because it must also be loaded.
const PROGRAM_WAIT_LIMIT: Duration = Duration::from_secs(15);
/// How long a server may take when no turn waits for it, or when a call needs it.
pub(super) const LONGEST_START: Duration = Duration::from_secs(45);
/// If a silent server answers within this time, the turn that asked can use it.
const GRACE: Duration = Duration::from_millis(300);
/// What is known of a server is forgotten after this long without a question.
const FORGET_AFTER: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct Health(Mutex<HashMap<Key, ServerHealth>>);

struct ServerHealth {
    state: Arc<watch::Sender<State>>,
    asked_at: Instant,
    /// This probe waits as long as a slow server needs.
    long_probe: Option<Probe>,
    /// This probe is restarted often, because a server that is back may never answer the connections that it
    /// accepted while it was stuck.
    fresh_probe: Option<Probe>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Silent,
    /// The server answered a probe in this time.
    Answered(Duration),
}

struct Probe {
    started_at: Instant,
    _task: Task,
}

impl Health {
    /// Returns how long a listing waits for each answer.
    pub fn wait_limit(&self, endpoint: &Endpoint) -> Duration {
        let usual = if endpoint.is_program() { PROGRAM_WAIT_LIMIT } else { WAIT_LIMIT };
        match self.0.lock().get(&endpoint.key).map(|record| *record.state.borrow()) {
            Some(State::Answered(took)) => (2 * took).clamp(usual, LONGEST_START),
            _ => usual,
        }
    }

    /// Fails almost at once while the server is silent, and tries it again in the background.
    pub async fn check(&self, endpoint: &Endpoint) -> Result<(), Failure> {
        let Some(mut state) = self.probe_if_silent(endpoint) else { return Ok(()) };
        match timeout(GRACE, state.wait_for(|state| *state != State::Silent)).await {
            Ok(_) => Ok(()),
            Err(_) => Err(silent()),
        }
    }

    /// Runs `work`, and marks the server as silent if it has not ended in time.
    pub async fn within<T>(
        &self,
        endpoint: &Endpoint,
        wait_limit: Duration,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        timeout(wait_limit, work).await.unwrap_or_else(|_| Err(self.note_silence(endpoint)))
    }

    pub fn note_silence(&self, endpoint: &Endpoint) -> Failure {
        {
            let mut records = self.0.lock();
            records.retain(|_, record| record.asked_at.elapsed() < FORGET_AFTER);
            if records.get(&endpoint.key).is_none_or(|record| *record.state.borrow() != State::Silent) {
                let (state, asked_at) = (Arc::new(watch::Sender::new(State::Silent)), Instant::now());
                records.insert(
                    endpoint.key,
                    ServerHealth { state, asked_at, long_probe: None, fresh_probe: None },
                );
            }
        }
        self.probe_if_silent(endpoint);
        silent()
    }

    fn probe_if_silent(&self, endpoint: &Endpoint) -> Option<watch::Receiver<State>> {
        let mut records = self.0.lock();
        let record = records.get_mut(&endpoint.key)?;
        record.asked_at = Instant::now();
        if *record.state.borrow() != State::Silent {
            return None;
        }
        let is_older =
            |probe: &Option<Probe>, age| probe.as_ref().is_none_or(|it| it.started_at.elapsed() >= age);
        if is_older(&record.long_probe, LONGEST_START) {
            record.long_probe = Some(Probe::start(endpoint, &record.state));
        } else if !endpoint.is_program() && is_older(&record.fresh_probe, GRACE) {
            record.fresh_probe = Some(Probe::start(endpoint, &record.state));
        }
        Some(record.state.subscribe())
    }
}

impl Probe {
    fn start(endpoint: &Endpoint, state: &Arc<watch::Sender<State>>) -> Self {
        let (host, started_at) = (endpoint.store.host(), Instant::now());
        let (endpoint, state) = (endpoint.clone(), state.clone());
        let probing = async move {
            let trying = async { listing::page(&endpoint.connect().await?, None, 2 * LONGEST_START).await };
            // A refusal is an answer too: a turn learns of it without waiting.
            if let Ok(answer) = timeout(LONGEST_START, trying).await {
                let took = answer.map(|_| started_at.elapsed()).unwrap_or_default();
                state.send_if_modified(|state| {
                    let was_silent = *state == State::Silent;
                    if was_silent {
                        *state = State::Answered(took);
                    }
                    was_silent
                });
            }
        };
        Self { started_at, _task: host.spawn(probing) }
    }
}

fn silent() -> Failure {
    Failure::transient("tool_unreachable", "the server does not answer")
}
