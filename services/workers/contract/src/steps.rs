//! The rules for beginning a step.

use std::{marker::PhantomData, time::Duration};

use everturn_base::{
    Payload,
    obligation::{Fault, Outcome, Started},
};
use everturn_contracts::{
    approval::{Needed, Reason, Required},
    calls::{Handling, OpenCall, Origin, Target, ToolCall},
    limits::TOOL_WAIT,
    tool::{Kind, Tool},
    work::{Release, StepBegun, StepFinished, StepKind},
};
use everturn_descriptor::api::Result;

use crate::{
    board::{Doubt, digest_of_arguments},
    closing::{cancelled, lost, settlement},
    commit::Draft,
    limits,
    protocol::{Begin, clipped},
    work::{Run, Step},
};

/// What the rules need to know from outside the conversation.
#[derive(Default)]
pub(crate) struct Conditions {
    pub is_suspended: bool,
    /// The turn began before a restore, so any of its steps may have run in the time that was lost.
    pub predates_restore: bool,
    /// The dangerous calls that were open in the backup, and so may have run too.
    pub restored_calls: Vec<u64>,
    /// Why no model may be called.
    pub over_budget: Option<Fault>,
    /// The smaller of the turn's token budget and what the conversation's leaves for it.
    pub turn_token_budget: Option<u64>,
    /// The declaration of a call's tool, unless that was deleted.
    pub tool: Option<Tool>,
}

/// What a begin is told.
#[derive(Debug, PartialEq)]
pub(crate) enum Ruling {
    Run {
        is_approved: bool,
        /// The arguments that a guard or an approver has put in place of the step's own.
        edited: Option<Payload>,
    },
    Wait,
    /// The event at this offset holds the step's outcome.
    Recorded(u64),
    /// The step cannot begin, and nothing is recorded of it.
    Refused(Fault),
}

impl Ruling {
    fn run(is_approved: bool, call: Option<&OpenCall>) -> Self {
        let edited = call.filter(|call| call.is_edited).map(|call| call.request.arguments.clone());
        Self::Run { is_approved, edited }
    }
}

fn steered() -> Ruling {
    Ruling::Refused(Fault::new("steered", "a message waits to steer the turn; take it, and begin again"))
}

fn turn_cancelled() -> Ruling {
    Ruling::Refused(Fault::new("cancelled", "the turn was cancelled"))
}

impl Draft {
    /// Begins a step of a run, or answers for one that has begun before.
    pub fn begin(&mut self, id: u64, begin: &Begin, conditions: &Conditions) -> Result<Ruling> {
        let key = clipped(&begin.key, 200);
        let Some(run) = self.board.run(id) else { return Ok(turn_cancelled()) };
        if let Err(invalid) = begin.check() {
            return Ok(Ruling::Refused(Fault::new("invalid_step", format!("in the step {key}, {invalid}"))));
        }
        // A replay must take the messages at the same place, although none waits by then.
        if begin.steering_key.as_ref().is_some_and(|key| run.step(key).is_some()) {
            return Ok(steered());
        }
        let offset = match run.step(&begin.key) {
            Some((offset, _)) => offset,
            None if run.is_cancelled => return Ok(turn_cancelled()),
            None if run.steps.len() >= limits::TURN_STEPS => {
                let message = format!(
                    "a turn may have {} steps, and {key} is one more; go on in another turn",
                    limits::TURN_STEPS
                );
                return Ok(Ruling::Refused(Fault::new("step_limit", message)));
            }
            None if !self.has_room_for(begin) => {
                let message = format!(
                    "the arguments of the open steps may have {} bytes together, and {key} would exceed that; run \
                     fewer at once",
                    limits::OPEN_ARGUMENTS_BYTES
                );
                return Ok(Ruling::Refused(Fault::new("step_limit", message)));
            }
            None if self.board.is_paused || conditions.is_suspended => return Ok(Ruling::Wait),
            None if begin.steering_key.is_some() && !run.steering.is_empty() => {
                return Ok(steered());
            }
            None => self.record(id, begin, conditions)?,
        };
        self.advance(id, offset, begin, conditions)
    }

