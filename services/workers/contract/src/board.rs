//! Folds a conversation into the work that it has for users' workers.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::{Payload, Recorded, Reducer, Skip, Timestamp, events, obligation::Outcome};
use everturn_contracts::{
    approval::Verdict,
    calls::{CallEvent, Gate, OpenCalls, Origin, Target, ToolCall},
    conversation::{CancelRequested, Message, Paused, Policy, Resumed, TurnsJoined, TurnsRefused},
    fork::Forked,
    model::{ModelName, Usage},
    question::{self, ASK_USER},
    recording::{Playback, Recording},
    task,
    usage::Spent,
    work::{DOMAIN, Released, RunBegun, StepBegun, StepFinished, StepKind, TAKE_MESSAGES, WorkEvent},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    protocol::CALL_KEY,
    retries::{Effect, FailedRuns},
    work::{Lease, Run, Step, Work},
};

events! {
    pub enum BoardEvent {
        Work(WorkEvent),
        Call(CallEvent),
        Message(Message),
        Joined(TurnsJoined),
        Cancel(CancelRequested),
        Refused(TurnsRefused),
        Paused(Paused),
        Resumed(Resumed),
        Spent(Spent),
        Forked(Forked),
        Recording(Recording),
        TaskFinished(task::Finished),
    }
}

/// A conversation's open runs and calls, with their leases and steps. It holds no results, only their offsets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Board {
    pub(crate) calls: OpenCalls,
    /// The open work, by the offset of its run or its call.
    pub(crate) work: BTreeMap<u64, Work>,
    /// The calls that a worker has started, for as long as they are running or uncertain.
    pub(crate) attempts: BTreeMap<u64, Attempt>,
    /// The uncertain calls that nobody has resolved.
    pub(crate) doubts: BTreeMap<u64, Doubt>,
    /// Each open call whose arguments have been changed, as its caller made it. A repeat would be made like that too.
    pub(crate) originals: BTreeMap<u64, Doubt>,
    pub(crate) failed: FailedRuns,
    /// The offset of the latest message that was sent to steer a turn. It may come just before the run that it is for.
    pub(crate) steered_at: u64,
    /// What the latest step that reported its usage has used. It is the best guess for a step that reports none.
    pub(crate) last_usage: Option<(ModelName, Usage)>,
    /// The name of each signal that no wait has taken.
    pub(crate) signals: BTreeMap<u64, String>,
    /// The cancelled runs that no worker holds, and whose end has yet to be written.
    pub(crate) given_up: BTreeSet<u64>,
    pub(crate) is_paused: bool,
    /// It is set if the conversation's tools are recorded, so that no function of the code may run.
    pub(crate) playback: Option<Playback>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub lease: Lease,
    pub started_at: Timestamp,
    pub key: String,
    /// The offset of its step, if a run made the call.
    pub step: Option<u64>,
}

/// A call that may have happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    pub name: String,
    /// The digest of its arguments.
    pub digest: Option<String>,
}

impl Doubt {
    pub fn of(call: &ToolCall) -> Self {
        Self { name: call.tool.clone(), digest: digest_of_arguments(&call.arguments) }
    }
}

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

pub(crate) fn digest_of_arguments(arguments: &Payload) -> Option<String> {
    arguments.canonical().ok().map(digest)
}

/// Returns whether a call is to a tool that a worker has declared.
pub fn is_to_worker(call: &ToolCall) -> bool {
    matches!(&call.target, Target::Function { domain, .. } if domain == DOMAIN)
}

/// Returns the arguments that a guard or an approver puts in place of a call's with this event.
pub(crate) fn new_arguments(event: &CallEvent) -> Option<&Payload> {
    match event {
        CallEvent::Passed(passed) => passed.arguments.as_ref(),
        CallEvent::Decided(decided) => decided.arguments.as_ref(),
        _ => None,
    }
}

pub(crate) fn step_of(origin: Origin) -> Option<u64> {
    if let Origin::Code { step } = origin { Some(step) } else { None }
}

impl Reducer for Board {
    const VERSION: u32 = 3;

    type Consumes = BoardEvent;

