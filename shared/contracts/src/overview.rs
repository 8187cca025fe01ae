//! A conversation at a glance.

use everturn_base::{Recorded, Reducer, Skip};
use serde::{Deserialize, Serialize};

use crate::{
    calls::{CallEvent, OpenCalls, Target},
    context::{ContextEvent, Latch},
    conversation::{ConversationEvent, ModelCall, Principal},
    feedback::Ratings,
    fork::Forked,
    mounts::Mounts,
    privacy::Privacy,
    sources::Sources,
    task::{Assigned, TaskEvent},
    trusted::TrustedContext,
    turns::{OpenTurns, Status, Turn, Wait},
    usage::Spending,
    work::{RunBegun, WorkEvent},
};

const TITLE_CHARS: usize = 80;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// The title that was set, or else the beginning of the first message.
    pub title: Option<String>,
    pub principal: Option<Principal>,
    pub is_shared: bool,
    /// The assignment, if this conversation is a task from another agent.
    pub task: Option<Assigned>,
    /// The calls that handed a task to another agent.
    pub tasks: Vec<u64>,
    pub fork: Option<Forked>,
    pub is_paused: bool,
    pub latch: Latch,
    pub spending: Spending,
    pub turns: OpenTurns,
    pub calls: OpenCalls,
    pub mounts: Mounts,
    pub trusted: TrustedContext,
    pub privacy: Privacy,
    /// The agent that last took up a turn or was handed the conversation, and what that turn may draw on.
    pub agent: Option<String>,
    pub sources: Sources,
    /// The agent that the conversation was last handed to.
    pub handed_to: Option<String>,
    /// Its calls get recorded results, and reach no tool.
    pub has_recorded_tools: bool,
    pub ratings: Ratings,
    /// How the turn ended that ended last.
    pub last_status: Option<Status>,
    /// The model is no longer shown the whole history.
    pub was_shortened: bool,
}

impl Reducer for Overview {
    const VERSION: u32 = 5;

    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        self.advance(recorded).map(drop)
    }
}

impl Overview {
    /// Folds an event, and returns the turns that it ended.
    pub fn advance(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<Vec<(u64, Turn)>, Skip> {
        let ended = self.turns.advance(recorded)?;
        self.last_status = ended.last().map(|(_, turn)| turn.status).or(self.last_status);
        self.privacy.apply(&recorded.event);
        self.latch.apply(recorded.time, &recorded.event);
        self.spending.apply(&recorded.event);
        match &recorded.event {
            ConversationEvent::Message(message) if self.title.is_none() => {
                let line = message.text.trim().lines().next();
                self.title =
                    line.map(|line| line.chars().filter(|c| !c.is_control()).take(TITLE_CHARS).collect());
            }
            ConversationEvent::Titled(titled) => self.title = Some(titled.title.clone()),
            ConversationEvent::PrincipalSet(set) => {
                self.principal.get_or_insert(set.principal.clone());
            }
            ConversationEvent::Shared(_) => self.is_shared = true,
            ConversationEvent::Forked(forked) => self.fork = Some(forked.clone()),
            ConversationEvent::Paused(_) => self.is_paused = true,
            ConversationEvent::Resumed(_) => self.is_paused = false,
            ConversationEvent::CancelRequested(cancel) => self.calls.cancel(cancel.turn),
            ConversationEvent::Mount(event) => self.mounts.apply(recorded.offset, recorded.time, event),
            ConversationEvent::Call(event) => {
                if matches!(event, CallEvent::Requested(call) if matches!(call.target, Target::Agent { .. }))
                {
                    self.tasks.push(recorded.offset);
                }
                self.calls.apply(recorded.offset, recorded.time, event);
            }
            ConversationEvent::Task(TaskEvent::Assigned(task)) => self.task = Some(task.clone()),
            ConversationEvent::Context(ContextEvent::Compacted(_) | ContextEvent::Restarted(_)) => {
                self.was_shortened = true;
            }
            ConversationEvent::HandedOff(handoff) => {
                (self.agent, self.handed_to) = (Some(handoff.agent.clone()), Some(handoff.agent.clone()))
            }
            ConversationEvent::Feedback(feedback) => self.ratings.apply(recorded.offset, feedback),
            ConversationEvent::Recording(_) => self.has_recorded_tools = true,
            ConversationEvent::Trusted(trusted) => self.trusted = trusted.clone(),
            ConversationEvent::Requested(ModelCall { agent, sources, .. })
            | ConversationEvent::Work(WorkEvent::RunBegun(RunBegun { agent, sources, .. })) => {
                (self.agent, self.sources) = (Some(agent.clone()), sources.clone());
            }
            _ => {}
        }
        Ok(ended)
    }

    /// Returns the status of the oldest open turn, or else of the turn that ended last.
    pub fn status(&self) -> Option<Status> {
        self.turns.0.values().next().map(|open| open.turn.status).or(self.last_status)
    }

    /// Returns what the conversation's open turns are waiting for.
    pub fn waiting_for(&self) -> Vec<Wait> {
        let mut waits = Vec::new();
        for wait in self.turns.0.values().flat_map(|open| &open.turn.waiting_for) {
            if !waits.contains(wait) {
                waits.push(wait.clone());
            }
        }
        waits
    }
}
