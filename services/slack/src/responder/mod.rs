//! The responder posts a conversation's replies to its Slack thread, and shows the agent's progress there.

mod approvals;
mod blocks;
mod edit_locks;
mod indicators;
mod post;
mod questions;
mod upload;

use std::time::Duration;

use everturn_channel::{DraftStarted, Outbox, Post, PostsLapsed, Thread, ThreadBound};
use everturn_contracts::conversation;
use everturn_sdk::{Event, Plan, Processor, Streams, events};
use everturn_slack_contract::KIND;

use self::{
    edit_locks::EditLocks,
    indicators::{Indicator, Job},
};
use crate::{Address, api::Slack};

pub(crate) use self::{
    approvals::{APPROVE, REJECT},
    questions::CHOOSE,
};

const REACTION_WINDOW: Duration = Duration::from_secs(30);
/// Slack drops a status by itself after this long.
const STATUS_LIFE: Duration = Duration::from_secs(2 * 60);
/// A turn that takes longer than this no longer shows a status.
const LONGEST_STATUS: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Responder {
    slack: Slack,
    edit_locks: EditLocks,
}

events! {
    pub enum Emitted { Post(Post), PostsLapsed(PostsLapsed), DraftStarted(DraftStarted) }
}

impl Responder {
    pub fn new(slack: Slack) -> Self {
        Self { slack, edit_locks: EditLocks::default() }
    }
}

impl Processor for Responder {
    /// This name is stored in the journal, so it must not follow the name of the type.
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(ThreadBound::TYPE);

    type State = Outbox;
    type Emits = Emitted;
    type Performs = (Post,);

    fn reconcile(&self, outbox: &Outbox, plan: &mut Plan<Self>) {
        outbox.plan(plan);
        let Ok((connection, address)) = outbox.thread.address::<Address>() else { return };
        let now = plan.now();
        let mut keep = |indicator| {
            plan.keep(Job { connection: connection.to_owned(), address: address.clone(), indicator })
        };
        let Thread { last_said, last_asked, .. } = &outbox.thread;
        // Eyes on a message that is addressed to somebody else would promise an answer.
        let seen = last_said.as_ref().filter(|_| last_asked.is_none() || last_asked == last_said);
        if let Some((ts, _)) = seen.filter(|(_, time)| now.since(*time) < REACTION_WINDOW) {
            keep(Indicator::Reaction { ts: ts.clone() });
            if outbox.thread.messages == 1 && address.channel.starts_with('D') {
                keep(Indicator::Title);
            }
        }
        let until = outbox.changed_at + LONGEST_STATUS;
        if outbox.is_working() && now < until {
            keep(Indicator::Working { until });
        } else if !outbox.is_working() && now.since(outbox.changed_at) < STATUS_LIFE {
            keep(Indicator::Idle);
        }
        match outbox.streaming_reply() {
            Some((turn, None)) => keep(Indicator::Draft { turn }),
            Some((turn, Some(ts))) => keep(Indicator::UpdateDraft { turn, ts: ts.to_owned() }),
            None => {}
        }
    }
}
