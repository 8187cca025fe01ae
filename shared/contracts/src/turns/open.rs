//! The turns that have not ended.

use std::collections::BTreeMap;

use everturn_base::{
    Payload, Recorded, Reducer, Skip, Timestamp,
    obligation::{Fault, Outcome},
};
use serde::{Deserialize, Serialize};

use super::{CodeRun, External, Status, Turn, TurnError, Wait};
use crate::{
    account,
    calls::CallEvent,
    context::EXHAUSTED,
    conversation::{ConversationEvent, ModelCall, PauseReason, Policy, Reply, TOO_LARGE},
    external,
    model::Finish,
    task::TaskEvent,
    work::{self, Release, RunBegun, RunEnded, WorkEvent},
};

pub const STEP_SEPARATOR: &str = "\n\n";

/// The open turns, by the offset of each one's message.
///
/// A turn depends on nothing before its message, so a fold may begin at any offset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenTurns(pub BTreeMap<u64, OpenTurn>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTurn {
    /// The turn so far. Its text covers only the steps that have ended.
    pub turn: Turn,
    /// The offset of the turn's open model call or live `model` step, or the turn's own offset if an app answers it.
    pub call: Option<u64>,
    /// The number of that call's attempt, while one is under way.
    pub streaming: Option<u32>,
    pub pause: Option<PauseReason>,
    /// What is known of the app, if an app answers the turn.
    pub external: Option<External>,
    /// What is known of the run, if an agent's code answers the turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<CodeRun>,
    /// The turns that are answered together, including this one. The list is empty while the turn is queued.
    together: Vec<u64>,
    has_step: bool,
    is_cancelled: bool,
    /// Its open tool calls, each with the approvals that it waits for.
    approvals: BTreeMap<u64, Vec<String>>,
    /// The accounts that some of those calls wait for.
    #[serde(default)]
    accounts: BTreeMap<u64, Vec<account::Request>>,
    /// The workers that its run, or some of those calls, wait for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unclaimed: BTreeMap<u64, Vec<Wait>>,
}

impl Reducer for OpenTurns {
    type Consumes = ConversationEvent;

    fn reduce(&mut self, event: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        self.advance(event).map(drop)
    }
}

impl OpenTurns {
    /// Folds an event, and returns the turns that it ended.
    pub fn advance(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<Vec<(u64, Turn)>, Skip> {
        if let ConversationEvent::Message(message) = &recorded.event {
            message.check().map_err(|invalid| Skip::because(invalid.to_string()))?;
            let mut open = OpenTurn::new(recorded.offset, recorded.time);
            if message.policy == Policy::Context {
                open.turn.status = Status::Succeeded;
                open.turn.ended_at = Some(recorded.time);
                return Ok(vec![(recorded.offset, open.turn)]);
            }
            if message.policy == Policy::External {
                open.leave_to_app(recorded.offset, recorded.time);
            }
            self.0.insert(recorded.offset, open);
            return Ok(Vec::new());
        }
        let ended = self.0.extract_if(.., |id, open| {
            open.apply(*id, recorded);
            !open.turn.status.is_open()
        });
        let end =
            |turn| Turn { ended_at: Some(recorded.time), last_error: None, waiting_for: Vec::new(), ..turn };
        Ok(ended.map(|(id, open)| (id, end(open.turn))).collect())
    }
}

impl OpenTurn {
    fn new(offset: u64, created_at: Timestamp) -> Self {
        let turn = Turn {
            id: offset.to_string(),
            status: Status::Queued,
            text: String::new(),
            output: None,
            waiting_for: Vec::new(),
            error: None,
            last_error: None,
            warnings: Vec::new(),
            agent: None,
            revision: None,
            model: None,
            attempts: 0,
            finish: None,
            usage: None,
            created_at,
            ended_at: None,
        };
        Self {
            turn,
            call: None,
            streaming: None,
            pause: None,
            external: None,
            code: None,
            together: Vec::new(),
            has_step: false,
            is_cancelled: false,
            approvals: BTreeMap::new(),
            accounts: BTreeMap::new(),
            unclaimed: BTreeMap::new(),
        }
    }

    fn leave_to_app(&mut self, id: u64, heard_at: Timestamp) {
        (self.call, self.streaming, self.together) = (Some(id), Some(external::ATTEMPT), vec![id]);
        (self.turn.status, self.turn.attempts) = (Status::Running, external::ATTEMPT);
        self.external = Some(External { heard_at, cutoff: None });
    }

    /// Returns whether the turn is still waiting for a model call or a run to take it up.
    pub fn is_queued(&self) -> bool {
        self.together.is_empty()
    }

