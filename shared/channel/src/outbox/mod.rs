//! The outbox tracks the messages that a conversation still has to send to its thread.

mod events;
mod queue;

use everturn_contracts::limits;
use everturn_contracts::{
    conversation::{ConversationEvent, PauseReason},
    turns::{OpenTurns, Status, Turn, Wait},
    work::WorkEvent,
};
use everturn_sdk::{Includes, Outcome, Performs, Plan, Recorded, Reducer, Skip, Timestamp};
use serde::{Deserialize, Serialize};

use self::queue::{Item, Queue};
pub use self::{
    events::{DraftStarted, Notice, OutboxEvent, Post, Posted, PostsLapsed},
    queue::{NextPost, Outgoing},
};
use crate::{Thread, accounts};

const PAUSED: &str = "This conversation is paused. I will go on when an operator resumes it.";
const STEP_LIMIT: &str = "I have taken as many steps as I may on my own, and will go on when an operator resumes this conversation.";

/// A responder's state. Turns that are answered together get one reply, and a failed turn gets an apology. A
/// silent or cancelled turn gets nothing beyond what its draft has already shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    pub thread: Thread,
    pub turns: OpenTurns,
    /// [`Outbox::is_working`] last changed at this time.
    pub changed_at: Timestamp,
    queue: Queue,
    /// This turn has a draft.
    drafted: Option<u64>,
}

impl Reducer for Outbox {
    type Consumes = OutboxEvent;

    fn reduce(&mut self, recorded: &Recorded<OutboxEvent>) -> Result<(), Skip> {
        self.apply(recorded.offset, recorded.time, &recorded.event)
    }
}

impl Outbox {
    pub fn apply(&mut self, offset: u64, time: Timestamp, event: &OutboxEvent) -> Result<(), Skip> {
        let was_working = self.is_working();
        let item =
            |outgoing| Item { cause: offset, since: time, outgoing, subject: None, only_replaces: false };
        match event {
            OutboxEvent::Conversation(event) => {
                self.follow(&Recorded { offset, time, source: None, event: event.clone() }, item)?;
            }
            OutboxEvent::Thread(event) => self.thread.apply(time, event),
            OutboxEvent::Notice(Notice { text }) => self.queue.push(item(Outgoing::Text(text.clone()))),
            OutboxEvent::DraftStarted(DraftStarted { turn, text })
                if self.turns.0.contains_key(turn) && self.may_draft(*turn) =>
            {
                self.drafted = Some(*turn);
                self.queue
                    .push(Item { subject: Some(turn.to_string()), ..item(Outgoing::Draft(text.clone())) });
            }
            OutboxEvent::DraftStarted(_) => {}
            OutboxEvent::Post(post) => self.queue.begin(offset, post.cause),
            OutboxEvent::Posted(settled) => match &settled.outcome {
                Outcome::Succeeded(posted) => self.queue.settle(settled.request, Some(posted)),
                _ => self.queue.settle(settled.request, None),
            },
            OutboxEvent::PostsLapsed(PostsLapsed { through }) => self.queue.drop_through(*through),
        }
        if was_working != self.is_working() {
            self.changed_at = time;
        }
        Ok(())
    }

    /// Starts the next post once the previous one is settled, and drops the posts that have become too old.
    pub fn plan<P: Performs<Post>>(&self, plan: &mut Plan<P>)
    where
        P::Emits: Includes<Post> + Includes<PostsLapsed>,
    {
        let now = plan.now();
        let life_seconds = |item: &Item| (item.since + limits::REPLY_LIFE).since(now).as_secs();
        let is_stale = |item: &&Item| life_seconds(item) == 0 || plan.is_imported(item.cause);
        if let Some(stale) = self.queue.waiting().take_while(is_stale).last() {
            plan.emit(PostsLapsed { through: stale.cause });
        } else if let Some(item) = self.queue.waiting().next() {
            plan.caused_by(item.cause);
            plan.start(Post { cause: item.cause, life_seconds: life_seconds(item) });
        }
    }

