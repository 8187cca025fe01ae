//! Builds a turn's timeline, which shows where its time went.

use std::collections::BTreeMap;

use everturn_base::{Recorded, StoredEvent, Timestamp, obligation::Outcome};
use everturn_contracts::limits;
use everturn_contracts::{
    account,
    approval::Verdict,
    calls::{Call, CallEvent, Origin, ToolCall},
    context::ContextEvent,
    conversation::ConversationEvent,
    guard::CallPassed,
    model::Usage,
    task::TaskEvent,
    turns::{OpenTurns, Status, Turn, TurnError},
    work::{Release, StepKind, WorkEvent},
};
use everturn_journal::{Result, Stream};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct Timeline {
    /// The turn, without its `text`.
    pub turn: Turn,
    /// The W3C id of the trace that holds the turn's work.
    pub trace_id: Option<String>,
    pub lanes: Vec<Lane>,
}

/// One piece of work, or one wait between two pieces of work.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = TimelineLane)]
pub struct Lane {
    pub kind: Work,
    /// The name of the model, the tool, the agent or the signal.
    pub name: Option<String>,
    /// The offset of the event that began this lane.
    pub offset: u64,
    pub usage: Option<Usage>,
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TimelineWork)]
pub enum Work {
    Queue,
    Model,
    Tool,
    /// A guard judges a message, a call or a reply, or a person does so for it.
    Guard,
    Compaction,
    Pause,
    /// The app that sent the message answers it.
    App,
    /// An agent's code answers it. Each attempt is one worker's lease.
    Code,
    Sleep,
    Signal,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = TimelineSpan)]
pub struct Span {
    pub phase: Phase,
    /// The offset of the event that began this span.
    pub offset: u64,
    #[schema(value_type = String, format = DateTime)]
    pub from: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub to: Option<Timestamp>,
    /// How the span ended. It is absent while the span lasts, and when the span simply gave way to the next.
    pub end: Option<End>,
    pub error: Option<TurnError>,
    /// The user's worker that made this attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TimelinePhase)]
pub enum Phase {
    /// The work waits for a worker, or for the previous turn to end.
    Waiting,
    Attempt,
    /// The work is running, and either has no attempts of its own or has been accepted by a server as a job.
    Running,
    /// The work waits before a retry.
    Backoff,
    /// The work waits for a person to give a verdict, to answer a question or to resume the turn.
    Person,
    /// The code holds no worker, because it waits for a timer, a signal or a call.
    Parked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TimelineEnd)]
pub enum End {
    Succeeded,
    Failed,
    Cancelled,
    Uncertain,
    Approved,
    Rejected,
    /// Its worker was lost, and another began the next attempt.
    TakenOver,
}

/// Returns a turn's timeline, or `None` if there is no such turn.
pub async fn of(stream: &Stream, turn: u64) -> Result<Option<Timeline>> {
    stream.refresh().await?;
    let Some(mut position) = turn.checked_sub(1) else { return Ok(None) };
    let mut drawing = Drawing { id: turn, ..Drawing::default() };
    loop {
        let events = stream.read(position, limits::PAGE_ITEMS_DEFAULT).await?;
        let Some(last) = events.last() else { return Ok(drawing.finish()) };
        position = last.offset;
        for event in &events {
            drawing.apply(event);
            if !drawing.turns.0.contains_key(&turn) {
                return Ok(drawing.finish());
            }
        }
    }
}

#[derive(Default)]
struct Drawing {
    id: u64,
    turns: OpenTurns,
    ended: Option<Turn>,
    trace_id: Option<String>,
    lanes: Vec<Lane>,
    /// The call of each step of an agent's code that has one.
    calls: BTreeMap<u64, u64>,
    /// The offset and the time of the event that is being applied.
    at: (u64, Timestamp),
}