    fn reduce(&mut self, recorded: &Recorded<BoardEvent>) -> Result<(), Skip> {
        let (offset, time) = (recorded.offset, recorded.time);
        let parked = Vec::from_iter(self.work.keys().copied().filter(|id| !self.is_ready(*id, time)));
        match &recorded.event {
            BoardEvent::Work(event) => self.follow_work(offset, time, event),
            BoardEvent::Call(event) => self.follow_call(offset, time, event),
            BoardEvent::Message(message) => {
                if message.policy == Policy::Steer {
                    self.steered_at = offset;
                    for run in self.runs() {
                        run.steering.insert(offset);
                    }
                }
                return Ok(());
            }
            BoardEvent::Joined(joined) => {
                if let Some(run) = joined.run.and_then(|id| self.work.get_mut(&id)?.run.as_mut()) {
                    run.turns.clone_from(&joined.turns);
                    run.steering.retain(|message| !joined.turns.contains(message));
                }
            }
            BoardEvent::Cancel(cancel) => self.cancel(cancel.turn),
            BoardEvent::Refused(refused) => refused.turns.iter().for_each(|turn| self.cancel(*turn)),
            BoardEvent::Paused(_) => self.is_paused = true,
            BoardEvent::Resumed(_) => self.is_paused = false,
            BoardEvent::Spent(spent) => self.count(spent),
            BoardEvent::TaskFinished(task) => {
                for run in self.runs() {
                    run.inherited_doubts.extend(task.doubted.iter().cloned());
                }
            }
            // Nothing that was copied is work, but a call that was uncertain may still have happened.
            BoardEvent::Forked(_) => {
                let Self { doubts, failed, playback, .. } = std::mem::take(self);
                *self = Self { doubts, failed, playback, ..Self::default() };
            }
            // A recording follows a copy too, and no step after it can repeat an effect.
            BoardEvent::Recording(recording) => {
                *self = Self { playback: Some(Playback::new(recording)), ..Self::default() }
            }
        }
        for (_, work) in self.work.iter_mut().filter(|(id, _)| parked.contains(id)) {
            work.since = time;
        }
        let is_given_up =
            |work: &Work| work.lease.is_none() && work.run.as_ref().is_some_and(|it| it.is_cancelled);
        self.given_up.extend(self.work.extract_if(.., |_, work| is_given_up(work)).map(|(id, _)| id));
        Ok(())
    }
}

impl Board {
    /// Returns whom a run's tokens are charged to.
    pub(crate) fn payer(&self, run: &Run) -> Option<everturn_contracts::conversation::Principal> {
        self.playback.as_ref().and_then(Playback::payer).or_else(|| run.principal.clone())
    }

    pub(crate) fn run(&self, id: u64) -> Option<&Run> {
        self.work.get(&id)?.run.as_ref()
    }

    fn runs(&mut self) -> impl Iterator<Item = &mut Run> {
        self.work.values_mut().filter_map(|work| work.run.as_mut())
    }

    fn run_with(&mut self, step: u64) -> Option<&mut Run> {
        self.work_with(step)?.run.as_mut()
    }

    /// Returns the work that has this step.
    fn work_with(&mut self, step: u64) -> Option<&mut Work> {
        self.work.values_mut().find(|work| work.run.as_ref().is_some_and(|run| run.steps.contains_key(&step)))
    }

    fn step(&mut self, step: u64) -> Option<&mut Step> {
        self.run_with(step)?.steps.get_mut(&step)
    }

    fn count(&mut self, Spent { request, model, usage, .. }: &Spent) {
        let Some(run) = self.run_with(*request) else { return };
        run.tokens = run.tokens.saturating_add(usage.total());
        if usage.unpriced() > 0 {
            run.unpriced_model = Some(model.clone());
        }
        self.last_usage = Some((model.clone(), *usage));
    }

    fn cancel(&mut self, turn: u64) {
        let mut turns = vec![turn];
        for run in self.runs().filter(|run| run.turns.contains(&turn)) {
            run.is_cancelled = true;
            turns.clone_from(&run.turns);
        }
        for turn in turns {
            self.calls.cancel(turn);
        }
    }

