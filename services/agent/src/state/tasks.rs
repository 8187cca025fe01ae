//! The tasks that a conversation has handed out, and the one that it may itself be.

use std::collections::BTreeMap;

use everturn_base::limits;
use everturn_contracts::{
    calls::{OpenCall, OpenCalls, Target, ToolCall},
    conversation::{Message, Reply},
    task::{self, Arguments, Assigned, Finished, TaskEvent, Waiting},
    turns::{OpenTurns, Status, Turn, Wait},
};
use everturn_processor::{Fault, Outcome};
use serde::{Deserialize, Serialize};

use super::Run;
use crate::text::clipped;

const ANSWER_BYTES: usize = 64 * limits::EXCERPT_BYTES;
const MOST_ACTS: usize = 64;
const ACT_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tasks {
    /// By their open calls.
    pub handed: BTreeMap<u64, Handed>,
    pub own: Option<Own>,
    /// What each task left in doubt, for as long as its own call is open or uncertain.
    doubts: BTreeMap<u64, Vec<String>>,
    /// What the last event has to tell other conversations.
    pub posts: Vec<Post>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Handed {
    Working,
    Withdrawn,
    Finished(Outcome<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Own {
    pub assigned: Assigned,
    /// The turn of the message that stated the task.
    pub turn: Option<u64>,
    pub is_withdrawn: bool,
    /// That turn once it has ended, until its last call has too.
    ended: Option<Turn>,
    answer: String,
    /// Its calls that have succeeded, and that must not be made again blindly.
    acts: Vec<String>,
    steps: u32,
    approvals: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Post {
    Assign {
        call: u64,
        steps: u32,
        doubted: Vec<String>,
        message: Box<Message>,
    },
    Withdraw {
        call: u64,
    },
    /// This conversation is a task, whose parent must hear if it is removed.
    Begun,
    Waiting(Waiting),
    Finished(Finished),
}

impl Tasks {
    pub fn depth(&self) -> u32 {
        self.own.as_ref().map_or(0, |own| own.assigned.depth)
    }

    /// The model calls that these turns may make, if they are a task.
    pub fn steps_for(&self, turns: &[u64]) -> Option<u32> {
        self.own.as_ref().filter(|own| own.is_among(turns)).map(|own| own.assigned.steps)
    }

    /// The tools that are in doubt because of calls in other conversations.
    pub fn doubted(&self) -> impl Iterator<Item = &str> {
        let inherited = self.own.iter().flat_map(|own| &own.assigned.doubted);
        inherited.chain(self.doubts.values().flatten()).map(String::as_str)
    }

    pub fn note_success(&mut self, call: &ToolCall) {
        if let Some(own) = self.own.as_mut().filter(|own| own.acts.len() < MOST_ACTS && !call.repeatable) {
            own.acts.push(format!("{} {}", call.tool, clipped(call.arguments.json(), ACT_BYTES)));
        }
    }

    pub fn receive(&mut self, message: u64) {
        if let Some(own) = &mut self.own {
            own.turn.get_or_insert(message);
        }
    }

    pub fn apply(&mut self, event: &TaskEvent) {
        match event {
            TaskEvent::Assigned(assigned) => {
                self.posts.push(Post::Begun);
                let (assigned, answer, approvals) = (assigned.clone(), String::new(), Vec::new());
                self.own = Some(Own {
                    assigned,
                    turn: None,
                    is_withdrawn: false,
                    ended: None,
                    acts: Vec::new(),
                    answer,
                    steps: 0,
                    approvals,
                });
            }
            TaskEvent::Withdrawn(_) => self.own.iter_mut().for_each(|own| own.is_withdrawn = true),
            TaskEvent::Finished(task) => {
                self.doubts.insert(task.call, task.doubted.clone());
                self.handed
                    .entry(task.call)
                    .and_modify(|handed| *handed = Handed::Finished(task.outcome.clone()));
            }
            TaskEvent::Removed(removed) => {
                let handed = task::call_of(&removed.stream).and_then(|call| self.handed.get_mut(&call));
                if let Some(handed @ (Handed::Working | Handed::Withdrawn)) = handed {
                    let fault =
                        Fault::new("task_removed", "the task's conversation was removed before it ended");
                    *handed = Handed::Finished(Outcome::Uncertain(fault));
                }
            }
            TaskEvent::Waiting(_) => {}
        }
    }

    /// Hands out each task that may start, and takes back those that nobody waits for.
    pub fn follow(&mut self, calls: &OpenCalls) {
        for (call, handed) in &mut self.handed {
            if *handed == Handed::Working && calls.open.get(call).is_none_or(|open| open.is_abandoned) {
                *handed = Handed::Withdrawn;
                self.posts.push(Post::Withdraw { call: *call });
            }
        }
        self.doubts.retain(|call, _| calls.open.contains_key(call) || calls.uncertain.contains_key(call));
        self.handed.retain(|call, _| calls.open.contains_key(call));
        for (call, open) in calls.open.iter().filter(|(_, open)| open.may_start()) {
            if let Target::Agent { name, steps, .. } = &open.request.target
                && !self.handed.contains_key(call)
                && let Ok(Arguments { task }) = open.request.arguments.decode()
            {
                let (agent, principal) = (Some(name.clone()), open.request.principal.clone());
                let message = Box::new(Message { agent, principal, ..Message::new(task) });
                self.posts.push(Post::Assign {
                    call: *call,
                    steps: *steps,
                    doubted: open.request.doubted.clone(),
                    message,
                });
                self.handed.insert(*call, Handed::Working);
            }
        }
    }

    pub fn note_reply(&mut self, run: &Run, reply: &Reply) {
        if let Some(own) = self.own.as_mut().filter(|own| own.is_among(&run.turns)) {
            own.answer = clipped(&reply.text, ANSWER_BYTES).to_string();
        }
    }

    pub fn note_end(&mut self, run: &Run) {
        if let Some(own) = self.own.as_mut().filter(|own| own.is_among(&run.turns)) {
            own.steps = run.steps;
        }
    }

    /// Tells the parent what has become of its task, or what the task now waits for.
    pub fn report(&mut self, ended: &[(u64, Turn)], turns: &OpenTurns, calls: &OpenCalls) {
        let Some((own, id)) = self.own.as_mut().and_then(|own| own.turn.map(|id| (own, id))) else { return };
        let call = own.assigned.call;
        if let Some((_, turn)) = ended.iter().find(|(ended, _)| *ended == id) {
            own.ended = Some(turn.clone());
        }
        if let Some(turn) = own.ended.take_if(|_| !calls.open.values().any(OpenCall::may_be_under_way)) {
            let of_tasks = self.doubts.values().flatten().cloned();
            let doubted: Vec<_> = calls.doubted().map(str::to_owned).chain(of_tasks).collect();
            let outcome = own.take_outcome(&turn, &doubted);
            let usage = turn.usage.unwrap_or_default();
            self.posts.push(Post::Finished(Finished { call, outcome, steps: own.steps, usage, doubted }));
        } else if let Some(open) = turns.0.get(&id) {
            let approvals = open.turn.waiting_for.iter().filter_map(|wait| match wait {
                Wait::Approval { id } => Some(id.clone()),
                Wait::Resume { .. } => None,
            });
            let approvals: Vec<_> = approvals.collect();
            if approvals != own.approvals {
                own.approvals.clone_from(&approvals);
                self.posts.push(Post::Waiting(Waiting { call, approvals }));
            }
        }
    }
}

impl Own {
    fn is_among(&self, turns: &[u64]) -> bool {
        self.turn.is_some_and(|turn| turns.contains(&turn))
    }

    /// A new task would know nothing of this one's calls, so the parent must be told of them.
    fn take_outcome(&mut self, turn: &Turn, doubted: &[String]) -> Outcome<String> {
        let answer = std::mem::take(&mut self.answer);
        let acts = match std::mem::take(&mut self.acts) {
            acts if acts.is_empty() => String::new(),
            acts => format!("\nThese calls of the task succeeded, and are not undone:\n{}", acts.join("\n")),
        };
        if let Some(tool) = doubted.first() {
            let message = format!(
                "nobody knows whether the task's call to {tool} happened.{acts}\nThe agent said: {answer}"
            );
            return Outcome::Uncertain(Fault::new("task_uncertain", message));
        }
        match (&turn.error, turn.status) {
            (Some(error), _) => Outcome::Failed(Fault::new(&error.code, format!("{}{acts}", error.message))),
            (None, Status::Cancelled) if acts.is_empty() => Outcome::Cancelled { output: String::new() },
            (None, Status::Cancelled) => {
                Outcome::Failed(Fault::new("task_cancelled", format!("it was cancelled.{acts}")))
            }
            (None, _) => Outcome::Succeeded(answer),
        }
    }
}
