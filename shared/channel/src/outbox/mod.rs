//! The outbox tracks the messages that a conversation still has to send to its thread.

mod calls;
mod events;
mod follow;
mod outgoing;
mod queue;
mod wording;

use std::{collections::BTreeMap, time::Duration};

use everturn_contracts::{
    limits,
    turns::{OpenTurns, Status},
};
use everturn_sdk::{Includes, Outcome, Performs, Plan, Recorded, Reducer, Skip, Timestamp};
use serde::{Deserialize, Serialize};

use self::{
    calls::ShownCalls,
    follow::Pause,
    queue::{Item, Queue},
};
pub use self::{
    events::{DraftStarted, Notice, OutboxEvent, Post, Posted, PostsLapsed},
    outgoing::{NextPost, Outgoing},
};
use crate::{Choices, Thread};

/// A thread is shown progress at most once in this time, which is well within the vendors' limits on edits.
const PROGRESS_GAP: Duration = Duration::from_secs(5);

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
    /// This maps each open turn that has asked a question to the length of the text that was sent before it.
    told: BTreeMap<u64, usize>,
    /// These open questions have buttons.
    asked: Vec<Choices>,
    pause: Pause,
    calls: ShownCalls,
    /// The last post of progress began at this time.
    progress_at: Timestamp,
}

impl Reducer for Outbox {
    const VERSION: u32 = 2;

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
            OutboxEvent::Post(post) => {
                self.queue.begin(offset, post.cause);
                if let Some(NextPost { outgoing: Outgoing::Progress(_), .. }) = self.next() {
                    self.progress_at = time;
                }
            }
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
            // Progress waits for newer reports to replace it, unless that would hold up another message.
            let is_progress = |item: &Item| matches!(item.outgoing, Outgoing::Progress(_));
            if self.queue.waiting().all(is_progress) && !plan.is_due(self.progress_at + PROGRESS_GAP) {
                return;
            }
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
        let mut writing = self.turns.0.iter().filter(|(_, open)| open.call.is_some() && !open.is_guarded);
        let (turn, _) = writing.find(|(turn, _)| self.may_draft(**turn))?;
        Some((*turn, self.queue.shown(&turn.to_string())))
    }

    /// Allows one draft at a time. An app's turn can run beside others, but the outbox tracks only one draft.
    /// After a question, the draft belongs to the answer's turn, whose text has only what was said since.
    fn may_draft(&self, turn: u64) -> bool {
        self.drafted.is_none_or(|drafted| drafted == turn) && !self.told.contains_key(&turn)
    }
}