    /// Returns whether the turn was cancelled, and is waiting for its model call to stop.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    fn apply(&mut self, id: u64, recorded: &Recorded<ConversationEvent>) {
        let is_between_calls = |turns: &[u64]| self.call.is_none() && turns.contains(&id);
        match &recorded.event {
            ConversationEvent::CancelRequested(cancel) => {
                self.is_cancelled |= cancel.turn == id || self.together.contains(&cancel.turn);
            }
            ConversationEvent::Refused(refusal) if is_between_calls(&refusal.turns) => {
                self.fail(Some((&refusal.error).into()))
            }
            // Code may have other steps that wait for the pause to end while a `model` step is live.
            ConversationEvent::TurnsPaused(paused)
                if (self.call.is_none() || self.code.is_some()) && paused.turns.contains(&id) =>
            {
                self.pause = Some(paused.reason)
            }
            ConversationEvent::Resumed(_) => self.pause = None,
            ConversationEvent::Requested(call) if is_between_calls(&call.turns) => {
                self.begin(recorded.offset, call)
            }
            ConversationEvent::Started(started) if self.call == Some(started.request) => {
                self.streaming = Some(started.attempt);
                self.turn.attempts += 1;
            }
            ConversationEvent::AttemptFailed(failed) if self.call == Some(failed.request) => {
                self.streaming = None;
                self.turn.last_error = Some((&failed.error).into());
            }
            ConversationEvent::Settled(settled) if self.call == Some(settled.request) => {
                self.settle(&settled.outcome)
            }
            ConversationEvent::Spent(spent)
                if self.code.as_ref().is_some_and(|code| code.has_step(spent.request)) =>
            {
                *self.turn.usage.get_or_insert_default() += spent.usage;
                self.turn.model = Some(spent.model.to_string());
            }
            ConversationEvent::Work(WorkEvent::RunBegun(run))
                if self.is_queued() && run.turns.contains(&id) =>
            {
                self.begin_run(recorded.offset, run)
            }
            ConversationEvent::Work(event) => {
                self.follow_workers(event);
                self.follow_steps(recorded.offset, event);
            }
            ConversationEvent::Spent(spent) if self.call == Some(spent.request) => {
                *self.turn.usage.get_or_insert_default() += spent.usage;
            }
            ConversationEvent::Call(event) => self.follow_call(id, event.call(recorded.offset), event),
            ConversationEvent::Task(TaskEvent::Waiting(task)) if self.approvals.contains_key(&task.call) => {
                self.approvals.insert(task.call, task.approvals.clone());
                self.accounts.insert(task.call, task.accounts.clone());
                let workers =
                    task.workers.iter().map(|name| Wait::Worker { name: name.clone(), error: None });
                self.unclaimed.insert(task.call, workers.collect());
            }
            ConversationEvent::Task(TaskEvent::Finished(task)) if self.approvals.contains_key(&task.call) => {
                *self.turn.usage.get_or_insert_default() += task.usage;
            }
            ConversationEvent::External(event) if let Some(external) = &mut self.external => {
                external.apply(
                    (id, &mut self.turn),
                    self.is_cancelled,
                    (recorded.offset, recorded.time, event),
                );
            }
            _ => return,
        }
        if self.turn.status.is_open() {
            self.update_status();
        }
    }

    fn update_status(&mut self) {
        let approvals = self.approvals.values().flatten().map(|id| Wait::Approval { id: id.clone() });
        let accounts = self.accounts.values().flatten().cloned().map(Wait::Account);
        let pause = self.pause.map(|reason| Wait::Resume { reason });
        let workers = self.unclaimed.values().flatten().cloned();
        let steps = self.code.iter().flat_map(CodeRun::waits);
        self.turn.waiting_for = approvals.chain(accounts).chain(pause).chain(workers).chain(steps).collect();
        self.turn.waiting_for.dedup();
        self.turn.status = if self.is_cancelled && self.call.is_none() {
            Status::Cancelled
        } else if !self.turn.waiting_for.is_empty() {
            Status::Waiting
        } else if self.is_queued() {
            Status::Queued
        } else {
            Status::Running
        };
    }

    fn begin(&mut self, request: u64, call: &ModelCall) {
        (self.call, self.pause) = (Some(request), None);
        self.together.clone_from(&call.turns);
        self.turn.agent = Some(call.agent.clone());
        self.turn.revision = Some(call.revision);
        self.warn(&call.warnings);
        self.turn.model = call.models.first().map(ToString::to_string);
    }

    fn begin_run(&mut self, offset: u64, run: &RunBegun) {
        (self.code, self.pause) = (Some(CodeRun::new(offset)), None);
        self.together.clone_from(&run.turns);
        (self.turn.agent, self.turn.revision) = (Some(run.agent.clone()), Some(run.revision));
    }

    /// Tracks whether the turn's run, and its calls to workers' tools, have a worker.
    fn follow_workers(&mut self, event: &WorkEvent) {
        let run = self.code.as_ref().map(|code| code.id);
        let (work, parked) = match event {
            WorkEvent::Unclaimed(unclaimed)
                if run == Some(unclaimed.work) || self.approvals.contains_key(&unclaimed.work) =>
            {
                // A run that is held keeps its reason.
                let wait = || vec![Wait::Worker { name: unclaimed.name.clone(), error: None }];
                self.unclaimed.entry(unclaimed.work).or_insert_with(wait);
                (unclaimed.work, Vec::new())
            }
            WorkEvent::Claimed(claimed) => {
                self.unclaimed.remove(&claimed.work);
                (claimed.work, Vec::new())
            }
            WorkEvent::Released(released) if run == Some(released.work) => match &released.reason {
                Release::Parked { steps } => (released.work, steps.clone()),
                Release::Held { error } => {
                    let name = self.turn.agent.clone().unwrap_or_default();
                    self.unclaimed
                        .insert(released.work, vec![Wait::Worker { name, error: Some(error.into()) }]);
                    return;
                }
                Release::Lapsed | Release::Drained => return,
            },
            _ => return,
        };
        if let Some(code) = self.code.as_mut().filter(|code| code.id == work) {
            code.parked = parked;
        }
    }

