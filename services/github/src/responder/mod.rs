//! The responder keeps one comment up to date for each request's turn, and one check run for each review.
//!
//! All the requests of an issue are on one stream, which has at most one open [`Write`]. Writes therefore go
//! one at a time, the settlement of one starts the next, and a request with nothing to write costs nothing.

mod check;
mod comment;
mod content;
mod owed;
mod state;
mod write;

use everturn_channel::ThreadBound;
use everturn_contracts::conversation;
use everturn_github_contract::KIND;
use everturn_github_contract::limits;
use everturn_sdk::{Event, Outcome, Plan, Processor, Settled, Streams, events};

use self::{owed::Step, state::OpenWrite};
use crate::{
    api::GitHub,
    events::{Response, Review, Write, WriteAbsent},
};

pub(crate) use self::state::Issue;

/// A plan holds at most this many events of each kind, so that it always fits in a commit.
const EVENTS_PER_PLAN: usize = 100;

pub(crate) struct Responder(pub GitHub);

events! {
    pub enum Emitted {
        Response(Response),
        Responded(Settled<Response>),
        Reviewed(Settled<Review>),
        Write(Write),
        Written(Settled<Write>),
        WriteAbsent(WriteAbsent),
    }
}

impl Processor for Responder {
    /// This name is stored in the journal, so it must not follow the name of the type.
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(ThreadBound::TYPE);

    type State = Issue;
    type Emits = Emitted;
    type Performs = (Write,);

    fn reconcile(&self, issue: &Issue, plan: &mut Plan<Self>) {
        for response in issue.unasked().take(EVENTS_PER_PLAN) {
            plan.emit(response);
        }
        if let Some(open_write) = &issue.open_write {
            return settle_if_out_of_attempts(issue, open_write, plan);
        }
        let (mut next, mut endings) = (None, 0);
        for (id, owed, content) in issue.each_owed() {
            let step = if plan.is_imported(owed.turn) {
                Step::End(Outcome::Cancelled { output: String::new() })
            } else {
                owed.step(&content, plan.now())
            };
            match step {
                Step::End(outcome) if endings < EVENTS_PER_PLAN => {
                    endings += 1;
                    if owed.is_check {
                        plan.settle::<Review>(id, 0, outcome)
                    } else {
                        plan.settle::<Response>(id, 0, outcome)
                    }
                }
                Step::Write { not_before } if plan.is_due(not_before) && next.is_none() => {
                    let life_seconds = content.life(plan.now()).as_secs();
                    next = Some((owed.turn, Write { owed: id, version: content.version, life_seconds }));
                }
                _ => {}
            }
        }
        if let Some((turn, write)) = next
            && plan.is_due(issue.in_flight_until())
        {
            plan.caused_by(turn);
            plan.start(write);
        }
    }
}

/// Settles a write that has used up its attempts. The responder counts them itself, because the runner would
/// also count waits and drains.
fn settle_if_out_of_attempts(issue: &Issue, open_write: &OpenWrite, plan: &mut Plan<Responder>) {
    if let Some(fault) = open_write.last_error.clone()
        && open_write.failures >= limits::GITHUB_ATTEMPTS
    {
        let is_in_doubt =
            issue.owed(open_write.write.owed).is_some_and(|(owed, _)| owed.in_doubt_until.is_some());
        let outcome = if is_in_doubt { Outcome::Uncertain(fault) } else { Outcome::Failed(fault) };
        plan.settle::<Write>(open_write.id, open_write.attempt, outcome);
    }
}
