//! Follows a conversation as it passes to another agent, or to a person.

use everturn_contracts::handoff::{HandedOff, Replied};
use everturn_sdk::Timestamp;

use super::{Conversation, HistoryEntry, wording};
use crate::model::AssistantMessage;

impl Conversation {
    pub(super) fn hand_off(&mut self, handoff: &HandedOff) {
        match self.run.as_mut().filter(|run| handoff.turns.contains(&run.turns[0])) {
            Some(run) => run.successor = Some((handoff.agent.clone(), handoff.revision)),
            None => self
                .note(format!("[Runtime note] {}", wording::of_handoff(self.queue.agent(), &handoff.agent))),
        }
        self.queue.hand_off(&handoff.agent);
    }

    /// Lets the next agent take the turns over, once nothing of the previous one's is under way.
    pub(super) fn pass_run_on(&mut self) {
        let Some(run) = self.run.as_mut().filter(|run| run.step.is_none()) else { return };
        let Some(open) = self.turns.0.get(&run.turns[0]).filter(|open| open.held.is_none()) else { return };
        let is_free = run.code.as_ref().is_none_or(|code| code.has_ended);
        let Some((agent, revision)) = run.successor.take_if(|_| is_free) else { return };
        // A model's handoff is in the history as a call, but code keeps a history of its own.
        if run.code.take().is_some() {
            self.history.extend(run.take_asked().chain(HistoryEntry::said(&open.turn.text)));
            let note = format!("[Runtime note] {}", wording::of_handoff(&run.agent, &agent));
            self.history.push(HistoryEntry::note(note.into()));
        }
        (run.agent, run.revision) = (agent, revision);
    }

    pub(super) fn take_persons_reply(&mut self, offset: u64, time: Timestamp, reply: &Replied) {
        let text = if reply.text.trim().is_empty() { "(no text)" } else { &reply.text };
        let said =
            HistoryEntry::Assistant(AssistantMessage { text: text.into(), ..AssistantMessage::default() });
        self.queue.answer_all(offset, time, [HistoryEntry::note(wording::of_person(reply).into()), said]);
        if let Some(run) = &mut self.run {
            run.is_interrupted |= self.is_paused;
        }
    }
}
