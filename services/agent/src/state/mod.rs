//! What the agent remembers of a conversation: what waits, what is being answered, and the history.

mod context;
mod history;
mod queue;
mod run;
mod tasks;
mod variant;
mod words;

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::limits;
use everturn_contracts::{
    calls::{CallEvent, OpenCalls},
    context::{ContextEvent, EXHAUSTED},
    conversation::{ConversationEvent, ModelCall, Policy, Reply},
    model::Finish,
    mounts::Mounts,
    task::TaskEvent,
    turns::{OpenTurn, OpenTurns, Status, Turn},
};
use everturn_processor::{Outcome, Recorded, Reducer, Settled, Skip, Timestamp};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    context::{BYTES_A_TOKEN, Context},
    history::{Entry, History},
    queue::{Addressee, Queue},
    run::{Run, Step},
    tasks::{Handed, Post, Tasks},
    variant::Variant,
    words::with_file_names,
};
use crate::model::REJECTED;

/// The code of a reply that failed its response schema.
pub(crate) const REPLY_INVALID: &str = "reply_invalid";
const MOST_NOTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub(crate) turns: OpenTurns,
    pub(crate) queue: Queue,
    pub(crate) run: Option<Run>,
    pub(crate) history: History,
    /// What the model has yet to be told of things that ended out of its sight.
    pub(crate) notes: Vec<Arc<str>>,
    pub(crate) calls: OpenCalls,
    /// The tool of each hosted call that has no outcome.
    pub(crate) hosted: BTreeMap<u64, String>,
    pub(crate) mounts: Mounts,
    pub(crate) context: Context,
    pub(crate) tasks: Tasks,
    pub(crate) variant: Variant,
    pub(crate) tokens: u64,
    pub(crate) is_paused: bool,
    /// The provider refused the last call, and something in the history may be the cause.
    pub(crate) is_history_suspect: bool,
    /// The only message so far came with its client's own history.
    pub(crate) is_retold: bool,
}

impl Reducer for Conversation {
    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        let ended = self.turns.advance(recorded)?;
        self.tasks.posts.clear();
        self.context.latch.apply(recorded.time, &recorded.event);
        self.queue.forget(&ended);
        self.apply(recorded);
        self.end_run_if_over(&ended);
        self.tasks.report(&ended, &self.turns, &self.calls);
        while self.run.is_none()
            && let Some(context) = self.queue.take_context()
        {
            self.history.extend(context);
        }
        Ok(())
    }
}

impl Conversation {
    /// The first of the turns that are being answered, which speaks for them all.
    pub(crate) fn turn_of(&self, run: &Run) -> Option<&OpenTurn> {
        self.turns.0.get(run.turns.first()?)
    }

    fn apply(&mut self, Recorded { offset, time, event, .. }: &Recorded<ConversationEvent>) {
        let (offset, time) = (*offset, *time);
        match event {
            ConversationEvent::Message(message) if message.policy == Policy::External => {
                self.queue.overhear(offset, message);
            }
            ConversationEvent::Forked(forked) => self.variant.fork(self.queue.agent(), forked),
            ConversationEvent::Message(message) => {
                let client = message.client.as_deref();
                self.is_retold = self.history.bytes() == 0 && client.is_some_and(|it| !it.earlier.is_empty());
                // A retry's results were taken with the original, and other calls may be awaited by now.
                if let Some(client) = client.filter(|it| !it.results.is_empty() && message.retry_of.is_none())
                    && !self.history.take_results(&client.results)
                {
                    self.note(words::of_late_results(&client.results));
                }
                self.queue.receive(offset, time, message);
                self.tasks.receive(offset);
                self.run.iter_mut().for_each(|run| run.hear(message.policy));
            }
            ConversationEvent::PrincipalSet(set) => self.queue.set_principal(&set.principal),
            ConversationEvent::CancelRequested(cancel) => {
                self.calls.cancel(cancel.turn);
                self.tasks.follow(&self.calls);
            }
            ConversationEvent::Paused(_) => self.is_paused = true,
            ConversationEvent::Resumed(_) => {
                self.is_paused = false;
                self.run.iter_mut().for_each(Run::renew_steps);
            }
            ConversationEvent::Requested(call) => self.begin_call(offset, time, call),
            ConversationEvent::Started(_) => self.context.note_prompt(&self.history),
            ConversationEvent::AttemptFailed(failed) if failed.error.code == REPLY_INVALID => {
                self.run.iter_mut().for_each(|run| run.mistakes.push(failed.error.message.clone()));
            }
            ConversationEvent::Settled(settled) => self.end_call(settled.request, time, &settled.outcome),
            ConversationEvent::Hosted(hosted) => drop(self.hosted.insert(offset, hosted.tool.clone())),
            ConversationEvent::HostedSettled(settled) => {
                // With no attempt of its own, it ended within the reply, where the model saw it.
                if let Some(tool) = self.hosted.remove(&settled.request).filter(|_| settled.attempt > 0) {
                    self.note(words::of_late_outcome(&tool, &settled.outcome));
                }
            }
            ConversationEvent::Call(event) => self.follow_call(offset, time, event),
            ConversationEvent::Mount(event) => self.mounts.apply(offset, time, event),
            ConversationEvent::Context(event) => {
                if let ContextEvent::Compacted(settled) = event
                    && let Outcome::Succeeded(summary) = &settled.outcome
                {
                    self.tokens = self.tokens.saturating_add(summary.usage.total());
                }
                self.context.apply(offset, time, event, &mut self.history);
            }
            ConversationEvent::Task(event) => {
                if let TaskEvent::Finished(task) = event {
                    self.tokens = self.tokens.saturating_add(task.usage.total());
                    self.run.iter_mut().for_each(|run| run.count_task(task));
                }
                self.tasks.apply(event);
            }
            ConversationEvent::AttemptFailed(_)
            | ConversationEvent::External(_)
            | ConversationEvent::Refused(_)
            | ConversationEvent::Titled(_)
            | ConversationEvent::TurnsPaused(_) => {}
        }
    }

