//! What the agent remembers of a conversation: what waits, what is being answered, and the history.

mod calls;
mod code;
mod context;
mod handoffs;
mod history;
mod intervals;
mod queue;
mod repeats;
mod rulings;
mod run;
mod tasks;
mod variant;
mod verdicts;
mod wording;

use std::{collections::BTreeMap, sync::Arc};

use everturn_contracts::limits;
use everturn_contracts::{
    agent::Agent,
    calls::OpenCalls,
    context::{ContextEvent, EXHAUSTED},
    conversation::{ConversationEvent, HostedCall, Message, ModelCall, Policy, Reply},
    model::{Finish, Usage},
    mounts::Mounts,
    privacy::Privacy,
    recording::{CheckDue, Playback, Recording},
    sources::Sources,
    task::TaskEvent,
    trusted::TrustedContext,
    turns::{OpenTurn, OpenTurns, Status, Turn},
    usage::{self, Attribution, Spending},
};
use everturn_sdk::{
    AttemptFailed, Fault, Outcome, Recorded, Reducer, Settled, Skip, Started, StreamId, Timestamp,
};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    context::{BYTES_PER_TOKEN, Context},
    history::{History, HistoryEntry, MEDIA_BYTES},
    intervals::{Ended, EndedTurn, Intervals, ModelStep},
    queue::{Addressee, Batch, Queue},
    run::{Code, CodeStep, Run, Step},
    tasks::{DelegatedTask, Post, Tasks},
    variant::Variant,
    verdicts::{Chain, Verdicts},
    wording::{of_changed_tools, of_handoff, with_file_names},
};
use crate::model::{ABORTED, REJECTED};

/// The code of a reply that failed its response schema.
pub(crate) const REPLY_INVALID: &str = "reply_invalid";
/// The code of a reply with no text and no call.
pub(crate) const REPLY_EMPTY: &str = "reply_empty";
/// The code of a turn whose model ran into its output limit, and got nowhere.
pub(crate) const OUTPUT_LIMIT: &str = "output_limit_reached";
/// The code of a reply that the model or a filter withheld altogether.
pub(crate) const REFUSED: &str = "model_refused";
const MAX_NOTES: usize = 64;

/// A call that the provider runs, and that has no outcome yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenHostedCall {
    tool: String,
    /// The provider's id for it.
    pub id: String,
    /// The provider will run it in the turn's next model call.
    pub is_deferred: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub(crate) turns: OpenTurns,
    pub(crate) queue: Queue,
    pub(crate) run: Option<Run>,
    pub(crate) history: History,
    /// The notes that the model has yet to be sent, about calls that ended after their turn.
    pub(crate) notes: Vec<Arc<str>>,
    pub(crate) calls: OpenCalls,
    /// The messages that are to bring background calls' results, each with the offset at which its call ended.
    pub(crate) results: Vec<(u64, Message)>,
    pub(crate) verdicts: Verdicts,
    /// It is set if the conversation's tools are recorded.
    pub(crate) playback: Option<Playback>,
    /// The check of a trial whose call has yet to be requested, with the offset at which it fell due.
    pub(crate) check: Option<(u64, CheckDue)>,
    /// The number in the history of each message that is context and has not been judged, by its offset.
    unjudged: BTreeMap<u64, u64>,
    pub(crate) hosted: BTreeMap<u64, OpenHostedCall>,
    pub(crate) mounts: Mounts,
    pub(crate) context: Context,
    pub(crate) tasks: Tasks,
    pub(crate) variant: Variant,
    pub(crate) trusted: TrustedContext,
    pub(crate) privacy: Privacy,
    /// What the latest turn may draw on.
    pub(crate) sources: Sources,
    pub(crate) spending: Spending,
    /// The agent and the principal of the latest model call. A summary is charged to them too.
    pub(crate) attribution: Attribution,
    /// The attempt under way of each model call and compaction, until its tokens are accounted for.
    pub(crate) unaccounted: BTreeMap<u64, u32>,
    /// The warnings of the latest model call, which the model has been told.
    pub(crate) warnings: Vec<Fault>,
    /// The turns that the last event failed, each with its error's code.
    pub(crate) failed: Vec<(u64, String)>,
    #[serde(default)]
    pub(crate) intervals: Intervals,
    pub(crate) is_paused: bool,
    /// The provider refused the last call, and something in the history may be the cause.
    pub(crate) is_history_suspect: bool,
    /// The only message so far came with its client's own history.
    pub(crate) has_client_history: bool,
}

