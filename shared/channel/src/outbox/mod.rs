//! What a conversation owes its thread.

mod events;
mod queue;

use everturn_base::limits;
use everturn_contracts::{
    conversation::{ConversationEvent, PauseReason},
    turns::{OpenTurns, Status, Turn, Wait},
};
use everturn_processor::{Includes, Outcome, Performs, Plan, Recorded, Reducer, Skip, Timestamp};
use serde::{Deserialize, Serialize};

use self::queue::{Item, Queue};
pub use self::{
    events::{Lapsed, Notice, OutboxEvent, Post, Posted, Writing},
    queue::{Next, Outgoing},
};
use crate::Thread;

const PAUSED: &str = "This conversation is paused. I will go on when an operator resumes it.";
const STEP_LIMIT: &str = "I have taken as many steps as I may on my own, and will go on when an operator resumes this conversation.";

/// Turns that are answered together get one reply. A failed one gets an apology, and a silent or
/// cancelled one nothing, beyond what a draft has already shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    pub thread: Thread,
    pub turns: OpenTurns,
    /// When [`Outbox::is_working`] last changed.
    pub changed_at: Timestamp,
    queue: Queue,
    /// The turn that has a draft.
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
            OutboxEvent::Writing(Writing { turn, text })
                if self.turns.0.contains_key(turn) && self.may_draft(*turn) =>
            {
                self.drafted = Some(*turn);
                self.queue
                    .push(Item { subject: Some(turn.to_string()), ..item(Outgoing::Draft(text.clone())) });
            }
            OutboxEvent::Writing(_) => {}
            OutboxEvent::Post(post) => self.queue.begin(offset, post.cause),
            OutboxEvent::Posted(settled) => match &settled.outcome {
                Outcome::Succeeded(posted) => self.queue.settle(settled.request, Some(posted)),
                _ => self.queue.settle(settled.request, None),
            },
            OutboxEvent::Lapsed(Lapsed { through }) => self.queue.drop_through(*through),
        }
        if was_working != self.is_working() {
            self.changed_at = time;
        }
        Ok(())
    }

    /// Starts the next post once the one before is settled, and drops what has become too old.
    pub fn plan<P: Performs<Post>>(&self, plan: &mut Plan<P>)
    where
        P::Emits: Includes<Post> + Includes<Lapsed>,
    {
        let now = plan.now();
        let life_seconds = |item: &Item| (item.since + limits::REPLY_LIFE).since(now).as_secs();
        let is_stale = |item: &&Item| life_seconds(item) == 0 || plan.is_imported(item.cause);
        if let Some(stale) = self.queue.waiting().take_while(is_stale).last() {
            plan.emit(Lapsed { through: stale.cause });
        } else if let Some(item) = self.queue.waiting().next() {
            plan.caused_by(item.cause);
            plan.start(Post { cause: item.cause, life_seconds: life_seconds(item) });
        }
    }

    /// What an attempt at a [`Post`] is to do, given that attempt's state.
    pub fn next(&self) -> Option<Next<'_>> {
        self.queue.next()
    }

    pub fn has_posts(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The agent is at work on a turn, and needs nobody for it.
    pub fn is_working(&self) -> bool {
        let has = |status| self.turns.0.values().any(|open| open.turn.status == status);
        has(Status::Running) || (has(Status::Queued) && !has(Status::Waiting))
    }

    /// The turn whose reply a model or an app is writing now, and its draft's reference if one is shown.
    ///
    /// To let a reply grow, keep a job for this pair. With no draft, it waits a moment for text and
    /// records [`Writing`]; with one, it edits that. The reply then comes with the draft as `replaces`.
    pub fn writing(&self) -> Option<(u64, Option<&str>)> {
        let (turn, _) =
            self.turns.0.iter().find(|(turn, open)| open.call.is_some() && self.may_draft(**turn))?;
        Some((*turn, self.queue.shown(&turn.to_string())))
    }

    /// An app's turn runs beside others, and only one draft is kept track of.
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
        // One event ends the turns of one model request, which share their outcome.
        if let Some((_, turn)) = ended.first() {
            let draft = self.drafted.take_if(|drafted| ended.iter().any(|(id, _)| id == drafted));
            let (outgoing, only_replaces) = last_word(turn);
            self.queue.push(Item {
                subject: draft.map(|turn| turn.to_string()),
                only_replaces,
                ..item(outgoing)
            });
        } else if let ConversationEvent::Settled(settled) = &recorded.event
            && matches!(&settled.outcome, Outcome::Succeeded(reply) if !reply.text.is_empty())
            && let Some(open) = self.drafted.and_then(|turn| self.turns.0.get(&turn))
        {
            // A tool or a person may take long, and the draft should not stop in the middle of a word.
            let draft = item(Outgoing::Draft(open.turn.text.clone()));
            self.queue.push(Item { subject: Some(open.turn.id.clone()), ..draft });
        }
        for wait in waits.into_iter().filter(|wait| !waited.contains(wait)) {
            self.queue.push(match wait {
                Wait::Approval { id } => Item { subject: Some(id.clone()), ..item(Outgoing::Ask(id)) },
                Wait::Resume { reason: PauseReason::Paused } => item(Outgoing::Text(PAUSED.to_owned())),
                Wait::Resume { reason: PauseReason::StepLimit } => {
                    item(Outgoing::Text(STEP_LIMIT.to_owned()))
                }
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

/// Also says whether that is worth a message only in place of a draft.
fn last_word(turn: &Turn) -> (Outgoing, bool) {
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