impl Drawing {
    fn finish(mut self) -> Option<Timeline> {
        let turn = self.ended.or_else(|| Some(self.turns.0.remove(&self.id)?.turn))?;
        for span in self.lanes.iter_mut().flat_map(|lane| &mut lane.spans) {
            span.to = span.to.or(turn.ended_at);
        }
        let turn = Turn { text: String::new(), output: None, ..turn };
        Some(Timeline { turn, trace_id: self.trace_id, lanes: self.lanes })
    }

    fn apply(&mut self, stored: &StoredEvent) {
        let Some(Ok(recorded)) = Recorded::<ConversationEvent>::decode(stored) else { return };
        if stored.offset > self.id && matches!(recorded.event, ConversationEvent::Message(_)) {
            return;
        }
        let Ok(ended) = self.turns.advance(&recorded) else { return };
        self.ended = ended.into_iter().next().map(|(_, turn)| turn);
        self.at = (stored.offset, stored.time);
        let lanes = self.lanes.len();
        self.draw(&recorded);
        // Messages that are answered together continue in the first one's trace, so the trace of the first piece of
        // work replaces that of the message.
        if lanes < 2 && self.lanes.len() > lanes {
            let id = stored.trace.as_ref().and_then(|trace| trace.traceparent.split('-').nth(1));
            self.trace_id = id.map(str::to_owned).or(self.trace_id.take());
        }
    }

    fn draw(&mut self, recorded: &Recorded<ConversationEvent>) {
        use ConversationEvent as Is;
        let id = self.id;
        if let Some(call) = Call::begun_by(recorded).filter(|call| call.turns.contains(&id.to_string())) {
            let phase = if call.approval.is_some() { Phase::Person } else { Phase::Running };
            self.add(if call.guard { Work::Guard } else { Work::Tool }, Some(call.tool), phase);
            if let Is::Call(CallEvent::Requested(ToolCall { origin: Origin::Code { step }, .. })) =
                recorded.event
            {
                self.calls.insert(step, recorded.offset);
            }
            if call.error.is_some() {
                self.stop(recorded.offset, Some(End::Failed), call.error);
            }
            return;
        }
        match &recorded.event {
            Is::Message(_) if self.turns.0.get(&id).is_some_and(|open| open.external.is_some()) => {
                self.add(Work::App, None, Phase::Running)
            }
            Is::Message(_) => self.add(Work::Queue, None, Phase::Waiting),
            Is::Requested(call) if call.turns.contains(&id) => {
                self.stop(id, None, None);
                self.add(Work::Model, call.models.first().map(ToString::to_string), Phase::Waiting);
            }
            Is::Joined(joined) if joined.turns.contains(&id) => self.stop(id, None, None),
            Is::Started(started) => self.attempt(started.request),
            Is::AttemptFailed(failed) => self.back_off(failed.request, (&failed.error).into()),
            Is::Settled(settled) => {
                if let (Some(lane), Outcome::Succeeded(reply)) =
                    (self.lane(settled.request), &settled.outcome)
                {
                    (lane.name, lane.usage) = (Some(reply.model.to_string()), sum(lane.usage, reply.usage));
                }
                self.settle(settled.request, &settled.outcome);
            }
            Is::Spent(spent) => {
                if let Some(lane) = self.lane(*self.calls.get(&spent.request).unwrap_or(&spent.request)) {
                    lane.usage = sum(lane.usage, Some(spent.usage));
                    if lane.kind == Work::Model {
                        lane.name.get_or_insert_with(|| spent.model.to_string());
                    }
                }
            }
            Is::Work(event) => self.follow_code(event),
            Is::HostedSettled(settled) => self.settle(settled.request, &settled.outcome),
            Is::Call(event) => self.follow_call(event.call(recorded.offset), event),
            Is::Task(TaskEvent::Finished(task)) if let Some(lane) = self.lane(task.call) => {
                lane.usage = Some(task.usage);
            }
            Is::Context(ContextEvent::Compaction(compaction)) => {
                self.add(
                    Work::Compaction,
                    compaction.models.first().map(ToString::to_string),
                    Phase::Running,
                );
            }
            Is::Context(ContextEvent::Compacted(settled)) => {
                if let (Some(lane), Outcome::Succeeded(summary)) =
                    (self.lane(settled.request), &settled.outcome)
                {
                    lane.usage = sum(lane.usage, Some(summary.usage));
                }
                self.settle(settled.request, &settled.outcome);
            }
            Is::TurnsPaused(paused) if paused.turns.contains(&id) => {
                self.add(Work::Pause, None, Phase::Person)
            }
            Is::Resumed(_) => self.stop_all(Work::Pause, None),
            _ => {}
        }
    }