    fn follow_work(&mut self, offset: u64, time: Timestamp, event: &WorkEvent) {
        match event {
            WorkEvent::RunBegun(RunBegun { turns, agent, principal, doubted, retry_of, guards, .. }) => {
                let is_steered = turns.iter().all(|turn| *turn < self.steered_at);
                let effects = self.failed.effects_of(retry_of);
                let run = Run {
                    turns: turns.clone(),
                    principal: principal.clone(),
                    guards: guards.clone(),
                    steering: is_steered.then_some(self.steered_at).into_iter().collect(),
                    inherited_doubts: doubted.clone(),
                    doubts: self.doubts.clone(),
                    has_unknown_past: effects.is_none(),
                    effects: effects.unwrap_or_default(),
                    ..Run::default()
                };
                self.work.insert(offset, Work::new(agent, time, Some(run)));
            }
            WorkEvent::Unclaimed(unclaimed) => {
                if let Some(work) = self.work.get_mut(&unclaimed.work) {
                    work.is_noted = true;
                }
            }
            WorkEvent::Claimed(claimed) => {
                if let Some(work) = self.work.get_mut(&claimed.work) {
                    work.claim(offset, claimed);
                }
            }
            WorkEvent::Released(Released { work, reason }) => {
                if let Some(work) = self.work.get_mut(work) {
                    work.release(time, reason);
                }
            }
            WorkEvent::StepBegun(begun) => self.begin_step(offset, begun),
            WorkEvent::StepFinished(finished) => self.finish_step(offset, finished),
            WorkEvent::RunEnded(ended) => {
                if let Some(Work { run: Some(run), .. }) = self.work.remove(&ended.run)
                    && ended.error.is_some()
                {
                    self.failed.add(run.turns, run.effects);
                }
                self.given_up.remove(&ended.run);
            }
            WorkEvent::Signal(signal) => {
                self.signals.insert(offset, signal.name.clone());
            }
        }
    }

    fn begin_step(&mut self, offset: u64, begun: &StepBegun) {
        let Some(run) = self.work.get_mut(&begun.run).and_then(|work| work.run.as_mut()) else { return };
        run.keys.insert(begun.key.clone(), offset);
        if begun.kind == StepKind::Call && begun.name == TAKE_MESSAGES {
            run.steering.clear();
        }
        let step = Step {
            key: begun.key.clone(),
            kind: begun.kind,
            name: begun.name.clone(),
            digest: begun.arguments.as_ref().and_then(digest_of_arguments),
            until: begun.until,
            call: None,
            is_approved: false,
            outcome: None,
            may_be_resolved: false,
            misfit: None,
        };
        run.steps.insert(offset, step);
    }

    fn finish_step(&mut self, offset: u64, finished: &StepFinished) {
        if let Some(signal) = finished.source {
            self.signals.remove(&signal);
        }
        self.give_outcome(finished.step, finished.source.unwrap_or(offset), false);
        if let Some(run) = self.run_with(finished.step).filter(|_| !finished.text.is_empty()) {
            run.text_bytes += finished.text.len();
            run.last_said = Some(digest(finished.text.trim()));
        }
    }

    fn give_outcome(&mut self, step: u64, outcome: u64, is_uncertain: bool) {
        let Some(Work { lease, run: Some(run), .. }) = self.work_with(step) else { return };
        let Some(step) = run.steps.get_mut(&step).filter(|it| it.outcome.is_none() || it.may_be_resolved)
        else {
            return;
        };
        if let Some(call) = step.call.filter(|_| step.may_be_resolved) {
            run.doubts.remove(&call);
        }
        (step.outcome, step.may_be_resolved) = (Some(outcome), is_uncertain && lease.is_none());
        run.lapses = 0;
    }

