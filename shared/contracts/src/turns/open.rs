//! The turns that have not ended.

use std::collections::BTreeMap;

use everturn_base::{Payload, Recorded, Reducer, Skip, Timestamp, obligation::Outcome};
use serde::{Deserialize, Serialize};

use super::{External, Status, Turn, TurnError, Wait};
use crate::{
    calls::CallEvent,
    context::EXHAUSTED,
    conversation::{ConversationEvent, ModelCall, PauseReason, Policy, Reply, TOO_LARGE},
    external,
    model::Finish,
    task::TaskEvent,
};

pub const STEP_SEPARATOR: &str = "\n\n";

/// By their message's offset.
///
/// A turn depends on nothing before its message, so a fold may begin at any offset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenTurns(pub BTreeMap<u64, OpenTurn>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTurn {
    /// Its text is that of the steps that have ended.
    pub turn: Turn,
    /// The offset of its open model call, or its own if an app answers it.
    pub call: Option<u64>,
    /// The number of that call's attempt, while one is under way.
    pub streaming: Option<u32>,
    pub pause: Option<PauseReason>,
    /// Set if an app answers it.
    pub external: Option<External>,
    /// The turns that are answered with it, itself among them. Empty while it is queued.
    together: Vec<u64>,
    has_step: bool,
    is_cancelled: bool,
    /// Its open tool calls, each with the approvals that it waits for.
    approvals: BTreeMap<u64, Vec<String>>,
}

impl Reducer for OpenTurns {
    type Consumes = ConversationEvent;

    fn reduce(&mut self, event: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        self.advance(event).map(drop)
    }
}

impl OpenTurns {
    /// Folds an event, and returns the turns that it ended.
    pub fn advance(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<Vec<(u64, Turn)>, Skip> {
        if let ConversationEvent::Message(message) = &recorded.event {
            message.check().map_err(|invalid| Skip::because(invalid.to_string()))?;
            let mut open = OpenTurn::new(recorded.offset, recorded.time);
            if message.policy == Policy::Context {
                open.turn.status = Status::Succeeded;
                open.turn.ended_at = Some(recorded.time);
                return Ok(vec![(recorded.offset, open.turn)]);
            }
            if message.policy == Policy::External {
                open.leave_to_app(recorded.offset, recorded.time);
            }
            self.0.insert(recorded.offset, open);
            return Ok(Vec::new());
        }
        let ended = self.0.extract_if(.., |id, open| {
            open.apply(*id, recorded);
            !open.turn.status.is_open()
        });
        let end =
            |turn| Turn { ended_at: Some(recorded.time), last_error: None, waiting_for: Vec::new(), ..turn };
        Ok(ended.map(|(id, open)| (id, end(open.turn))).collect())
    }
}

impl OpenTurn {
    fn new(offset: u64, created_at: Timestamp) -> Self {
        let turn = Turn {
            id: offset.to_string(),
            status: Status::Queued,
            text: String::new(),
            output: None,
            waiting_for: Vec::new(),
            error: None,
            last_error: None,
            agent: None,
            revision: None,
            model: None,
            attempts: 0,
            finish: None,
            usage: None,
            created_at,
            ended_at: None,
        };
        Self {
            turn,
            call: None,
            streaming: None,
            pause: None,
            external: None,
            together: Vec::new(),
            has_step: false,
            is_cancelled: false,
            approvals: BTreeMap::new(),
        }
    }

    fn leave_to_app(&mut self, id: u64, heard_at: Timestamp) {
        (self.call, self.streaming, self.together) = (Some(id), Some(external::ATTEMPT), vec![id]);
        (self.turn.status, self.turn.attempts) = (Status::Running, external::ATTEMPT);
        self.external = Some(External { heard_at, cutoff: None });
    }

    /// No model call has taken it up.
    pub fn is_queued(&self) -> bool {
        self.together.is_empty()
    }