    fn record(&mut self, id: u64, begin: &Begin, conditions: &Conditions) -> Result<u64> {
        let Begin { key, kind, name, .. } = begin.clone();
        let arguments = begin.arguments().unwrap_or_default();
        let is_for_everturn = matches!(kind, StepKind::Call | StepKind::Agent);
        let is_timed = matches!(kind, StepKind::Sleep | StepKind::Signal);
        // With recorded tools nothing can happen meanwhile, so a sleep is over at once, and no signal comes.
        let length = if self.board.playback.is_some() { Some(Duration::ZERO) } else { begin.length() };
        let step = self.add(&StepBegun {
            run: id,
            key,
            kind,
            name: name.clone(),
            arguments: is_for_everturn.then(|| arguments.clone()),
            until: length.filter(|_| is_timed).map(|length| self.now + length),
        })?;
        let Some(run) = self.board.run(id) else { return Ok(step) };
        let is_function = matches!(kind, StepKind::Step | StepKind::Tool);
        let call = Doubt { name: name.clone(), digest: digest_of_arguments(&arguments) };
        if (is_function || is_for_everturn)
            && let Some(result) = run.earlier_result(id, &call)
        {
            self.conclude(step, Outcome::Succeeded(Payload::default()), Some(result))?;
        } else if is_function {
            let is_doubted =
                conditions.predates_restore || run.has_unknown_past || self.is_doubted(run, kind, &call);
            let reason = if is_doubted && !begin.repeatable {
                Some(Reason::EarlierCallUncertain)
            } else {
                begin.approval.then_some(Reason::Tool)
            };
            let expiry = Tool::of_kind(Kind::Worker).approval_expiry();
            let guards = run.guards.iter().filter(|guard| kind == StepKind::Tool && guard.covers(&name));
            let guards = guards.map(|guard| guard.tool.clone()).collect();
            let call = ToolCall {
                turns: run.turns.clone(),
                origin: Origin::Code { step },
                tool: name,
                arguments,
                target: Target::Step,
                principal: run.principal.clone(),
                repeatable: begin.repeatable,
                timeout_seconds: TOOL_WAIT.as_secs(),
                approval: reason.map(|reason| self.approval(reason, expiry, begin.user_may_approve)),
                doubted: Vec::new(),
                handling: Handling { guards, ..Handling::default() },
            };
            if self.board.playback.is_some() {
                self.play_back(step, call)?;
            } else {
                self.add(&call)?;
            }
        } else if kind == StepKind::Model
            && let Some(fault) = conditions.over_budget.clone().or_else(|| out_of_tokens(run, conditions))
        {
            self.conclude(step, Outcome::Failed(fault), None)?;
        }
        Ok(step)
    }

    /// Answers a function from the recording, in the commit that requests it, so that no worker is ever told to run it.
    fn play_back(&mut self, step: u64, call: ToolCall) -> Result<()> {
        let call = ToolCall { repeatable: true, approval: None, handling: Handling::default(), ..call };
        let id = self.add(&call)?;
        let board = self.board.clone();
        let Some((playback, open)) = board.playback.as_ref().zip(board.calls.open.get(&id)) else {
            return Ok(());
        };
        if let Some(value) = playback.value(id, &call) {
            self.conclude(step, Outcome::Succeeded(value), None)?;
        }
        self.add_written(settlement(id, open, playback.outcome(id, &call))).map(drop)
    }

    /// A model may repeat an uncertain call in other words, so its choice is doubted by the tool's name. Code says
    /// exactly what it wants, so its step is doubted only if the arguments are the same too.
    fn is_doubted(&self, run: &Run, kind: StepKind, call: &Doubt) -> bool {
        let is_same = |doubt: &Doubt| {
            doubt.name == call.name && (kind == StepKind::Tool || doubt.digest == call.digest)
        };
        let open = self.board.calls.open.iter();
        let mut unwatched = open.filter(|(_, other)| other.is_abandoned && other.may_have_acted);
        run.inherited_doubts.contains(&call.name)
            || run.doubts.values().any(is_same)
            || unwatched.any(|(id, other)| {
                is_same(&Doubt::of(&other.request)) || self.board.originals.get(id).is_some_and(is_same)
            })
    }

    /// Returns whether the arguments of the open calls, which every reader of the conversation holds in memory, leave
    /// room for those of another.
    fn has_room_for(&self, begin: &Begin) -> bool {
        let open = self.board.calls.open.values().map(|call| &call.request.arguments);
        let bytes: usize = open.chain(&begin.arguments).map(|arguments| arguments.json().len()).sum();
        bytes <= limits::OPEN_ARGUMENTS_BYTES
    }

    fn approval(&self, reason: Reason, expiry: Duration, user_may_approve: bool) -> Needed {
        // An end user cannot know what became of an earlier call.
        let user_may_approve = user_may_approve && reason == Reason::Tool;
        Needed { reason, expires_at: self.now + expiry, user_may_approve, note: None }
    }

