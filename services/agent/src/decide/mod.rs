//! Decides what the agent does next in a conversation.

mod calls;
mod code;
mod external;
mod guards;
mod losses;
mod playback;
mod questions;
mod recovery;
mod runtime_calls;
mod stop_conditions;
mod suspension;
mod tasks;
mod tools;

use std::borrow::Cow;

use everturn_contracts::limits;
use everturn_contracts::{
    DEFAULT,
    agent::Agent,
    calls::{Overdue, Refused, ToolCall},
    context::{Compaction, Restarted},
    conversation::{
        self, CancelRequested, ConversationEvent, Created, HostedCall, Message, ModelCall, PrincipalSet,
        TurnsJoined, TurnsPaused, TurnsRefused,
    },
    external::Cutoff,
    guard::{CallPassed, Subject, TextJudged},
    handoff::HandedOff,
    mounts::Listing,
    question, task,
    trusted::TrustedContext,
    usage::Spent,
    work::RunBegun,
};
use everturn_sdk::{Effects, Event, Fault, Lookup, Processor, Recorded, Settled, Spans, Streams, events};
use everturn_tool_calls::Toolbox;

use crate::{
    AgentProcessor, spans,
    state::{Addressee, Conversation, HistoryEntry, Run, of_changed_tools},
};

type Plan<'a> = everturn_sdk::Plan<'a, AgentProcessor>;

events! {
    pub(crate) enum Emitted {
        ModelCall(ModelCall),
        RunBegun(RunBegun),
        TurnsRefused(TurnsRefused),
        TurnsPaused(TurnsPaused),
        TurnsJoined(TurnsJoined),
        HandedOff(HandedOff),
        TextJudged(TextJudged),
        CallPassed(CallPassed),
        QuestionAsked(question::Asked),
        QuestionClosed(question::Closed),
        Cancel(CancelRequested),
        Spent(Spent),
        Hosted(HostedCall),
        HostedSettled(Settled<HostedCall>),
        Listing(Listing),
        Listed(Settled<Listing>),
        ToolCall(ToolCall),
        CallRefused(Refused),
        Overdue(Overdue),
        CallSettled(Settled<ToolCall>),
        Compaction(Compaction),
        Cutoff(Cutoff),
        Restarted(Restarted),
        Created(Created),
        PrincipalSet(PrincipalSet),
        Trusted(TrustedContext),
        Message(Message),
        Assigned(task::Assigned),
        Withdrawn(task::Withdrawn),
        Waiting(task::Waiting),
        Finished(task::Finished),
    }
}

impl Processor for AgentProcessor {
    const NAME: &'static str = "agent";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const BIRTH: Option<&'static str> = Some(Created::TYPE);
    /// The step limit must stop a loop first, however many calls each step makes.
    const BURST: u32 = limits::STEPS * 8 * limits::CALLS_PER_STEP as u32;

    type State = Conversation;
    type Emits = Emitted;
    type Performs = (ModelCall, HostedCall, Compaction, Cutoff);

    fn on_event(&self, state: &Conversation, _: &Recorded<ConversationEvent>, effects: &mut Effects<Self>) {
        for (turn, code) in &state.failed {
            // Only the code is logged, because the message quotes the provider, which may quote the prompt.
            tracing::warn!(stream = %effects.stream(), turn, code, "a turn failed");
        }
        tasks::post(state, effects);
    }

    fn begins_span(&self, event: &ConversationEvent) -> bool {
        spans::begins_span(event)
    }

    fn observe(&self, state: &Conversation, event: &Recorded<ConversationEvent>, ended: &mut Spans) {
        spans::report(state, event, ended);
    }

    fn reconcile(&self, state: &Conversation, plan: &mut Plan) {
        if self.count_lost_attempt(state, plan)
            || external::cut_off(state, plan)
            || calls::settle_ended(state, plan)
            || code::abandon_leftover_calls(state, plan)
            || stop_unwanted_turn(state, plan)
            || runtime_calls::deliver_result(state, plan)
        {
            return;
        }
        if !state.calls.open.is_empty() {
            guards::judge_calls(state, plan);
            questions::close(state, plan);
            runtime_calls::answer(state, plan);
            playback::answer_calls(state, plan);
        }
        playback::request_check(state, plan);
        let open_call = state.run.as_ref().and_then(|run| run.call);
        // A deferred call waits for the next model call, in which the provider runs it.
        for (hosted, _) in state.hosted.iter().filter(|(_, call)| call.is_deferred) {
            plan.hold(*hosted);
        }
        if state.hosted.values().any(|call| !call.is_deferred) {
            return reconcile_hosted_calls(state, open_call, plan);
        }
        if suspension::holds_back(state, plan) {
            return;
        }
        if let Some(compaction) = state.context.due_compaction(&state.history).filter(|_| may_compact(state))
        {
            plan.start(compaction);
        }
        match &state.run {
            _ if open_call.is_some() => {}
            Some(run) if state.held_reply().is_some() => judge_reply(state, run, plan),
            Some(run @ Run { code: Some(code), .. }) => code::answer_steps(state, run, &code.steps, plan),
            Some(run) => self.continue_run(state, run, plan),
            None => self.begin(state, plan),
        }
    }
}

