//! The facet: for each request, one comment that follows its turn, and for a review one check run.
//!
//! All the requests of an issue are on one stream, which has one [`Write`] open at most. So writes go one at
//! a time, that write's settlement wakes whoever is next, and a request with nothing to write costs nothing.

mod check;
mod comment;
mod owed;
mod state;
mod wanted;
mod write;

use everturn_base::limits;
use everturn_channel::Bound;
use everturn_contracts::conversation;
use everturn_hooks::github::KIND;
use everturn_processor::{Event, Outcome, Plan, Processor, Settled, Streams, events};

pub(crate) use self::state::Issue;
use self::{owed::Step, state::Writing};
use crate::{
    api::GitHub,
    events::{Absent, Response, Review, Write},
};

/// Of each kind, so that a plan always fits in a commit.
const EVENTS_A_PLAN: usize = 100;

pub(crate) struct Facet(pub GitHub);

events! {
    pub enum Emitted {
        Response(Response),
        Responded(Settled<Response>),
        Reviewed(Settled<Review>),
        Write(Write),
        Written(Settled<Write>),
        Absent(Absent),
    }
}

impl Processor for Facet {
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(Bound::TYPE);

    type State = Issue;
    type Emits = Emitted;
    type Performs = (Write,);

    fn reconcile(&self, issue: &Issue, plan: &mut Plan<Self>) {
        issue.unasked().take(EVENTS_A_PLAN).for_each(|response| plan.emit(response));
        if let Some(writing) = &issue.writing {
            return give_up_if_spent(issue, writing, plan);
        }
        let (mut next, mut endings) = (None, 0);
        for (id, owed, wanted) in issue.each_owed() {
            let step = match plan.is_imported(owed.turn) {
                true => Step::End(Outcome::Cancelled { output: String::new() }),
                false => owed.step(&wanted, plan.now()),
            };
            match step {
                Step::End(outcome) if endings < EVENTS_A_PLAN => {
                    endings += 1;
                    match owed.is_check {
                        true => plan.settle::<Review>(id, 0, outcome),
                        false => plan.settle::<Response>(id, 0, outcome),
                    }
                }
                Step::Write { not_before } if plan.is_due(not_before) && next.is_none() => {
                    let life_seconds = wanted.life(plan.now()).as_secs();
                    next = Some((owed.turn, Write { owed: id, version: wanted.version, life_seconds }));
                }
                _ => {}
            }
        }
        if let Some((turn, write)) = next
            && plan.is_due(issue.quiet_at())
        {
            plan.caused_by(turn);
            plan.start(write);
        }
    }
}

/// The runner would count waits and drains as failures too, so the count is the facet's own.
fn give_up_if_spent(issue: &Issue, writing: &Writing, plan: &mut Plan<Facet>) {
    if let Some(fault) = writing.last_error.clone()
        && writing.failures >= limits::GITHUB_ATTEMPTS
    {
        let is_in_doubt = issue.owed(writing.write.owed).is_some_and(|(owed, _)| owed.doubt.is_some());
        let outcome = if is_in_doubt { Outcome::Uncertain(fault) } else { Outcome::Failed(fault) };
        plan.settle::<Write>(writing.id, writing.attempt, outcome);
    }
}
