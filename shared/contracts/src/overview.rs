//! A conversation at a glance.

use everturn_base::{Recorded, Reducer, Skip};
use serde::{Deserialize, Serialize};

use crate::{
    calls::{CallEvent, OpenCalls, Target},
    context::Latch,
    conversation::{ConversationEvent, Principal},
    fork::Forked,
    mounts::Mounts,
    task::{Assigned, TaskEvent},
    turns::{OpenTurns, Wait},
    usage::Spending,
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
}

impl Reducer for Overview {
    const VERSION: u32 = 2;

    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        self.turns.advance(recorded)?;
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
            _ => {}
        }
        Ok(())
    }
}

impl Overview {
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