/// Returns whether a compaction may start in the background. While the context is exhausted, only recovery
/// changes the history. A client that has sent its own history will most likely do so again, in another
/// conversation, so a summary would never be read. Nor would that of an evaluation's trial.
fn may_compact(state: &Conversation) -> bool {
    state.context.latch.0.is_none()
        && !state.is_paused
        && !state.has_client_history
        && state.recording().is_none_or(|it| it.trial.is_none())
}

/// Returns whether it added an event to the plan.
fn stop_unwanted_turn(state: &Conversation, plan: &mut Plan) -> bool {
    let interrupted = state.run.iter().filter(|run| run.is_interrupted).map(|run| run.turns[0]);
    let withdrawn = state.tasks.own.iter().filter(|own| own.is_withdrawn).filter_map(|own| own.turn);
    let is_going_on = |turn: &u64| state.turns.0.get(turn).is_some_and(|open| !open.is_cancelled());
    if let Some(turn) = interrupted.chain(withdrawn).find(is_going_on) {
        plan.emit(CancelRequested { turn });
        return true;
    }
    let cancelled =
        state.run.as_ref().filter(|run| state.turn_of(run).is_some_and(|open| open.is_cancelled()));
    if let Some(call) = cancelled.and_then(|run| run.call) {
        plan.cancel(call);
    }
    false
}

fn judge_reply(state: &Conversation, run: &Run, plan: &mut Plan) {
    plan.caused_by(run.turns[0]);
    if let Some(held) = state.held_reply().filter(|_| !stop_conditions::is_paused(state, plan))
        && let Some(agent) = definition_of(state, &run.turns, &run.agent, run.revision, plan)
    {
        let case = guards::Case {
            subject: held.subject,
            on: Subject::Reply,
            turns: &run.turns,
            principal: run.principal.as_ref(),
        };
        let entry = HistoryEntry::note(held.judged_text().into());
        if let Some(ruling) = guards::judge_text(state, &agent, &case, &entry, plan) {
            plan.emit(TextJudged { subject: held.subject, ruling });
        }
    }
}

/// The attempt that began a hosted call sees it through. If that attempt is gone, nothing goes on, not
/// even its retry, before the provider has been asked or the call is settled as interrupted.
fn reconcile_hosted_calls(state: &Conversation, open_call: Option<u64>, plan: &mut Plan) {
    match open_call {
        Some(call) if plan.is_running(call) => state.hosted.keys().for_each(|hosted| plan.hold(*hosted)),
        Some(call) => plan.hold(call),
        None => {}
    }
}

impl AgentProcessor {
    fn begin(&self, state: &Conversation, plan: &mut Plan) {
        if stop_conditions::is_paused(state, plan) {
            return;
        }
        let batch = match state.queue.next_batch() {
            // Code keeps a history of its own, so no room is made for it.
            Some(batch) => match code::worker_agent(batch.addressee, plan) {
                Some(agent) => return code::begin(state, batch, agent, plan),
                None => Some(batch),
            },
            None => None,
        };
        if !recovery::has_room(state, plan) {
            return;
        }
        let Some(batch) = batch.filter(|batch| plan.is_due(batch.ready_at)) else { return };
        plan.caused_by(batch.turns[0]);
        match choose_revision(plan, batch.addressee) {
            Lookup::Found(revision) => {
                self.call_model(state, &batch.turns, &batch.addressee.agent, revision, plan)
            }
            Lookup::Missing => refuse_for_no_agent(plan, &batch.turns, &batch.addressee.agent, None),
            Lookup::Pending => {}
        }
    }

    fn continue_run(&self, state: &Conversation, run: &Run, plan: &mut Plan) {
        if run.step.as_ref().is_some_and(|step| step.is_requested()) {
            return;
        }
        plan.caused_by(run.turns[0]);
        if stop_conditions::is_paused(state, plan) {
            return;
        }
        match &run.step {
            Some(step) => {
                if let Some((agent, tools)) = load_agent(state, &run.turns, &run.agent, run.revision, plan) {
                    calls::request(state, run, step, (&agent, &tools), plan);
                }
            }
            None if recovery::has_room(state, plan) && stop_conditions::has_steps_left(state, run, plan) => {
                let steering = state.queue.steering(run).into_iter().map(|message| message.offset);
                let turns = Vec::from_iter(run.turns.iter().copied().chain(steering));
                self.call_model(state, &turns, &run.agent, run.revision, plan);
            }
            None => {}
        }
    }

