//! The turns that have not ended.

use std::collections::BTreeMap;

use everturn_base::{
    Payload, Recorded, Reducer, Skip, Timestamp,
    obligation::{Fault, Outcome},
};
use serde::{Deserialize, Serialize};

use super::{CodeRun, External, HeldReply, Status, Turn, TurnError, Wait, add_step, waits::CallWaits};
use crate::{
    context::EXHAUSTED,
    conversation::{ConversationEvent, ModelCall, PauseReason, Policy, Reply, TOO_LARGE, TurnsJoined},
    external,
    guard::{Ruling, Subject},
    model::Finish,
    task::TaskEvent,
    work::{self, Release, RunBegun, RunEnded, WorkEvent},
};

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
    /// What the agent says is held back for guards, so none of it streams.
    pub is_guarded: bool,
    /// The reply that its guards are judging.
    pub held: Option<HeldReply>,
    waits: CallWaits,
}

impl Reducer for OpenTurns {
    const VERSION: u32 = 2;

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
            is_guarded: false,
            held: None,
            waits: CallWaits::default(),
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
                self.streaming = Some(started.attempt).filter(|_| !self.is_guarded);
                self.turn.attempts += 1;
            }
            ConversationEvent::AttemptFailed(failed) if self.call == Some(failed.request) => {
                self.streaming = None;
                self.turn.last_error = Some((&failed.error).into());
            }
            ConversationEvent::Settled(settled) if self.call == Some(settled.request) => {
                self.settle(recorded.offset, &settled.outcome)
            }
            ConversationEvent::Spent(spent)
                if self.code.as_ref().is_some_and(|code| code.has_step(spent.request)) =>
            {
                *self.turn.usage.get_or_insert_default() += spent.usage;
                self.turn.model = Some(spent.model.to_string());
            }
            ConversationEvent::Work(WorkEvent::RunBegun(run))
                if self.code.is_none() && is_between_calls(&run.turns) =>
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
            ConversationEvent::Call(event) => self.waits.follow_call(id, recorded.offset, event),
            ConversationEvent::Task(TaskEvent::Waiting(task)) if self.waits.has_call(task.call) => {
                self.waits.follow_task(task)
            }
            ConversationEvent::Joined(joined) if joined.turns.contains(&id) => self.join(joined),
            ConversationEvent::HandedOff(handoff) if handoff.turns.contains(&id) => {
                (self.turn.agent, self.turn.revision) = (Some(handoff.agent.clone()), Some(handoff.revision));
                if let Some(code) = &mut self.code {
                    code.has_handed_off = true;
                }
            }
            ConversationEvent::Replied(reply) if self.is_queued() => {
                (self.turn.status, self.turn.text) = (Status::Succeeded, reply.text.clone());
            }
            ConversationEvent::Judged(judged) => {
                let held = self.held.take_if(|held| held.subject == judged.subject);
                if held.is_some() || (judged.subject == id && self.is_queued()) {
                    self.obey(held, &judged.ruling);
                }
            }
            ConversationEvent::Task(TaskEvent::Finished(task)) if self.waits.has_call(task.call) => {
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
        let pause = self.pause.map(|reason| Wait::Resume { reason });
        let workers = self.waits.unclaimed.values().flatten().cloned();
        let steps = self.code.iter().flat_map(CodeRun::waits);
        self.turn.waiting_for = self.waits.for_people().chain(pause).chain(workers).chain(steps).collect();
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
        (self.call, self.pause, self.is_guarded) = (Some(request), None, call.guarded);
        self.together.clone_from(&call.turns);
        self.turn.agent = Some(call.agent.clone());
        self.turn.revision = Some(call.revision);
        self.warn(&call.warnings);
        self.turn.model = call.models.first().map(ToString::to_string);
    }

    fn begin_run(&mut self, offset: u64, run: &RunBegun) {
        self.is_guarded = run.guards.iter().any(|guard| guard.on == Subject::Reply);
        (self.code, self.pause) = (Some(CodeRun::new(offset, self.is_guarded)), None);
        self.together.clone_from(&run.turns);
        (self.turn.agent, self.turn.revision) = (Some(run.agent.clone()), Some(run.revision));
    }

    fn join(&mut self, joined: &TurnsJoined) {
        if self.is_queued() {
            // Its message has been used, so it can never be queued again.
            (self.has_step, self.is_guarded, self.pause) = (true, joined.guarded, None);
            self.code = joined.run.map(|run| CodeRun::new(run, joined.guarded));
            self.turn.agent = Some(joined.agent.clone());
            self.waits.questions = joined.questions.iter().cloned().collect();
        }
        self.together.clone_from(&joined.turns);
    }

    /// Applies the guards' ruling on a reply that was held, or else on the turn's message.
    fn obey(&mut self, held: Option<HeldReply>, ruling: &Ruling) {
        match (ruling, held) {
            (Ruling::Blocked { error, text }, _) => {
                self.turn.add_step(text);
                self.fail(Some(error.into()));
            }
            (Ruling::Allowed, Some(held)) => held.release(&mut self.turn),
            (Ruling::Rewritten { text }, Some(held)) => held.rewritten(text).release(&mut self.turn),
            (_, None) => {}
        }
    }

    /// Adds a reply to the turn, or holds it back if guards must judge it first.
    fn offer(&mut self, reply: HeldReply) {
        if self.is_guarded && !reply.is_empty() {
            self.held = Some(reply);
        } else {
            reply.release(&mut self.turn);
        }
    }

    /// Tracks whether the turn's run, and its calls to workers' tools, have a worker.
    fn follow_workers(&mut self, event: &WorkEvent) {
        let run = self.code.as_ref().map(|code| code.id);
        let (work, parked) = match event {
            WorkEvent::Unclaimed(unclaimed)
                if run == Some(unclaimed.work) || self.waits.has_call(unclaimed.work) =>
            {
                // A run that is held keeps its reason.
                let wait = || vec![Wait::Worker { name: unclaimed.name.clone(), error: None }];
                self.waits.unclaimed.entry(unclaimed.work).or_insert_with(wait);
                (unclaimed.work, Vec::new())
            }
            WorkEvent::Claimed(claimed) => {
                self.waits.unclaimed.remove(&claimed.work);
                (claimed.work, Vec::new())
            }
            WorkEvent::Released(released) if run == Some(released.work) => match &released.reason {
                Release::Parked { steps } => (released.work, steps.clone()),
                Release::Held { error } => {
                    let name = self.turn.agent.clone().unwrap_or_default();
                    self.waits
                        .unclaimed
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
                code.finish_step(finished, &mut self.turn.text);
                if self.is_cancelled && self.call == Some(finished.step) {
                    code.withdraw_open_steps(&mut self.turn.text);
                }
            }
            WorkEvent::Released(released) if released.work == code.id => {
                code.withdraw_open_steps(&mut self.turn.text)
            }
            WorkEvent::RunEnded(ended) if ended.run == code.id => {
                code.withdraw_open_steps(&mut self.turn.text);
                return self.end_run(offset, ended);
            }
            _ => return,
        }
        let live = code.live_step();
        // Readers take a new attempt to mean new live text, so a step counts only once it is live.
        self.turn.attempts += u32::from(live.is_some() && live != self.call);
        (self.call, self.streaming) = (live, live.filter(|_| !self.is_guarded).map(|_| work::ATTEMPT));
    }

    fn end_run(&mut self, offset: u64, ended: &RunEnded) {
        let Some(code) = self.code.take() else { return };
        (self.call, self.streaming) = (None, None);
        if self.is_cancelled {
            self.turn.status = Status::Cancelled;
            return;
        }
        if let Some(error) = &ended.error {
            self.turn.add_step(if self.is_guarded { "" } else { &ended.text });
            return self.fail(Some(error.into()));
        }
        let mut text = code.withheld.unwrap_or_default();
        add_step(&mut text, &ended.text);
        let finish = (!code.has_handed_off).then_some(Finish::Stop);
        self.offer(HeldReply { subject: offset, text, output: ended.output.clone(), finish });
    }

    fn settle(&mut self, offset: u64, outcome: &Outcome<Reply>) {
        (self.call, self.streaming, self.turn.last_error) = (None, None, None);
        match outcome {
            Outcome::Succeeded(reply) => self.take_reply(offset, reply),
            Outcome::Cancelled { output } => {
                self.turn.add_step(if self.is_guarded { "" } else { output });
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

    fn take_reply(&mut self, offset: u64, reply: &Reply) {
        self.has_step = true;
        self.warn(&reply.warnings);
        self.turn.model = Some(reply.model.to_string());
        if let Some(usage) = reply.usage {
            *self.turn.usage.get_or_insert_default() += usage;
        }
        self.offer(HeldReply {
            subject: offset,
            text: reply.text.clone(),
            output: reply.is_json.then(|| Payload::from_json(reply.text.clone()).ok()).flatten(),
            finish: reply.ends_turn().then_some(reply.finish),
        });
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