    fn follow_steps(&mut self, offset: u64, event: &WorkEvent) {
        let Some(code) = &mut self.code else { return };
        match event {
            WorkEvent::StepBegun(step) if step.run == code.id => code.begin_step(offset, step),
            WorkEvent::StepFinished(finished) => {
                code.finish_step(finished, &mut self.turn);
                if self.is_cancelled && self.call == Some(finished.step) {
                    code.withdraw_open_steps(&mut self.turn);
                }
            }
            WorkEvent::Released(released) if released.work == code.id => {
                code.withdraw_open_steps(&mut self.turn)
            }
            WorkEvent::RunEnded(ended) if ended.run == code.id => {
                code.withdraw_open_steps(&mut self.turn);
                return self.end_run(ended);
            }
            _ => return,
        }
        let live = code.live_step();
        // Readers take a new attempt to mean new live text, so a step counts only once it is live.
        self.turn.attempts += u32::from(live.is_some() && live != self.call);
        (self.call, self.streaming) = (live, live.map(|_| work::ATTEMPT));
    }

    fn end_run(&mut self, ended: &RunEnded) {
        if self.is_cancelled {
            self.turn.status = Status::Cancelled;
            return;
        }
        self.turn.add_step(&ended.text);
        if let Some(error) = &ended.error {
            return self.fail(Some(error.into()));
        }
        (self.turn.status, self.turn.finish) = (Status::Succeeded, Some(Finish::Stop));
        self.turn.output.clone_from(&ended.output);
    }

    fn follow_call(&mut self, id: u64, call: u64, event: &CallEvent) {
        match event {
            CallEvent::Requested(request) if request.turns.contains(&id) => {
                drop(self.approvals.insert(call, Vec::new()))
            }
            CallEvent::Asked(asked) if let Some(ids) = self.approvals.get_mut(&call) => {
                ids.push(asked.id.clone())
            }
            CallEvent::Decided(_) if let Some(ids) = self.approvals.get_mut(&call) => ids.clear(),
            CallEvent::AccountNeeded(needed) if self.approvals.contains_key(&call) => {
                self.accounts.insert(call, vec![needed.request.clone().for_readers()]);
            }
            CallEvent::AccountConnected(_) => {
                self.accounts.remove(&call);
            }
            CallEvent::Settled(_) => {
                self.approvals.remove(&call);
                self.unclaimed.remove(&call);
                self.accounts.remove(&call);
            }
            _ => {}
        }
    }

    fn settle(&mut self, outcome: &Outcome<Reply>) {
        (self.call, self.streaming, self.turn.last_error) = (None, None, None);
        match outcome {
            Outcome::Succeeded(reply) => self.take_reply(reply),
            Outcome::Cancelled { output } => {
                self.turn.add_step(output);
                self.is_cancelled = true;
            }
            Outcome::Failed(fault) if fault.code == EXHAUSTED => {}
            // The messages were too large together, so this turn is queued again to be answered alone.
            Outcome::Failed(fault)
                if fault.code == TOO_LARGE && self.together.len() > 1 && !self.has_step =>
            {
                self.together.clear();
            }
            failure => self.fail(TurnError::of(failure)),
        }
    }

    fn take_reply(&mut self, reply: &Reply) {
        self.has_step = true;
        self.warn(&reply.warnings);
        self.turn.add_step(&reply.text);
        self.turn.model = Some(reply.model.to_string());
        if let Some(usage) = reply.usage {
            *self.turn.usage.get_or_insert_default() += usage;
        }
        if reply.ends_turn() {
            (self.turn.status, self.turn.finish) = (Status::Succeeded, Some(reply.finish));
            self.turn.output = reply.is_json.then(|| Payload::from_json(reply.text.clone()).ok()).flatten();
            if reply.finish == Finish::Silent {
                self.turn.text.clear();
            }
        }
    }

    fn warn(&mut self, warnings: &[Fault]) {
        for warning in warnings.iter().map(TurnError::from) {
            if !self.turn.warnings.contains(&warning) {
                self.turn.warnings.push(warning);
            }
        }
    }

    fn fail(&mut self, error: Option<TurnError>) {
        (self.turn.status, self.turn.error) = (Status::Failed, error);
    }
}

impl Turn {
    pub fn add_step(&mut self, text: &str) {
        if !self.text.is_empty() && !text.is_empty() {
            self.text.push_str(STEP_SEPARATOR);
        }
        self.text.push_str(text);
    }
}
