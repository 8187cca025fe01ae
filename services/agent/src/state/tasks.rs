//! The tasks that a conversation has handed out, and the one that it may itself be.

use std::collections::BTreeMap;

use everturn_contracts::limits;
use everturn_contracts::{
    account,
    calls::{OpenCall, OpenCalls, Target, ToolCall},
    conversation::Message,
    model::Usage,
    task::{self, Arguments, Assigned, Finished, TaskEvent, Waiting},
    turns::{OpenTurns, Status, Turn, Wait},
};
use everturn_sdk::{Fault, Outcome};
use serde::{Deserialize, Serialize};

use super::Run;
use crate::text::clipped;

const ANSWER_BYTES: usize = 64 * limits::EXCERPT_BYTES;
const MAX_SUCCEEDED_CALLS: usize = 64;
const ARGUMENTS_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tasks {
    /// The tasks that this conversation has handed out, by the offset of their open call.
    pub delegated: BTreeMap<u64, DelegatedTask>,
    pub own: Option<OwnTask>,
    /// The tools with an uncertain call in each task. They are kept while the task's own call is open or
    /// uncertain.
    uncertain_tools: BTreeMap<u64, Vec<String>>,
    /// The events that the last event causes in other conversations.
    pub posts: Vec<Post>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum DelegatedTask {
    Working,
    Withdrawn,
    Finished(Outcome<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OwnTask {
    pub assigned: Assigned,
    /// The turn of the message that stated the task.
    pub turn: Option<u64>,
    pub is_withdrawn: bool,
    /// The task's turn after it has ended. It is kept until the turn's last call has ended too.
    ended: Option<Turn>,
    answer: String,
    /// The task's calls that have succeeded and are not safe to repeat.
    succeeded_calls: Vec<String>,
    steps: u32,
    approvals: Vec<String>,
    #[serde(default)]
    accounts: Vec<account::Request>,
    #[serde(default)]
    workers: Vec<String>,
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
    /// This conversation is a task, and its parent must be told if it is removed.
    Begun,
    Waiting(Waiting),
    Finished(Finished),
}

impl Tasks {
    pub fn depth(&self) -> u32 {
        self.own.as_ref().map_or(0, |own| own.assigned.depth)
    }

    /// Returns how many model calls these turns may make, if they are a task.
    pub fn steps_for(&self, turns: &[u64]) -> Option<u32> {
        self.own.as_ref().filter(|own| own.is_among(turns)).map(|own| own.assigned.steps)
    }

    /// Returns the tools that have an uncertain call in the parent or in a task.
    pub fn doubted(&self) -> impl Iterator<Item = &str> {
        let inherited = self.own.iter().flat_map(|own| &own.assigned.doubted);
        inherited.chain(self.uncertain_tools.values().flatten()).map(String::as_str)
    }

    pub fn note_success(&mut self, call: &ToolCall) {
        if let Some(own) = self
            .own
            .as_mut()
            .filter(|own| own.succeeded_calls.len() < MAX_SUCCEEDED_CALLS && !call.repeatable)
        {
            own.succeeded_calls.push(format!(
                "{} {}",
                call.tool,
                clipped(call.arguments.json(), ARGUMENTS_BYTES)
            ));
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
                self.own = Some(OwnTask {
                    assigned,
                    turn: None,
                    is_withdrawn: false,
                    ended: None,
                    succeeded_calls: Vec::new(),
                    answer,
                    steps: 0,
                    approvals,
                    accounts: Vec::new(),
                    workers: Vec::new(),
                });
            }
            TaskEvent::Withdrawn(_) => {
                if let Some(own) = &mut self.own {
                    own.is_withdrawn = true;
                }
            }
            TaskEvent::Finished(task) => {
                self.uncertain_tools.insert(task.call, task.doubted.clone());
                self.delegated
                    .entry(task.call)
                    .and_modify(|delegated| *delegated = DelegatedTask::Finished(task.outcome.clone()));
            }
            TaskEvent::Removed(removed) => {
                let delegated = task::call_of(&removed.stream).and_then(|call| self.delegated.get_mut(&call));
                if let Some(delegated @ (DelegatedTask::Working | DelegatedTask::Withdrawn)) = delegated {
                    let fault =
                        Fault::new("task_removed", "the task's conversation was removed before it ended");
                    *delegated = DelegatedTask::Finished(Outcome::Uncertain(fault));
                }
            }
            TaskEvent::Waiting(_) => {}
        }
    }

    /// Hands out each task that may start, and takes back those that nobody waits for.
    pub fn follow(&mut self, calls: &OpenCalls) {
        for (call, delegated) in &mut self.delegated {
            if *delegated == DelegatedTask::Working
                && calls.open.get(call).is_none_or(|open| open.is_abandoned)
            {
                *delegated = DelegatedTask::Withdrawn;
                self.posts.push(Post::Withdraw { call: *call });
            }
        }
        self.uncertain_tools
            .retain(|call, _| calls.open.contains_key(call) || calls.uncertain.contains_key(call));
        self.delegated.retain(|call, _| calls.open.contains_key(call));
        for (call, open) in calls.open.iter().filter(|(_, open)| open.may_start()) {
            if let Target::Agent { name, steps, .. } = &open.request.target
                && !self.delegated.contains_key(call)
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
                self.delegated.insert(*call, DelegatedTask::Working);
            }
        }
    }

    pub fn note_reply(&mut self, run: &Run, text: &str) {
        if let Some(own) = self.own.as_mut().filter(|own| own.is_among(&run.turns)) {
            own.answer = clipped(text, ANSWER_BYTES).to_string();
        }
    }

    pub fn note_end(&mut self, run: &Run) {
        if let Some(own) = self.own.as_mut().filter(|own| own.is_among(&run.turns)) {
            own.steps = run.steps;
        }
    }

    /// Tells the parent what has become of its task, or what the task now waits for. `usage` is all that this
    /// conversation has used, its summaries included.
    pub fn report(&mut self, ended: &[(u64, Turn)], turns: &OpenTurns, calls: &OpenCalls, usage: Usage) {
        let Some((own, id)) = self.own.as_mut().and_then(|own| own.turn.map(|id| (own, id))) else { return };
        let call = own.assigned.call;
        if let Some((_, turn)) = ended.iter().find(|(ended, _)| *ended == id) {
            own.ended = Some(turn.clone());
        }
        if let Some(turn) = own.ended.take_if(|_| !calls.open.values().any(OpenCall::may_be_under_way)) {
            let of_tasks = self.uncertain_tools.values().flatten().cloned();
            let doubted: Vec<_> = calls.doubted().map(str::to_owned).chain(of_tasks).collect();
            let outcome = own.take_outcome(&turn, &doubted);
            self.posts.push(Post::Finished(Finished { call, outcome, steps: own.steps, usage, doubted }));
        } else if let Some(open) = turns.0.get(&id) {
            let (mut approvals, mut accounts, mut workers) = (Vec::new(), Vec::new(), Vec::new());
            for wait in &open.turn.waiting_for {
                match wait {
                    Wait::Approval { id } => approvals.push(id.clone()),
                    Wait::Account(request) => accounts.push(request.clone()),
                    Wait::Worker { name, .. } => workers.push(name.clone()),
                    // A review is answered in the inbox, and the parent's user must not be shown it.
                    Wait::Review { .. }
                    | Wait::Question(_)
                    | Wait::Resume { .. }
                    | Wait::Sleep { .. }
                    | Wait::Signal { .. } => {}
                }
            }
            if (&approvals, &accounts, &workers) != (&own.approvals, &own.accounts, &own.workers) {
                own.approvals.clone_from(&approvals);
                own.accounts.clone_from(&accounts);
                own.workers.clone_from(&workers);
                self.posts.push(Post::Waiting(Waiting { call, approvals, accounts, workers }));
            }
        }
    }
}

impl OwnTask {
    fn is_among(&self, turns: &[u64]) -> bool {
        self.turn.is_some_and(|turn| turns.contains(&turn))
    }

    /// Returns the task's outcome. It lists the calls that were made, because a new task would know nothing
    /// of them.
    fn take_outcome(&mut self, turn: &Turn, doubted: &[String]) -> Outcome<String> {
        let answer = std::mem::take(&mut self.answer);
        let succeeded_calls = match std::mem::take(&mut self.succeeded_calls) {
            succeeded_calls if succeeded_calls.is_empty() => String::new(),
            succeeded_calls => format!(
                "\nThese calls of the task succeeded, and are not undone:\n{}",
                succeeded_calls.join("\n")
            ),
        };
        if let Some(tool) = doubted.first() {
            let message = format!(
                "nobody knows whether the task's call to {tool} happened.{succeeded_calls}\nThe agent said: {answer}"
            );
            return Outcome::Uncertain(Fault::new("task_uncertain", message));
        }
        match (&turn.error, turn.status) {
            (Some(error), _) => {
                Outcome::Failed(Fault::new(&error.code, format!("{}{succeeded_calls}", error.message)))
            }
            (None, Status::Cancelled) if succeeded_calls.is_empty() => {
                Outcome::Cancelled { output: String::new() }
            }
            (None, Status::Cancelled) => {
                Outcome::Failed(Fault::new("task_cancelled", format!("it was cancelled.{succeeded_calls}")))
            }
            (None, _) => Outcome::Succeeded(answer),
        }
    }
}