    fn follow_call(&mut self, offset: u64, time: Timestamp, event: &CallEvent) {
        let id = event.call(offset);
        let step = self.calls.open.get(&id).and_then(|call| step_of(call.request.origin));
        self.note_edit(id, event);
        if let (CallEvent::QuestionClosed(closed), Some(step)) = (event, step) {
            self.note_answer(offset, step, closed);
        }
        if let Some(playback) = &mut self.playback {
            playback.follow(offset, event);
        }
        let ended = self.calls.apply(offset, time, event);
        match event {
            CallEvent::Requested(call) => {
                if let Some(step) = step_of(call.origin).and_then(|step| self.step(step)) {
                    step.call = Some(offset);
                    step.digest = step.digest.take().or_else(|| digest_of_arguments(&call.arguments));
                }
                if is_to_worker(call) {
                    self.work.insert(offset, Work::new(&call.tool, time, None));
                }
            }
            CallEvent::Refused(refused) if let Some(step) = step_of(refused.origin) => {
                self.give_outcome(step, offset, false);
            }
            CallEvent::Decided(decided) if decided.verdict == Verdict::Approve => {
                if let Some(work) = self.work.get_mut(&id) {
                    work.is_approved = true;
                } else if let Some(step) = step.and_then(|step| self.step(step)) {
                    step.is_approved = true;
                }
            }
            CallEvent::Started(_) => self.note_attempt(id, step, time),
            CallEvent::Settled(settled) if let Some(ended) = ended => {
                let is_uncertain = matches!(settled.outcome, Outcome::Uncertain(_));
                self.work.remove(&id);
                let original = self.originals.remove(&id);
                let as_made = || original.clone().unwrap_or_else(|| Doubt::of(&ended.request));
                if is_uncertain {
                    let doubt = as_made();
                    for run in self.runs() {
                        run.doubts.insert(id, doubt.clone());
                    }
                    self.doubts.insert(id, doubt);
                } else {
                    self.attempts.remove(&id);
                }
                if let Some(step) = step {
                    let misfit = self.step(step).and_then(|step| step.misfit);
                    self.give_outcome(step, misfit.unwrap_or(offset), is_uncertain);
                    let has_succeeded = matches!(settled.outcome, Outcome::Succeeded(_));
                    if (has_succeeded || is_uncertain)
                        && !ended.request.repeatable
                        && let Some(run) = self.run_with(step)
                    {
                        let result =
                            run.steps.get(&step).and_then(|step| step.outcome).filter(|_| has_succeeded);
                        run.effects.insert(id, Effect { call: as_made(), result });
                    }
                }
            }
            CallEvent::Resolved(resolved) => {
                self.attempts.remove(&id);
                self.doubts.remove(&id);
                for run in self.runs().filter(|_| !resolved.happened) {
                    run.doubts.remove(&id);
                }
                let open = self.work.values_mut().filter_map(|work| Some(&mut work.run.as_mut()?.effects));
                for effects in open.chain(self.failed.effects_mut()) {
                    if let Some(effect) = effects.remove(&id).filter(|_| resolved.happened) {
                        effects.insert(id, Effect { result: Some(offset), ..effect });
                    }
                }
                let runs = self.work.values().filter_map(|work| work.run.as_ref());
                let step = runs.flat_map(|run| &run.steps).find(|(_, step)| step.call == Some(id));
                if let Some(step) = step.map(|(offset, _)| *offset) {
                    self.give_outcome(step, offset, false);
                }
            }
            _ => {}
        }
    }

    fn note_edit(&mut self, id: u64, event: &CallEvent) {
        if let Some(call) = self.calls.open.get(&id).filter(|_| new_arguments(event).is_some()) {
            self.originals.entry(id).or_insert_with(|| Doubt::of(&call.request));
        }
    }

    /// A model can make sense of an answer that does not fit its question's schema, but code would take it for one that does.
    fn note_answer(&mut self, offset: u64, step: u64, closed: &question::Closed) {
        let has_schema = self.calls.open.get(&closed.call).is_some_and(|call| {
            call.request.tool == ASK_USER
                && matches!(&call.gate, Gate::Asking { asked, .. } if asked.schema.is_some())
        });
        let is_misfit = has_schema && closed.answer.as_ref().is_some_and(|answer| answer.value.is_none());
        if let Some(step) = self.step(step).filter(|_| is_misfit) {
            step.misfit = Some(offset);
        }
    }

    fn note_attempt(&mut self, call: u64, step: Option<u64>, started_at: Timestamp) {
        let is_inline = self.calls.open.get(&call).is_some_and(|call| call.request.target == Target::Step);
        let step = step.filter(|_| is_inline);
        let work = match step {
            Some(step) => self.work_with(step),
            None => self.work.get_mut(&call),
        };
        let Some(Work { lease: Some(lease), run, .. }) = work else { return };
        let begun = run.as_ref().zip(step).and_then(|(run, step)| run.steps.get(&step));
        let attempt = Attempt {
            lease: lease.clone(),
            started_at,
            key: begun.map_or(CALL_KEY, |begun| &begun.key).to_owned(),
            step,
        };
        self.attempts.insert(call, attempt);
    }
}
