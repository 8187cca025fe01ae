//! The facet: what a thread's conversation says, and shows, in Slack.

mod approvals;
mod brushes;
mod paint;
mod post;

use std::time::Duration;

use everturn_channel::{Bound, Lapsed, Outbox, Post, Writing};
use everturn_contracts::conversation;
use everturn_hooks::slack::KIND;
use everturn_processor::{Event, Plan, Processor, Streams, events};

pub(crate) use self::approvals::{APPROVE, REJECT};
use self::{
    brushes::Brushes,
    paint::{Job, Paint},
};
use crate::{Address, api::Slack};

const EYES_FRESH: Duration = Duration::from_secs(30);
/// Slack drops a status by itself after this long.
const STATUS_LIFE: Duration = Duration::from_secs(2 * 60);
/// A turn that takes longer shows no status any more.
const LONGEST_STATUS: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Facet {
    slack: Slack,
    brushes: Brushes,
}

events! {
    pub enum Emitted { Post(Post), Lapsed(Lapsed), Writing(Writing) }
}

impl Facet {
    pub fn new(slack: Slack) -> Self {
        Self { slack, brushes: Brushes::default() }
    }
}

impl Processor for Facet {
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(Bound::TYPE);

    type State = Outbox;
    type Emits = Emitted;
    type Performs = (Post,);

    fn reconcile(&self, outbox: &Outbox, plan: &mut Plan<Self>) {
        outbox.plan(plan);
        let Ok((connection, address)) = outbox.thread.address::<Address>() else { return };
        let now = plan.now();
        let mut keep =
            |paint| plan.keep(Job { connection: connection.to_owned(), address: address.clone(), paint });
        if let Some((ts, _)) =
            outbox.thread.last_said.as_ref().filter(|(_, time)| now.since(*time) < EYES_FRESH)
        {
            keep(Paint::Eyes { ts: ts.clone() });
            if outbox.thread.messages == 1 && address.channel.starts_with('D') {
                keep(Paint::Title);
            }
        }
        let until = outbox.changed_at + LONGEST_STATUS;
        if outbox.is_working() && now < until {
            keep(Paint::Working { until });
        } else if !outbox.is_working() && now.since(outbox.changed_at) < STATUS_LIFE {
            keep(Paint::Idle);
        }
        match outbox.writing() {
            Some((turn, None)) => keep(Paint::Draft { turn }),
            Some((turn, Some(ts))) => keep(Paint::Grow { turn, ts: ts.to_owned() }),
            None => {}
        }
    }
}
