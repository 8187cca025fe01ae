//! Applies the guards' rulings to what the model is shown, and remembers what they have yet to judge.

use everturn_contracts::{
    conversation::Reply,
    guard::{Ruling, TextJudged},
    turns::HeldReply,
};
use everturn_sdk::Timestamp;

use super::{Conversation, HistoryEntry, wording};

impl Conversation {
    /// Returns the reply that the guards are judging.
    pub(crate) fn held_reply(&self) -> Option<&HeldReply> {
        self.turn_of(self.run.as_ref()?)?.held.as_ref()
    }

    /// Returns the messages that joined the history as context since the last turn began, and that no guard has judged.
    pub(crate) fn unjudged_context(&self) -> impl Iterator<Item = (u64, &HistoryEntry)> {
        self.unjudged.iter().filter_map(|(offset, number)| Some((*offset, self.history.get(*number)?)))
    }

    pub(super) fn move_context_to_history(&mut self) {
        while self.run.is_none()
            && let Some(context) = self.queue.take_context()
        {
            self.history.extend(context.entries);
            if !context.is_judged {
                self.unjudged.insert(context.offset, self.history.next_number() - 1);
            }
            while self.unjudged.first_key_value().is_some_and(|(_, number)| *number < self.history.first()) {
                self.unjudged.pop_first();
            }
        }
    }

    /// `is_reply` says that the subject is the reply which was held before this event.
    pub(super) fn obey(
        &mut self,
        time: Timestamp,
        TextJudged { subject, ruling }: &TextJudged,
        is_reply: bool,
    ) {
        self.verdicts.forget(*subject);
        if is_reply {
            return self.release_reply(time, ruling);
        }
        let (text, is_blocked) = match ruling {
            Ruling::Allowed => (None, false),
            Ruling::Rewritten { text } => (Some(text.as_str()), false),
            Ruling::Blocked { .. } => (Some(wording::WITHHELD), true),
        };
        self.queue.judge(*subject, text, is_blocked);
        if let Some((number, text)) = self.unjudged.remove(subject).zip(text) {
            self.history.change(number, |entry| entry.rewrite(text, is_blocked));
        }
    }

    fn release_reply(&mut self, time: Timestamp, ruling: &Ruling) {
        let Some(mut run) = self.run.take() else { return };
        match (ruling, run.held.take()) {
            (Ruling::Allowed, Some((request, reply))) => self.take_reply(&mut run, request, time, &reply),
            (Ruling::Rewritten { text }, Some((request, reply))) => {
                // The provider's own form of the reply holds the first text.
                let reply = Reply { text: text.clone(), native: Vec::new(), ..(*reply).clone() };
                self.take_reply(&mut run, request, time, &reply);
            }
            (Ruling::Blocked { error, text }, held) => {
                if held.is_some() {
                    self.history.extend(run.take_asked().chain(HistoryEntry::said(text)));
                }
                self.tasks.note_reply(&run, text);
                self.note(wording::of_blocked_reply(error));
            }
            (Ruling::Rewritten { text }, None) => self.tasks.note_reply(&run, text),
            (Ruling::Allowed, None) => {}
        }
        self.run = Some(run);
    }
}