    /// A cancellation has come, and waits for the model call to stop.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    fn apply(&mut self, id: u64, recorded: &Recorded<ConversationEvent>) {
        let is_between_calls = |turns: &[u64]| self.call.is_none() && turns.contains(&id);
        match &recorded.event {
            ConversationEvent::CancelRequested(cancel) => {
                self.is_cancelled |= cancel.turn == id || self.together.contains(&cancel.turn);
            }
            ConversationEvent::Refused(refusal) if is_between_calls(&refusal.turns) => {
                self.fail(Some((&refusal.error).into()))
            }
            ConversationEvent::TurnsPaused(paused) if is_between_calls(&paused.turns) => {
                self.pause = Some(paused.reason)
            }
            ConversationEvent::Resumed(_) => self.pause = None,
            ConversationEvent::Requested(call) if is_between_calls(&call.turns) => {
                self.begin(recorded.offset, call)
            }
            ConversationEvent::Started(started) if self.call == Some(started.request) => {
                self.streaming = Some(started.attempt);
                self.turn.attempts += 1;
            }
            ConversationEvent::AttemptFailed(failed) if self.call == Some(failed.request) => {
                self.streaming = None;
                self.turn.last_error = Some((&failed.error).into());
            }
            ConversationEvent::Settled(settled) if self.call == Some(settled.request) => {
                self.settle(&settled.outcome)
            }
            ConversationEvent::Call(event) => self.follow_call(id, event.call(recorded.offset), event),
            ConversationEvent::Task(TaskEvent::Waiting(task)) => {
                self.approvals.entry(task.call).and_modify(|approvals| approvals.clone_from(&task.approvals));
            }
            ConversationEvent::Task(TaskEvent::Finished(task)) if self.approvals.contains_key(&task.call) => {
                *self.turn.usage.get_or_insert_default() += task.usage;
            }
            ConversationEvent::External(event) if let Some(external) = &mut self.external => {
                external.apply(
                    (id, &mut self.turn),
                    self.is_cancelled,
                    (recorded.offset, recorded.time, event),
                );
            }
            _ => return,
        }
        if self.turn.status.is_open() {
            self.update_status();
        }
    }

    fn update_status(&mut self) {
        let approvals = self.approvals.values().flatten().map(|id| Wait::Approval { id: id.clone() });
        self.turn.waiting_for = approvals.chain(self.pause.map(|reason| Wait::Resume { reason })).collect();
        self.turn.status = if self.is_cancelled && self.call.is_none() {
            Status::Cancelled
        } else if !self.turn.waiting_for.is_empty() {
            Status::Waiting
        } else if self.is_queued() {
            Status::Queued
        } else {
            Status::Running
        };
    }

    fn begin(&mut self, request: u64, call: &ModelCall) {
        (self.call, self.pause) = (Some(request), None);
        self.together.clone_from(&call.turns);
        self.turn.agent = Some(call.agent.clone());
        self.turn.revision = Some(call.revision);
        self.turn.model = call.models.first().map(ToString::to_string);
    }

    fn follow_call(&mut self, id: u64, call: u64, event: &CallEvent) {
        match event {
            CallEvent::Requested(request) if request.turns.contains(&id) => {
                drop(self.approvals.insert(call, Vec::new()))
            }
            CallEvent::Asked(asked) if let Some(ids) = self.approvals.get_mut(&call) => {
                ids.push(asked.id.clone())
            }
            CallEvent::Decided(_) if let Some(ids) = self.approvals.get_mut(&call) => ids.clear(),
            CallEvent::Settled(_) => drop(self.approvals.remove(&call)),
            _ => {}
        }
    }

    fn settle(&mut self, outcome: &Outcome<Reply>) {
        (self.call, self.streaming, self.turn.last_error) = (None, None, None);
        match outcome {
            Outcome::Succeeded(reply) => self.take_reply(reply),
            Outcome::Cancelled { output } => {
                self.turn.add_step(output);
                self.is_cancelled = true;
            }
            Outcome::Failed(fault) if fault.code == EXHAUSTED => {}
            // It is queued again, to be answered alone.
            Outcome::Failed(fault)
                if fault.code == TOO_LARGE && self.together.len() > 1 && !self.has_step =>
            {
                self.together.clear();
            }
            failure => self.fail(TurnError::of(failure)),
        }
    }

    fn take_reply(&mut self, reply: &Reply) {
        self.has_step = true;
        self.turn.add_step(&reply.text);
        self.turn.model = Some(reply.model.to_string());
        if let Some(usage) = reply.usage {
            *self.turn.usage.get_or_insert_default() += usage;
        }
        if reply.ends_turn() {
            (self.turn.status, self.turn.finish) = (Status::Succeeded, Some(reply.finish));
            self.turn.output = reply.is_json.then(|| Payload::from_json(reply.text.clone()).ok()).flatten();
            if reply.finish == Finish::Silent {
                self.turn.text.clear();
            }
        }
    }

    fn fail(&mut self, error: Option<TurnError>) {
        (self.turn.status, self.turn.error) = (Status::Failed, error);
    }
}

impl Turn {
    pub fn add_step(&mut self, text: &str) {
        if !self.text.is_empty() && !text.is_empty() {
            self.text.push_str(STEP_SEPARATOR);
        }
        self.text.push_str(text);
    }
}
