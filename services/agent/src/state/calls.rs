//! Follows tool calls: their results, their questions, and those that end after their turn.

use everturn_contracts::{
    calls::{CallEvent, Gate, OpenCall, Origin, Refused, ToolCall, ToolResult},
    conversation::Message,
    question::{Answer, Closed},
};
use everturn_sdk::{Outcome, Settled, Timestamp};

use super::{Conversation, wording};
use crate::runtime_tools::RuntimeTool;

impl Conversation {
    pub(super) fn follow_call(&mut self, offset: u64, time: Timestamp, event: &CallEvent) {
        match event {
            CallEvent::Resolved(resolved) if let Some(tool) = self.calls.uncertain.get(&resolved.call) => {
                self.note(wording::of_resolution(tool, resolved));
            }
            CallEvent::QuestionClosed(Closed { call, answer: Some(answer), .. }) => {
                self.take_answer(*call, answer)
            }
            _ => {}
        }
        self.follow_playback(offset, event);
        let ended = self.calls.apply(offset, time, event);
        self.tasks.follow(&self.calls);
        self.verdicts.follow(offset, event, ended.as_ref(), &self.calls);
        let call = ended.as_ref().or_else(|| self.calls.open.get(&event.call(offset)));
        let is_awaited =
            self.run.as_mut().is_some_and(|run| run.follow_call(offset, event, call, &mut self.history));
        let (CallEvent::Settled(settled), Some(call)) = (event, ended) else { return };
        if matches!(settled.outcome, Outcome::Succeeded(_)) {
            self.tasks.note_success(&call.request);
        }
        if !is_awaited && !matches!(call.request.origin, Origin::Guard { .. }) {
            self.tell_late_outcome(offset, settled, &call);
        }
    }

    fn follow_playback(&mut self, offset: u64, event: &CallEvent) {
        if let CallEvent::Requested(ToolCall { origin: Origin::Guard { subject, .. }, .. })
        | CallEvent::Refused(Refused { origin: Origin::Guard { subject, .. }, .. }) = event
        {
            self.check.take_if(|(due, _)| due == subject);
        }
        if let Some(playback) = &mut self.playback {
            playback.follow(offset, event);
        }
    }

    /// The answer to `ask_user` is that call's result. Any other tool's question is news to the model.
    fn take_answer(&mut self, call: u64, answer: &Answer) {
        let Some(OpenCall { request, gate: Gate::Asking { asked, .. }, .. }) = self.calls.open.get(&call)
        else {
            return;
        };
        if RuntimeTool::of(&request.target) == Some(RuntimeTool::Ask) {
            self.queue.use_as_result(answer.turn);
        } else {
            self.note(wording::of_question(&request.tool, &asked.question));
        }
    }

    fn tell_late_outcome(&mut self, offset: u64, settled: &Settled<ToolCall>, call: &OpenCall) {
        let Settled { request: id, outcome, .. } = settled;
        if matches!(outcome, Outcome::Cancelled { .. }) && !call.request.handling.background {
            return;
        }
        if call.request.handling.background
            && !call.is_abandoned
            && !matches!(outcome, Outcome::Cancelled { .. })
        {
            let message = Message {
                files: if let Outcome::Succeeded(ToolResult { files, .. }) = outcome {
                    first_files(files)
                } else {
                    Vec::new()
                },
                principal: call.request.principal.clone(),
                result_of: Some(*id),
                ..Message::new(wording::of_background_outcome(*id, &call.request.tool, outcome, offset))
            };
            self.results.push((offset, message));
        } else if call.request.handling.background
            || (call.is_abandoned && (call.attempt > 0 || call.may_be_under_way()))
            || matches!(outcome, Outcome::Uncertain(_))
        {
            self.note(wording::of_late_outcome(&call.request.tool, outcome));
        }
    }
}

fn first_files<T: Clone>(files: &[T]) -> Vec<T> {
    files.iter().take(everturn_contracts::limits::ATTACHMENTS).cloned().collect()
}
