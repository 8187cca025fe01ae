//! This module decides which messages a conversation's events call for.

use everturn_contracts::{
    calls::CallEvent,
    conversation::{ConversationEvent, File, PauseReason},
    guard::{self, Ruling, TextJudged},
    handoff::Replied,
    question::Question,
    turns::{Status, Turn, Wait},
    work::WorkEvent,
};
use everturn_sdk::{Outcome, Recorded, Skip};
use serde::{Deserialize, Serialize};

use super::{Item, Outbox, Outgoing};
use crate::{accounts, markdown, questions};

const PAUSED: &str = "This conversation is paused. I will go on when an operator resumes it.";
const STEP_LIMIT: &str = "I have taken as many steps as I may on my own, and will go on when an operator resumes this conversation.";
const REVIEW: &str = "A person has to look at this before I go on.";
const BLOCKED: &str = "Sorry, I cannot help with that.";

/// A pause is explained once, and not at all when a person has already answered in the agent's place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Pause {
    #[default]
    None,
    Unexplained,
    Explained,
}

impl Outbox {
    pub(super) fn follow(
        &mut self,
        recorded: &Recorded<ConversationEvent>,
        item: impl Fn(Outgoing) -> Item,
    ) -> Result<(), Skip> {
        let waited = self.waits();
        let ended = self.turns.advance(recorded)?;
        let waits = self.waits();
        for wait in waited.iter().filter(|wait| !waits.contains(wait)) {
            if let Some((subject, outgoing)) = self.close(wait, &recorded.event) {
                self.queue.push(Item { subject: Some(subject), only_replaces: true, ..item(outgoing) });
            }
        }
        match &recorded.event {
            ConversationEvent::Paused(_) if self.pause == Pause::None => self.pause = Pause::Unexplained,
            ConversationEvent::Resumed(_) => self.pause = Pause::None,
            ConversationEvent::Call(event) => {
                for shown in self.calls.follow(recorded.offset, event, &item) {
                    self.queue.push(shown);
                }
            }
            _ => {}
        }
        if let ConversationEvent::Replied(reply) = &recorded.event {
            // The turns that it ends only repeat its text.
            self.queue.push(item(of_person(reply)));
            if self.pause == Pause::Unexplained {
                self.pause = Pause::Explained;
            }
        } else if let Some((id, turn)) = ended.first() {
            // One event ends all the turns of one model request. They share their outcome, and the oldest has all
            // the text.
            let draft = self.drafted.take_if(|drafted| ended.iter().any(|(id, _)| id == drafted));
            let (outgoing, only_replaces) = final_message(turn, self.untold(*id, turn), &recorded.event);
            self.queue.push(Item {
                subject: draft.map(|turn| turn.to_string()),
                only_replaces,
                ..item(outgoing)
            });
        } else if adds_text(&recorded.event)
            && let Some(open) = self.drafted.and_then(|turn| self.turns.0.get(&turn))
        {
            // A tool or a person may take long, and the draft should not stop in the middle of a word.
            let draft = item(Outgoing::Draft(open.turn.text.clone()));
            self.queue.push(Item { subject: Some(open.turn.id.clone()), ..draft });
        }
        self.told.retain(|turn, _| self.turns.0.contains_key(turn));
        for wait in waits.into_iter().filter(|wait| !waited.contains(wait)) {
            self.explain(wait, &waited, &item);
        }
        Ok(())
    }

    /// Tells the thread what a turn has begun to wait for.
    fn explain(&mut self, wait: Wait, waited: &[Wait], item: impl Fn(Outgoing) -> Item) {
        let text = |text: &str| item(Outgoing::Text(text.to_owned()));
        match wait {
            Wait::Account(request) => {
                // Calls that wait for one account share one link.
                let is_told =
                    |told: &Wait| matches!(told, Wait::Account(it) if it.integration == request.integration);
                if !waited.iter().any(is_told) {
                    self.queue.push(text(&accounts::notice(&request.integration)));
                    self.queue.push(item(Outgoing::Link(request.id)));
                }
            }
            Wait::Approval { id } => {
                self.queue.push(Item { subject: Some(id.clone()), ..item(Outgoing::Ask(id)) })
            }
            Wait::Review { .. } if waited.iter().any(|told| matches!(told, Wait::Review { .. })) => {}
            Wait::Review { .. } => self.queue.push(text(REVIEW)),
            Wait::Question(question) => self.ask(&question, &item),
            Wait::Resume { reason: PauseReason::Paused } => {
                if std::mem::replace(&mut self.pause, Pause::Explained) != Pause::Explained {
                    self.queue.push(text(PAUSED));
                }
            }
            Wait::Resume { reason: PauseReason::StepLimit } => self.queue.push(text(STEP_LIMIT)),
            Wait::Worker { .. } | Wait::Sleep { .. } | Wait::Signal { .. } => {}
        }
    }

