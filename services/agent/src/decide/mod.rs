//! What a conversation calls for next.

mod brakes;
mod calls;
mod external;
mod recovery;
mod tasks;

use std::borrow::Cow;

use everturn_base::limits;
use everturn_capabilities::Toolbox;
use everturn_contracts::{
    DEFAULT,
    agent::Agent,
    calls::{Overdue, Refused, ToolCall},
    context::{Compaction, Restarted},
    conversation::{
        self, CancelRequested, ConversationEvent, Created, HostedCall, Message, ModelCall, PrincipalSet,
        TurnsPaused, TurnsRefused,
    },
    external::Cutoff,
    mounts::Listing,
    task,
};
use everturn_processor::{Effects, Event, Fault, Lookup, Processor, Recorded, Settled, Streams, events};

use crate::{
    Answerer,
    state::{Addressee, BYTES_A_TOKEN, Conversation, Run},
};

type Plan<'a> = everturn_processor::Plan<'a, Answerer>;

events! {
    pub(crate) enum Emitted {
        ModelCall(ModelCall),
        TurnsRefused(TurnsRefused),
        TurnsPaused(TurnsPaused),
        Cancel(CancelRequested),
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
        Message(Message),
        Assigned(task::Assigned),
        Withdrawn(task::Withdrawn),
        Waiting(task::Waiting),
        Finished(task::Finished),
    }
}

impl Processor for Answerer {
    const NAME: &'static str = "agent";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const BIRTH: Option<&'static str> = Some(Created::TYPE);
    /// The step limit must stop a loop first, however many calls each step makes.
    const BURST: u32 = limits::STEPS * 8 * limits::CALLS_PER_STEP as u32;

    type State = Conversation;
    type Emits = Emitted;
    type Performs = (ModelCall, HostedCall, Compaction, Cutoff);

    fn on_event(&self, state: &Conversation, _: &Recorded<ConversationEvent>, effects: &mut Effects<Self>) {
        tasks::post(state, effects);
    }

    fn reconcile(&self, state: &Conversation, plan: &mut Plan) {
        if external::cut_off(state, plan)
            || calls::settle_ended(state, plan)
            || stop_unwanted_turn(state, plan)
        {
            return;
        }
        let open_call = state.run.as_ref().and_then(|run| run.call);
        if !state.hosted.is_empty() {
            return reconcile_hosted_calls(state, open_call, plan);
        }
        if let Some(compaction) = state.context.due_compaction(&state.history).filter(|_| may_compact(state))
        {
            plan.start(compaction);
        }
        match &state.run {
            _ if open_call.is_some() => {}
            Some(run) => self.go_on(state, run, plan),
            None => self.begin(state, plan),
        }
    }
}

/// While the latch is set, only recovery changes the history. A client that has sent its own history
/// will most likely do so again, in another conversation, so a summary would never be read.
fn may_compact(state: &Conversation) -> bool {
    state.context.latch.0.is_none() && !state.is_paused && !state.is_retold
}