    fn begin_call(&mut self, offset: u64, time: Timestamp, call: &ModelCall) {
        if self.run.is_none() {
            self.tell_notes();
            let steps = self.tasks.steps_for(&call.turns).unwrap_or(limits::STEPS);
            self.run = Run::new(call, self.queue.take(&call.turns), steps);
        }
        if let Some(run) = &mut self.run {
            run.begin_call(offset, self.calls.doubted().chain(self.tasks.doubted()));
            self.context.note_call(time, call);
        }
    }

    fn end_call(&mut self, request: u64, time: Timestamp, outcome: &Outcome<Reply>) {
        let Some(mut run) = self.run.take_if(|run| run.call == Some(request)) else { return };
        run.call = None;
        match outcome {
            Outcome::Succeeded(reply) => self.take_reply(&mut run, request, time, reply),
            Outcome::Cancelled { output } => {
                self.history.extend(run.take_asked());
                self.history.extend(Entry::said(output));
            }
            Outcome::Failed(fault) => {
                run.has_overflowed = fault.code == EXHAUSTED;
                self.is_history_suspect |= fault.code == REJECTED;
            }
            Outcome::Expired { .. } | Outcome::Uncertain(_) => {}
        }
        self.run = Some(run);
    }

    fn take_reply(&mut self, run: &mut Run, request: u64, time: Timestamp, reply: &Reply) {
        self.is_history_suspect = false;
        self.history.extend(run.take_asked());
        self.tell_notes();
        let estimate = ((self.history.bytes() + reply.text.len()) / BYTES_A_TOKEN) as u64;
        let tokens = reply.usage.map_or(estimate, |usage| usage.total());
        (run.tokens, self.tokens) = (run.tokens.saturating_add(tokens), self.tokens.saturating_add(tokens));
        self.history.await_no_results();
        if reply.finish == Finish::Calls {
            self.history.await_results_of(reply);
        } else if !reply.calls.is_empty() {
            run.step = Some(Step::new(request, reply, self.context.stated_window()));
        } else if reply.finish != Finish::Silent {
            self.history.extend(Entry::replied(reply));
        }
        if reply.finish == Finish::Paused && reply.calls.is_empty() {
            self.history.push(Entry::note(words::GO_ON.into()));
        }
        self.context.note_reply(time, reply.usage, &self.history);
        self.tasks.note_reply(run, reply);
    }

    fn follow_call(&mut self, offset: u64, time: Timestamp, event: &CallEvent) {
        if let CallEvent::Resolved(resolved) = event
            && let Some(tool) = self.calls.uncertain.get(&resolved.call)
        {
            self.note(words::of_resolution(tool, resolved));
        }
        let ended = self.calls.apply(offset, time, event);
        self.tasks.follow(&self.calls);
        if let (CallEvent::Settled(Settled { outcome: Outcome::Succeeded(_), .. }), Some(call)) =
            (event, &ended)
        {
            self.tasks.note_success(&call.request);
        }
        let is_awaited =
            self.run.as_mut().is_some_and(|run| run.follow_call(offset, event, &mut self.history));
        if let (CallEvent::Settled(settled), Some(call), false) = (event, ended, is_awaited) {
            let has_run = call.is_abandoned
                && (call.attempt > 0 || call.may_be_under_way())
                && !matches!(settled.outcome, Outcome::Cancelled { .. });
            if has_run || matches!(settled.outcome, Outcome::Uncertain(_)) {
                self.note(words::of_late_outcome(&call.request.tool, &settled.outcome));
            }
        }
    }

    fn end_run_if_over(&mut self, ended: &[(u64, Turn)]) {
        let Some(run) = &self.run else { return };
        let is_over = self.turn_of(run).is_none_or(|open| open.is_queued());
        let Some(mut run) = self.run.take_if(|_| is_over) else { return };
        if ended.iter().any(|(id, turn)| run.turns.contains(id) && turn.status == Status::Cancelled) {
            self.history.extend(run.take_asked());
        }
        if let Some(step) = run.step.take() {
            self.history.push(step.cut_short(&self.calls));
        }
        self.tasks.note_end(&run);
        // A message that made its first call fail would make every later one fail too, so it is forgotten.
        self.queue.put_back(run.asked.into_iter().filter(|asked| self.turns.0.contains_key(&asked.offset)));
    }

    fn note(&mut self, note: String) {
        if self.notes.len() == MOST_NOTES {
            self.notes.remove(0);
        }
        self.notes.push(note.into());
    }

    fn tell_notes(&mut self) {
        self.history.extend(self.notes.drain(..).map(Entry::note));
    }
}
