//! Follows the turns that an agent's code answers.

use everturn_contracts::work::{RunBegun, WorkEvent};

use super::{Code, Conversation};

impl Conversation {
    pub(super) fn follow_code(&mut self, offset: u64, event: &WorkEvent) {
        if let WorkEvent::RunBegun(begun) = event {
            return self.begin_code(offset, begun);
        }
        let Some(run) = &mut self.run else { return };
        let Some(code) = &mut run.code else { return };
        let said = match event {
            WorkEvent::StepBegun(step) => return code.begin_step(offset, step),
            WorkEvent::StepFinished(finished) if finished.step > code.id => {
                code.forget_step(finished.step);
                finished.text.as_str()
            }
            WorkEvent::RunEnded(ended) if ended.run == code.id => {
                code.has_ended = true;
                match &ended.output {
                    Some(output) if ended.text.is_empty() => output.json(),
                    _ => &ended.text,
                }
            }
            _ => return,
        };
        if !said.is_empty() {
            self.tasks.note_reply(run, said);
        }
    }

    /// The turns have a run already if another agent has handed them over.
    fn begin_code(&mut self, offset: u64, RunBegun { turns, agent, revision, sources, .. }: &RunBegun) {
        if self.run.is_none() {
            self.run = self.new_run(turns, (agent.as_str(), *revision), &self.queue.unanswered());
        }
        if let Some(run) = self.run.as_mut().filter(|run| run.code.is_none() && run.call.is_none()) {
            run.code = Some(Code { id: offset, steps: Vec::new(), has_ended: false });
            // All that the code does counts as one model call, to the step limit and to an agent that handed it a task.
            run.steps += 1;
            self.sources = sources.clone();
            self.context.note_code();
        }
    }
}