/// Says whether the plan now holds an event.
fn stop_unwanted_turn(state: &Conversation, plan: &mut Plan) -> bool {
    let interrupted = state.run.iter().filter(|run| run.is_interrupted).map(|run| run.turns[0]);
    let withdrawn = state.tasks.own.iter().filter(|own| own.is_withdrawn).filter_map(|own| own.turn);
    let is_going_on = |turn: &u64| state.turns.0.get(turn).is_some_and(|open| !open.is_cancelled());
    if let Some(turn) = interrupted.chain(withdrawn).find(is_going_on) {
        plan.emit(CancelRequested { turn });
        return true;
    }
    let cancelled = state.run.as_ref().and_then(|run| state.turn_of(run)).filter(|open| open.is_cancelled());
    cancelled.and_then(|open| open.call).into_iter().for_each(|call| plan.cancel(call));
    false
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

impl Answerer {
    fn begin(&self, state: &Conversation, plan: &mut Plan) {
        if brakes::is_paused(state, plan) || !recovery::has_room(state, plan) {
            return;
        }
        let Some(batch) = state.queue.next_batch().filter(|batch| plan.is_due(batch.ready_at)) else {
            return;
        };
        plan.caused_by(batch.turns[0]);
        match choose_revision(plan, batch.addressee) {
            Lookup::Found(revision) => {
                self.call_model(state, &batch.turns, &batch.addressee.agent, revision, plan)
            }
            Lookup::Missing => refuse_for_no_agent(plan, &batch.turns, &batch.addressee.agent, None),
            Lookup::Pending => {}
        }
    }

    fn go_on(&self, state: &Conversation, run: &Run, plan: &mut Plan) {
        if run.step.as_ref().is_some_and(|step| step.is_requested()) {
            return;
        }
        plan.caused_by(run.turns[0]);
        if brakes::is_paused(state, plan) {
            return;
        }
        match &run.step {
            Some(step) => {
                if let Some((_, tools)) = equip(state, &run.turns, &run.agent, run.revision, plan) {
                    calls::request(state, run, step, &tools, plan);
                }
            }
            None if recovery::has_room(state, plan) && brakes::has_steps_left(state, run, plan) => {
                self.call_model(state, &run.turns, &run.agent, run.revision, plan);
            }
            None => {}
        }
    }

    fn call_model(&self, state: &Conversation, turns: &[u64], name: &str, revision: u64, plan: &mut Plan) {
        let Some((agent, tools)) = equip(state, turns, name, revision, plan) else { return };
        if let Err(error) = brakes::check_budgets(state, &agent) {
            return plan.emit(TurnsRefused { turns: turns.to_vec(), error });
        }
        let model = agent.model.as_ref().unwrap_or(&self.default_model);
        plan.start(ModelCall {
            turns: turns.to_vec(),
            agent: name.to_owned(),
            revision,
            models: [model].into_iter().chain(&agent.fallback_models).cloned().collect(),
            fixed_tokens: fixed_tokens(state, &agent, &tools),
            tools: tools.0.into_iter().map(|(source, _)| source).collect(),
            context_window: agent.context_window,
            deadline_seconds: agent.deadline().as_secs(),
        });
    }
}

fn fixed_tokens(state: &Conversation, agent: &Agent, tools: &Toolbox) -> u64 {
    let offers = tools.offers(&state.mounts);
    let functions = offers
        .iter()
        .map(|offer| offer.function.description.len() + offer.function.parameters.to_string().len());
    ((agent.instructions.as_ref().map_or(0, String::len) + functions.sum::<usize>()) / BYTES_A_TOKEN) as u64
}

fn choose_revision(plan: &mut Plan, Addressee { agent, pinned }: &Addressee) -> Lookup<u64> {
    match (plan.definition::<Agent>(agent, None), *pinned) {
        (Lookup::Pending, _) => Lookup::Pending,
        (_, Some(0)) | (Lookup::Missing, None) if agent == DEFAULT => Lookup::Found(0),
        (Lookup::Found(latest), pinned) => Lookup::Found(pinned.unwrap_or(latest.number)),
        (Lookup::Missing, _) => Lookup::Missing,
    }
}

/// An agent's revision, and its tools as they are now. `None` means that the plan must end here.
fn equip<'a>(
    state: &Conversation,
    turns: &[u64],
    name: &str,
    revision: u64,
    plan: &mut Plan<'a>,
) -> Option<(Cow<'a, Agent>, Toolbox)> {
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
    let agent = state.variant.of(name, agent);
    let tools = Toolbox::resolve(plan, &state.mounts, agent.tools.iter().chain(state.mounts.tools.keys()))?;
    tools.is_listed(plan, &state.mounts, turns[0]).then_some((agent, tools))
}

fn refuse_for_no_agent(plan: &mut Plan, turns: &[u64], name: &str, revision: Option<u64>) {
    let reason = match revision {
        Some(number) => format!("the agent {name} has no revision {number}"),
        None => format!("there is no agent named {name}"),
    };
    plan.emit(TurnsRefused { turns: turns.to_vec(), error: Fault::new("agent_not_found", reason) });
}