    /// Sends what the agent has said so far, and then the question. They are one message unless a draft is shown.
    fn ask(&mut self, question: &Question, item: impl Fn(Outgoing) -> Item) {
        let is_asking = |wait: &Wait| matches!(wait, Wait::Question(it) if it.id == question.id);
        let asking = self.turns.0.iter().filter(|(_, open)| open.turn.waiting_for.iter().any(is_asking));
        let asking: Vec<_> = asking.map(|(id, open)| (*id, &open.turn)).collect();
        let mut said = asking.first().map(|(id, turn)| self.untold(*id, turn)).unwrap_or_default();
        self.told.extend(asking.iter().map(|(id, turn)| (*id, turn.text.len())));
        if let Some(draft) = self.drafted.take_if(|drafted| self.told.contains_key(drafted)) {
            let (outgoing, only_replaces) = text_or_retraction(std::mem::take(&mut said));
            self.queue.push(Item { subject: Some(draft.to_string()), only_replaces, ..item(outgoing) });
        }
        let outgoing = questions::outgoing(question, said);
        let mut subject = None;
        if let Outgoing::Question(choices) = &outgoing {
            self.asked.push(choices.clone());
            subject = Some(subject_of(question));
        }
        self.queue.push(Item { subject, ..item(outgoing) });
    }

    /// Returns the subject and the message with which to show that the event has ended a wait.
    fn close(&mut self, wait: &Wait, event: &ConversationEvent) -> Option<(String, Outgoing)> {
        match wait {
            Wait::Approval { id } => Some((id.clone(), Outgoing::Close(id.clone()))),
            Wait::Question(question) => {
                let asked = self.asked.extract_if(.., |asked| asked.id == question.id).next()?;
                let answer = match event {
                    ConversationEvent::Call(CallEvent::QuestionClosed(closed)) => closed.answer.as_ref(),
                    _ => None,
                };
                Some((
                    subject_of(question),
                    questions::closed(asked, answer.map(|answer| answer.text.as_str())),
                ))
            }
            _ => None,
        }
    }

    /// Returns what a turn has said since its last question.
    fn untold<'a>(&self, id: u64, turn: &'a Turn) -> &'a str {
        match self.told.get(&id) {
            Some(told) => turn.text.get(*told..).unwrap_or_default().trim_start_matches('\n'),
            None => &turn.text,
        }
    }

    fn waits(&self) -> Vec<Wait> {
        let mut waits = Vec::new();
        for wait in self.turns.0.values().flat_map(|open| &open.turn.waiting_for) {
            if !waits.contains(wait) {
                waits.push(wait.clone());
            }
        }
        waits
    }
}

fn subject_of(question: &Question) -> String {
    format!("question/{}", question.id)
}

pub(super) fn of_person(Replied { text, files, name, .. }: &Replied) -> Outgoing {
    let name = name.as_deref().map(str::trim).filter(|name| !name.is_empty());
    let heading = name.map(|name| format!("**{}**:\n", markdown::escape(name))).unwrap_or_default();
    with_files(heading + text, files)
}

pub(super) fn with_files(text: String, files: &[File]) -> Outgoing {
    if files.is_empty() { Outgoing::Text(text) } else { Outgoing::Files { text, files: files.to_vec() } }
}

/// Returns whether the event ends a step that said something.
fn adds_text(event: &ConversationEvent) -> bool {
    match event {
        ConversationEvent::Settled(settled) => {
            matches!(&settled.outcome, Outcome::Succeeded(reply) if !reply.text.is_empty())
        }
        ConversationEvent::Work(WorkEvent::StepFinished(finished)) => !finished.text.is_empty(),
        _ => false,
    }
}

/// Returns the message for a turn that `event` has ended, and whether it is worth sending only to replace a draft.
pub(super) fn final_message(turn: &Turn, untold: &str, event: &ConversationEvent) -> (Outgoing, bool) {
    let has_guards_text = matches!(
        event,
        ConversationEvent::Judged(TextJudged { ruling: Ruling::Blocked { text, .. }, .. }) if !text.trim().is_empty()
    );
    if turn.status == Status::Failed && !has_guards_text {
        // The error's message may quote a provider or a guard, so only its code is shown.
        let apology = match turn.error.as_ref().map_or("failed", |error| &error.code) {
            guard::BLOCKED => BLOCKED.to_owned(),
            code => format!("Sorry, I could not answer that (`{code}`). Please try again."),
        };
        return (Outgoing::Text(apology), false);
    }
    let (outgoing, only_replaces) = text_or_retraction(untold);
    (outgoing, only_replaces || turn.status == Status::Cancelled)
}

fn text_or_retraction(text: &str) -> (Outgoing, bool) {
    if text.trim().is_empty() { (Outgoing::Retract, true) } else { (Outgoing::Text(text.to_owned()), false) }
}