    fn call_model(&self, state: &Conversation, turns: &[u64], name: &str, revision: u64, plan: &mut Plan) {
        let Some((agent, tools)) = load_agent(state, turns, name, revision, plan) else { return };
        if let Err(error) = stop_conditions::check_budgets(state, &agent)
            .and_then(|()| stop_conditions::check_cut_replies(state))
        {
            return plan.emit(TurnsRefused { turns: turns.to_vec(), error });
        }
        if let Some(run) = state.run.as_ref().filter(|_| agent.worker) {
            return code::take_over(state, run, &agent, plan);
        }
        if !guards::have_judged_messages(state, &agent, turns, plan) {
            return;
        }
        let model = agent.model.as_ref().unwrap_or(&self.default_model);
        let mut warnings = tools::warnings(state, &tools);
        warnings.extend(tools::memory_warning(state, &agent, plan.stream()));
        let notes = of_changed_tools(&state.warnings, &warnings)
            .chain(state.run.iter().flat_map(|run| run.repeats.warnings()))
            .collect();
        plan.start(ModelCall {
            turns: turns.to_vec(),
            agent: name.to_owned(),
            revision,
            models: [model].into_iter().chain(&agent.fallback_models).cloned().collect(),
            fixed_tokens: tools::fixed_tokens(state, &agent, &tools),
            warnings,
            notes,
            unanswered: if state.run.is_none() { state.queue.unanswered() } else { Vec::new() },
            tools: tools.0.into_iter().map(|(source, _)| source).collect(),
            sources: state.sources_for(plan.stream(), &agent),
            context_window: agent.context_window,
            deadline_seconds: agent.deadline().as_secs(),
            guarded: agent.is_guarded(),
        });
    }
}

fn choose_revision(plan: &mut Plan, Addressee { agent, pinned }: &Addressee) -> Lookup<u64> {
    match (plan.definition::<Agent>(agent, None), *pinned) {
        (Lookup::Pending, _) => Lookup::Pending,
        (_, Some(0)) | (Lookup::Missing, None) if agent == DEFAULT => Lookup::Found(0),
        (Lookup::Found(latest), pinned) => Lookup::Found(pinned.unwrap_or(latest.number)),
        // A new agent may so far have only drafts.
        (Lookup::Missing, Some(number)) => match plan.definition::<Agent>(agent, Some(number)) {
            Lookup::Found(found) if found.is_draft => Lookup::Found(number),
            Lookup::Pending => Lookup::Pending,
            _ => Lookup::Missing,
        },
        (Lookup::Missing, None) => Lookup::Missing,
    }
}

/// Returns an agent's revision, and its tools as they are now. `None` means that the plan must end here.
fn load_agent<'a>(
    state: &Conversation,
    turns: &[u64],
    name: &str,
    revision: u64,
    plan: &mut Plan<'a>,
) -> Option<(Cow<'a, Agent>, Toolbox)> {
    let agent = definition_of(state, turns, name, revision, plan)?;
    let tools = tools::resolve(state, &agent, turns[0], plan)?;
    Some((agent, tools))
}

/// Returns an agent's revision. `None` means that the plan must end here.
fn definition_of<'a>(
    state: &Conversation,
    turns: &[u64],
    name: &str,
    revision: u64,
    plan: &mut Plan<'a>,
) -> Option<Cow<'a, Agent>> {
    let agent = match revision {
        0 if name == DEFAULT => Cow::default(),
        _ => match plan.definition::<Agent>(name, Some(revision)) {
            Lookup::Found(found) => Cow::Borrowed(&found.definition),
            Lookup::Pending => return None,
            Lookup::Missing => {
                refuse_for_no_agent(plan, turns, name, Some(revision));
                return None;
            }
        },
    };
    Some(state.variant.of(name, agent))
}

fn refuse_for_no_agent(plan: &mut Plan, turns: &[u64], name: &str, revision: Option<u64>) {
    plan.emit(TurnsRefused { turns: turns.to_vec(), error: no_such_agent(name, revision) });
}

fn no_such_agent(name: &str, revision: Option<u64>) -> Fault {
    let reason = match revision {
        Some(number) => format!("the agent {name} has no revision {number}"),
        None => format!("there is no agent named {name}"),
    };
    Fault::new("agent_not_found", reason)
}