impl Reducer for Conversation {
    const VERSION: u32 = 6;

    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        let held = self.held_reply().map(|held| held.subject);
        let ended = self.turns.advance(recorded)?;
        self.history.begin_event(recorded.offset);
        self.tasks.posts.clear();
        self.context.latch.apply(recorded.time, &recorded.event);
        self.spending.apply(&recorded.event);
        self.privacy.apply(&recorded.event);
        self.follow_attempts(&recorded.event);
        self.failed =
            ended.iter().filter_map(|(id, turn)| Some((*id, turn.error.as_ref()?.code.clone()))).collect();
        // These come before the ended turns are forgotten, because they need those turns' messages.
        match &recorded.event {
            ConversationEvent::Replied(reply) => {
                self.take_persons_reply(recorded.offset, recorded.time, reply)
            }
            ConversationEvent::Judged(judged) => {
                self.obey(recorded.time, judged, held == Some(judged.subject))
            }
            _ => {}
        }
        self.queue.forget(&ended);
        self.intervals.before(recorded, &ended, &self.calls, &self.hosted);
        self.apply(recorded);
        self.intervals.after(recorded, &self.calls, self.run.as_ref());
        self.end_run_if_over(&ended);
        self.pass_run_on();
        self.tasks.report(&ended, &self.turns, &self.calls, self.spending.total());
        self.move_context_to_history();
        if self.turns.0.is_empty() && self.calls.open.is_empty() {
            self.verdicts = Verdicts::default();
        }
        Ok(())
    }
}

impl Conversation {
    /// Returns the first of the turns that are being answered, whose status they all share.
    pub(crate) fn turn_of(&self, run: &Run) -> Option<&OpenTurn> {
        self.turns.0.get(run.turns.first()?)
    }

    pub(crate) fn recording(&self) -> Option<&Recording> {
        self.playback.as_ref().map(|playback| &*playback.recording)
    }

    /// Returns what a turn of this agent may draw on here.
    pub(crate) fn sources_for(&self, conversation: &StreamId, agent: &Agent) -> Sources {
        let inherited = self.tasks.own.as_ref().map_or(&[][..], |own| &own.assigned.knowledge);
        Sources::of(agent, inherited, self.privacy.owner(conversation).is_some())
    }

    /// Returns the names of all the tools that a turn has here. Of two tools with one name, the earlier is offered.
    pub(crate) fn tool_names(&self, agent: &Agent, sources: &Sources) -> Vec<String> {
        let named = agent.tools.iter().chain(self.mounts.tools.keys()).cloned();
        named
            .chain(sources.tool_sets())
            .chain(agent.handoffs.iter().map(|agent| everturn_tool_calls::handoffs::tool_name(agent)))
            .collect()
    }