    /// Returns what an attempt at a [`Post`] must send. Call it on that attempt's state.
    pub fn next(&self) -> Option<NextPost<'_>> {
        self.queue.next()
    }

    pub fn has_posts(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Returns whether the agent is working on a turn that waits for nothing.
    pub fn is_working(&self) -> bool {
        let has = |status| self.turns.0.values().any(|open| open.turn.status == status);
        has(Status::Running) || (has(Status::Queued) && !has(Status::Waiting))
    }

    /// Returns the turn whose reply a model or an app is writing now, and its draft's reference if a draft is
    /// shown.
    ///
    /// To let a reply grow, keep a job for this pair. Without a draft, the job waits a moment for text and
    /// records [`DraftStarted`]. With a draft, it edits that. The final reply then has the draft in `replaces`.
    pub fn streaming_reply(&self) -> Option<(u64, Option<&str>)> {
        let (turn, _) =
            self.turns.0.iter().find(|(turn, open)| open.call.is_some() && self.may_draft(**turn))?;
        Some((*turn, self.queue.shown(&turn.to_string())))
    }

    /// Allows one draft at a time. An app's turn can run beside others, but the outbox tracks only one draft.
    fn may_draft(&self, turn: u64) -> bool {
        self.drafted.is_none_or(|drafted| drafted == turn)
    }

    fn follow(
        &mut self,
        recorded: &Recorded<ConversationEvent>,
        item: impl Fn(Outgoing) -> Item,
    ) -> Result<(), Skip> {
        let waited = self.waits();
        let ended = self.turns.advance(recorded)?;
        let waits = self.waits();
        for wait in waited.iter().filter(|wait| !waits.contains(wait)) {
            if let Wait::Approval { id } = wait {
                let close = item(Outgoing::Close(id.clone()));
                self.queue.push(Item { subject: Some(id.clone()), only_replaces: true, ..close });
            }
        }
        // One event ends all the turns of one model request, and they share their outcome.
        if let Some((_, turn)) = ended.first() {
            let draft = self.drafted.take_if(|drafted| ended.iter().any(|(id, _)| id == drafted));
            let (outgoing, only_replaces) = final_message(turn);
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
        for wait in waits.into_iter().filter(|wait| !waited.contains(wait)) {
            if let Wait::Account(request) = &wait {
                // Calls that wait for one account share one link.
                let is_told =
                    |told: &Wait| matches!(told, Wait::Account(it) if it.integration == request.integration);
                if waited.iter().any(is_told) {
                    continue;
                }
                self.queue.push(item(Outgoing::Text(accounts::notice(&request.integration))));
            }
            self.queue.push(match wait {
                Wait::Account(request) => item(Outgoing::Link(request.id)),
                Wait::Approval { id } => Item { subject: Some(id.clone()), ..item(Outgoing::Ask(id)) },
                Wait::Resume { reason: PauseReason::Paused } => item(Outgoing::Text(PAUSED.to_owned())),
                Wait::Resume { reason: PauseReason::StepLimit } => {
                    item(Outgoing::Text(STEP_LIMIT.to_owned()))
                }
                Wait::Review { .. }
                | Wait::Question(_)
                | Wait::Worker { .. }
                | Wait::Sleep { .. }
                | Wait::Signal { .. } => continue,
            });
        }
        Ok(())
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

/// Returns the message for a turn that has ended, and whether it is worth sending only to replace a draft.
fn final_message(turn: &Turn) -> (Outgoing, bool) {
    match turn.status {
        // The error's message may quote a provider, so only its code is shown.
        Status::Failed => {
            let code = turn.error.as_ref().map_or("failed", |error| &error.code);
            (Outgoing::Text(format!("Sorry, I could not answer that (`{code}`). Please try again.")), false)
        }
        _ if turn.text.trim().is_empty() => (Outgoing::Retract, true),
        status => (Outgoing::Text(turn.text.clone()), status == Status::Cancelled),
    }
}