    fn follow_code(&mut self, event: &WorkEvent) {
        let run = self.lanes.iter().rfind(|lane| lane.kind == Work::Code).map(|lane| lane.offset);
        match event {
            WorkEvent::RunBegun(begun) if begun.turns.contains(&self.id) => {
                self.stop(self.id, None, None);
                self.add(Work::Code, Some(begun.agent.clone()), Phase::Waiting);
            }
            WorkEvent::Unclaimed(unclaimed)
                if self.current(unclaimed.work).is_some_and(|span| span.phase == Phase::Parked) =>
            {
                self.stop(unclaimed.work, None, None);
                self.go_on(unclaimed.work, Phase::Waiting);
            }
            WorkEvent::Claimed(claimed) if run == Some(claimed.work) => {
                self.attempt(claimed.work);
                if let Some(span) = self.current(claimed.work) {
                    span.worker = Some(claimed.worker.clone());
                }
            }
            WorkEvent::Released(released) if run == Some(released.work) => {
                let (end, error, next) = match &released.reason {
                    Release::Lapsed => (Some(End::TakenOver), None, Phase::Waiting),
                    Release::Drained => (None, None, Phase::Waiting),
                    Release::Parked { .. } => (None, None, Phase::Parked),
                    Release::Held { error } => (Some(End::Failed), Some(error.into()), Phase::Waiting),
                };
                self.stop(released.work, end, error);
                self.go_on(released.work, next);
                self.stop_all(Work::Model, Some(End::TakenOver));
            }
            WorkEvent::StepBegun(step) if run == Some(step.run) => {
                let name = Some(step.name.clone()).filter(|name| !name.is_empty());
                match step.kind {
                    StepKind::Model => self.add(Work::Model, name, Phase::Running),
                    StepKind::Sleep => self.add(Work::Sleep, name, Phase::Parked),
                    StepKind::Signal => self.add(Work::Signal, name, Phase::Parked),
                    // The step's call has the lane.
                    StepKind::Step | StepKind::Tool | StepKind::Call | StepKind::Agent => {}
                }
            }
            WorkEvent::StepFinished(finished) => self.settle(finished.step, &finished.outcome),
            WorkEvent::RunEnded(ended) if run == Some(ended.run) => {
                let (end, error) = match self.ended.as_ref().map(|turn| (turn.status, turn.error.clone())) {
                    // The turn outlasts its run if guards are to judge the reply, or another agent goes on with it.
                    Some((Status::Succeeded, _)) | None => (End::Succeeded, None),
                    Some((Status::Failed, error)) => (End::Failed, error),
                    _ => (End::Cancelled, None),
                };
                self.stop(ended.run, Some(end), error);
            }
            _ => {}
        }
    }