    fn apply(&mut self, Recorded { offset, time, event, .. }: &Recorded<ConversationEvent>) {
        let (offset, time) = (*offset, *time);
        match event {
            ConversationEvent::Message(message) if message.policy == Policy::External => {
                self.queue.receive_external(offset, time, message);
            }
            ConversationEvent::Forked(forked) => self.variant.fork(self.queue.agent(), forked),
            ConversationEvent::Message(message) => {
                let client = message.client.as_deref();
                self.has_client_history =
                    self.history.bytes() == 0 && client.is_some_and(|it| !it.earlier.is_empty());
                // A retry's results were taken with the original, and other calls may be awaited by now.
                if let Some(client) = client.filter(|it| !it.results.is_empty() && message.retry_of.is_none())
                    && !self.history.take_results(&client.results)
                {
                    self.note(wording::of_late_results(&client.results));
                }
                self.results.retain(|(_, result)| result.result_of != message.result_of);
                let asked_at = self.recording().and_then(|it| it.trial.as_ref()?.asked_at);
                self.queue.receive(offset, asked_at.unwrap_or(time), message);
                self.tasks.receive(offset);
                if let Some(run) = &mut self.run {
                    run.note_message(message.policy);
                }
            }
            ConversationEvent::PrincipalSet(set) => self.queue.set_principal(&set.principal),
            ConversationEvent::CancelRequested(cancel) => {
                self.calls.cancel(cancel.turn);
                self.tasks.follow(&self.calls);
            }
            ConversationEvent::Trusted(trusted) => self.trusted = trusted.clone(),
            ConversationEvent::Paused(_) => self.is_paused = true,
            ConversationEvent::Resumed(_) => {
                self.is_paused = false;
                if let Some(run) = &mut self.run {
                    run.renew_steps();
                }
            }
            ConversationEvent::Requested(call) => self.begin_call(offset, time, call),
            ConversationEvent::Recording(recording) => {
                self.playback = Some(Playback::new(recording));
                self.variant.restrict(recording);
                // A handoff in the case's past must not overrule the agent that is being tried.
                if recording.trial.is_some() {
                    self.queue.forget_handoff();
                }
            }
            ConversationEvent::CheckDue(check) => self.check = Some((offset, check.clone())),
            ConversationEvent::Joined(joined) => self.join_run(&joined.turns),
            ConversationEvent::HandedOff(handoff) => self.hand_off(handoff),
            ConversationEvent::Started(_) => self.context.note_prompt(&self.history),
            ConversationEvent::AttemptFailed(failed)
                if [REPLY_INVALID, REPLY_EMPTY, ABORTED].contains(&&*failed.error.code) =>
            {
                if let Some(run) = &mut self.run {
                    run.mistakes.push(failed.error.message.clone());
                }
            }
            ConversationEvent::Settled(settled) => self.end_call(settled.request, time, &settled.outcome),
            ConversationEvent::Spent(spent) => {
                if let Some(run) = self.run.as_mut().filter(|run| run.call == Some(spent.request)) {
                    run.tokens = run.tokens.saturating_add(spent.usage.total());
                }
            }
            ConversationEvent::Hosted(HostedCall { tool, id, .. }) => {
                self.hosted.insert(
                    offset,
                    OpenHostedCall { tool: tool.clone(), id: id.clone(), is_deferred: false },
                );
            }
            ConversationEvent::HostedSettled(settled) => {
                if let Some(run) = &mut self.run {
                    run.has_hosted_work = true;
                }
                // A call with no attempt of its own ended within the reply, where the model saw it.
                if let Some(call) = self.hosted.remove(&settled.request).filter(|_| settled.attempt > 0) {
                    self.note(wording::of_late_outcome(&call.tool, &settled.outcome));
                }
            }
            ConversationEvent::Call(event) => self.follow_call(offset, time, event),
            ConversationEvent::Work(event) => self.follow_code(offset, event),
            ConversationEvent::Mount(event) => self.mounts.apply(offset, time, event),
            ConversationEvent::Context(event) => self.context.apply(offset, time, event, &mut self.history),
            ConversationEvent::Task(event) => {
                if let (TaskEvent::Finished(task), Some(run)) = (event, &mut self.run) {
                    run.count_task(task);
                }
                self.tasks.apply(event);
            }
            ConversationEvent::AttemptFailed(_)
            | ConversationEvent::Direct(_)
            | ConversationEvent::External(_)
            | ConversationEvent::Feedback(_)
            | ConversationEvent::Judged(_)
            | ConversationEvent::Refused(_)
            | ConversationEvent::Replied(_)
            | ConversationEvent::Shared(_)
            | ConversationEvent::Titled(_)
            | ConversationEvent::TurnsPaused(_) => {}
        }
    }

    fn follow_attempts(&mut self, event: &ConversationEvent) {
        use ConversationEvent::{
            AttemptFailed as Failed, Context, Settled as Ended, Spent, Started as Begun,
        };
        match event {
            Begun(Started { request, attempt, .. })
            | Context(ContextEvent::Started(Started { request, attempt, .. })) => {
                self.unaccounted.insert(*request, *attempt);
            }
            Failed(AttemptFailed { request, .. })
            | Ended(Settled { request, .. })
            | Spent(usage::Spent { request, .. })
            | Context(
                ContextEvent::AttemptFailed(AttemptFailed { request, .. })
                | ContextEvent::Compacted(Settled { request, .. }),
            ) => {
                self.unaccounted.remove(request);
            }
            _ => {}
        }
    }

    fn new_run(&mut self, turns: &[u64], agent: (&str, u64), unanswered: &[u64]) -> Option<Run> {
        self.move_notes_to_history();
        self.unjudged.clear();
        let steps = self.tasks.steps_for(turns).unwrap_or(limits::STEPS);
        Run::new(agent, self.queue.take(turns), self.queue.take_unanswered(unanswered), steps)
    }

    fn join_run(&mut self, turns: &[u64]) {
        if let Some(run) = self.run.as_mut().filter(|run| run.turns.len() < turns.len()) {
            run.join(self.queue.take(turns));
        }
    }