    /// Takes a recorded step as far as it can go now.
    fn advance(&mut self, id: u64, offset: u64, begin: &Begin, conditions: &Conditions) -> Result<Ruling> {
        let Some(run) = self.board.run(id) else { return Ok(turn_cancelled()) };
        let Some(step) = run.steps.get(&offset) else { return Ok(turn_cancelled()) };
        let (is_approved, is_due) = (step.is_approved, step.until.is_some_and(|until| until <= self.now));
        match (step.kind, step.call) {
            _ if let Some(outcome) = step.outcome => Ok(Ruling::Recorded(outcome)),
            (StepKind::Step | StepKind::Tool, Some(call)) if self.board.is_running(call) => {
                Ok(Ruling::run(is_approved, self.board.calls.open.get(&call)))
            }
            _ if run.is_cancelled => Ok(turn_cancelled()),
            (StepKind::Model, _) => Ok(Ruling::run(is_approved, None)),
            (StepKind::Step | StepKind::Tool, Some(call))
                if let Some(open) = self.board.calls.open.get(&call)
                    && open.may_start()
                    && open.is_edited
                    && !begin.editable =>
            {
                let message = "This call was not made, because a guard or an approver changed its arguments, and \
                    its code cannot take others.";
                let settled =
                    settlement(call, open, Outcome::Failed(Fault::new("arguments_not_editable", message)));
                self.add_written(settled).map(Ruling::Recorded)
            }
            (StepKind::Step | StepKind::Tool, Some(call)) => self.start(call, is_approved, conditions),
            (StepKind::Signal, _) if let Some(signal) = self.board.signal_for(step) => {
                self.conclude(offset, Outcome::Succeeded(Payload::default()), Some(signal))?;
                Ok(Ruling::Recorded(signal))
            }
            (StepKind::Signal, _) if is_due => {
                let fault = Fault::new("timeout", format!("no signal named {} came in time", step.name));
                self.conclude(offset, Outcome::Failed(fault), None).map(Ruling::Recorded)
            }
            (StepKind::Sleep, _) if is_due => {
                self.conclude(offset, Outcome::Succeeded(Payload::default()), None).map(Ruling::Recorded)
            }
            _ => Ok(Ruling::Wait),
        }
    }

    fn conclude(&mut self, step: u64, outcome: Outcome<Payload>, source: Option<u64>) -> Result<u64> {
        self.add(&StepFinished { step, outcome, text: String::new(), source })
    }

    fn start(&mut self, id: u64, is_approved: bool, conditions: &Conditions) -> Result<Ruling> {
        let Some(call) = self.board.calls.open.get(&id).filter(|call| call.may_start()) else {
            return Ok(Ruling::Wait);
        };
        if conditions.restored_calls.contains(&id) {
            let settled = settlement(id, call, Outcome::Uncertain(Fault::restored()));
            return self.add_written(settled).map(Ruling::Recorded);
        }
        let started = Started::<ToolCall> { request: id, attempt: call.attempt + 1, of: PhantomData };
        let ruling = Ruling::run(is_approved, Some(call));
        self.add(&started)?;
        Ok(ruling)
    }

    /// Begins the one step of a call to a declared tool.
    pub fn begin_call(&mut self, id: u64, begin: &Begin, conditions: &Conditions) -> Result<Ruling> {
        let board = self.board.clone();
        let Some((work, call)) = board.work.get(&id).zip(board.calls.open.get(&id)) else {
            return Ok(turn_cancelled());
        };
        if board.is_running(id) {
            return Ok(Ruling::run(work.is_approved, Some(call)));
        }
        if call.is_abandoned {
            self.add_all([settlement(id, call, cancelled())])?;
            return Ok(turn_cancelled());
        }
        let Some(tool) = &conditions.tool else {
            let fault = Fault::new("tool_revoked", format!("{} was revoked, and was not called", work.name));
            self.add_all([settlement(id, call, Outcome::Failed(fault.clone()))])?;
            return Ok(Ruling::Refused(fault));
        };
        if begin.approval && !work.is_approved {
            let needed = self.approval(Reason::Tool, tool.approval_expiry(), tool.user_may_approve);
            self.add(&Required { call: id, needed })?;
        } else if !conditions.is_suspended && call.may_start() {
            return self.start(id, work.is_approved, conditions);
        }
        self.add_all(board.release(id, Release::Parked { steps: Vec::new() }, &lost()))?;
        Ok(Ruling::Wait)
    }
}

/// Finds a begin whose key was recorded for something else, which means that the code no longer fits the turn.
pub(crate) fn changed_step(run: &Run, begins: &[Begin]) -> Option<Fault> {
    let (key, difference) =
        begins.iter().find_map(|begin| Some((&begin.key, difference(run.step(&begin.key)?.1, begin)?)))?;
    let message = format!(
        "the step {key} {difference} than when this turn first ran. Deploy a build whose code gives the same, or \
         cancel the turn. Make times and random values inside a step, and give parallel steps names of their own"
    );
    Some(Fault::new("step_changed", message))
}

/// Says how a begin differs from the step that was recorded under its key.
fn difference(step: &Step, begin: &Begin) -> Option<&'static str> {
    if step.kind != begin.kind {
        return Some("is of another kind");
    }
    // A new build may name another model, and the recorded reply still stands.
    if step.name != begin.name && step.kind != StepKind::Model {
        return Some("has another name");
    }
    let given = || begin.arguments().as_ref().and_then(digest_of_arguments);
    (step.digest.is_some() && step.digest != given()).then_some("has other arguments")
}

fn out_of_tokens(run: &Run, conditions: &Conditions) -> Option<Fault> {
    let budget = conditions.turn_token_budget.filter(|budget| run.tokens >= *budget)?;
    Some(Fault::new(
        "token_budget_exceeded",
        format!("the turn has used the {budget} tokens that its agent's budgets allow it"),
    ))
}