    fn follow_call(&mut self, call: u64, event: &CallEvent) {
        let is_asking = self.current(call).is_some_and(|span| span.phase == Phase::Person);
        match event {
            CallEvent::Decided(decided) if is_asking && decided.verdict == Verdict::Approve => {
                self.stop(call, Some(End::Approved), None);
                self.go_on(call, Phase::Running);
            }
            CallEvent::Decided(_) if is_asking => self.stop(call, Some(End::Rejected), None),
            CallEvent::QuestionClosed(closed) if is_asking => {
                self.stop(call, closed.answer.as_ref().map(|_| End::Succeeded), None);
                self.go_on(call, Phase::Running);
            }
            CallEvent::Required(_)
            | CallEvent::QuestionAsked(_)
            | CallEvent::Passed(CallPassed { approval: Some(_), .. })
                if !is_asking =>
            {
                self.stop(call, None, None);
                self.go_on(call, Phase::Person);
            }
            CallEvent::Started(_) => self.attempt(call),
            CallEvent::AttemptFailed(failed) if failed.error.code == account::NOT_CONNECTED => {
                self.stop(call, None, None);
                self.go_on(call, Phase::Person);
            }
            CallEvent::AttemptFailed(failed) => self.back_off(call, (&failed.error).into()),
            CallEvent::Deferred(_) => {
                self.stop(call, None, None);
                self.go_on(call, Phase::Running);
            }
            CallEvent::Settled(settled) => self.settle(call, &settled.outcome),
            _ => {}
        }
    }

    fn lane(&mut self, offset: u64) -> Option<&mut Lane> {
        let index = self.lanes.binary_search_by_key(&offset, |lane| lane.offset).ok()?;
        self.lanes.get_mut(index)
    }

    fn current(&mut self, lane: u64) -> Option<&mut Span> {
        self.lane(lane)?.spans.last_mut().filter(|span| span.to.is_none())
    }

    fn add(&mut self, kind: Work, name: Option<String>, phase: Phase) {
        self.lanes.push(Lane { kind, name, offset: self.at.0, usage: None, spans: Vec::new() });
        self.go_on(self.at.0, phase);
    }

    fn go_on(&mut self, lane: u64, phase: Phase) {
        let (offset, from) = self.at;
        if let Some(lane) = self.lane(lane) {
            lane.spans.push(Span { phase, offset, from, to: None, end: None, error: None, worker: None });
        }
    }

    fn stop(&mut self, lane: u64, end: Option<End>, error: Option<TurnError>) {
        let now = self.at.1;
        if let Some(span) = self.current(lane) {
            (span.to, span.end, span.error) = (Some(now), end, error);
        }
    }

    fn stop_all(&mut self, kind: Work, end: Option<End>) {
        let lanes = self.lanes.iter().filter(|lane| lane.kind == kind);
        for lane in Vec::from_iter(lanes.map(|lane| lane.offset)) {
            self.stop(lane, end, None);
        }
    }

    fn attempt(&mut self, lane: u64) {
        let Some(span) = self.current(lane) else { return };
        // Only now is it known that the call was waiting for a worker, and not running without one.
        if span.phase == Phase::Running {
            span.phase = Phase::Waiting;
        }
        let end = (span.phase == Phase::Attempt).then_some(End::TakenOver);
        self.stop(lane, end, None);
        self.go_on(lane, Phase::Attempt);
    }

    fn back_off(&mut self, lane: u64, error: TurnError) {
        self.stop(lane, Some(End::Failed), Some(error));
        self.go_on(lane, Phase::Backoff);
    }

    fn settle<T>(&mut self, lane: u64, outcome: &Outcome<T>) {
        let end = match outcome {
            Outcome::Succeeded(_) => End::Succeeded,
            Outcome::Failed(_) | Outcome::Expired { .. } => End::Failed,
            Outcome::Cancelled { .. } => End::Cancelled,
            Outcome::Uncertain(_) => End::Uncertain,
        };
        self.stop(lane, Some(end), TurnError::of(outcome));
    }
}

/// A lane's usage is that of all its attempts.
fn sum(earlier: Option<Usage>, latest: Option<Usage>) -> Option<Usage> {
    earlier.into_iter().chain(latest).reduce(|mut sum, more| {
        sum += more;
        sum
    })
}