    fn begin_call(&mut self, offset: u64, time: Timestamp, call: &ModelCall) {
        self.warnings.clone_from(&call.warnings);
        self.sources = call.sources.clone();
        call.notes.iter().for_each(|note| self.note(note.clone()));
        if self.run.is_none() {
            self.run = self.new_run(&call.turns, (call.agent.as_str(), call.revision), &call.unanswered);
        }
        self.join_run(&call.turns);
        if let Some(run) = &mut self.run {
            run.begin_call(offset, self.calls.doubted().chain(self.tasks.doubted()));
            self.context.note_call(time, call);
            self.attribution.agent = Some(run.agent.clone());
            self.attribution.principal =
                self.playback.as_ref().and_then(Playback::payer).or_else(|| run.principal.clone());
        }
    }

    fn end_call(&mut self, request: u64, time: Timestamp, outcome: &Outcome<Reply>) {
        let Some(mut run) = self.run.take_if(|run| run.call == Some(request)) else { return };
        run.call = None;
        match outcome {
            Outcome::Succeeded(reply) => {
                for (offset, call) in &mut self.hosted {
                    call.is_deferred = reply.deferred.contains(offset);
                }
                if self.turn_of(&run).is_some_and(|open| open.held.is_some()) {
                    run.held = Some((request, Arc::new(reply.clone())));
                } else {
                    self.take_reply(&mut run, request, time, reply);
                }
            }
            Outcome::Cancelled { output } => {
                self.history.extend(run.take_asked());
                self.history.extend(HistoryEntry::said(output));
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
        self.move_notes_to_history();
        let estimate = ((self.history.bytes() + reply.text.len()) / BYTES_PER_TOKEN) as u64;
        let tokens = reply.usage.map_or(estimate, |usage| usage.total());
        run.tokens = run.tokens.saturating_add(tokens);
        if reply.usage.is_none() {
            self.spending.own += Usage { estimated: true, ..Usage::new(tokens, 0) };
        }
        run.cut_replies = if reply.finish == Finish::Length { run.cut_replies + 1 } else { 0 };
        self.history.await_no_results();
        if reply.finish == Finish::Calls {
            self.history.await_results_of(reply);
        } else if !reply.calls.is_empty() {
            run.step = Some(Step::new(request, reply, self.context.stated_window()));
        } else if reply.finish != Finish::Silent {
            self.history.extend(HistoryEntry::replied(reply));
        }
        if reply.finish == Finish::Paused && reply.calls.is_empty() && reply.deferred.is_empty() {
            self.history.push(HistoryEntry::note(wording::GO_ON.into()));
        }
        self.context.note_reply(
            time,
            reply,
            run.has_hosted_work || !reply.deferred.is_empty(),
            &self.history,
        );
        self.tasks.note_reply(run, &reply.text);
    }

    fn end_run_if_over(&mut self, ended: &[(u64, Turn)]) {
        let Some(run) = &self.run else { return };
        let is_over = self.turn_of(run).is_none_or(|open| open.is_queued());
        let Some(mut run) = self.run.take_if(|_| is_over) else { return };
        if ended.iter().any(|(id, turn)| run.turns.contains(id) && turn.status == Status::Cancelled) {
            self.history.extend(run.take_asked());
        }
        // Code that failed before it said anything leaves its messages unanswered, as a model does.
        if let Some((_, turn)) = ended.iter().find(|(id, _)| run.code.is_some() && run.turns.contains(id))
            && (turn.status != Status::Failed || !turn.text.is_empty())
        {
            let output = turn.output.as_ref().filter(|_| turn.text.is_empty());
            self.history.extend(run.take_asked());
            self.history
                .extend(HistoryEntry::said(output.map_or(turn.text.as_str(), |output| output.json())));
        }
        if let Some(step) = run.step.take() {
            self.history.push(step.cut_short(&self.calls));
        }
        self.tasks.note_end(&run);
        for call in self.hosted.values_mut() {
            call.is_deferred = false;
        }
        let (open, over): (Vec<_>, Vec<_>) =
            run.asked.into_iter().partition(|asked| self.turns.0.contains_key(&asked.offset));
        self.queue.put_back(open.into_iter());
        if ended.iter().any(|(id, turn)| run.turns.contains(id) && queue::failed_for_another_cause(turn)) {
            self.queue.keep_unanswered(run.unanswered.into_iter().chain(over));
        }
    }

    fn note(&mut self, note: String) {
        if self.notes.len() == MAX_NOTES {
            self.notes.remove(0);
        }
        self.notes.push(note.into());
    }

    fn move_notes_to_history(&mut self) {
        self.history.extend(self.notes.drain(..).map(HistoryEntry::note));
    }
}
