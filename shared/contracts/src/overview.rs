//! A conversation at a glance.

use everturn_base::{Recorded, Reducer, Skip, obligation::Outcome};
use serde::{Deserialize, Serialize};

use crate::{
    calls::{CallEvent, OpenCalls, Target},
    context::{ContextEvent, Latch},
    conversation::{ConversationEvent, Principal},
    fork::Forked,
    model::Usage,
    mounts::Mounts,
    task::{Assigned, TaskEvent},
    turns::{OpenTurns, Wait},
};

const TITLE_CHARS: usize = 80;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// The one that was set, or else the beginning of the first message.
    pub title: Option<String>,
    pub principal: Option<Principal>,
    /// Set if it is another agent's task.
    pub task: Option<Assigned>,
    /// The calls that handed a task to another agent.
    pub tasks: Vec<u64>,
    pub fork: Option<Forked>,
    pub is_paused: bool,
    pub latch: Latch,
    /// Of its model calls, its summaries and its tasks.
    pub usage: Usage,
    pub turns: OpenTurns,
    pub calls: OpenCalls,
    pub mounts: Mounts,
}

impl Reducer for Overview {
    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        self.turns.advance(recorded)?;
        self.latch.apply(recorded.time, &recorded.event);
        match &recorded.event {
            ConversationEvent::Message(message) if self.title.is_none() => {
                let line = message.text.trim().lines().next();
                self.title =
                    line.map(|line| line.chars().filter(|c| !c.is_control()).take(TITLE_CHARS).collect());
            }
            ConversationEvent::Titled(titled) => self.title = Some(titled.title.clone()),
            ConversationEvent::PrincipalSet(set) => drop(self.principal.get_or_insert(set.principal.clone())),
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
            ConversationEvent::Task(TaskEvent::Finished(task)) => self.usage += task.usage,
            ConversationEvent::Settled(settled) if let Outcome::Succeeded(reply) = &settled.outcome => {
                self.usage += reply.usage.unwrap_or_default();
            }
            ConversationEvent::Context(ContextEvent::Compacted(settled))
                if let Outcome::Succeeded(summary) = &settled.outcome =>
            {
                self.usage += summary.usage;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Overview {
    /// What its open turns need from a person.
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
